"""Verifies the tables in `Bytecode.constants`: hash tables, regex automata, networks and forests."""

import numpy as np

from kakari.runtime.jit.array_types import CACHE_LINE_BYTES, Int32Array, UInt8Array
from kakari.runtime.storage.archive import require
from kakari.runtime.structures.hash_table import SLOT_WIDTH
from kakari.runtime.vm import model_ops, string_ops
from kakari.runtime.vm.bytecode import REGISTER_BITS, Bytecode, Opcode

MAX_MODEL_OPERANDS = 1 << 16
MAX_TREE_DEPTH = 10_000


def is_in_range(values: np.ndarray, start: int, stop: int) -> bool:
    """Return whether `start <= value < stop` for all `values`."""
    return values.size == 0 or (start <= int(values.min()) and int(values.max()) < stop)


def get_slice(constants: Int32Array, offset: int, length: int, description: str) -> Int32Array:
    require(
        0 <= offset <= offset + length <= len(constants),
        f"{description} (offset {offset}, length {length}) is outside the {len(constants)} constants",
    )
    return constants[offset : offset + length]


def verify_strings(data: UInt8Array, offsets: Int32Array, description: str) -> None:
    """Verify that `offsets` divides `data` into valid UTF-8 strings."""
    require(
        len(offsets) and offsets[0] == 0 and offsets[-1] == len(data) and np.all(offsets[:-1] <= offsets[1:]),
        f"the offsets of the {description} do not ascend from 0 to {len(data)}",
    )
    encoded = data.tobytes()
    require(
        encoded.decode(errors="ignore").encode() == encoded
        and np.all(data[offsets[offsets < len(data)]] & 0xC0 != 0x80),
        f"the {description} are not valid UTF-8",
    )


def verify_hash_table(constants: Int32Array, offset: int, slot_count: int) -> None:
    """A probe ends only at an empty slot, so the table must have one."""
    require(
        slot_count > 0 and slot_count.bit_count() == 1,
        f"a hash table's slot count {slot_count} is not a power of two",
    )
    values = get_slice(constants, offset, SLOT_WIDTH * slot_count, "a hash table")[2::SLOT_WIDTH]
    require(not (values[:64].all() and values.all()), f"the hash table at offset {offset} has no empty slot")


def verify_regex(constants: Int32Array, offset: int) -> None:
    header = get_slice(constants, offset, string_ops.REGEX_RANGE_STARTS, "a regex header")
    class_count = header.item(string_ops.REGEX_CLASS_COUNT)
    range_count = header.item(string_ops.REGEX_RANGE_COUNT)
    require(class_count > 0 and range_count > 0, f"the regex at offset {offset} has no character classes")
    classes_offset = offset + string_ops.REGEX_RANGE_STARTS + range_count
    require(
        is_in_range(get_slice(constants, classes_offset, range_count, "a regex range table"), 0, class_count),
        f"the regex at offset {offset} has a character class outside 0 to {class_count - 1}",
    )
    # The state count is not stored: verify rows until no transition leads past those verified.
    row_width = class_count + 1
    verified_count = 0
    state_count = 1
    while verified_count < state_count:
        rows_offset = classes_offset + range_count + verified_count * row_width
        rows = get_slice(constants, rows_offset, (state_count - verified_count) * row_width, "a regex state")
        transitions = rows.reshape(-1, row_width)[:, 1:]
        require(transitions.min() >= 0, f"the regex at offset {offset} has a negative state")
        verified_count = state_count
        state_count = max(state_count, int(transitions.max()) + 1)


def verify_network_header(constants: Int32Array, offset: int) -> int:
    """Verify the layer sizes and the first row of each operand. Return the operand count."""
    header = get_slice(constants, offset, model_ops.NETWORK_FIRST_ROWS, "a network header").tolist()
    for field, name, minimum in (
        (model_ops.NETWORK_WIDTH, "first", model_ops.LAYER_ALIGNMENT),
        (model_ops.NETWORK_HIDDEN_WIDTH, "hidden", 0),
    ):
        require(
            header[field] in range(minimum, model_ops.MAX_LAYER_WIDTH + 1, model_ops.LAYER_ALIGNMENT),
            f"a network's {name} layer has {header[field]} units, "
            f"not a multiple of {model_ops.LAYER_ALIGNMENT} from {minimum} to {model_ops.MAX_LAYER_WIDTH}",
        )
    counts: list[int] = [
        header[model_ops.NETWORK_CATEGORICAL_OPERANDS],
        header[model_ops.NETWORK_BINARY_OPERANDS],
    ]
    require(
        min(counts) >= 0 and sum(counts) <= MAX_MODEL_OPERANDS,
        f"a network's operand counts {counts} are negative or exceed {MAX_MODEL_OPERANDS}",
    )
    first_rows = get_slice(
        constants, offset + model_ops.NETWORK_FIRST_ROWS, sum(counts), "a network's row table"
    )
    require(is_in_range(first_rows, 0, 1 << 30), "a network's row table has an invalid row index")
    return sum(counts)


