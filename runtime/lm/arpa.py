"""Reads and writes ARPA files. Whitespace and invisible characters in a word are escaped as <U+000B>."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import InputSource, get_source_name, read_line_blocks
from kakari.runtime.lm.bigram import BOS_ID, BOS_LOGPROB, EOS_ID, SPECIAL_TOKENS, UNKNOWN_ID, BigramModel
from kakari.runtime.lm.ngrams import MAX_ORDER, Ngrams, NgramTrie, find_duplicate_row
from kakari.runtime.mining.array_operations import pack_keys

DEFAULT_UNKNOWN_LOGPROB = -100.0  # what KenLM gives <unk> if a file lacks it
_COMMENT_PREFIX = b"#kakari"  # KenLM and SRILM skip comments before \data\
_LINES_PER_WRITE = 1 << 16
_MIN_LOGPROB = BOS_LOGPROB + DEFAULT_UNKNOWN_LOGPROB  # replaces lower values, including -inf
_MAX_BACKOFF = -BOS_LOGPROB  # in magnitude
_SPECIAL_TOKEN_IDS = {token: word_id for word_id, token in enumerate(SPECIAL_TOKENS)} | {"<UNK>": UNKNOWN_ID}
_INVISIBLE = "\\s\x00-\x1f\x7f-\x9f\xad\u034f\u115f\u1160\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164\ufeff\uffa0"  # noqa: E501
_NEEDS_ESCAPE = re.compile(
    rf"[{_INVISIBLE}]|^[\ufe00-\ufe0f]|<(?=U\+[0-9A-F]{{4}}>)|^<(?=(?:/?s|unk|UNK)>\Z)"
)
_ESCAPE_SEQUENCE = re.compile(r"<U\+(?!D[89A-F])([0-9A-F]{4})>")
_COUNT_LINE = re.compile(r"ngram\s+(\d{1,18})\s*=\s*(\d{1,18})")
_SECTION_HEADER = re.compile(r"\\(\d{1,18})-grams:")


class Annotation(NamedTuple):
    """A comment line `#kakari KIND VALUE WORD...`, for what the ARPA format itself cannot state."""

    kind: str
    value: float
    word_ids: list[int]


def write_arpa(model: BigramModel, stream: BinaryIO, annotations: Iterable[Annotation] = ()) -> None:
    """Write `model` to `stream` in UTF-8, with `annotations` as comments before its data."""
    words = SPECIAL_TOKENS + [
        _NEEDS_ESCAPE.sub(lambda match: f"<U+{ord(match[0]):04X}>", word)
        for word in model.words[len(SPECIAL_TOKENS) :]
    ]
    for kind, value, word_ids in annotations:
        annotated_words = " ".join([words[word_id] for word_id in word_ids])
        stream.write(_COMMENT_PREFIX + f" {kind} {value!r} {annotated_words}\n".encode())

    sections = [Ngrams(np.arange(len(words), dtype=np.int32)[:, None], model.unigrams, model.backoffs)]
    if model.trie:
        sections += model.trie.sections
    else:
        pairs = np.column_stack([model.contexts, model.followers])
        sections.append(Ngrams(pairs, model.logprobs, backoffs=np.empty(0, np.float32)))
    stream.write(b"\\data\\\n")
    for order, section in enumerate(sections, 1):
        stream.write(f"ngram {order}={len(section.word_ids)}\n".encode())
    for order, section in enumerate(sections, 1):
        _write_section(stream, section, words, has_backoffs=order < len(sections))
    stream.write(b"\n\\end\\\n")


def _write_section(stream: BinaryIO, section: Ngrams, words: list[str], has_backoffs: bool) -> None:
    """Write the header and the n-grams of one order. `words` is the escaped vocabulary."""
    ngram_count, order = section.word_ids.shape
    stream.write(f"\n\\{order}-grams:\n".encode())
    # Nine significant digits round-trip a float32.
    template = "%.9g\t" + " ".join(["%s"] * order) + ("\t%.9g\n" if has_backoffs else "\n")
    for start in range(0, ngram_count, _LINES_PER_WRITE):
        rows = slice(start, start + _LINES_PER_WRITE)
        columns = [section.logprobs[rows].tolist()]
        columns += [[words[word_id] for word_id in column] for column in section.word_ids[rows].T.tolist()]
        if has_backoffs:
            columns.append(section.backoffs[rows].tolist())
        stream.write("".join(map(template.__mod__, zip(*columns, strict=True))).encode())


def _iterate_fields(source: InputSource, encoding: str) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the number and the fields of each non-blank line. Only ASCII whitespace separates fields."""
    for block in read_line_blocks(source, encoding):
        block.decode_text()  # raises on invalid UTF-8
        for line_number, line in enumerate(bytes(block.data).split(b"\n"), block.first_line_number):
            if fields := line.split():
                yield line_number, fields


