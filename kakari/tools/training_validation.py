"""Trains a parser, and checks on held-out sentences that it is not clearly worse than those it replaces."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.compiler.models.linker import LinkedModel
from kakari.compiler.training.feature_extraction import NoTrainingInstancesError
from kakari.compiler.training.trainer import is_newly_trained, select_calibration_sentences
from kakari.compiler.training.training_corpus import TrainingCorpus, TrainingSource, prepare_corpus
from kakari.dsl import ast_nodes
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.progress import ProgressCallback, ignore_progress
from kakari.runtime.structures.string_table import unpack_strings
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.suites.annotation_syntax import NotationError, parse_annotated_line
from kakari.suites.case_files import SuiteCase
from kakari.suites.loader import make_annotated_batch
from kakari.tools.parser_comparison import Comparison, ParserVariant, compare_parsers

type Trainer = Callable[[TrainingCorpus, ProgressCallback], ParserVariant]

FOLD_COUNT = 5
LARGE_CORPUS_SIZE = 2000  # sentences, silver included; such a corpus is fitted only once
VALIDATION_SIZE = 200  # cross-validation stops after this many sentences
MIN_CALIBRATION_VALIDATION_SIZE = 50
MIN_CROSS_VALIDATION_SIZE = 10  # below this, cross-validation alone is weak evidence
HELD_OUT_TOLERANCE = 0.02
EXAMPLE_TOLERANCE = 0.10  # wide, because rules are written to pass their own examples
# With fewer gold sentences than this, a model may not replace one with several times its training data.
MIN_GOLD_SIZE = 100
MAX_DATA_REDUCTION = 4
FULL_TREEBANK_SIZE = 10_000
TRAINING_SAMPLE_SIZE = 800


@dataclass(frozen=True)
class Baseline:
    """A parser that the trained one replaces."""

    name: str
    parser: ParserVariant


@dataclass
class TrainingResult:
    """A trained parser, the accuracies to print, and the reasons not to write it, if any."""

    parser: ParserVariant
    report_lines: list[str] = field(default_factory=list)
    regressions: list[str] = field(default_factory=list)


class _SentenceGroups:
    """The gold sentences, grouped by text and shuffled, so that no copy of a held-out one is trained on."""

    def __init__(self, corpus: TrainingCorpus, seed: int) -> None:
        sentences = corpus.arc_sentences.select_retokenized()
        texts = unpack_strings(sentences.batch.text, sentences.batch.text_offsets)
        self._ids_by_text: dict[str, list[int]] = {}
        for text, sentence_id in zip(texts, sentences.sentence_ids.tolist(), strict=True):
            self._ids_by_text.setdefault(text, []).append(sentence_id)
        self.gold_ids = corpus.get_gold_ids()
        gold = set(self.gold_ids.tolist())
        groups = [
            sentence_ids for sentence_ids in self._ids_by_text.values() if not gold.isdisjoint(sentence_ids)
        ]
        self.gold_groups = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
        self.is_large = len(self._ids_by_text) >= LARGE_CORPUS_SIZE

    def select_ids(self, selection: slice) -> Int32Array:
        """Return the sentence ids of the gold groups in `selection`."""
        return np.array(
            [sentence_id for group in self.gold_groups[selection] for sentence_id in group], np.int32
        )

    def remove_duplicated(self, sentence_ids: Int32Array) -> Int32Array:
        """Return those of `sentence_ids` whose text occurs only once."""
        return np.intersect1d(sentence_ids, [group[0] for group in self.gold_groups if len(group) == 1])


def train_and_validate(
    train: Trainer,
    corpus: TrainingCorpus,
    baselines: Sequence[Baseline],
    from_scratch: bool,
    seed: int,
    report_progress: ProgressCallback,
) -> TrainingResult:
    """Run `train`, and compare its parser with each baseline. The first baseline is the trained grammar.

    `from_scratch` means that `train` calls `fit_models`, which holds out calibration sentences itself.
    """
    groups = _SentenceGroups(corpus, seed)
    held_out, training_corpus = _split_large_corpus(corpus, groups, from_scratch, seed)
    try:
        parser = train(training_corpus, report_progress)
    except NoTrainingInstancesError as error:
        raise NoTrainingInstancesError(
            f"{error}. Add sentences, or use --continue with a trained model"
        ) from error
    result = TrainingResult(parser)
    grammar = baselines[0].parser.grammar
    tasks = [
        task
        for task, models in parser.models.items()
        if any(is_newly_trained(grammar, linked_model) for linked_model in models)
    ]
    tasks = ["chunk", "attach"] if parser.rule_weights else tasks

    # Validation folds resemble the training data, so they miss what a small, narrow corpus unlearns.
    report_progress("comparing with the current parser", 0)
    if len(groups.gold_groups) < LARGE_CORPUS_SIZE:
        for baseline in baselines:
            # A first model competes with rules only, and their own examples favor those.
            is_first_model = from_scratch and not any(baseline.parser.models.values())
            if not is_first_model or len(groups.gold_groups) < MIN_CROSS_VALIDATION_SIZE:
                result.regressions += _check_rule_examples(baseline, parser, tasks)
            if len(groups.gold_groups) < MIN_GOLD_SIZE:
                result.regressions += _check_training_size(baseline, parser, tasks, len(groups.gold_groups))
    if result.regressions:
        return result

    folds = [(parser, held_out)] if len(held_out) else _cross_validate(train, corpus, groups, report_progress)
    comparisons = [(baseline, Comparison(task)) for baseline in baselines for task in tasks]
    for fold_parser, sentence_ids in folds:
        validation_corpus = corpus.select(np.intersect1d(sentence_ids, groups.gold_ids))
        for baseline, comparison in comparisons:
            comparison.add_sentences(baseline.parser, fold_parser, validation_corpus)

    for baseline, comparison in comparisons:
        if not comparison.total_count:
            continue
        method = "Validated" if len(held_out) else "Cross-validated"
        line = f"{method} on {comparison.format_accuracies()} (against {baseline.name})."
        is_regression = comparison.is_regression(HELD_OUT_TOLERANCE)
        # A parser that starts from the baseline inherits what that has memorized, so the comparison is fair.
        is_independent = from_scratch or baseline is not baselines[0]
        if (
            is_regression
            and is_independent
            and _has_comparable_data(baseline, parser, comparison.task, groups)
        ):
            sample = np.intersect1d(groups.select_ids(slice(TRAINING_SAMPLE_SIZE)), groups.gold_ids)
            training_sample = corpus.select(np.setdiff1d(sample, held_out))
            [training_comparison] = compare_parsers(
                baseline.parser, parser, training_sample, [comparison.task]
            )
            is_regression = training_comparison.is_regression(HELD_OUT_TOLERANCE)
            accuracies = training_comparison.format_accuracies()
            line += f"\nThat parser may have seen them. In the training data, {accuracies}."
        (result.regressions if is_regression else result.report_lines).append(line)
    if not (result.regressions or result.report_lines):
        result.report_lines.append("Not cross-validated: there are too few gold sentences to hold any out.")
    return result


def _split_large_corpus(
    corpus: TrainingCorpus, groups: _SentenceGroups, from_scratch: bool, seed: int
) -> tuple[Int32Array, TrainingCorpus]:
    """Return the ids of the sentences that the final parser does not learn from, and its corpus."""
    if not groups.is_large:
        return np.zeros(0, np.int32), corpus
    if from_scratch:
        calibration = groups.remove_duplicated(select_calibration_sentences(corpus, seed))
        if len(calibration) >= MIN_CALIBRATION_VALIDATION_SIZE:
            return calibration, corpus
    held_out = groups.select_ids(slice(min(len(groups.gold_groups) // FOLD_COUNT, VALIDATION_SIZE)))
    return held_out, corpus.select(held_out, invert=True)


def _cross_validate(
    train: Trainer, corpus: TrainingCorpus, groups: _SentenceGroups, report_progress: ProgressCallback
) -> Iterator[tuple[ParserVariant, Int32Array]]:
    """Yield for each fold the parser trained without it, and the ids of its sentences."""
    fold_count = min(FOLD_COUNT, len(groups.gold_groups))
    if fold_count < 2 or groups.is_large:
        return
    evaluated_count = min(fold_count, math.ceil(VALIDATION_SIZE * fold_count / len(groups.gold_groups)))
    for fold_index in range(evaluated_count):
        report_progress("cross-validating", fold_index / evaluated_count)
        sentence_ids = groups.select_ids(slice(fold_index, None, fold_count))
        with suppress(NoTrainingInstancesError):
            yield train(corpus.select(sentence_ids, invert=True), ignore_progress), sentence_ids


def _count_decisions(models: Sequence[LinkedModel], other_models: Sequence[LinkedModel]) -> int:
    """Return the largest training size, in decisions, among the `models` that `other_models` lacks."""
    distinct = (
        linked_model
        for linked_model in models
        if all(linked_model.model is not other.model for other in other_models)
    )
    counts = (linked_model.model.metadata.get("decisions") for linked_model in distinct)
    return max((count for count in counts if isinstance(count, int)), default=0)


def _get_training_sizes(baseline: Baseline, parser: ParserVariant, task: str) -> tuple[int, int]:
    """Return the decision counts of the models that are replaced, and of those that replace them."""
    old_models = baseline.parser.models[task]
    new_models = parser.models[task]
    return _count_decisions(old_models, new_models), _count_decisions(new_models, old_models)


def _has_comparable_data(
    baseline: Baseline, parser: ParserVariant, task: str, groups: _SentenceGroups
) -> bool:
    """Whether this can be a retraining on the baseline's data, which inflates its held-out accuracy."""
    old_count, new_count = _get_training_sizes(baseline, parser, task)
    return old_count > 0 and (2 * new_count >= old_count or len(groups.gold_groups) >= FULL_TREEBANK_SIZE)


