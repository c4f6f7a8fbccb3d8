"""Preserves collocations across an ARPA export, in which each of them is one word."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kakari.runtime.data.batch_operations import accumulate_offsets
from kakari.runtime.lm.arpa import Annotation
from kakari.runtime.lm.bigram import BOS_LOGPROB, BigramModel, to_logprobs
from kakari.runtime.lm.collocation_estimation import Collocations
from kakari.runtime.lm.storage import verify_collocations

_COLLOCATION_KIND = "unit"  # value: its share; words: the word that represents it, then its own words
_BACKOFF_KIND = "backoff"  # value: a word's back-off weight before pruning changed it
_BACKOFF_TOLERANCE = 1e-6


def annotate_collocations(collocations: Collocations, expanded: BigramModel) -> Iterator[Annotation]:
    """Yield the annotations from which `restore_collocations` recovers `collocations` from `expanded`."""
    backoffs = collocations.bigram.backoffs
    word_count = len(backoffs)
    word_ids = collocations.word_ids.tolist()
    offsets = collocations.offsets.tolist()
    for collocation_id, share in enumerate(collocations.shares.tolist()):
        member_ids = word_ids[offsets[collocation_id] : offsets[collocation_id + 1]]
        yield Annotation(_COLLOCATION_KIND, share, [word_count + collocation_id, *member_ids])
    is_changed = np.abs(expanded.backoffs[:word_count] - backoffs) > _BACKOFF_TOLERANCE
    for word_id in np.flatnonzero(is_changed).tolist():
        yield Annotation(_BACKOFF_KIND, float(backoffs[word_id]), [word_id])


def restore_collocations(expanded: BigramModel, annotations: Sequence[Annotation]) -> Collocations:
    """Invert `expand_to_bigram`. Raises ValueError if `annotations` do not describe `expanded`."""
    entries = [entry for entry in annotations if entry.kind == _COLLOCATION_KIND and entry.word_ids]
    word_count = len(expanded.words) - len(entries)
    representative_ids = [entry.word_ids[0] for entry in entries]
    if expanded.trie or representative_ids != list(range(word_count, len(expanded.words))):
        raise ValueError("the units are not the last 1-grams of a bigram model")
    backoffs = expanded.backoffs[:word_count].copy()
    for kind, value, word_ids in annotations:
        names_one_word = len(word_ids) == 1 and word_ids[0] < word_count
        if kind == _BACKOFF_KIND and names_one_word and abs(value) <= -BOS_LOGPROB:
            backoffs[word_ids[0]] = value
        elif kind != _COLLOCATION_KIND or not word_ids:
            raise ValueError(f"invalid {kind} comment")
    is_word_pair = (expanded.contexts < word_count) & (expanded.followers < word_count)
    bigram = BigramModel(
        words=expanded.words[:word_count],
        unigrams=expanded.unigrams[:word_count],
        backoffs=backoffs,
        contexts=expanded.contexts[is_word_pair],
        followers=expanded.followers[is_word_pair],
        logprobs=expanded.logprobs[is_word_pair],
    )
    collocations = Collocations(
        word_ids=np.array([word_id for entry in entries for word_id in entry.word_ids[1:]], np.int32),
        offsets=accumulate_offsets([len(entry.word_ids) - 1 for entry in entries]),
        shares=np.array([entry.value for entry in entries], np.float64),
        bigram=bigram,
    )
    verify_collocations(collocations)
    log_shares = to_logprobs(collocations.word_shares)
    unigrams = np.minimum(bigram.unigrams - log_shares, 0)
    logprobs = np.minimum(bigram.logprobs - log_shares[bigram.followers], 0)
    return replace(collocations, bigram=replace(bigram, unigrams=unigrams, logprobs=logprobs))
