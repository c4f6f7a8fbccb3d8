"""Measures the edit loop: save-to-diff latency, blame, explain's sums, ablation and atomic writes.

    python benchmarks/regression.py DATA [-g ja] [watch] [blame] [explain] [rules] [kill]

DATA/corpora/ holds *-train.knp.gz and *-dev.knp.gz.
"""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations
from pathlib import Path
from typing import IO

from data_files import find_treebanks
from processes import KAKARI, Command, get_child_cpu_seconds, read_cpu_seconds

from kakari.compiler.driver import Grammar, compile_grammar
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.explanation.explainer import Explainer
from kakari.explanation.results import Question
from kakari.regression.results import ArcResult
from kakari.regression.session import Session
from kakari.suites.loader import Suite, SuiteFile
from kakari.suites.span_arcs import NO_HEAD, PackedParse, SpanArc, unpack_arcs

type EditSet = frozenset[str]  # the names of edited declarations

SECTIONS = ("watch", "blame", "explain", "rules", "kill")
RULE_EDITS = [
    "attach 試み1\n  prefer 1 when dep.has(から) and head.has(まで)",
    "attach 試み2\n  avoid 1 when dep.has(は) and distance = 1",
    "set 試みの語 = 場合 ため 際\nattach 試み3\n  prefer 2 when dep.has(試みの語) and head.last",
    "attach 試み4\n  forbid when dep.has(を) and head.ends(の)",
    "attach 試み5\n  prefer 0.5 when dep.has(も) and head.last",
]
SAVE_INTERVAL_SECONDS = 0.5
EXPLAINED_SENTENCES_PER_ROUND = 25
ROUNDS_PER_KILL = 4
POLL_INTERVAL_SECONDS = 0.0002
KILL_DELAY_UNIT_SECONDS = 0.000125


def write_base_grammar(project_directory: Path, base_grammar: str) -> Path:
    """Write a grammar that only includes `base_grammar` in `project_directory`, and return its path."""
    grammar_path = project_directory / "grammar.kkr"
    grammar_path.write_text(f'include "{base_grammar}"\n', "utf-8")
    return grammar_path


def _measure_save(grammar_path: Path, source: str, process_id: int, reports: IO[bytes]) -> float:
    """Save `source`, and print and return the seconds until the watcher `process_id` writes to `reports`."""
    time.sleep(SAVE_INTERVAL_SECONDS)
    start_cpu_seconds = read_cpu_seconds(process_id)
    start_time = time.perf_counter()
    grammar_path.write_text(source, "utf-8")
    report = json.loads(reports.readline())
    wall_seconds = time.perf_counter() - start_time
    cpu_seconds = read_cpu_seconds(process_id) - start_cpu_seconds
    changed_count = sum(report["counts"][status] for status in ("fixed", "broken", "changed"))
    print(
        f"  {len(report['edits'])} edits, {changed_count:4} sentences moved: "
        f"{wall_seconds:.2f} s ({cpu_seconds:.2f} s of CPU)"
    )
    return wall_seconds


