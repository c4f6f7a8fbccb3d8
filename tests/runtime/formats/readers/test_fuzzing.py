"""Mutated input gives a result or a KakariError, in every reader."""

import io
import json
import random

import pytest

from kakari import KakariError
from kakari.runtime.streaming.limits import STREAM_FORMATS
from tests.runtime.formats.readers.samples import SAMPLES

ITERATION_COUNT = 120
INSERTIONS = [
    *(bytes([byte]) for byte in b'\n\r\t ",;*+#-09{}[]\\_|=\0\x1b\xe3\x80'),
    *(b"", b"EOS\n", b"* 0 -1D\n", b"\n\n", b"null", b"true", b"1e999", b"9" * 30, b"\\ud800", b"\\u0020"),
    *(text.encode() for text in ("\ufeff", "\u3000", "²", "（", "）", "\x85")),
]
JSON_VALUES = [None, True, -1, 1.5, 1e308, 10**30, "", " ", "猫", [], [1], [[]], {}, {"a": None}]


def mutate_bytes(data, generator):
    data = bytearray(data)
    for _ in range(generator.randint(1, 3)):
        index = generator.randint(0, len(data))
        lines = data.splitlines(keepends=True) or [data]
        match generator.randrange(6):
            case 0:
                del data[index:]
            case 1:
                lines.insert(generator.randrange(len(lines)), generator.choice(lines))
                data = bytearray().join(lines)
            case 2:
                del lines[generator.randrange(len(lines))]
                data = bytearray().join(lines)
            case _:
                data[index : index + generator.choice([0, 1, 3, 9])] = generator.choice(INSERTIONS)
    return bytes(data)


def mutate_json(value, generator):
    if not isinstance(value, dict | list) or not value or generator.random() < 0.2:
        return generator.choice(JSON_VALUES)
    key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = mutate_json(value[key], generator)
    return value


def check_readers(parser, data, format):
    try:
        for sentence in parser.parse_file(io.BytesIO(data), format):
            assert json.loads(sentence.to("json"))["bunsetsu"][-1]["head"] == -1, data
            assert sentence.to("knp").endswith("EOS\n"), data
        if format in STREAM_FORMATS:
            steps = list(parser.stream().read(io.BytesIO(data), format))
            assert not steps or steps[-1].final, data
    except KakariError as error:
        assert str(error).startswith("<stream>"), data


@pytest.mark.parametrize("format", SAMPLES)
def test_readers_handle_mutated_bytes(parser, format):
    generator = random.Random(format)
    samples = [SAMPLES[format] * 2]
    if format in ("knp", "cabocha", "conllu", "json"):
        samples.append(parser.parse('{"id":1,"text":"猫(雄)が鳴く。"}', "jsonl")[0].to(format))
    if format == "csv":
        samples.append('題\nid\ttext\t"a\nb"\n1\t"猫が\n鳴く"\t\n2\t雨だ。\tc\n')
    for _ in range(ITERATION_COUNT):
        data = mutate_bytes(generator.choice(samples).encode(), generator)
        check_readers(parser, data, generator.choice([format, format, format, None]))


def test_json_reader_handles_mutated_values(parser):
    generator = random.Random(0)
    samples = [SAMPLES["json"], parser.parse('{"id":1,"text":"猫が鳴く。"}', "jsonl")[0].to("json")]
    for _ in range(ITERATION_COUNT):
        mutated = mutate_json(json.loads(generator.choice(samples)), generator)
        check_readers(parser, json.dumps(mutated).encode(), "json")
