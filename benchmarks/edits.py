"""Measures how edits to the grammar change the parses and the speed of `ja`.

    python benchmarks/edits.py DATA [moves] [classes] [speed] [watch] [blame] [restore]

DATA/corpora/ holds *-train.knp.gz and *-dev.knp.gz. `restore` trains two models, which takes minutes.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from data_files import find_treebanks, read_treebank_texts
from processes import KAKARI, describe_machine, print_table, read_cpu_seconds

from kakari import Parser
from kakari.compiler.driver import Grammar, compile_grammar
from kakari.compiler.frontend.source_loader import get_trained_model_path
from kakari.compiler.models.declarations import get_soft_rules
from kakari.compiler.training.trainer import fit_models
from kakari.dsl.ast_nodes import ClassDeclaration
from kakari.runtime.data.batch import Batch
from kakari.runtime.jit.array_types import Int32Array
from kakari.suites.loader import SuiteFile, read_gold_batches
from kakari.tools.training import read_corpus

MEASUREMENTS = ("moves", "classes", "speed", "watch", "blame", "restore")
EDITS = {
    "reclassify two clause types": "class テ形はC sets clause = C読点\n  when テ形 and not last\n"
    "class ガはA sets clause = A\n  when C類",
    "disable the clause classes": "disable B類\ndisable C類\ndisable A類",
    "no coordination markers": "override attribute 名詞の並列標識 = 0 = 1",
    "exempt one word from a rule": "override coordinate 名詞は名詞と並ぶ\n"
    "  score 2.7 when 名詞並列 and dep.lemma != 猫",
}
TIMING_ROUND_COUNT = 9
REMOVED_RULE_COUNT = 10
SAVE_INTERVAL_SECONDS = 0.5
# The head models of `ja`, without their teachers.
HEAD_MODELS = """
override model 見当 = network(features: 見当の要点, replaces: rules, width: 64, rate: 0.25,
  damping: 3, dropout: 0.03, epochs: 8, min_count: 15, max_values: 3000)
override model 吟味 = network(features: 吟味の要点, margin: 1.25, share: 0.75, width: 192, rate: 0.18,
  damping: 3, dropout: 0.12, epochs: 12, min_count: 15, max_values: 3000)
pipeline 係りだけ
  attach 見当, 吟味
  beam 1
