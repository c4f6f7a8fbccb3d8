"""Selects, where a suite allows several annotations, the one that is nearest to the parse."""

from dataclasses import replace

import numpy as np

from kakari.evaluation.alignment import Alignment
from kakari.evaluation.gold_corpus import GoldCorpus, make_parser_input
from kakari.runtime.data.batch_operations import concatenate_batches, select_sentences
from kakari.runtime.engine import Engine
from kakari.runtime.tokenization.tokenizer import Tokenizer
from kakari.suites.loader import make_annotated_batch
from kakari.suites.mismatches import find_nearest_annotation, resolve_alternatives
from kakari.suites.span_arcs import parse_in_threads, unpack_arcs


def select_nearest_references(gold: GoldCorpus, engine: Engine, raw: bool = False) -> GoldCorpus:
    """Return `gold` with one annotation for each sentence: the nearest to the parse by `engine`.

    Unless `raw`, a sentence is parsed once for each annotation, with that annotation's bunsetsu.
    """
    if not gold.ambiguous_cases:
        return gold
    tokenizer = Tokenizer(engine.config, gold.batch.vocabulary.tagset)
    cases = gold.ambiguous_cases.values()
    variants = [replace(case, annotations=(annotation,)) for case in cases for annotation in case.annotations]
    parser_input = make_parser_input(make_annotated_batch(tokenizer, "", variants), engine.config, raw)
    parses = iter(parse_in_threads(engine, [parser_input]))

    resolved_cases = []
    for case in cases:
        pairs = [(annotation, unpack_arcs(next(parses))) for annotation in case.annotations]
        nearest = find_nearest_annotation(pairs)
        resolved_cases.append(
            replace(case, annotations=(resolve_alternatives(nearest.annotation, nearest.arcs),))
        )

    combined = concatenate_batches([gold.batch, make_annotated_batch(tokenizer, "", resolved_cases)])
    source_indices = np.arange(len(gold.batch))
    source_indices[list(gold.ambiguous_cases)] = np.arange(len(gold.batch), len(combined))
    return GoldCorpus(select_sentences(combined, source_indices), gold.file_names)


def align_with_nearest_references(gold: GoldCorpus, engine: Engine, raw: bool = False) -> Alignment:
    """Parse `gold` with `engine`, from the text if `raw`, and align it with the nearest annotations."""
    references = select_nearest_references(gold, engine, raw).batch
    return Alignment(references, engine.parse(make_parser_input(references, engine.config, raw)))