def _make_unlisted_word_error(error: KeyError) -> ValueError:
    return ValueError(f"the word {error.args[0].decode()} is not among the 1-grams")


def _make_ngram_syntax_error(order: int) -> ValueError:
    return ValueError(f"expected a log probability, {order} word(s), and an optional back-off weight")


class _SectionBuffer:
    """Growing columns of the n-grams of one order."""

    def __init__(self) -> None:
        self.word_ids: list[int] = []
        self.logprobs = array("f")
        self.backoffs = array("f")
        self.line_numbers = array("q")

    def build_ngrams(self, file_name: str, order: int) -> Ngrams:
        """Return the columns as arrays. Raises KakariError if an n-gram is listed twice."""
        word_ids = np.array(self.word_ids, np.int32).reshape(-1, order)
        if (row := find_duplicate_row(word_ids)) is not None:
            raise KakariError(f"{file_name}:{self.line_numbers[row]}: this {order}-gram is listed twice")
        return Ngrams(word_ids, np.array(self.logprobs, np.float32), np.array(self.backoffs, np.float32))


class _ArpaReader:
    """Reads one file. Private methods raise ValueError, to which `read_model` adds the location."""

    def __init__(self, source: InputSource, encoding: str) -> None:
        self._file_name = get_source_name(source)
        self._lines = _iterate_fields(source, encoding)
        self._line_number = 0
        self._words = list(SPECIAL_TOKENS)
        self._word_ids: dict[bytes, int] = {}
        self._unigrams = array("f", [math.nan, math.nan, DEFAULT_UNKNOWN_LOGPROB])
        self._backoffs = array("f", [0.0] * len(SPECIAL_TOKENS))
        self._sections: defaultdict[int, _SectionBuffer] = defaultdict(_SectionBuffer)  # by order, from 2

    def read_model(self) -> tuple[BigramModel, list[Annotation]]:
        """Return the file's model and annotations. Raises KakariError if the file is malformed."""
        comments = self._read_preamble()
        annotations = []
        try:
            max_order = self._read_sections()
            for line_number, fields in comments:
                self._line_number = line_number
                annotations.append(self._parse_annotation(fields))
        except ValueError as error:
            raise KakariError(f"{self._file_name}:{self._line_number}: {error}") from None
        return self._build_model(max_order), annotations

    def _read_preamble(self) -> list[tuple[int, list[bytes]]]:
        """Consume the lines up to the data header, and return those that are annotations."""
        comments: list[tuple[int, list[bytes]]] = []
        for line_number, fields in self._lines:
            if fields == [b"\\data\\"]:
                return comments
            if fields[0] == _COMMENT_PREFIX:
                comments.append((line_number, fields))
        raise KakariError(
            f"{self._file_name}: is neither a Kakari language model nor an ARPA file: it has no \\data\\"
        )

    def _make_truncation_error(self) -> KakariError:
        return KakariError(f"{self._file_name}: is truncated: it has no \\end\\")

    def _read_counts(self) -> tuple[dict[int, int], str]:
        """Return the declared n-gram count of each order, and the line that follows the declarations."""
        declared_counts: dict[int, int] = {}
        for line_number, fields in self._lines:
            self._line_number = line_number
            line = b" ".join(fields).decode()
            match = _COUNT_LINE.fullmatch(line)
            if not match:
                return declared_counts, line
            if int(match[1]) > MAX_ORDER:
                raise ValueError(f"the order {match[1]} exceeds the limit of {MAX_ORDER}")
            declared_counts[int(match[1])] = int(match[2])
        raise self._make_truncation_error()

    def _read_sections(self) -> int:
        """Read the counts and each section up to the end marker. Return the highest declared order."""
        declared_counts, header = self._read_counts()
        last_nonempty_order = max((order for order, count in declared_counts.items() if count), default=0)
        order = 1
        while header != "\\end\\" or order <= last_nonempty_order:
            match = _SECTION_HEADER.fullmatch(header)
            if order not in declared_counts:
                if match or header == "\\end\\" or order == 1:
                    raise ValueError(f"expected a line ngram {order}=COUNT after \\data\\")
                raise ValueError("expected \\end\\")
            if not match or int(match[1]) != order:
                raise ValueError(f"expected \\{order}-grams:")
            count, header = self._read_ngrams(order)
            if count != declared_counts[order]:
                raise ValueError(
                    f"there are {count} {order}-grams, but \\data\\ says {declared_counts[order]}"
                )
            order += 1
        return max(declared_counts, default=1)

    def _read_ngrams(self, order: int) -> tuple[int, str]:
        """Read the lines of one section. Return their count and the header that follows them.

        The loop runs once per n-gram, so it calls no Python function for an order above 1.
        """
        section = self._sections[order] if order > 1 else None
        word_ids = self._word_ids
        words_end = order + 1
        for count, (line_number, fields) in enumerate(self._lines):
            self._line_number = line_number
            if fields[0].startswith(b"\\"):
                return count, b" ".join(fields).decode()
            try:
                logprob = float(fields[0])
                backoff = max(float(fields[words_end]), -_MAX_BACKOFF) if len(fields) > words_end else 0.0
            except ValueError:
                raise _make_ngram_syntax_error(order) from None
            if not (words_end <= len(fields) <= words_end + 1 and backoff <= _MAX_BACKOFF):
                raise _make_ngram_syntax_error(order)
            if not logprob <= 0:
                raise ValueError(f"{fields[0].decode()} is not a log probability, which is 0 or less")
            if logprob < _MIN_LOGPROB:
                logprob = _MIN_LOGPROB
            if section is None:
                self._add_unigram(fields[1], logprob, backoff)
                continue
            try:
                for word in fields[1:words_end]:
                    section.word_ids.append(word_ids[word])
            except KeyError as error:
                raise _make_unlisted_word_error(error) from None
            section.logprobs.append(logprob)
            section.backoffs.append(backoff)
            section.line_numbers.append(line_number)
        raise self._make_truncation_error()

    def _add_unigram(self, encoded_word: bytes, logprob: float, backoff: float) -> None:
        word = encoded_word.decode()
        if encoded_word in self._word_ids:
            raise ValueError(f"the word {word} is listed twice")
        word_id = _SPECIAL_TOKEN_IDS.get(word, len(self._words))
        self._word_ids[encoded_word] = word_id
        if word_id < len(SPECIAL_TOKENS):
            self._unigrams[word_id] = logprob
            self._backoffs[word_id] = backoff
            return
        if "<" in word:
            word = _ESCAPE_SEQUENCE.sub(lambda match: chr(int(match[1], 16)), word)
        self._words.append(word)
        self._unigrams.append(logprob)
        self._backoffs.append(backoff)

    def _parse_annotation(self, fields: list[bytes]) -> Annotation:
        try:
            _, kind, value, *words = fields
            return Annotation(kind.decode(), float(value), [self._word_ids[word] for word in words])
        except KeyError as error:
            raise _make_unlisted_word_error(error) from None
        except ValueError:
            raise ValueError("expected #kakari, a keyword, a number and words") from None

    def _build_model(self, max_order: int) -> BigramModel:
        for word_id in (EOS_ID, BOS_ID):
            if math.isnan(self._unigrams[word_id]):
                raise KakariError(f"{self._file_name}: has no {SPECIAL_TOKENS[word_id]} among its 1-grams")
        self._unigrams[BOS_ID] = BOS_LOGPROB
        unigrams = np.array(self._unigrams, np.float32)
        # A unigram model has no context to back off from.
        backoffs = np.array(self._backoffs, np.float32) if max_order > 1 else np.zeros_like(unigrams)
        orders = range(2, max(self._sections, default=2) + 1)
        sections = tuple(self._sections[order].build_ngrams(self._file_name, order) for order in orders)
        contexts, followers = sections[0].word_ids.T
        rows = np.argsort(pack_keys(contexts, followers), kind="stable")
        rows = rows[(contexts[rows] != EOS_ID) & (followers[rows] != BOS_ID)]
        return BigramModel(
            words=self._words,
            unigrams=unigrams,
            backoffs=backoffs,
            contexts=contexts[rows],
            followers=followers[rows],
            logprobs=sections[0].logprobs[rows],
            trie=NgramTrie(sections) if max_order > 2 else None,
        )


def read_arpa(source: InputSource, encoding: str = "utf-8") -> tuple[BigramModel, list[Annotation]]:
    """Read a back-off model of any order up to MAX_ORDER, and its annotations, from `source`."""
    return _ArpaReader(source, encoding).read_model()
