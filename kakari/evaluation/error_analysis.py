"""Groups the errors of a parse by pattern, so that the largest group suggests the next rule to write."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from kakari.evaluation.alignment import Alignment, SpanIndex
from kakari.evaluation.example_selection import DEFAULT_LABEL, ExampleSelector, ExampleSentence
from kakari.evaluation.gold_corpus import expand_group_indices
from kakari.evaluation.metrics import compute_percentage
from kakari.runtime.data.batch import LABELS
from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.data.json_schema import declare_json_keys
from kakari.runtime.data.word_encoding import find_tagset, get_xpos_columns, parse_word_columns
from kakari.runtime.jit.array_types import Int32Array

PATTERN_OUTPUTS = ("head_token", "function_token")

# Maps the dependents and heads of predicted arcs to a description of each dependent and of each head.
type ArcDescriber = Callable[[Int32Array, Int32Array], tuple[Sequence[str], Sequence[str]]]


@declare_json_keys("kind pattern gold chosen count share examples")
@dataclass(frozen=True)
class ErrorGroup:
    """The errors that have the same description."""

    kind: str  # "too near", "too far", "label", "missed boundary", "false boundary" or "token"
    pattern: str  # describes the dependent, or the tokens around the boundary
    gold: str  # describes the gold head or label; empty for a boundary
    predicted: str
    count: int
    percent: float  # of all arc errors, or of all boundary errors
    examples: list[ExampleSentence]


class _ErrorKey(NamedTuple):
    """The leading fields of an ErrorGroup."""

    kind: str
    pattern: str
    gold: str = ""
    predicted: str = ""


class _WordDescription(NamedTuple):
    surface: str
    coarse_tag: str  # the first part-of-speech tag, in brackets
    fine_tag: str  # the first and last tags, in brackets


class PatternDescriber:
    """Describes the tokens and bunsetsu of `spans` by their tags, head token and function token."""

    def __init__(self, spans: SpanIndex, config: GrammarConfig) -> None:
        batch = spans.batch
        self._vocabulary = batch.analyzed_vocabulary or batch.vocabulary
        self._word_ids = batch.token_word if batch.analyzed_word is None else batch.analyzed_word
        self._tagset = find_tagset(config, self._vocabulary.tagset)
        self._end_tokens = spans.trees.end_token
        self._head_tokens = _get_token_output(spans, "head_token")
        self._function_tokens = _get_token_output(spans, "function_token")
        self._describe_word = cache(self._build_word_description)
        token_indices = np.arange(len(self._word_ids))
        bunsetsu_indices = np.searchsorted(self._end_tokens, token_indices, "right")
        bunsetsu_indices = np.minimum(bunsetsu_indices, len(self._end_tokens) - 1)
        self._is_after_head_token = token_indices > self._head_tokens[bunsetsu_indices]

    def _build_word_description(self, word_id: int) -> _WordDescription:
        word = self._vocabulary.words[word_id]
        columns = parse_word_columns(word, self._tagset)
        tags = [tag for name in get_xpos_columns(self._tagset) if (tag := columns[name])] or [""]
        outer_tags = " ".join(dict.fromkeys([tags[0], tags[-1]]))
        return _WordDescription(word.partition("\t")[0], f"[{tags[0]}]", f"[{outer_tags}]")

    def describe_token(self, token_index: int) -> str:
        """Return the tags of a token, preceded by its surface if it follows its bunsetsu's head token."""
        word = self._describe_word(int(self._word_ids[token_index]))
        return word.surface + word.fine_tag if self._is_after_head_token[token_index] else word.fine_tag

    def describe_dependent(self, bunsetsu_index: int) -> str:
        """Return the ending of a bunsetsu: from its function token, or else its head token's tags onward."""
        head_token = self._head_tokens[bunsetsu_index]
        start_token = max(head_token, self._function_tokens[bunsetsu_index])
        word_ids = self._word_ids[start_token : self._end_tokens[bunsetsu_index]].tolist()
        words = [self._describe_word(word_id) for word_id in word_ids if word_id]
        if start_token == head_token and words:
            return words[0].fine_tag + "".join(word.surface for word in words[1:])
        return "〜" + "".join(word.surface for word in words)

    def describe_head(self, bunsetsu_index: int) -> str:
        """Return the part of speech of the head token of a bunsetsu."""
        return self._describe_word(int(self._word_ids[self._head_tokens[bunsetsu_index]])).coarse_tag

    def describe_arcs(self, dependents: Int32Array, heads: Int32Array) -> tuple[list[str], list[str]]:
        """Return a description of each of `dependents`, and of each of `heads`."""
        dependent_descriptions = list(map(self.describe_dependent, dependents.tolist()))
        return dependent_descriptions, list(map(self.describe_head, heads.tolist()))


