"""Measures `kakari suggest`: its gain on dev, its output on random errors, and its recovery of removed rules.

DATA holds corpora/*-train.knp.gz and corpora/*-dev.knp.gz. See docs/benchmarks.md.
"""

import argparse
import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from data_files import find_treebanks
from processes import print_table

from kakari.analysis.rule_statistics import compute_rule_statistics
from kakari.compiler.driver import Grammar, compile_grammar
from kakari.evaluation.alignment import Alignment, SpanIndex
from kakari.evaluation.gold_corpus import GoldCorpus, read_gold_corpus
from kakari.evaluation.metrics import score_parses
from kakari.loading import load_grammar
from kakari.suggestion.results import SuggestionList
from kakari.suggestion.suggester import suggest_rules

LIMIT = 50
NOISE_RATE = 0.05
REMOVED_RULE_COUNT = 20
RECOVERY_LIMIT = 3
KIBIBYTES_PER_MEBIBYTE = 1024


def compile_variant(grammar_name: str, rules: str, report: SuggestionList | None = None) -> Grammar:
    """Compile the built-in `grammar_name`, followed by `rules` and by the rule file of `report`."""
    files = {
        "variant.kkr": f'include "{grammar_name}"\n{rules}\ninclude "suggested.kkr"\n',
        "suggested.kkr": report.format_rule_file() if report else "",
    }
    return compile_grammar("variant.kkr", {name: text.encode() for name, text in files.items()})


def measure_gain(grammar_name: str, train: GoldCorpus, dev: GoldCorpus) -> None:
    """Print the suggestions from `train`, their cost, and dep_f1 on `dev` without and with them."""
    grammar = load_grammar(grammar_name)
    report = suggest_rules(grammar, train, LIMIT)
    cpu_seconds = time.process_time()
    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // KIBIBYTES_PER_MEBIBYTE
    print(report.format_rule_file())
    scores = [
        score_parses(dev.batch, variant.build_engine().parse(dev.batch)).dep_f1
        for variant in (grammar, compile_variant(grammar_name, "", report))
    ]
    row = [len(report.suggestions), *scores, round(cpu_seconds), peak_memory]
    print_table("Gain", ("rules", "dev before", "dev after", "CPU s", "peak MiB"), [list(map(str, row))])


def measure_noise(grammar_name: str, train: GoldCorpus) -> None:
    """Print the suggestions for the grammar's own parse of `train`, with NOISE_RATE of its heads changed."""
    grammar = load_grammar(grammar_name)
    parsed = grammar.build_engine().parse(train.batch)
    spans = SpanIndex(parsed)
    positions = np.arange(len(spans.heads)) - spans.trees.offsets[spans.sentence_indices]
    choice_counts = spans.bunsetsu_counts[spans.sentence_indices] - positions - 1
    rng = np.random.default_rng(0)
    change_count = round(NOISE_RATE * spans.has_arc.sum())
    changed = rng.choice(np.flatnonzero(choice_counts > 1), change_count, replace=False)
    first_heads = positions[changed] + 1
    shifted_choices = spans.trees.heads[changed] - first_heads + rng.integers(1, choice_counts[changed])
    parsed.trees.heads[changed] = first_heads + shifted_choices % choice_counts[changed]
    print(suggest_rules(grammar, replace(train, batch=parsed), LIMIT).format_rule_file())


def count_correct_heads(grammar: Grammar, gold: GoldCorpus) -> int:
    return int(Alignment(gold.batch, grammar.build_engine().parse(gold.batch)).has_correct_head.sum())


def measure_recovery(grammar_name: str, train: GoldCorpus, dev: GoldCorpus) -> None:
    """Disable each of the rules that gain most on `train`, and print the heads of `dev` lost and regained."""
    grammar = load_grammar(grammar_name)
    statistics = compute_rule_statistics(grammar, train, ablate=True).rules
    gains = {rule.name: rule.ablation.gain for rule in statistics if rule.kind == "attach" and rule.ablation}
    full_count = count_correct_heads(grammar, dev)
    rows = []
    for name in sorted(gains, key=lambda name: -gains[name])[:REMOVED_RULE_COUNT]:
        reduced = compile_variant(grammar_name, f"disable {name}")
        reduced_count = count_correct_heads(reduced, dev)
        report = suggest_rules(reduced, train, RECOVERY_LIMIT)
        repaired_count = count_correct_heads(compile_variant(grammar_name, f"disable {name}", report), dev)
        rows.append([name, str(full_count - reduced_count), str(repaired_count - reduced_count)])
    print_table("Recovery of removed rules", ("rule", "heads lost", "heads regained"), rows)


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("data", type=Path, metavar="DATA")
    argument_parser.add_argument("measurement", choices=("gain", "noise", "recovery"))
    argument_parser.add_argument("-g", "--grammar", choices=("ja-rules", "ja"), default="ja-rules")
    argument_parser.add_argument("--every", type=int, default=1, help="use every Nth sentence of train")
    arguments = argument_parser.parse_args()
    config = load_grammar(arguments.grammar).config
    train = read_gold_corpus(find_treebanks(arguments.data, "train"), config)
    train = train.select_sentences(np.arange(0, len(train.batch), arguments.every))
    dev = read_gold_corpus(find_treebanks(arguments.data, "dev"), config)
    if arguments.measurement == "gain":
        measure_gain(arguments.grammar, train, dev)
    elif arguments.measurement == "noise":
        measure_noise(arguments.grammar, train)
    else:
        measure_recovery(arguments.grammar, train, dev)


if __name__ == "__main__":
    main()