def verify_network(bytecode: Bytecode, offset: int) -> int:
    """Verify a network in the interpreter's layout. Return its operand count."""
    operand_count = verify_network_header(bytecode.constants, offset)
    header = bytecode.constants[offset : offset + model_ops.NETWORK_FIRST_ROWS].tolist()
    hidden = header[model_ops.NETWORK_HIDDEN_WIDTH]
    second_width = max(hidden, model_ops.MAX_MODEL_OUTPUTS)
    start = header[model_ops.NETWORK_EMBEDDING_OFFSET]
    end = start + header[model_ops.NETWORK_WIDTH] * (2 * (1 + second_width) + 1)  # with at least one row
    require(
        start % CACHE_LINE_BYTES == 0 and 0 <= start < end <= len(bytecode.embeddings) < 1 << 31,
        f"a network's embeddings at offset {start} are misaligned or out of bounds",
    )
    weight_count = 2 * second_width + ((hidden + 1) * model_ops.MAX_MODEL_OUTPUTS if hidden else 0)
    require(
        0 <= header[model_ops.NETWORK_WEIGHT_OFFSET] <= len(bytecode.weights) - weight_count,
        f"a network's weights at offset {header[model_ops.NETWORK_WEIGHT_OFFSET]} are out of bounds",
    )
    return operand_count


def verify_forest(constants: Int32Array, offset: int, weight_count: int) -> int:
    """Verify every reachable node, one depth at a time. Return how many operands the forest reads."""
    header = get_slice(constants, offset, model_ops.FOREST_TREES, "a forest header").tolist()
    roots = get_slice(
        constants,
        offset + model_ops.FOREST_TREES,
        2 * header[model_ops.FOREST_TREE_COUNT],
        "a forest's roots",
    )
    require(header[model_ops.FOREST_LEAF_OFFSET] >= 0, "a forest's leaf offset is negative")
    leaf_count = weight_count - header[model_ops.FOREST_LEAF_OFFSET]
    forest = constants[offset:]
    visited = np.zeros(len(forest), bool)
    children = roots[::2]
    operand_count = 0
    for _ in range(MAX_TREE_DEPTH):
        require(
            is_in_range(~children[children < 0], 0, leaf_count), "a forest has a leaf index out of bounds"
        )
        nodes = children[children >= 0]
        if not len(nodes):
            return operand_count
        require(
            is_in_range(nodes, 0, len(forest) - model_ops.NODE_FIELD_COUNT + 1),
            "a forest has a node offset out of bounds",
        )
        require(
            not visited[nodes].any() and np.diff(np.sort(nodes)).all(), "a forest has a node with two parents"
        )
        visited[nodes] = True
        operands = forest[nodes + model_ops.NODE_OPERAND]
        require(is_in_range(operands, 0, MAX_MODEL_OPERANDS), "a forest has an operand index out of bounds")
        operand_count = max(operand_count, int(operands.max()) + 1)
        tests = forest[nodes + model_ops.NODE_TEST].astype(np.int64)
        sizes = forest[nodes + model_ops.NODE_BITSET_SIZE].astype(np.int64)
        ends = np.where(sizes == 0, REGISTER_BITS, len(forest) - (sizes - 1) // REGISTER_BITS)
        require(np.all((sizes >= 0) & (tests >= 0) & (tests < ends)), "a forest has a bit test out of bounds")
        children = np.concatenate(
            [forest[nodes + model_ops.NODE_FALSE_CHILD], forest[nodes + model_ops.NODE_TRUE_CHILD]]
        )
    require(not len(children), f"a forest has a tree deeper than {MAX_TREE_DEPTH}")
    return operand_count


def get_model_operands(bytecode: Bytecode, opcode: int, offset: int, operands_offset: int) -> Int32Array:
    """Verify the model at `offset`. Return a row (column register, index register) for each operand."""
    if opcode == Opcode.NETWORK:
        operand_count = verify_network(bytecode, offset)
    else:
        operand_count = verify_forest(bytecode.constants, offset, len(bytecode.weights))
    return get_slice(bytecode.constants, operands_offset, 2 * operand_count, "a model's operands").reshape(
        -1, 2
    )