def _check_training_size(
    baseline: Baseline, parser: ParserVariant, tasks: Sequence[str], gold_count: int
) -> Iterator[str]:
    """Yield a message for each of `tasks` where `parser` had far less training data than `baseline`."""
    for task in tasks:
        old_count, new_count = _get_training_sizes(baseline, parser, task)
        if 0 < new_count * MAX_DATA_REDUCTION < old_count:
            yield (
                f"The new {task} model learned from {new_count:,} decisions, that of {baseline.name} from "
                f"{old_count:,}. A gold sentence count of {gold_count} is too low to show that it is as good."
            )


def _check_rule_examples(baseline: Baseline, parser: ParserVariant, tasks: Sequence[str]) -> Iterator[str]:
    """Yield a message for each of `tasks` where `parser` is worse than `baseline` on the rules' examples."""
    if examples := _read_rule_examples(parser.grammar):
        for comparison in compare_parsers(baseline.parser, parser, examples, tasks):
            if comparison.is_regression(EXAMPLE_TOLERANCE):
                yield f"In the rules' examples, {comparison.format_accuracies()} (against {baseline.name})."


def _read_rule_examples(grammar: Grammar) -> TrainingCorpus | None:
    """Return the `example` lines that state an arc, which no model is trained on."""
    cases = []
    for declaration in grammar.declarations:
        for clause in declaration.get_clauses(ast_nodes.ExampleClause):
            with suppress(NotationError):  # `check` reports it
                line = parse_annotated_line(clause.text)
                if line.annotation and line.annotation.arcs:
                    cases.append(SuiteCase(line.text, clause.span.line, (line.annotation,)))
    if not cases:
        return None
    batch = make_annotated_batch(Tokenizer(grammar.config), grammar.root_path, cases)
    return prepare_corpus([TrainingSource(batch)], grammar.config)
