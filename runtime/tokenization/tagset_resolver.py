"""Detects the tagset of a tagged file, and converts its tags to vocabulary words."""

from collections.abc import Callable, Sequence

from kakari.runtime.data.batch import Vocabulary
from kakari.runtime.data.grammar_config import GrammarConfig, Tagset
from kakari.runtime.data.word_encoding import (
    MAX_VOCABULARY_BYTES,
    MAX_VOCABULARY_WORDS,
    MISSING_VALUE,
    find_tagset,
    join_columns,
    split_columns,
)
from kakari.runtime.structures.normalizer import Normalizer
from kakari.runtime.tokenization.mecab import MecabTagger

# In the order of the tagset's columns. None, or a missing trailing item, is a column that the file lacks.
type TagValues = Sequence[str | None]
_NO_TAG = (MISSING_VALUE, "", None)
_MATCH_WEIGHTS = {"pos": 100, "lemma": 10}  # for ranking dictionary entries; other columns weigh 1
_SAMPLE_SIZE = 100  # the number of words used to detect a tagset


class MalformedLineError(Exception):
    """The cause of an error in one line. The handler adds the file name and the line number."""


class TagsetResolver:
    """The tagset and vocabulary of one tagged input."""

    def __init__(self, config: GrammarConfig, tagset: str | None) -> None:
        self._config = config
        self._is_fixed = self.is_resolved = tagset is not None or len(config.tagsets) == 1
        self._dictionaries: dict[str, tuple[MecabTagger, Normalizer]] = {}
        self._select_tagset(find_tagset(config, tagset))

    def _select_tagset(self, tagset: Tagset) -> None:
        """Switch to `tagset`, with an empty vocabulary."""
        self.tagset = tagset
        self.vocabulary = Vocabulary(tagset.name)
        self._declared_columns = [
            (tagset.columns.index(name), {*values, *_NO_TAG})
            for name, values in tagset.tags_by_column.items()
        ]
        # A `*` among a column's values means that the column is open: any value is accepted.
        self._closed_columns = [
            (column, tags)
            for column, tags in self._declared_columns
            if MISSING_VALUE not in tagset.tags_by_column[tagset.columns[column]]
        ]
        self._lookup_columns = [
            tagset.columns.index(name) for name in tagset.lookup_columns if tagset.dictionary
        ]
        self.checked_column_count = max((column + 1 for column, _ in self._closed_columns), default=0)
        self.required_column_count = max(self._lookup_columns, default=0) + 1

    def detect_tagset[Sample](
        self, samples: Sequence[Sample], read_tags: Callable[[Sample], TagValues | None]
    ) -> None:
        """Select the tagset that best fits `samples`, unless one is already selected.

        The criteria, in order: fewest rejected samples, closest column count, most declared tags.
        `read_tags` parses one sample under the current `self.tagset`.
        """
        if self.is_resolved or not samples:
            return

        def compute_mismatch(tagset: Tagset) -> tuple[int, int, int]:
            self._select_tagset(tagset)
            error_count = max_tag_count = declared_tag_count = 0
            for sample in samples[:_SAMPLE_SIZE]:
                try:
                    if tags := read_tags(sample):
                        max_tag_count = max(max_tag_count, len(tags))
                        self.check_tags(tags, strict=True)
                        declared_tag_count += sum(
                            tags[column] not in _NO_TAG
                            for column, _ in self._declared_columns
                            if column < len(tags)
                        )
                except MalformedLineError:
                    error_count += 1
            return error_count, abs(max_tag_count - len(tagset.columns)), -declared_tag_count

        previous_tagset = self.tagset
        vocabulary = self.vocabulary
        self._select_tagset(min(self._config.tagsets, key=compute_mismatch))
        if self.tagset is previous_tagset:
            self.vocabulary = vocabulary
        self.is_resolved = True

    def reset_detection(self) -> None:
        """Allow `detect_tagset` to select a tagset again, unless the tagset is fixed."""
        self.is_resolved = self._is_fixed

    def reset_vocabulary_if_full(self) -> None:
        """Start an empty vocabulary if the current one exceeds its word or byte limit."""
        if (
            len(self.vocabulary.words) > MAX_VOCABULARY_WORDS
            or self.vocabulary.words.byte_count > MAX_VOCABULARY_BYTES
        ):
            self.vocabulary = Vocabulary(self.tagset.name)

    def make_tag_error(self, tag: str, column: str) -> MalformedLineError:
        """Return the error for a `tag` that the current tagset does not allow in `column`."""
        other_names = [tagset.name for tagset in self._config.tagsets if tagset is not self.tagset]
        hint = f"; --tagset chooses another ({', '.join(other_names)})" if other_names else ""
        return MalformedLineError(f"{tag} is not a {column} of the tagset {self.tagset.name}{hint}")

    def check_tags(self, tags: TagValues, strict: bool = False) -> None:
        """Raise MalformedLineError for undeclared `tags` in closed columns or, if `strict`, in any."""
        for column, allowed in self._declared_columns if strict else self._closed_columns:
            if column < len(tags) and tags[column] not in allowed:
                raise self.make_tag_error(str(tags[column]), self.tagset.columns[column])

    def encode_word(self, surface: str, tags: TagValues) -> str:
        """Return the vocabulary word for `surface` and `tags`, with missing columns from the dictionary."""
        self.check_tags(tags)
        padded_tags = [*tags, *[None] * (self.required_column_count - len(tags))]
        if missing_columns := [column for column in self._lookup_columns if padded_tags[column] is None]:
            entry = self._find_best_entry(surface, padded_tags)
            for column in missing_columns:
                padded_tags[column] = entry[column] if column < len(entry) else None
        row = join_columns(MISSING_VALUE if cell is None else cell for cell in padded_tags)
        return surface.replace("\t", " ") + "\t" + row

    def _find_best_entry(self, surface: str, tags: TagValues) -> list[str]:
        """Return the dictionary entry for the lemma (or `surface`) that best matches `tags`; [] if none."""
        if self.tagset.name not in self._dictionaries:
            self._dictionaries[self.tagset.name] = (
                MecabTagger(self.tagset),
                Normalizer(self._config.replacements),
            )
        tagger, normalizer = self._dictionaries[self.tagset.name]
        value_by_column = dict(zip(self.tagset.columns, tags, strict=False))
        lemma = value_by_column.get("lemma")
        key = surface if lemma is None or lemma == MISSING_VALUE else lemma
        rows = list(tagger.look_up_entries(key))
        if not rows:
            rows = list(tagger.look_up_entries(normalizer.normalize_text(key)))
        weights = [_MATCH_WEIGHTS.get(name, 1) for name in self.tagset.columns]

        def score_entry(entry: list[str]) -> int:
            columns = zip(weights, entry, tags, strict=False)
            return sum(weight for weight, entry_tag, tag in columns if entry_tag == tag)

        return max(map(split_columns, rows), key=score_entry, default=[])