def measure_watch(grammar_path: Path, suite_paths: list[str]) -> None:
    """Time `test --watch` from a save to its diff: with each of RULE_EDITS alone, and then cumulatively."""
    directory = grammar_path.parent
    test_command = [*KAKARI, "test", *suite_paths]
    start_time = time.perf_counter()
    subprocess.run([*test_command, "--accept"], cwd=directory, check=True, stdout=subprocess.DEVNULL)
    print(f"test --accept, from a cold start: {time.perf_counter() - start_time:.1f} s")
    base_source = grammar_path.read_text("utf-8")
    cumulative_edits = ["\n".join(RULE_EDITS[: index + 1]) for index in range(len(RULE_EDITS))]
    command = [*test_command, "--watch", "--to", "json", "--show", "20"]
    with subprocess.Popen(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as watcher:
        assert watcher.stdout is not None
        try:
            initial_report = json.loads(watcher.stdout.readline())
            print(f"{sum(initial_report['counts'].values()):,} sentences")
            for edits in (RULE_EDITS, cumulative_edits):
                latencies = [
                    _measure_save(grammar_path, f"{base_source}{edit}\n", watcher.pid, watcher.stdout)
                    for edit in edits
                ]
                print(f"save to diff, median: {statistics.median(latencies):.2f} s")
        finally:
            watcher.kill()


def generate_random_edits(grammar: Grammar, rng: random.Random) -> dict[str, str]:
    """Return the source of one to three edits to rules and classes of `grammar`, by declaration name."""
    weights = {rule.name: rule.weight * rule.sign / 1000 for rule in grammar.rules if rule.weight}
    candidates = [item for item in grammar.declarations if item.kind in ("attach", "coordinate", "class")]
    edits = {}
    for declaration in rng.sample(candidates, rng.randint(1, 3)):
        name = declaration.name.text
        edit_kind = rng.choice(["weight", "weight", "narrow", "disable"])
        if edit_kind == "weight" and name in weights:
            edits[name] = f"weight {name} = {weights[name] + rng.choice([-4, -2, 2, 4]):.3f}"
        elif edit_kind == "narrow":
            condition = "position > 2" if declaration.kind == "class" else "distance > 1"
            edits[name] = f"override {format_node(declaration)}\n  when {condition}"
        else:
            edits[name] = f"disable {name}"
    return edits


def _iterate_subsets(names: Iterable[str]) -> Iterator[EditSet]:
    """Yield every subset of `names`, in order of size."""
    sorted_names = sorted(names)
    for size in range(len(sorted_names) + 1):
        yield from map(frozenset, combinations(sorted_names, size))


def _to_span_arc(arc: ArcResult) -> SpanArc:
    head = NO_HEAD if arc.head_start is None or arc.head_end is None else (arc.head_start, arc.head_end)
    return SpanArc((arc.start, arc.end), head, arc.label)


def _compile_with_edits(grammar_path: Path, edits: dict[str, str], reverted: EditSet) -> Grammar:
    """Compile `grammar_path` with `edits` appended, except those in `reverted`. The file is unchanged."""
    appended_source = "\n".join(source for name, source in edits.items() if name not in reverted)
    source = grammar_path.read_bytes() + appended_source.encode()
    return compile_grammar(grammar_path, {str(grammar_path): source})


def _parse_suites(session: Session, grammar: Grammar) -> dict[tuple[str, int], PackedParse]:
    """Return the parse by `grammar` of every case of `session`, by suite path and line number."""
    engine = grammar.build_engine()
    parses = {}
    for path, state in session.states.items():
        for case, parse in zip(state.suite.cases, state.suite.parse(engine), strict=True):
            parses[path, case.line] = parse
    return parses


def check_blame(grammar_path: Path, suite_paths: list[str], round_count: int) -> None:
    """Check by brute force that each blame set is a minimal set of edits whose reversal restores the arc."""
    session = Session(grammar_path.parent, suite_paths)
    original_grammar = compile_grammar(grammar_path)
    session.accept(original_grammar)
    arc_counts_by_size = Counter[int]()
    non_minimal_count = 0
    for seed in range(round_count):
        edits = generate_random_edits(original_grammar, random.Random(seed))
        report = session.run(_compile_with_edits(grammar_path, edits, reverted=frozenset()))
        if not report.sentences:
            continue
        parses_by_reverted = {
            reverted: _parse_suites(session, _compile_with_edits(grammar_path, edits, reverted))
            for reverted in _iterate_subsets(edits)
        }
        for sentence in report.sentences:
            for arc in sentence.arcs:
                blamed = frozenset(edit.name for edit in arc.blame)
                changed_arc = _to_span_arc(arc.before or arc.after[0])
                is_in_baseline = bool(arc.before)
                restoring_sets = []
                for reverted in _iterate_subsets(blamed.intersection(edits)):
                    parse = parses_by_reverted[reverted][sentence.file, sentence.line]
                    if (changed_arc in unpack_arcs(parse)) == is_in_baseline:
                        restoring_sets.append(reverted)
                if restoring_sets != [blamed]:
                    non_minimal_count += 1
                arc_counts_by_size[len(blamed)] += 1
    histogram = ", ".join(f"{count:,} on {size}" for size, count in sorted(arc_counts_by_size.items()))
    print(
        f"blame: {round_count} seeds moved {arc_counts_by_size.total():,} arcs ({histogram}); "
        f"{non_minimal_count} sets are not minimal"
    )


def check_explain_sums(grammar_path: Path, suite_paths: list[str], max_sentence_count: int) -> None:
    """Check that the terms of explanations sum to their scores, on the first sentences of each suite."""
    grammar = compile_grammar(grammar_path)
    explainer = Explainer(grammar, Question())
    engine = grammar.build_engine()
    sentence_count = 0
    sum_count = 0
    mismatch_count = 0
    for path in suite_paths:
        suite = Suite(SuiteFile(path, raw=True), grammar.config)
        for case_index in range(min(len(suite.cases), max_sentence_count)):
            batch = suite.get_batch(grammar.config, [case_index])
            explanation = explainer.explain_sentence(batch)
            engine_scores = engine.parse(batch).trees.scores
            assert engine_scores is not None
            expected_sums = [(boundary.parts, boundary.score) for boundary in explanation.gaps]
            for bunsetsu, engine_score in zip(explanation.bunsetsu, engine_scores.tolist(), strict=False):
                for candidate in bunsetsu.candidates:
                    expected_sums.append(
                        (candidate.parts, engine_score if candidate.chosen else candidate.score)
                    )
            for terms, expected_score in expected_sums:
                if sum(term.score for term in terms) != expected_score:
                    mismatch_count += 1
            sentence_count += 1
            sum_count += len(expected_sums)
    print(
        f"explain: {sentence_count:,} sentences, {sum_count:,} gaps and candidates; "
        f"{mismatch_count} do not add up"
    )


def _get_modification_times(path: Path) -> tuple[int, int]:
    """Return the modification times of `path` and of its directory."""
    return path.stat().st_mtime_ns, path.parent.stat().st_mtime_ns


def _count_kill_outcomes(command: Command, directory: Path, path: Path, kill_count: int) -> dict[str, int]:
    """Kill `command` `kill_count` times while it rewrites `path`, and count the resulting file states.

    The command runs in `directory`. The delay between its first write and the kill grows quadratically.
    """
    old_content = path.read_bytes()
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    new_content = path.read_bytes()
    assert new_content != old_content
    states_by_content = {old_content: "old", new_content: "new"}
    state_counts = Counter[str]()
    for iteration in range(kill_count):
        path.write_bytes(old_content)
        initial_times = _get_modification_times(path)
        with subprocess.Popen(
            command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            while process.poll() is None and _get_modification_times(path) == initial_times:
                time.sleep(POLL_INTERVAL_SECONDS)
            time.sleep(KILL_DELAY_UNIT_SECONDS * iteration**2)
            process.kill()
        state_counts[states_by_content.get(path.read_bytes(), "damaged")] += 1
    return dict(state_counts)


def check_atomic_writes(grammar_path: Path, suite_path: str, kill_count: int) -> None:
    """Print the states in which killing `test --accept-broken` and `fmt` leaves the files that they write."""
    directory = grammar_path.parent
    accept_command = [*KAKARI, "test", suite_path, "--accept-broken"]
    subprocess.run(accept_command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    (baseline_path,) = directory.rglob("*.baseline")
    grammar_path.write_text(grammar_path.read_text("utf-8") + RULE_EDITS[1] + "\n", "utf-8")
    state_counts = _count_kill_outcomes(accept_command, directory, baseline_path, kill_count)
    print(f"kills during --accept left: {state_counts}")

    unformatted_source = "".join(f"set   語{index}  =  {' 猫' * 20}\n" for index in range(1000))
    grammar_path.write_text(unformatted_source, "utf-8")
    state_counts = _count_kill_outcomes([*KAKARI, "fmt", grammar_path], directory, grammar_path, kill_count)
    print(f"kills during fmt left: {state_counts}")


def measure_ablation(grammar: str, suite_paths: list[str]) -> None:
    """Time `kakari rules`, which ablates each rule and class of `grammar`, on `suite_paths`."""
    command = [*KAKARI, "rules", "-g", grammar, "--to", "json", *suite_paths]
    start_cpu_seconds = get_child_cpu_seconds()
    start_time = time.perf_counter()
    result = subprocess.run(command, check=True, capture_output=True)
    wall_seconds = time.perf_counter() - start_time
    cpu_seconds = get_child_cpu_seconds() - start_cpu_seconds
    rule_count = len(json.loads(result.stdout)["rules"])
    print(
        f"rules: {rule_count} rules and classes with ablation in {wall_seconds:.1f} s "
        f"({cpu_seconds:.1f} s of CPU)"
    )


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("data", type=Path)
    argument_parser.add_argument("parts", nargs="*", choices=SECTIONS)
    argument_parser.add_argument("-g", "--grammar", default="ja")
    argument_parser.add_argument("--rounds", type=int, default=40)
    arguments = argument_parser.parse_intermixed_args()
    for section_name in arguments.parts or SECTIONS:
        split = "train" if section_name == "watch" else "dev"
        suite_paths = [str(path) for path in find_treebanks(arguments.data, split)]
        with tempfile.TemporaryDirectory() as directory:
            grammar_path = write_base_grammar(Path(directory), arguments.grammar)
            match section_name:
                case "watch":
                    measure_watch(grammar_path, suite_paths)
                case "blame":
                    check_blame(grammar_path, suite_paths, arguments.rounds)
                case "explain":
                    check_explain_sums(
                        grammar_path, suite_paths, EXPLAINED_SENTENCES_PER_ROUND * arguments.rounds
                    )
                case "rules":
                    measure_ablation(arguments.grammar, suite_paths)
                case "kill":
                    check_atomic_writes(grammar_path, suite_paths[0], arguments.rounds // ROUNDS_PER_KILL)


if __name__ == "__main__":
    main()
