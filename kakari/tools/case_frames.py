"""Induces case frames: which predicates take which nouns in which case."""

import csv
import io
from collections import Counter
from collections.abc import Iterable

import numpy as np

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.streaming.parser_builder import CASE_FRAME_ATTRIBUTES, lower_reserved_attribute
from kakari.reporting.tables import escape_spreadsheet_cell
from kakari.runtime.data.batch import LABELS, UNANNOTATED, Batch, ParsedBatch
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL

_PROGRAM_NAME = "frames"
ANY_NOUN = "*"
HEADER = ("case", "noun", "predicate", "count")

CaseSlot = tuple[str, str, str]  # case, noun, predicate


def count_slots(grammar: Grammar, batches: Iterable[Batch]) -> Counter[CaseSlot]:
    """Count the D arcs from case elements to predicates in `batches`. Unannotated arcs are parsed first."""
    attribute_nodes = [lower_reserved_attribute(grammar.lowerer, name) for name in CASE_FRAME_ATTRIBUTES]
    for name, node in zip(CASE_FRAME_ATTRIBUTES, attribute_nodes, strict=True):
        if node is grammar.graph.false:
            raise KakariError(
                f"{grammar.root_path}: has no `attribute {name}`, which case frames are made from"
            )
    engine = grammar.build_engine({_PROGRAM_NAME: ProgramRequest(BUNSETSU_LEVEL, attribute_nodes)})
    counts: Counter[CaseSlot] = Counter()
    for batch in batches:
        if batch.trees is None or UNANNOTATED in batch.trees.heads:
            batch = engine.parse(batch, keep_arcs=True)
        slot_ids = _find_slots(batch.require_trees(), engine.evaluate_program(batch, _PROGRAM_NAME))
        distinct_slots, slot_counts = np.unique(slot_ids, axis=0, return_counts=True)
        strings = engine.context.string_table
        for (case, noun, predicate), count in zip(distinct_slots.tolist(), slot_counts.tolist(), strict=True):
            counts[strings[case], strings[noun], strings[predicate]] += count
            counts[strings[case], ANY_NOUN, strings[predicate]] += count
    return counts


def _find_slots(batch: ParsedBatch, attribute_values: Int32Array) -> Int32Array:
    """Return a row of string ids (case, noun, predicate) for each D arc of `batch` that has all three."""
    cases, nouns, predicates = attribute_values
    offsets = batch.trees.offsets[: len(batch) + 1]
    heads = batch.trees.heads[: len(cases)]
    labels = batch.trees.labels[: len(cases)]
    bunsetsu_counts = np.diff(offsets)
    global_heads = heads + np.repeat(offsets[:-1], bunsetsu_counts)
    has_head = (heads >= 0) & (heads < np.repeat(bunsetsu_counts, bunsetsu_counts))
    is_dependency = has_head & (labels <= LABELS.index("D"))  # an unannotated label counts as D
    slots = np.column_stack(
        [cases[is_dependency], nouns[is_dependency], predicates[global_heads[is_dependency]]]
    )
    complete_slots: Int32Array = slots[slots.all(axis=1)]
    return complete_slots


def format_frame_table(counts: Counter[CaseSlot], min_count: int, max_rows: int | None = None) -> str:
    """Return the most frequent slots as TSV. For each case and noun, the most frequent predicate is first."""
    slots = [slot for slot, count in counts.items() if count >= min_count]
    slots = sorted(slots, key=lambda slot: (-counts[slot], slot))[:max_rows]
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(HEADER)
    for slot in sorted(slots, key=lambda slot: slot[:2]):
        writer.writerow([*map(escape_spreadsheet_cell, slot), counts[slot]])
    return text.getvalue()
