import pytest
from scipy import optimize, special

from kakari.compiler.driver import compile_grammar
from kakari.compiler.training.rule_weights import fit_rule_weights
from kakari.runtime.progress import ignore_progress
from kakari.tools.training import read_corpus

CHUNKS = "chunk 助詞の後\n  split [助詞] /\n"


@pytest.fixture
def fit_weights(tmp_path):
    def fit_rules(rules, lines, weight=1.0):
        grammar = tmp_path / "grammar.kkr"
        suite = tmp_path / "suite.txt"
        grammar.write_text(f'include "ja-rules/tagset.kkr"\n{CHUNKS}{rules}', encoding="utf-8")
        suite.write_text("\n".join(["suite: 1", *lines]), encoding="utf-8")
        compiled = compile_grammar(grammar)
        corpus = read_corpus(compiled, [str(suite)], weights={str(suite): weight})
        return fit_rule_weights(compiled, corpus, 0, ignore_progress)

    return fit_rules


def find_optimal_weight(loss, initial_weight):
    """Return the weight that minimizes `loss` plus the L2 penalty on its distance from `initial_weight`."""
    return optimize.minimize_scalar(lambda w: loss(w) + 0.5 * (w - initial_weight) ** 2).x


@pytest.mark.parametrize("weight", [1, 5])
def test_fit_rule_weights_finds_logistic_optimum_for_chunk_rule(fit_weights, weight):
    lines = ["今日 / 学校へ / 行く", "今日 / 会社へ / 行く", "今日 / 病院へ / 行く", "今日限定を / 買う"]
    actual = fit_weights("chunk 今日の後\n  join 1 今日 /\n", lines, weight)
    expected = find_optimal_weight(lambda w: -weight * (3 * special.log_expit(-w) + special.log_expit(w)), 1)
    assert actual == {"今日の後": pytest.approx(expected, abs=0.011)}  # weights are written to two places


def test_fit_rule_weights_finds_softmax_optimum_for_attach_rule(fit_weights):
    distant_lines = [f"{noun}が =D> / 庭で =D> *走る" for noun in ("猫", "犬", "馬")]
    rules = "attach 隣へ\n  prefer 1 when distance = 1\n"
    actual = fit_weights(rules, [*distant_lines, "猫の =D> 庭で =D> 走る"])
    # Each sentence has two trees, and the wrong one gets a point for its one wrong head.
    expected = find_optimal_weight(lambda w: -3 * special.log_expit(-w - 1) - special.log_expit(w - 1), 1)
    assert expected < 0
    assert actual == {"隣へ": pytest.approx(expected, abs=0.011)}


def test_fit_rule_weights_keeps_weight_of_rule_that_never_fires(fit_weights):
    rules = "attach 鯨から\n  avoid 1.5 when dep.has(鯨)\nattach 隣へ\n  prefer 1 when distance = 1\n"
    assert fit_weights(rules, ["猫が => / 庭で => *走る"])["鯨から"] == 1.5
