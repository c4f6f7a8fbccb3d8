"""Encodes instructions as rows of integers, and lays out their constant tables and model arrays."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kakari.compiler.backend.register_allocation import InstructionRegisters
from kakari.compiler.backend.scheduling import Instruction
from kakari.runtime.jit.array_types import CACHE_LINE_BYTES, Float32Array, Int32Array, allocate_aligned_zeros
from kakari.runtime.vm.bytecode import IMMEDIATE_COLUMN, INSTRUCTION_WIDTH, Bytecode, Opcode


@dataclass(frozen=True, eq=False)
class ModelData:
    """A model's arrays. The assembler stores their offsets in `constants`, at the two given indices."""

    constants: Int32Array
    embeddings: NDArray[np.int8]
    embedding_offset_index: int | None
    weights: Float32Array
    weight_offset_index: int


class _ArrayPool:
    """Concatenates arrays of `dtype`, each once and at a multiple of `alignment` elements."""

    def __init__(self, dtype: type[np.generic], alignment: int = 1) -> None:
        self._arrays: list[np.ndarray] = [np.zeros(0, dtype)]
        self._alignment = alignment
        self._size = 0
        self._offsets: dict[Hashable, int] = {}

    def add_array(self, key: Hashable, array: np.ndarray) -> int:
        """Append `array` unless `key` was added before, and return its offset."""
        if key not in self._offsets:
            self._offsets[key] = self._size
            padding = -array.size % self._alignment
            self._arrays += [array.ravel(), np.zeros(padding, array.dtype)]
            self._size += array.size + padding
        return self._offsets[key]

    def to_array(self) -> np.ndarray:
        """Return the pool as one array that starts on a cache line."""
        return np.concatenate(self._arrays, out=allocate_aligned_zeros(self._size, self._arrays[0].dtype))


class Assembler:
    """Accumulates the bytecode of one parser."""

    def __init__(self) -> None:
        self._rows: list[list[int]] = []
        self._constants = _ArrayPool(np.int32)
        self._embeddings = _ArrayPool(np.int8, CACHE_LINE_BYTES)
        self._weights = _ArrayPool(np.float32)

    @property
    def instruction_count(self) -> int:
        return len(self._rows)

    def add_instruction(self, instruction: Instruction, level: int, registers: InstructionRegisters) -> None:
        """Append `instruction`, with its runtime `level` and its allocated `registers`."""
        operands = registers.operands
        immediate = instruction.immediate
        aux_immediate = instruction.aux_immediate
        if isinstance(instruction.data, ModelData):
            immediate = self._add_model(instruction.data)
            # A model has more operands than fit in a row, so they are listed among the constants.
            aux_immediate = self._constants.add_array(tuple(operands), np.array(operands, np.int32))
            operands = []
        elif isinstance(instruction.data, bytes):
            immediate = self._constants.add_array(instruction.data, np.frombuffer(instruction.data, np.int32))
        elif instruction.op == Opcode.LOOP_CLOSE:
            aux_immediate = self.instruction_count - instruction.aux_immediate
        row = [instruction.op, level, registers.target, *operands]
        padding = [0] * (IMMEDIATE_COLUMN - len(row))
        self._rows.append([*row, *padding, immediate, aux_immediate])

    def _add_model(self, model: ModelData) -> int:
        """Add the arrays of `model`, and return the offset of its constants."""
        constants = model.constants.copy()
        constants[model.weight_offset_index] = self._weights.add_array(model, model.weights)
        if model.embedding_offset_index is not None:
            constants[model.embedding_offset_index] = self._embeddings.add_array(model, model.embeddings)
        return self._constants.add_array(model, constants)

    def build_bytecode(self) -> Bytecode:
        """Return the instructions added so far, with their pools."""
        return Bytecode(
            instructions=np.array(self._rows, np.int32).reshape(-1, INSTRUCTION_WIDTH),
            constants=self._constants.to_array(),
            embeddings=self._embeddings.to_array(),
            weights=self._weights.to_array(),
        )
