"""Reads training files, selects the training method, and embeds the result in a grammar."""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from kakari.compiler.driver import Grammar, compile_embedded_sources
from kakari.compiler.frontend.source_loader import get_trained_model_path
from kakari.compiler.training import trainer
from kakari.compiler.training.trainer import ModelsByTask
from kakari.compiler.training.training_corpus import TrainingCorpus, TrainingSource, prepare_corpus
from kakari.dsl import ast_nodes
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.runtime.errors import KakariError
from kakari.runtime.progress import ProgressCallback
from kakari.suites.loader import SuiteFile, read_gold_batches
from kakari.tools.parser_comparison import ParserVariant
from kakari.tools.training_validation import Trainer

_WEIGHTS_HEADER = """\
# Rule weights fitted by `kakari train --weights`. Include this file after the rules.
# To set a weight yourself, put a `weight` line below that include: the later one wins.
"""


def read_corpus(
    grammar: Grammar,
    gold: Iterable[str],
    silver: Iterable[str] = (),
    weights: Mapping[str, float] | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    tagset: str | None = None,
) -> TrainingCorpus:
    """Read the `gold` treebanks or suites and the `silver` parses for `grammar`; `weights` are by file name.

    Raises:
        KakariError: A file has no annotated sentence, or `weights` names a file that is not read.
    """
    gold = list(gold)
    silver = list(silver)
    weights = weights or {}
    for file_name in weights:
        if file_name not in gold and file_name not in silver:
            raise KakariError(f"{file_name}: has a weight, but is not among the files to train on")
    sources = []
    for file_name in (*gold, *silver):
        file_format = format or ("json" if ".json" in Path(file_name).name.lower() else None)
        batches = list(read_gold_batches(SuiteFile(file_name, file_format, encoding, tagset), grammar.config))
        if any(batch.trees for batch in batches):  # a suite may hold raw sentences too
            batches = [batch for batch in batches if batch.trees]
        if not batches:
            raise KakariError(f"{file_name}: holds no sentence")
        sources += [
            TrainingSource(batch, weights.get(file_name, 1.0), file_name in silver) for batch in batches
        ]
    return prepare_corpus(sources, grammar.config)


def make_trainer(
    grammar: Grammar, seed: int, *, fits_weights: bool, fine_tune: bool, model_names: Collection[str]
) -> Trainer:
    """Return a function that trains `grammar` on a corpus.

    It fits the rule weights with `fits_weights`, and updates the trained networks with `fine_tune`.
    Otherwise it trains `model_names` from scratch, or all models if that is empty.
    """

    def train_parser(corpus: TrainingCorpus, report_progress: ProgressCallback) -> ParserVariant:
        if fits_weights:
            return _fit_weights(grammar, corpus, seed, report_progress)
        if fine_tune:
            return ParserVariant(grammar, trainer.fine_tune_models(grammar, corpus, seed, report_progress))
        return ParserVariant(grammar, trainer.fit_models(grammar, corpus, seed, report_progress, model_names))

    return train_parser


def _fit_weights(
    grammar: Grammar, corpus: TrainingCorpus, seed: int, report_progress: ProgressCallback
) -> ParserVariant:
    """Return `grammar` with the weights of its soft rules fitted on `corpus`."""
    from kakari.compiler.training.rule_weights import fit_rule_weights  # SciPy is slow to import

    weights = fit_rule_weights(grammar, corpus, seed, report_progress)
    if not weights:
        raise KakariError(f"{grammar.root_path}: has no soft rule whose weight could be fitted")
    weighted_grammar = embed_weights(grammar, weights)
    return ParserVariant(weighted_grammar, weighted_grammar.models, weights)


def embed_models(grammar: Grammar, models: ModelsByTask) -> Grammar:
    """Return `grammar` recompiled with `models` in place of its own."""
    model_files = {
        get_trained_model_path(linked_model.spec.name): linked_model.model.to_bytes()
        for task_models in models.values()
        for linked_model in task_models
    }
    return compile_embedded_sources({**grammar.loader.export_embedded_sources(), **model_files})


def format_weights(weights: Mapping[str, float]) -> str:
    """Return a rule file with a `weight` declaration for each of `weights`."""
    declarations = (
        ast_nodes.WeightDeclaration(ast_nodes.Name(name), ast_nodes.Number(weight))
        for name, weight in weights.items()
    )
    return _WEIGHTS_HEADER + "".join(f"{format_node(declaration)}\n" for declaration in declarations)


def embed_weights(grammar: Grammar, weights: Mapping[str, float]) -> Grammar:
    """Return `grammar` recompiled with `weights` overriding those of its rules."""
    sources = grammar.loader.export_embedded_sources()
    root_path = next(iter(sources))
    text = f"include {json.dumps(root_path, ensure_ascii=False)}\n{format_weights(weights)}"
    return compile_embedded_sources({f"weighted {root_path}.kkr": text.encode(), **sources})