def _get_token_output(spans: SpanIndex, output_name: str) -> np.ndarray:
    """Return the token index that `output_name` selects in each bunsetsu, by default its last token."""
    last_tokens = spans.trees.end_token - 1
    token_indices = spans.batch.outputs.get(output_name, last_tokens)[: len(last_tokens)]
    return np.where(token_indices < 0, last_tokens, token_indices)


def _group_by_frequency[Key: Hashable](keys: Iterable[Key]) -> list[tuple[Key, np.ndarray]]:
    """Return each distinct key with its indices in `keys`, the most frequent first."""
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    groups = [(key, np.array(indices)) for key, indices in indices_by_key.items()]
    return sorted(groups, key=lambda group: -len(group[1]))


def _append_label(description: str, label: str) -> str:
    return description if label == DEFAULT_LABEL else f"{description} as {label}".lstrip()


def group_arc_errors(
    alignment: Alignment, describe_arcs: ArcDescriber, selector: ExampleSelector, max_group_count: int
) -> list[ErrorGroup]:
    """Group the incorrect heads and labels of comparable arcs. `selector` indexes the predicted bunsetsu."""
    predicted = alignment.predicted
    aligned = alignment.aligned_indices
    gold_dependents = np.flatnonzero(
        alignment.is_comparable & ~alignment.has_correct_label & predicted.has_arc[aligned]
    )
    # The arrays below have an element for each error, and hold indices of predicted bunsetsu.
    dependents = aligned[gold_dependents]
    gold_heads = aligned[alignment.gold.heads[gold_dependents]]
    heads = predicted.heads[dependents]
    gold_labels = alignment.labels[gold_dependents]
    labels = predicted.labels[dependents]
    patterns, gold_descriptions = describe_arcs(dependents, gold_heads)
    _, predicted_descriptions = describe_arcs(dependents, heads)

    def make_key(index: int) -> _ErrorKey:
        gold_label = LABELS[gold_labels[index]]
        label = LABELS[labels[index]]
        if heads[index] == gold_heads[index]:
            return _ErrorKey("label", patterns[index], gold_label, label)
        return _ErrorKey(
            kind="too near" if heads[index] < gold_heads[index] else "too far",
            pattern=patterns[index],
            gold=_append_label(gold_descriptions[index], gold_label),
            predicted=_append_label(predicted_descriptions[index], label),
        )

    error_count = len(dependents)
    groups = []
    for key, members in _group_by_frequency(map(make_key, range(error_count)))[:max_group_count]:
        selection = members[selector.select_shortest(predicted.sentence_indices[dependents[members]])]
        examples = [
            selector.make_arc_example(
                dependents[index], gold_heads[index], gold_labels[index], heads[index], labels[index]
            )
            for index in selection.tolist()
        ]
        groups.append(ErrorGroup(*key, len(members), compute_percentage(len(members), error_count), examples))
    return groups


def group_boundary_errors(
    alignment: Alignment, describer: PatternDescriber, selector: ExampleSelector, max_group_count: int
) -> list[ErrorGroup]:
    """Group the boundaries that only one analysis has, by the predicted tokens around them.

    A gold boundary inside a predicted token has the kind "token". `selector` indexes the gold bunsetsu.
    """
    predicted = alignment.predicted
    positions = np.setxor1d(alignment.gold.ends, predicted.ends)
    if len(positions) == 0:
        return []
    batch = predicted.batch
    token_ends = predicted.compute_positions(batch.token_end, expand_group_indices(batch.token_offsets))
    left_tokens = np.searchsorted(token_ends, positions)
    kinds = np.where(np.isin(positions, predicted.ends), "false boundary", "missed boundary")
    kinds = np.where(token_ends[left_tokens] == positions, kinds, "token")

    def make_key(kind: str, left_token: int) -> _ErrorKey:
        pattern = describer.describe_token(left_token)
        if kind != "token":
            pattern += f" / {describer.describe_token(left_token + 1)}"
        return _ErrorKey(kind, pattern)

    keys = map(make_key, kinds.tolist(), left_tokens.tolist(), strict=True)
    groups = []
    for key, members in _group_by_frequency(keys)[:max_group_count]:
        examples = selector.make_boundary_examples(positions[members])
        groups.append(
            ErrorGroup(*key, len(members), compute_percentage(len(members), len(positions)), examples)
        )
    return groups
