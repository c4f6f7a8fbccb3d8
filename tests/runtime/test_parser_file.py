"""Writing and reading `.kkp` files."""

import json
import random
import subprocess
import sys
import zipfile

import lark
import pytest
import sklearn
from numba.core.dispatcher import Dispatcher

from kakari.compiler import driver
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.parser_file import PARSER_FORMAT_VERSION, read_parser, write_parser
from tests.runtime.test_engine import OUTPUTS, RULES, describe_parse
from tests.toy import build_toy_batch, compile_toy_grammar, make_random_sentence

GRAMMAR = RULES + "repair pair\n  match x:[V] [V]\n  token x [R]\n  token c\n"


def parse_samples(compiled_parser):
    rng = random.Random(0)
    return describe_parse(
        Engine(compiled_parser).parse(
            build_toy_batch([make_random_sentence(rng) for _ in range(50)], False), OUTPUTS
        )
    )


@pytest.fixture(scope="module")
def compiled_parser():
    return compile_toy_grammar(GRAMMAR).compiled_parser


@pytest.fixture
def parser_path(compiled_parser, tmp_path):
    write_parser(compiled_parser, path := tmp_path / "解析 器.kkp")
    return path


def test_read_parser_round_trips(compiled_parser, parser_path):
    assert parse_samples(read_parser(parser_path)) == parse_samples(compiled_parser)


def test_write_parser_is_deterministic(parser_path, tmp_path):
    write_parser(compile_toy_grammar(GRAMMAR).compiled_parser, tmp_path / "again.kkp")
    assert (tmp_path / "again.kkp").read_bytes() == parser_path.read_bytes()


@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.999])
def test_read_parser_rejects_truncated_file(parser_path, fraction):
    parser_path.write_bytes((data := parser_path.read_bytes())[: int(len(data) * fraction)])
    with pytest.raises(KakariError, match=r"解析 器\.kkp: is damaged, cut short"):
        read_parser(parser_path)


def test_read_parser_rejects_bit_flip_unless_harmless(compiled_parser, parser_path):
    rng = random.Random(0)
    data = parser_path.read_bytes()
    expected = parse_samples(compiled_parser)
    rejected_count = 0
    for _ in range(200):
        damaged = bytearray(data)
        damaged[rng.choice([rng.randrange(len(data)), -rng.randrange(1, 1500)])] ^= 1 << rng.randrange(8)
        parser_path.write_bytes(damaged)
        try:
            loaded = read_parser(parser_path)
        except KakariError:
            rejected_count += 1
        else:
            assert parse_samples(loaded) == expected
    assert rejected_count > 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": PARSER_FORMAT_VERSION + 1}, "written by a newer Kakari"),
        ({"kind": "language model"}, "is a language model, where a compiled parser is needed"),
        ({"programs": None}, r"invalid manifest: Expected `object`, got `null`"),
        ({"sources": ["one", "too many"]}, "the array source1 is missing"),
        ({"repair_images": [{}]}, "invalid manifest: Object missing required field"),
    ],
)
def test_read_parser_rejects_invalid_manifest(parser_path, change, message):
    with zipfile.ZipFile(parser_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | change)
    with zipfile.ZipFile(parser_path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    with pytest.raises(KakariError, match=message):
        read_parser(parser_path)


def test_load_does_not_import_compiler(engine, tmp_path):
    write_parser(engine.compiled_parser, path := tmp_path / "ja.kkp")
    script = (
        "import sys\n"
        "sys.modules['yaml'] = None\n"  # numba imports it, if it can, for its own configuration
        "import kakari\n"
        "assert len(kakari.load(sys.argv[1]).parse('\\u732b\\u304c\\u9cf4\\u304f')[0].bunsetsu) == 2\n"
        "print(sorted(set(sys.argv[2:]) & set(sys.modules)))"
    )
    # Taking the names from the modules themselves makes a rename fail here instead of passing vacuously.
    compiler_modules = [module.__name__ for module in (lark, sklearn, driver)]
    command = [sys.executable, "-c", script, path, *compiler_modules]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.stdout.strip() == "[]", process.stderr


def test_kernels_are_not_recompiled_after_rule_edits(compiled_parser):
    parse_samples(compiled_parser)
    kernels = {
        kernel: len(kernel.signatures)
        for name, module in list(sys.modules.items())
        if name.startswith("kakari.runtime")
        for kernel in vars(module).values()
        if isinstance(kernel, Dispatcher)
    }
    edits = [
        'attach more\n  require when dep.last_token.surface ~ "b+" and any(b in nearer: b.head = head)\n',
        "set idioms = ab cd\nclass fixed\n  when within(idioms)\nattach more\n  label A when dep.fixed\n",
        "repair more\n  match [N]+\n  set note = next.lemma\npipeline wide\n  beam 40\n",
    ]
    before = parse_samples(compiled_parser)
    for edit in edits:
        assert parse_samples(compile_toy_grammar(GRAMMAR + edit).compiled_parser) != before
    compiled = [kernel for kernel, count in kernels.items() if count and len(kernel.signatures) > count]
    assert any(kernels.values()) and not compiled
