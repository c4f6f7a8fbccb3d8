"""One thread's VM memory, and its cache of the columns computed for each word."""

from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from kakari.runtime.data.batch import Vocabulary
from kakari.runtime.jit.array_types import Int32Array, allocate_aligned_zeros, ensure_capacity
from kakari.runtime.jit.indirect_calls import get_kernel_address
from kakari.runtime.structures.normalizer import Normalizer
from kakari.runtime.structures.string_table import StringArrays, StringTable
from kakari.runtime.vm.bytecode import (
    BLOCK_ROWS,
    BUNSETSU_LEVEL,
    LOOP_STATE_WIDTH,
    OPCODE_COLUMN,
    SIMD_LANES,
    TOKEN_LEVEL,
    WORD_LEVEL,
    Opcode,
    VmMemory,
)
from kakari.runtime.vm.compiled_parser import MINIMAL_WORDS_PROGRAM, WORDS_PROGRAM, CompiledParser
from kakari.runtime.vm.interpreter import run_instructions
from kakari.runtime.vm.model_ops import (
    MAX_LAYER_WIDTH,
    MAX_MODEL_OUTPUTS,
    TILE_ROWS,
    count_max_active_features,
)
from kakari.runtime.vm.range_ops import SCRATCH_SIZE
from kakari.runtime.vm.word_field_loader import load_word_fields

MINIBATCH_TOKENS = 16384  # enough to keep the columns long in the decoder's last iterations
_WORD_BLOCK_ROWS = 1024
_REGISTER_PADDING = 3 * SIMD_LANES  # also keeps registers from competing for the same cache lines


class RuntimeChecker(Protocol):
    """Runs untrusted bytecode with bounds checks. verification/bounds_checks.py implements it."""

    def install(self, memory: VmMemory) -> VmMemory: ...

    def run_instructions(self, memory: VmMemory, start: int, end: int) -> None: ...

    def raise_error(self) -> None: ...

    def check_results(
        self, context: ExecutionContext, program_name: str, values: Int32Array, dependents: Int32Array | None
    ) -> None: ...


class _WordCache:
    """The columns computed for the first `word_count` words of one vocabulary."""

    def __init__(self, grammar_strings: StringTable, column_count: int) -> None:
        self.string_table = grammar_strings.copy()
        self.word_table = np.zeros((_WORD_BLOCK_ROWS, column_count), np.int32)
        self.word_count = 0
        self.has_all_columns = False  # whether the columns that only outputs need are included


