"""The in-memory form of a compiled grammar. parser_file.py stores it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kakari.runtime.data.grammar_config import GrammarConfig
from kakari.runtime.jit.array_types import CACHE_LINE_BYTES, Int32Array, UInt8Array, allocate_aligned_zeros
from kakari.runtime.vm.bytecode import Bytecode

MAX_BEAM_WIDTH = 2000

# Returns an execution_context.RuntimeChecker.
type BoundsCheckerFactory = Callable[[CompiledParser], Any]

# The programs of every grammar. Each `output` and each probe adds one more. These ids are stored in `.kkp`
# files, so changing one changes the format.
WORDS_PROGRAM = "words"
MINIMAL_WORDS_PROGRAM = "words, without the text operations that only outputs need"
TOKENS_PROGRAM = "tokens"
CHUNK_PROGRAM = "chunk"
BUNSETSU_PROGRAM = "bunsetsu"
TREE_INDEPENDENT_PROGRAM = "hard rules that need no tree"
CLOSURE_PROGRAM = "closure"
REPAIR_PROGRAM = "repairs"


def get_pass_program_name(pass_index: int) -> str:
    """Return the id of the program that scores candidates in the pass `pass_index`."""
    return f"pass {pass_index}"


def get_output_program_name(output_name: str) -> str:
    """Return the id of the program that computes the output `output_name`."""
    return f"output {output_name}"


@dataclass(frozen=True)
class Program:
    """A range of instructions.

    `start:pair_start` runs once over the tokens and bunsetsu, and `pair_start:end` for each block of pairs.
    """

    level: int
    start: int
    pair_start: int
    end: int
    result_registers: list[int]
    dependencies: list[str]  # the programs with common subexpressions that must run first, in order
    needs_all_word_columns: bool = False  # whether MINIMAL_WORDS_PROGRAM is insufficient


@dataclass(frozen=True)
class DecoderConfig:
    """The parameters of the beam search."""

    beam_width: int
    margins: list[int]  # for each pass, how close to the best a candidate must be
    temperature: float  # 0 if scores are plain sums, not log probabilities
    has_tree_dependent_hard_rules: bool


@dataclass(frozen=True)
class ReplacementToken:
    """A repair's `token` line."""

    text: str  # normalized text, or the name of a capture
    is_capture: bool
    columns: dict[str, str]


@dataclass(frozen=True)
class CompiledRepair:
    """A `repair` declaration, whose pattern is part of REPAIR_PROGRAM.

    Its results are the token count of the match, two for each capture, then each computed value. A capture's
    results count the matched tokens after its start and after its end.
    """

    name: str
    result_count: int
    capture_names: list[str]
    # By column, the texts to join: each ["text", TEXT], ["capture", NAME], or ["value", ""] for the next.
    assignments: dict[str, list[list[str]]]
    replacement_tokens: list[ReplacementToken]


@dataclass(frozen=True)
class CompiledParser:
    """Everything that the engine needs to run a grammar."""

    config: GrammarConfig
    decoder_config: DecoderConfig
    programs: dict[str, Program]
    bytecode: Bytecode
    register_levels: Int32Array
    word_fields: list[int]  # the fields of a word that the bytecode reads: 0 is the surface
    word_column_count: int
    string_data: UInt8Array
    string_offsets: Int32Array
    # The files that it was compiled from, the grammar's own first, for tools that need the rule text.
    sources: dict[str, bytes] = field(default_factory=dict)
    # For each tagset that has repairs, a parser with that tagset alone, REPAIR_PROGRAM and `repairs`.
    repair_parsers: list[CompiledParser] = field(default_factory=list)
    repairs: list[CompiledRepair] = field(default_factory=list)
    streaming_parser: CompiledParser | None = None  # parses unfinished sentences
    # Set if the bytecode comes from a file that Kakari did not compile. It then runs with bounds checks.
    make_bounds_checker: BoundsCheckerFactory | None = None

    def __post_init__(self) -> None:
        """Copy the embeddings to aligned memory, unless they are aligned already."""
        embeddings = self.bytecode.embeddings
        if embeddings.ctypes.data % CACHE_LINE_BYTES and embeddings.dtype == np.int8:
            aligned_embeddings = allocate_aligned_zeros(len(embeddings), np.int8)
            aligned_embeddings[:] = embeddings
            object.__setattr__(self, "bytecode", self.bytecode._replace(embeddings=aligned_embeddings))
