"""The verifier accepts what the compiler emits, and names the cause when it rejects a file."""

import random
from pathlib import Path

import numpy as np
import pytest

from kakari.compiler.driver import compile_grammar
from kakari.compiler.models.serialization import read_model
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.parser_file import read_embedded_sources, read_parser, write_parser
from kakari.runtime.verification.parser_verifier import verify_parser
from kakari.runtime.vm import model_ops, string_ops
from kakari.runtime.vm.bytecode import (
    AUX_IMMEDIATE_COLUMN,
    FIRST_OPERAND_COLUMN,
    IMMEDIATE_COLUMN,
    LEVEL_COLUMN,
    OPCODE_COLUMN,
    TARGET_COLUMN,
    InputRegister,
    Opcode,
)
from tests.runtime.test_engine import describe_parse
from tests.runtime.verification.archives import RELEASED, Archive
from tests.toy import build_toy_batch, make_random_sentence

PARSER = RELEASED / "parser-2.kkp"
EXAMPLE_GRAMMARS = sorted((Path(__file__).parents[3] / "examples").rglob("grammar.kkr"))


def parse_sentences(compiled_parser):
    rng = random.Random(0)
    batch = build_toy_batch([make_random_sentence(rng, rng.randint(1, 40)) for _ in range(60)], chunked=False)
    return describe_parse(Engine(compiled_parser).parse(batch, list(compiled_parser.config.outputs)))


def find_instruction(archive, opcode):
    instructions = archive.arrays["instructions"]
    return instructions[np.flatnonzero(instructions[:, OPCODE_COLUMN] == opcode)[0]]


@pytest.fixture
def archive():
    return Archive(PARSER.read_bytes())


@pytest.fixture
def load_archive(archive, tmp_path):
    def load():
        (path := tmp_path / "altered.kkp").write_bytes(archive.to_bytes())
        return read_parser(path)

    return load


def test_built_in_grammar_is_accepted(engine):
    verify_parser(engine.compiled_parser)
    assert engine.compiled_parser.streaming_parser and engine.compiled_parser.repair_parsers


@pytest.mark.parametrize("path", EXAMPLE_GRAMMARS, ids=lambda path: path.parent.name)
def test_example_grammar_is_accepted(path, tmp_path):
    compiled_parser = compile_grammar(path, allow_untrained=True).compiled_parser
    write_parser(compiled_parser, tmp_path / "example.kkp")
    assert read_parser(tmp_path / "example.kkp").programs == compiled_parser.programs


def test_bounds_checks_do_not_change_results():
    assert parse_sentences(read_parser(PARSER)) == parse_sentences(read_parser(PARSER, trusted=True))


@pytest.mark.parametrize(
    ("opcode", "field", "value", "message"),
    [
        (Opcode.GATHER, OPCODE_COLUMN, len(Opcode), "has an opcode outside"),
        (Opcode.GATHER, LEVEL_COLUMN, -1, "has a level outside"),
        (Opcode.GATHER, FIRST_OPERAND_COLUMN, 1 << 20, "has a register outside"),
        (Opcode.GATHER, TARGET_COLUMN, InputRegister.TOKEN_NEXT, "writes an input register"),
        (Opcode.GATHER, FIRST_OPERAND_COLUMN, len(InputRegister), "indexes a register of words"),
        (Opcode.GATHER, FIRST_OPERAND_COLUMN + 1, len(InputRegister), "reads a register of another level"),
        (
            Opcode.TRIE_MATCH,
            FIRST_OPERAND_COLUMN + 2,
            InputRegister.TOKEN_PREVIOUS,
            "does not advance by the next token",
        ),
        (Opcode.LOAD_WORD, IMMEDIATE_COLUMN, 1000, "has a word column outside"),
        (Opcode.DIVIDE, IMMEDIATE_COLUMN, 0, "has a divisor outside"),
        (Opcode.MODEL_OUTPUT, IMMEDIATE_COLUMN, 4, "has a model output outside"),
        (Opcode.RUN_AUTOMATON, IMMEDIATE_COLUMN, -1, "has an automaton offset outside"),
        (Opcode.TABLE_LOOKUP, AUX_IMMEDIATE_COLUMN, (1 << 31) - 1, "has a look-up table outside"),
        (Opcode.TRIE_PREFIX, AUX_IMMEDIATE_COLUMN, 3, "slot count 3 is not a power of two"),
        (Opcode.LOOP_CLOSE, AUX_IMMEDIATE_COLUMN, 0, "does not jump to the start of its loop"),
        (Opcode.LOOP_OPEN, IMMEDIATE_COLUMN, 0, "fills a loop that was not opened at its level"),
        (Opcode.NETWORK, AUX_IMMEDIATE_COLUMN, -1, "a model's operands"),
    ],
)
def test_invalid_instruction_is_rejected(archive, load_archive, opcode, field, value, message):
    find_instruction(archive, opcode)[field] = value
    with pytest.raises(KakariError, match=rf"altered\.kkp: is damaged: .*{message}"):
        load_archive()


@pytest.mark.parametrize(
    ("opcode", "offset", "value", "message"),
    [
        (Opcode.REGEX, string_ops.REGEX_CLASS_COUNT, 1, "has a character class outside"),
        (Opcode.NETWORK, model_ops.NETWORK_WIDTH, 1024, "first layer has 1024 units"),
        (Opcode.NETWORK, model_ops.NETWORK_EMBEDDING_OFFSET, 1 << 30, "embeddings at offset"),
        (Opcode.NETWORK, model_ops.NETWORK_WEIGHT_OFFSET, -1, "weights at offset -1"),
        (Opcode.FOREST, model_ops.FOREST_LEAF_OFFSET, 1 << 20, "leaf index out of bounds"),
    ],
)
def test_invalid_table_is_rejected(archive, load_archive, opcode, offset, value, message):
    archive.arrays["constants"][find_instruction(archive, opcode)[IMMEDIATE_COLUMN] + offset] = value
    with pytest.raises(KakariError, match=message):
        load_archive()


def test_full_hash_table_is_rejected(archive, load_archive):
    offset, slot_count = find_instruction(archive, Opcode.TRIE_PREFIX)[
        [IMMEDIATE_COLUMN, AUX_IMMEDIATE_COLUMN]
    ]
    archive.arrays["constants"][offset : offset + 3 * slot_count] = 1
    with pytest.raises(KakariError, match="has no empty slot"):
        load_archive()


def test_cyclic_forest_is_rejected():
    model = Archive(read_embedded_sources(PARSER)["<trained> trees.kkm"])
    constants = model.arrays["constants"]
    root = constants[model_ops.FOREST_TREES :: 2][: constants[model_ops.FOREST_TREE_COUNT]].max()
    constants[root + model_ops.NODE_FALSE_CHILD] = root
    with pytest.raises(KakariError, match=r"trees\.kkm: is damaged: a forest has a node with two parents"):
        read_model("trees.kkm", model.to_bytes())


@pytest.mark.parametrize("opcode", [Opcode.GATHER, Opcode.LOAD_WORD])
@pytest.mark.parametrize("value", [-5, 1 << 30])
def test_index_in_register_is_checked_at_run_time(archive, load_archive, opcode, value):
    instructions = archive.arrays["instructions"]
    selected = instructions[:, OPCODE_COLUMN] == opcode
    instructions[selected, OPCODE_COLUMN] = Opcode.FILL
    instructions[selected, IMMEDIATE_COLUMN] = value
    compiled_parser = load_archive()
    with pytest.raises(KakariError, match=r"altered\.kkp: is damaged: .* out of bounds"):
        parse_sentences(compiled_parser)