class ExecutionContext:
    """The registers, trees and word caches with which one thread runs `compiled_parser`."""

    def __init__(
        self, compiled_parser: CompiledParser, string_table: StringTable, normalizer: Normalizer
    ) -> None:
        self.compiled_parser = compiled_parser
        self._grammar_strings = string_table
        self._normalizer = normalizer
        self._word_caches: WeakKeyDictionary[Vocabulary, _WordCache] = WeakKeyDictionary()
        opcodes = compiled_parser.bytecode.instructions[:, OPCODE_COLUMN]
        self._derived_string_count = sum(
            int((opcodes == op).sum()) for op in (Opcode.AFFIX, Opcode.SUBSTRING)
        )
        self._field_indices = np.array(sorted({0, *compiled_parser.word_fields}), np.int32)
        self._lemma_field = 1 + compiled_parser.config.tagsets[0].columns.index("lemma")
        level_count = int(compiled_parser.register_levels.max()) + 1
        empty = np.zeros(0, np.int32)
        self.string_table = string_table
        self._capacity = 0
        self._arc_count = 0
        self.memory = VmMemory(
            register_data=empty,
            register_offsets=np.zeros(0, np.int64),
            row_counts=np.zeros(level_count, np.int64),
            loop_states=np.zeros((level_count, LOOP_STATE_WIDTH), np.int64),
            word_table=empty.reshape(0, 1),
            first_new_word=np.zeros(1, np.int64),
            strings=string_table.arrays,
            arcs=empty,
            scratch=np.zeros(SCRATCH_SIZE, np.int32),
            embedding_offsets=np.zeros(
                (count_max_active_features(compiled_parser.bytecode) + 1, TILE_ROWS), np.int32
            ),
            hidden_units=allocate_aligned_zeros(TILE_ROWS * MAX_LAYER_WIDTH, np.int16),
            activations=allocate_aligned_zeros(TILE_ROWS * MAX_LAYER_WIDTH, np.float32),
            model_outputs=empty.reshape(0, 1),
        )
        interpreter_address = get_kernel_address(
            run_instructions, compiled_parser.bytecode, self.memory, 0, 0
        )
        self.memory = self.memory._replace(interpreter_address=interpreter_address)
        self.bounds_checker: RuntimeChecker | None = None
        if compiled_parser.make_bounds_checker is not None:
            self.bounds_checker = compiled_parser.make_bounds_checker(compiled_parser)
            self.memory = self.bounds_checker.install(self.memory)
        self.reserve_registers(0)

    def reserve_registers(self, token_count: int) -> None:
        """Size the registers for a minibatch of `token_count` tokens. Their contents may be lost."""
        capacity = max(token_count - token_count % SIMD_LANES, MINIBATCH_TOKENS) + _REGISTER_PADDING
        if capacity != self._capacity:
            self._capacity = capacity
            sizes = np.full(len(self.memory.row_counts), BLOCK_ROWS + _REGISTER_PADDING)
            sizes[WORD_LEVEL] = _WORD_BLOCK_ROWS + _REGISTER_PADDING
            sizes[[TOKEN_LEVEL, BUNSETSU_LEVEL]] = capacity
            sizes = sizes[self.compiled_parser.register_levels]
            self.memory = self.memory._replace(
                register_data=allocate_aligned_zeros(sizes.sum(), np.int32),
                register_offsets=np.cumsum(sizes) - sizes,
                model_outputs=np.zeros((capacity, MAX_MODEL_OUTPUTS), np.int32),
            )
            self.memory.row_counts[:] = 0  # the previous row counts may exceed the new capacity
            self.reserve_arcs(0)

    def reserve_arcs(self, arc_count: int) -> None:
        """Allocate `arc_count` arcs, and padding so that any row index is in bounds in any tree."""
        self._arc_count = max(self._arc_count, arc_count)
        if (size := self._arc_count + self._capacity) > len(self.memory.arcs):
            self.memory = self.memory._replace(arcs=np.zeros(size, np.int32))

    def get_column(self, register_index: int) -> Int32Array:
        """Return a view of the current rows of the register `register_index`."""
        start = self.memory.register_offsets[register_index]
        row_count = self.memory.row_counts[self.compiled_parser.register_levels[register_index]]
        return self.memory.register_data[start : start + row_count]

    def execute_range(self, start: int, end: int) -> None:
        """Run the instructions from `start` to `end`, with bounds checks if the parser is untrusted."""
        if self.bounds_checker:
            self.bounds_checker.run_instructions(self.memory, start, end)
        elif start < end:
            run_instructions(self.compiled_parser.bytecode, self.memory, start, end)

    def raise_bounds_error(self) -> None:
        """Raise KakariError if a bounds check failed while a kernel was calling the interpreter."""
        if self.bounds_checker:
            self.bounds_checker.raise_error()

    def load_vocabulary(self, vocabulary: Vocabulary, word_count: int, all_word_columns: bool = True) -> None:
        """Switch to `vocabulary`, and compute the columns of its first `word_count` words.

        Unless `all_word_columns` is true, columns that only outputs need may be omitted.
        """
        cache = self._word_caches.get(vocabulary)
        if cache is None:
            cache = _WordCache(self._grammar_strings, self.compiled_parser.word_column_count)
            self._word_caches[vocabulary] = cache
        if all_word_columns and not cache.has_all_columns:
            cache.word_count = 0
            cache.has_all_columns = True
        cache.word_table = ensure_capacity(cache.word_table, cache.word_count, word_count - cache.word_count)
        if self.memory.word_table is not cache.word_table:
            self.memory = self.memory._replace(word_table=cache.word_table, strings=cache.string_table.arrays)
        self.string_table = cache.string_table
        while cache.word_count < word_count:
            end = min(word_count, cache.word_count + _WORD_BLOCK_ROWS)
            self._compute_word_columns(vocabulary.words.arrays, cache.word_count, end, cache.has_all_columns)
            cache.word_count = end

    def _compute_word_columns(
        self, words: StringArrays, start: int, end: int, all_word_columns: bool
    ) -> None:
        """Run the word-level program on the entries `start:end` of `words`, to fill the word table."""
        word_count = end - start
        byte_count = words.offsets.item(end) - words.offsets.item(start)
        # An upper bound on the normalized bytes of one field over all these words.
        max_field_bytes = 4 * self._normalizer.replacement_table.max_characters_per_byte * byte_count
        self.string_table.reserve(
            (len(self._field_indices) + self._derived_string_count) * word_count,
            (3 + self._derived_string_count) * max_field_bytes,
        )
        if self.memory.strings is not self.string_table.arrays:
            self.memory = self.memory._replace(strings=self.string_table.arrays)
        self.memory.row_counts[WORD_LEVEL] = word_count
        self.memory.first_new_word[0] = start
        load_word_fields(
            self.memory,
            words,
            start,
            end,
            self._field_indices,
            self._lemma_field,
            self._normalizer.replacement_table,
        )
        program = self.compiled_parser.programs[WORDS_PROGRAM if all_word_columns else MINIMAL_WORDS_PROGRAM]
        self.execute_range(program.start, program.end)
