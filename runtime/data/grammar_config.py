"""A grammar's declarations about text, tags and outputs: all that readers and writers need from it."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Tagset:
    """A `tagset` declaration: the feature columns of a MeCab dictionary."""

    name: str
    columns: list[str]  # in MeCab's order, after the surface
    tags_by_column: dict[str, list[str]]  # for each closed column, the tags that it may hold
    dictionary: str = ""  # a Python package that holds a MeCab dictionary, or a directory
    # The columns to fill from the dictionary if the input lacks them.
    lookup_columns: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class UserWord:
    """A `word` declaration: an entry that is added to the dictionary."""

    surface: str
    columns: dict[str, str]  # in the grammar's own tagset


@dataclass(frozen=True)
class OutputSpec:
    """An `output` declaration. A `token` value is a token's index in the batch, or -1."""

    scope: Literal["token", "bunsetsu"]
    kind: Literal["text", "number", "truth", "token"]


@dataclass(frozen=True)
class GrammarConfig:
    """The declarations of a grammar that apply outside its compiled programs."""

    tagsets: list[Tagset]  # the first is the one that rules are written in
    sentence_terminators: list[str]  # characters that end a sentence, in normalized form
    quotation_pairs: list[list[str]]  # opening and closing character, likewise
    parenthesis_pairs: list[list[str]]
    replacements: dict[str, str]  # define the normalized text; the longest match wins
    user_words: list[UserWord]
    outputs: dict[str, OutputSpec]
    # Bit i % 32 of the output f"classes.{i // 32}" is set if a bunsetsu is in class i.
    class_names: list[str]
