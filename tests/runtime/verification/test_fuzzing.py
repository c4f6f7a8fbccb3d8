"""An altered parser or model raises KakariError or parses; it never crashes or raises another error."""

import random
from collections import Counter

import numpy as np
import pytest

from kakari.compiler.driver import compile_embedded_sources
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.writers.factory import make_writer
from kakari.runtime.parser_file import read_embedded_sources, read_parser
from kakari.runtime.vm.bytecode import IMMEDIATE_COLUMN, OPCODE_COLUMN, Opcode
from kakari.runtime.vm.compiled_parser import CLOSURE_PROGRAM
from tests.runtime.verification.archives import EXTREME_INTEGERS, RELEASED, Archive
from tests.toy import build_toy_batch, make_random_sentence

PARSER = RELEASED / "parser-2.kkp"
SEED = 0
PARSER_MUTANTS = 200
MODEL_MUTANTS = 30


def run_parser(compiled_parser):
    rng = random.Random(0)
    sentences = [make_random_sentence(rng) for _ in range(20)]
    for format_name in ("json", "conllu"):
        writer = make_writer(format_name, compiled_parser.config)
        writer.render(
            Engine(compiled_parser).parse(build_toy_batch(sentences, chunked=False), writer.output_names)
        )
    if compiled_parser.streaming_parser:
        engine = Engine(compiled_parser.streaming_parser)
        engine.evaluate_program(engine.parse(build_toy_batch(sentences)), CLOSURE_PROGRAM)


def test_mutated_parser_is_rejected_or_runs(tmp_path):
    rng = random.Random(SEED)
    original = Archive(PARSER.read_bytes())
    array_names = [name for name in original.arrays if not name.startswith("source")]
    array_names += ["instructions"] * 25 + ["constants"] * 10 + ["repairs0/instructions"] * 4
    path = tmp_path / "mutant.kkp"
    outcomes = Counter()
    for _ in range(PARSER_MUTANTS):
        path.write_bytes(original.mutate(rng, array_names).to_bytes())
        stage = "rejected on load"
        try:
            compiled_parser = read_parser(path)
            stage = "rejected on run"
            run_parser(compiled_parser)
            stage = "parsed"
        except KakariError as error:
            assert stage == "rejected on run" or str(error).startswith(f"{path}: ")
        outcomes[stage] += 1
    assert min(outcomes["rejected on load"], outcomes["parsed"]) > PARSER_MUTANTS // 10


def test_extreme_register_values_are_rejected_or_harmless(tmp_path):
    """These mutants are all well formed, so only the run-time checks stand between them and a crash."""
    rng = random.Random(SEED)
    archive = Archive(PARSER.read_bytes())
    path = tmp_path / "mutant.kkp"
    originals = {name: array for name, array in archive.arrays.items() if name.endswith("instructions")}
    outcomes = Counter()
    for _ in range(PARSER_MUTANTS // 2):
        for name, original in originals.items():
            instructions = archive.arrays[name] = original.copy()
            is_replaceable = ~np.isin(
                instructions[:, OPCODE_COLUMN],
                (Opcode.STORE_WORD, Opcode.LOOP_OPEN, Opcode.LOOP_FILL, Opcode.LOOP_CLOSE),
            )
            for position in rng.choices(np.flatnonzero(is_replaceable).tolist(), k=2):
                instructions[position, [OPCODE_COLUMN, IMMEDIATE_COLUMN]] = (
                    Opcode.FILL,
                    rng.choice(EXTREME_INTEGERS),
                )
        path.write_bytes(archive.to_bytes())
        compiled_parser = read_parser(path)
        try:
            run_parser(compiled_parser)
            outcomes["parsed"] += 1
        except KakariError:
            outcomes["rejected"] += 1
    assert min(outcomes["rejected"], outcomes["parsed"]) > PARSER_MUTANTS // 20


@pytest.mark.parametrize("model_name", ["heads", "trees", "cuts"])
def test_mutated_model_is_rejected_or_runs(model_name):
    rng = random.Random(SEED)
    sources = read_embedded_sources(RELEASED / "parser-1.kkp")
    source_name = f"<trained> {model_name}.kkm"
    original = Archive(sources[source_name])
    outcomes = Counter()
    for _ in range(MODEL_MUTANTS):
        mutant = original.mutate(rng, [*original.arrays, *["constants"] * 6])
        try:
            grammar = compile_embedded_sources(sources | {source_name: mutant.to_bytes()})
        except KakariError:
            outcomes["rejected"] += 1
        else:
            run_parser(grammar.batch_parser)
            outcomes["parsed"] += 1
    assert outcomes.keys() == {"rejected", "parsed"}
