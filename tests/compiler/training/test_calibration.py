import random

import pytest

from kakari.compiler.training.calibration import fit_boundary_temperature
from tests.toy import build_toy_batch, compile_toy_grammar, make_toy_sentence


def test_fit_boundary_temperature_recovers_scale_of_log_odds():
    """The rule's 4.4 is twice the log odds of 0.9. Boundaries that a hard rule decides do not count."""
    grammar = compile_toy_grammar("chunk soft\n  split 4.4 a /\nchunk hard\n  join a / x\n")
    rng = random.Random(0)
    sentences = [make_toy_sentence("a / b" if rng.random() < 0.9 else "a b") for _ in range(3000)]
    sentences += [make_toy_sentence("a x") for _ in range(1000)]
    assert fit_boundary_temperature(grammar, [], build_toy_batch(sentences)) == pytest.approx(2, rel=0.08)
