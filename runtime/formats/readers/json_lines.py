"""Reads parses in Kakari's JSON Lines format. `tabular` reads JSON Lines that hold raw text."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

from kakari.runtime.data.batch import LABELS, UNANNOTATED
from kakari.runtime.data.word_encoding import MISSING_VALUE
from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import LineBlock
from kakari.runtime.formats.readers.annotated_sentence import (
    AnnotatedSentence,
    AnnotatedToken,
    remove_whitespace,
)
from kakari.runtime.formats.readers.tabular import get_record_id, read_json_objects

_MAX_HEAD = 1 << 30


def read_json_sentences(block: LineBlock) -> Iterator[AnnotatedSentence]:
    """Yield the sentences of `block`, in Kakari's JSON format. Of n-best parses, only rank 1 is read."""
    for line_number, json_object in read_json_objects(block):
        try:
            if json_object.get("rank", 1) == 1:
                yield _parse_sentence(line_number, json_object)
        except AttributeError, KeyError, OverflowError, TypeError, ValueError:
            raise KakariError(
                f"{block.file_name}:{line_number}: "
                'expected a parse: "bunsetsu" with their "text", or "tokens" '
                'with their "surface", which agree. For texts to be parsed, use --from jsonl'
            ) from None


def _parse_sentence(line_number: int, json_object: dict[str, Any]) -> AnnotatedSentence:
    """Convert `json_object` to a sentence. A malformed object raises one of several built-in errors."""
    sentence = AnnotatedSentence(
        line_number,
        id=get_record_id(json_object),
        record=json_object.get("record") and dict(json_object["record"]),
    )
    for token in json_object.get("tokens", ()):
        token.pop("start", None)
        token.pop("end", None)
        sentence.tokens.append(_parse_token(*token, *token.values()))
    for bunsetsu in json_object.get("bunsetsu", ()):
        sentence.bunsetsu_texts.append(_require_string(bunsetsu["text"]))
        head = bunsetsu.get("head")
        label = bunsetsu.get("label")
        sentence.heads.append(UNANNOTATED if head is None else min(max(int(head), -_MAX_HEAD), _MAX_HEAD))
        confidence = bunsetsu.get("confidence", bunsetsu.get("p"))
        if confidence is not None and not 0 <= confidence <= 1:
            raise ValueError(f"expected a confidence from 0 to 1, got {confidence}")
        sentence.confidence.append(confidence)
        sentence.labels.append(UNANNOTATED if label is None else list(LABELS).index(label))
    joined_surfaces = "".join([surface for surface, _ in sentence.tokens] or sentence.bunsetsu_texts)
    sentence.text = json_object.get("text", joined_surfaces)
    if not joined_surfaces or remove_whitespace(sentence.text) != remove_whitespace(joined_surfaces):
        raise ValueError("the tokens or bunsetsu do not match the text")
    if sentence.tokens:
        sentence.token_line_numbers = [line_number] * len(sentence.tokens)
        surfaces = [surface for surface, _ in sentence.tokens]
        token_index_by_offset = {
            offset: token_index for token_index, offset in enumerate(_compute_character_offsets(surfaces))
        } | {0: 0}
        sentence.first_tokens = [
            token_index_by_offset[offset]
            for offset in _compute_character_offsets(sentence.bunsetsu_texts)[:-1]
        ]
    elif sentence.text != joined_surfaces:  # whitespace between bunsetsu belongs to the preceding one
        non_space_indices = [
            index for index, character in enumerate(sentence.text) if not character.isspace()
        ]
        non_space_indices.append(len(sentence.text))
        boundaries = [
            0,
            *(
                non_space_indices[offset]
                for offset in _compute_character_offsets(sentence.bunsetsu_texts)[1:]
            ),
        ]
        sentence.bunsetsu_texts = [sentence.text[start:end] for start, end in pairwise(boundaries)]
    return sentence


@lru_cache(maxsize=1 << 15)
def _parse_token(*keys_then_values: Any) -> AnnotatedToken:
    """Convert a JSON token object, passed as its keys and then its values so that it is hashable."""
    key_count = len(keys_then_values) // 2
    token = dict(zip(keys_then_values[:key_count], keys_then_values[key_count:], strict=True))
    columns = ((key, MISSING_VALUE if value is None else value) for key, value in token.items())
    return _require_string(token["surface"]), tuple(
        column for column in columns if isinstance(column[1], str)
    )


def _compute_character_offsets(texts: Sequence[str]) -> list[int]:
    """Return the number of non-whitespace characters before each of `texts`, followed by the total."""
    return list(accumulate((len(remove_whitespace(text)) for text in texts), initial=0))


def _require_string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, got {type(value).__name__}")
    return value
