"""Runs one mining job, from a corpus to ranked results."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.mining.array_operations import pack_keys
from kakari.runtime.mining.association_measures import (
    build_reference_counter,
    compute_association,
    compute_keyness,
)
from kakari.runtime.mining.containment import find_uncontained, prune_tree
from kakari.runtime.mining.corpus import MiningCorpus
from kakari.runtime.mining.filters import SpanMatcher, compute_max_lengths, make_token_filter
from kakari.runtime.mining.gapped_pairs import find_gapped_pairs, sort_occurrences
from kakari.runtime.mining.options import DEFAULT_PAIR_PART_LENGTH, DEFAULT_TOP_PAIRS, MiningOptions
from kakari.runtime.mining.repeats import (
    OccurrenceFilter,
    Repeats,
    RepeatTree,
    build_repeat_tree,
    filter_occurrences,
    find_ikehara_repeats,
    find_nagao_repeats,
)
from kakari.runtime.mining.results import Findings
from kakari.runtime.mining.suffix_array import build_suffix_array

MAX_TOTAL_LENGTH = 4_000_000_000  # of all the strings that are scored or decoded


def mine_corpus(
    corpus: MiningCorpus,
    options: MiningOptions,
    reference: MiningCorpus | None,
    matchers: Mapping[str, SpanMatcher],
) -> Findings:
    """Return the ranked repeats or pairs of `corpus`.

    Args:
        reference: If provided, only strings that are typical of `corpus` relative to it are kept.
        matchers: The matcher of each pattern in `options`.
    """
    if reference and options.gap:
        raise KakariError("pairs cannot be compared with a reference corpus")
    if options.rank == "keyness" and not reference:
        raise KakariError("ranking by keyness needs a reference corpus")

    @cache
    def build_filter(pattern: str | None) -> OccurrenceFilter:
        return make_token_filter(
            corpus, options.boundary == "bunsetsu", matchers[pattern] if pattern else None
        )

    def apply_filter(repeats: Repeats, pattern: str | None) -> Repeats:
        if not options.has_filter:
            return repeats
        return filter_occurrences(repeats, build_filter(pattern), options.min_count)

    tree = build_repeat_tree(build_suffix_array(corpus.symbols))
    if options.gap:
        return _rank_findings(
            _mine_pairs(corpus, tree, options, apply_filter), options.rank or "association", None
        )
    compare = _build_comparison(corpus, tree.interval_sizes, reference) if reference else None

    min_length = options.min_length or 1
    max_length = options.max_length or len(tree.deepest_nodes)
    if options.method == "nagao":
        repeats = apply_filter(
            find_nagao_repeats(tree, min_length, max_length, options.min_count), options.pattern
        )
    elif options.has_filter or reference:
        max_lengths = None
        if options.has_filter:
            matcher = matchers[options.pattern] if options.pattern else None
            max_lengths = compute_max_lengths(corpus, options.boundary == "bunsetsu", matcher)
        repeats = find_uncontained(
            prune_tree(tree, max_length, options.min_count),
            min_length,
            options.min_count,
            max_lengths,
            filter_occurrences=partial(apply_filter, pattern=options.pattern),
            is_typical=(lambda candidates: compare(candidates)["keyness"] > 0) if compare else None,
        )
    else:
        repeats = find_ikehara_repeats(
            prune_tree(tree, max_length, options.min_count), min_length, options.min_count
        )
    findings = Findings(
        corpus, (repeats,), {"count": repeats.counts, "length": repeats.lengths}, options.examples
    )
    if compare:
        findings.numbers.update(compare(repeats))
        findings = findings.select(findings.numbers["keyness"] > 0)
    if options.rank == "association":
        _check_total_length(findings.numbers["length"])
        repeats = findings.parts[0]
        findings.numbers.update(
            frequency=tree.interval_sizes[repeats.nodes],
            association=compute_association(corpus, tree, repeats),
        )
    del tree  # free it before ranking allocates
    return _rank_findings(findings, options.rank or ("keyness" if reference else "length"), options.top)


def _mine_pairs(
    corpus: MiningCorpus,
    tree: RepeatTree,
    options: MiningOptions,
    apply_filter: Callable[[Repeats, str | None], Repeats],
) -> Findings:
    """Return the best pairs of repeats of `tree`. `apply_filter` filters repeats by a pattern."""
    assert options.gap
    min_length = options.min_length or min(2 if corpus.unit == "character" else 1, options.max_length or 2)
    max_length = options.max_length or max(DEFAULT_PAIR_PART_LENGTH, min_length)
    parts = find_nagao_repeats(tree, min_length, max_length, options.min_count)
    if not options.has_filter:  # a part with only one continuation would yield only fragments
        parts = parts.select((parts.lengths == tree.depths[parts.nodes]) | (parts.lengths == max_length))
    first_parts = sort_occurrences(apply_filter(parts, options.pattern))
    second_parts = first_parts
    if options.second_pattern != options.pattern:
        second_parts = sort_occurrences(apply_filter(parts, options.second_pattern))
    pairs = find_gapped_pairs(
        corpus.symbols,
        first_parts,
        second_parts,
        max_gap=options.gap,
        min_count=options.min_count,
        max_part_length=0 if options.has_filter else max_length,
        top=options.top or DEFAULT_TOP_PAIRS,
    )
    first_parts = first_parts.select(pairs.first_indices)
    second_parts = second_parts.select(pairs.second_indices)
    columns = {
        "count": pairs.counts,
        "length": first_parts.lengths + second_parts.lengths,
        "association": pairs.scores,
    }
    return Findings(corpus, (first_parts, second_parts), columns, options.examples, options.gap)


def _build_comparison(
    corpus: MiningCorpus, node_sizes: Int32Array, reference: MiningCorpus
) -> Callable[[Repeats], dict[str, NDArray[Any]]]:
    """Return a function that computes the columns `frequency`, `reference` and `keyness`."""
    corpus_size = int(np.count_nonzero(corpus.symbols))
    reference_size = int(np.count_nonzero(reference.symbols))
    if not reference_size:
        raise KakariError("the reference corpus has no text")
    count_in_reference = build_reference_counter(corpus, reference)

    def compare_frequencies(repeats: Repeats) -> dict[str, NDArray[Any]]:
        _check_total_length(repeats.lengths)
        counts = node_sizes[repeats.nodes]
        reference_counts = count_in_reference(repeats)
        scores = compute_keyness(counts, corpus_size, reference_counts, reference_size)
        return {"frequency": counts, "reference": reference_counts, "keyness": scores}

    return compare_frequencies


def _rank_findings(findings: Findings, rank: str, top: int | None) -> Findings:
    """Return the `top` rows by the column `rank`. Ties are broken by length, count, then code point order."""
    columns = findings.numbers
    primary_key, secondary_key = ("count", "length") if rank == "count" else ("length", "count")
    order = np.argsort(-pack_keys(columns[primary_key], columns[secondary_key]), kind="stable")
    if rank != primary_key:
        order = order[np.argsort(-columns[rank][order], kind="stable")]
    findings = findings.select(order[:top])
    _check_total_length(findings.numbers["length"])
    return findings


def _check_total_length(lengths: Int32Array) -> None:
    """Raise KakariError if the sum of `lengths` exceeds MAX_TOTAL_LENGTH."""
    if (total := lengths.sum()) > MAX_TOTAL_LENGTH:
        raise KakariError(
            f"the repeated strings have {total:,} units in all, past the limit of {MAX_TOTAL_LENGTH:,}. "
            "Set --max-length, or raise --min-count"
        )