"""


def compile_edited(base_grammar: str, edit: str, model_files: Mapping[str, bytes] | None = None) -> Grammar:
    """Compile `base_grammar` followed by `edit`, with `model_files` in place of its trained models."""
    source = f'include "{base_grammar}"\n{edit}\n'.encode()
    return compile_grammar("edited.kkr", {"edited.kkr": source, **(model_files or {})})


def read_batches(paths: Iterable[Path]) -> list[Batch]:
    config = compile_edited("ja-rules", "").config
    return [
        batch
        for path in paths
        for batch in read_gold_batches(SuiteFile(str(path), None, "utf-8", None), config)
    ]


def get_arcs(batches: Iterable[Batch]) -> Int32Array:
    """Return the heads and the labels of the bunsetsu of `batches`, as two rows."""
    all_trees = [batch.require_trees().trees for batch in batches]
    return np.hstack([[trees.heads, trees.labels] for trees in all_trees], dtype=np.int32)


def parse_arcs(grammar: Grammar, batches: Sequence[Batch]) -> Int32Array:
    """Return the heads and labels that `grammar` gives the gold bunsetsu of `batches`."""
    return get_arcs(map(grammar.build_engine().parse, batches))


def measure_moves(title: str, edits: Mapping[str, str], batches: Sequence[Batch]) -> None:
    """Print how many arcs change head or label with each of `edits`, under `ja-rules` and under `ja`.

    A head that moves under both has the same direction if it moves nearer in both, or farther in both.
    """
    gold_heads, _ = get_arcs(batches)
    base_grammars = ("ja-rules", "ja")
    before = np.array([parse_arcs(compile_edited(base, ""), batches) for base in base_grammars])
    rows = []
    for name, edit in edits.items():
        after = np.array([parse_arcs(compile_edited(base, edit), batches) for base in base_grammars])
        directions = np.sign(after[:, 0] - before[:, 0])
        moved_in_both = directions.all(axis=0)
        has_same_direction = moved_in_both & (directions[0] == directions[1])
        gains = (after[:, 0] == gold_heads).sum(axis=1) - (before[:, 0] == gold_heads).sum(axis=1)
        rows.append(
            [
                name,
                *map(str, (after != before).any(axis=1).sum(axis=1)),
                f"{has_same_direction.sum()} of {moved_in_both.sum()}",
                *(f"{gain:+}" for gain in gains),
            ]
        )
    header = ["edit", "moved: ja-rules", "moved: ja", "same direction", "correct: ja-rules", "correct: ja"]
    print_table(title, header, rows)


def measure_speed(batches: Sequence[Batch], text: str) -> None:
    """Print the minimum CPU time to parse the tokens of `batches`, and the raw `text`, with each of EDITS."""
    grammars = {name: compile_edited("ja", edit) for name, edit in {"none": "", **EDITS}.items()}
    engines = [grammar.build_engine() for grammar in grammars.values()]
    parsers = [Parser(grammar.batch_parser) for grammar in grammars.values()]
    unchunked_batches = [replace(batch, trees=None) for batch in batches]
    seconds = np.full((len(grammars), 2), np.inf)
    for _ in range(TIMING_ROUND_COUNT):  # interleaved, so that changes in load affect all grammars alike
        for index, (engine, parser) in enumerate(zip(engines, parsers, strict=True)):
            start_time = time.process_time()
            for batch in unchunked_batches:
                engine.parse(batch)
            middle_time = time.process_time()
            parser.parse(text, "lines")
            durations = (middle_time - start_time, time.process_time() - middle_time)
            seconds[index] = np.minimum(seconds[index], durations)
    rows = (
        [name, *(f"{value:.3f} ({value / base:.2f}×)" for value, base in zip(row, seconds[0], strict=True))]
        for name, row in zip(grammars, seconds, strict=True)
    )
    print_table("CPU seconds to parse train", ["edit", "from tokens", "from raw text"], rows)


def measure_watch(suite_paths: Sequence[Path], options: Sequence[str]) -> None:
    """Print the time from saving each of EDITS to the report of `test --watch` with `options`."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        grammar_path = Path(directory) / "grammar.kkr"
        grammar_path.write_text('include "ja"\n', "utf-8")
        command = [*KAKARI, "test", *suite_paths]
        subprocess.run([*command, "--accept"], cwd=directory, check=True, stdout=subprocess.DEVNULL)
        command += ["--watch", "--to", "json", "--show", "20", *options]
        with subprocess.Popen(
            command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as watcher:
            assert watcher.stdout is not None
            try:
                watcher.stdout.readline()
                for name, edit in EDITS.items():
                    time.sleep(SAVE_INTERVAL_SECONDS)
                    start_cpu_seconds = read_cpu_seconds(watcher.pid)
                    start_time = time.perf_counter()
                    grammar_path.write_text(f'include "ja"\n{edit}\n', "utf-8")
                    counts = json.loads(watcher.stdout.readline())["counts"]
                    wall_seconds = time.perf_counter() - start_time
                    cpu_seconds = read_cpu_seconds(watcher.pid) - start_cpu_seconds
                    moved_count = sum(counts[status] for status in ("fixed", "broken", "changed"))
                    rows.append([name, str(moved_count), f"{wall_seconds:.2f}", f"{cpu_seconds:.2f}"])
            finally:
                watcher.kill()
    print_table(
        " ".join(["From a save to its report on train", *options]),
        ["edit", "sentences moved", "seconds", "CPU seconds"],
        rows,
    )


def measure_restored_rules(train_paths: Sequence[Path], batches: Sequence[Batch], seed: int) -> None:
    """Train `ja`'s head models beside all but ten rules, and print the accuracy without and with those."""
    rule_names = [rule.name for rule in get_soft_rules(compile_edited("ja-rules", "").lowerer, "attach")]
    removed_names = random.Random(seed).sample(rule_names, REMOVED_RULE_COUNT)
    removal = "".join(f"\ndisable {name}" for name in removed_names)
    grammar = compile_edited("ja", HEAD_MODELS + removal)
    models = fit_models(grammar, read_corpus(grammar, map(str, train_paths)), seed)
    model_files = {
        get_trained_model_path(model.spec.name): model.model.to_bytes() for model in models["attach"]
    }
    gold_heads, _ = get_arcs(batches)
    has_head = gold_heads >= 0
    rows = []
    for name, edit in (("without the rules", removal), ("with them as edits", "")):
        heads, _ = parse_arcs(compile_edited("ja", HEAD_MODELS + edit, model_files), batches)
        is_correct = (heads == gold_heads)[has_head]
        rows.append([name, f"{is_correct.sum():,} of {len(is_correct):,}", f"{100 * is_correct.mean():.2f}"])
    print_table(f"Heads of dev, trained without {' '.join(removed_names)}", ["grammar", "correct", "%"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("measurements", nargs="*", choices=MEASUREMENTS, help="default: all")
    parser.add_argument("--seed", type=int, default=0, help="selects the rules for `restore`")
    arguments = parser.parse_args()
    measurements = arguments.measurements or MEASUREMENTS
    train_paths = find_treebanks(arguments.data, "train")
    dev_batches = read_batches(find_treebanks(arguments.data, "dev"))
    print(describe_machine())
    if "moves" in measurements:
        measure_moves("Arcs of dev that move, with gold bunsetsu", EDITS, dev_batches)
    if "classes" in measurements:
        classes = compile_edited("ja-rules", "").resolved.iterate_enabled(ClassDeclaration)
        edits = {declaration.name.text: f"disable {declaration.name.text}" for declaration in classes}
        measure_moves("Arcs of dev that move when one class is disabled", edits, dev_batches)
    if "speed" in measurements:
        measure_speed(read_batches(train_paths), "\n".join(read_treebank_texts(arguments.data)))
    if "watch" in measurements:
        measure_watch(train_paths, ["--no-blame"])
    if "blame" in measurements:
        measure_watch(train_paths, [])
    if "restore" in measurements:
        measure_restored_rules(train_paths, dev_batches, arguments.seed)


if __name__ == "__main__":
    main()
