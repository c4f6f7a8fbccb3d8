"""Reading each input format: encodings, compression, trees, tagsets, tables and errors."""

import gzip
import io
import json
import lzma
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kakari import KakariError
from kakari.runtime.data.batch_operations import concatenate_batches
from kakari.runtime.data.grammar_config import Tagset
from kakari.runtime.formats import input_stream
from kakari.runtime.formats.input_stream import read_line_blocks
from kakari.runtime.formats.readers.batch_reader import read_batches
from kakari.runtime.tokenization import tagset_resolver
from tests.runtime.formats.readers.samples import CABOCHA, CONLLU, JSON, KNP, MECAB, SAMPLES


@pytest.fixture
def read_batch(config):
    def run(data, format, config=config, **options):
        stream = io.BytesIO(data.encode() if isinstance(data, str) else data)
        return concatenate_batches(list(read_batches(stream, format, config, **options)))

    return run


def get_surfaces(batch):
    return [
        batch.text[start:end].tobytes().decode()
        for start, end in zip(batch.token_start, batch.token_end, strict=True)
    ]


def get_words(batch):
    return [batch.vocabulary.words[word] for word in batch.token_word]


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize(
    "save_as",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.rstrip("\n"),
        lambda text: "\n \n" + text + "\n\n",
        lambda text: text.replace("EOS\n", "EOS \n"),
    ],
)
def test_read_batches_accepts_bom_line_endings_and_blank_lines(read_batch, format, save_as):
    batch = read_batch(save_as(SAMPLES[format]), format)
    assert (len(batch), get_surfaces(batch)) == (1, ["猫", "が", "鳴く"])
    assert get_words(batch)[2].startswith("鳴く\t動詞,*,子音動詞カ行,基本形,鳴く,")


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize("encoding", ["cp932", "utf-16", "euc-jp"])
def test_read_batches_requires_explicit_non_utf8_encoding(read_batch, format, encoding):
    data = SAMPLES[format].encode(encoding)
    assert get_surfaces(read_batch(data, format, encoding=encoding)) == ["猫", "が", "鳴く"]
    with pytest.raises(KakariError, match=r"<stream>:\d+: .*--encoding cp932"):
        read_batch(data, format)


@given(st.text("a猫\r\nEOS", max_size=60), st.integers(1, 9), st.sampled_from(["utf-8", "utf-16"]))
def test_read_line_blocks_is_independent_of_block_size(text, block_bytes, encoding):
    blocks = list(read_line_blocks(io.BytesIO(text.encode(encoding)), encoding, b"\nEOS\n", block_bytes))
    assert [pair for block in blocks for pair in block.enumerate_lines()] == list(
        enumerate(text.splitlines(), 1)
    )
    assert all(block.data.endswith(b"\nEOS\n") for block in blocks[:-1])


@pytest.mark.parametrize(
    ("name", "compress"), [("木 1.knp", bytes), ("a.KNP.gz", gzip.compress), ("a.knp.xz", lzma.compress)]
)
def test_read_batches_infers_format_and_compression_from_suffix(config, tmp_path, name, compress):
    (tmp_path / name).write_bytes(compress(KNP.encode()))
    (batch,) = read_batches(tmp_path / name, None, config)
    assert batch.origin.ids == ["a-1"]


def test_read_batches_rejects_truncated_gzip(config, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress("猫\n".encode() * 99)[:-9])
    with pytest.raises(KakariError, match=r"a\.gz: is damaged"):
        list(read_batches(tmp_path / "a.gz", None, config))


@pytest.mark.parametrize(
    ("format", "heads", "labels"),
    [
        ("knp", [1, 7], [1, 0]),
        ("cabocha", [1, -1], [0, 0]),
        ("conllu", [1, -1], [0, 0]),
        ("json", [1, -1], [0, 0]),
    ],
)
def test_read_batches_keeps_trees_including_invalid_heads(read_batch, format, heads, labels):
    trees = read_batch(SAMPLES[format] * 2, format).trees
    assert (trees.heads.tolist(), trees.labels.tolist()) == (heads * 2, labels * 2)
    assert (trees.first_token.tolist(), trees.end_token.tolist()) == ([0, 2, 3, 5], [2, 3, 5, 6])


def test_json_reader_keeps_whitespace_without_tokens(read_batch):
    batch = read_batch('{"text":" 猫が　鳴く ",' + JSON[1:], "json")
    assert (batch.token_start.tolist(), batch.trees.first_token.tolist()) == ([1, 4, 10], [0, 2])


def test_json_reader_reads_confidence_that_parsing_discards(read_batch, engine):
    batch = concatenate_batches([read_batch(JSON, "json"), read_batch(KNP, "knp")])
    assert batch.trees.confidence.tolist() == pytest.approx([0.9, 1, 1, 1])
    assert engine.parse(batch).trees.confidence is None


def test_read_batches_drops_whitespace_only_bunsetsu(read_batch):
    lines = MECAB.splitlines(keepends=True)
    data = f"* 0 1D\n{lines[0]}* 1 2D\n　\t特殊,空白,*,*,　,　,*\n* 2 -1D\n{lines[2]}EOS\n"
    assert read_batch(data, "cabocha").trees.heads.tolist() == [1, -1]


def test_tagset_resolver_fills_only_missing_columns_from_dictionary(read_batch):
    cat, particle, _ = get_words(read_batch(KNP, "knp"))
    assert "カテゴリ:動物" in cat
    assert particle.endswith(",a <b>")
    assert get_words(read_batch(MECAB, "mecab")) == MECAB.splitlines()[:-1]


@given(st.lists(st.text("ab猫", min_size=1, max_size=70), min_size=1, max_size=30))
def test_line_cache_distinguishes_similar_lines(config, endings):
    lines = [f"猫\t名詞,*,*,*,猫,ねこ,{'x' * 30}{ending}{'x' * 20}" for ending in endings * 3]
    (batch,) = read_batches(io.BytesIO("\n".join([*lines, "EOS"]).encode()), "mecab", config)
    assert get_words(batch) == lines


def test_mecab_reader_rejoins_split_character(read_batch):
    encoded = "でっ".encode()
    tags = "\t助動詞,*,*,*,".encode()
    data = encoded[:5] + tags + encoded[:5] + b",*,*\n" + encoded[5:] + tags + b"*,*,*\n" + MECAB.encode()
    assert get_surfaces(read_batch(data, "mecab")) == ["で", "っ", "猫", "が", "鳴く"]


def test_tagset_resolver_detects_tagset_unless_specified(read_batch, config):
    other = Tagset("other", ["pos", "kind", "lemma"], {"pos": ["N", "名詞"], "kind": ["a"]})
    two_tagset_config = replace(config, tagsets=[config.tagsets[0], other])
    assert read_batch("猫\t名詞,a,猫\nEOS\n", "mecab", two_tagset_config).vocabulary.tagset == "other"
    assert read_batch(MECAB, "mecab", two_tagset_config).vocabulary.tagset == "juman"
    with pytest.raises(KakariError, match="<stream>:1: 普通名詞 is not a kind of the tagset other"):
        read_batch(MECAB, "mecab", two_tagset_config, tagset="other")
    with pytest.raises(KakariError, match="no tagset x; it has: juman, other"):
        read_batch(MECAB, "mecab", two_tagset_config, tagset="x")


def test_mecab_reader_returns_correct_words_after_vocabulary_reset(config, monkeypatch):
    monkeypatch.setattr(tagset_resolver, "MAX_VOCABULARY_WORDS", 2)
    batches = list(read_batches(io.BytesIO(MECAB.encode() * 60_000), "mecab", config))
    assert batches[0].vocabulary is not batches[1].vocabulary
    assert get_words(batches[1])[:3] == MECAB.splitlines()[:-1]
    assert batches[1].origin.line_numbers[0] == 4 * len(batches[0]) + 1


@pytest.mark.parametrize(
    "table",
    [
        'id,text,著者\n7,"雨だ。\n寒い。晴れた",甲\n8,,乙\n',
        'ID一覧\n\nid;Text ;著者;\n7;"雨だ。\r\n寒い。晴れた";甲;\n;;\n',
        '著者\t本文\tid\n甲\t"雨だ。\n寒い。晴れた"\t7\n',
    ],
)
def test_csv_reader_attaches_other_columns_to_sentences(read_batch, table):
    origin = read_batch(table, "csv").origin
    assert origin.records == [{"id": "7", "著者": "甲"}] * 3
    assert (origin.ids, origin.column_offsets.tolist()) == (["7"] * 3, [0, 4, 7])


@pytest.mark.parametrize("format", ["text", "lines", "csv", "jsonl", "conllu", "json"])
def test_read_batches_accepts_concatenated_files_with_boms(parser, read_batch, format):
    joined = f"\ufeff{SAMPLES[format]}" * 2
    assert get_surfaces(read_batch(joined, format)) == ["猫", "が", "鳴く"] * 2
    assert [len(sentence.tokens) for sentence in parser.parse(joined, format)] == [3, 3]


def test_mecab_reader_drops_bom_token(read_batch):
    assert get_surfaces(read_batch("\ufeff\t特殊,記号,*,*,*,*,*\n" + MECAB, "mecab")) == ["猫", "が", "鳴く"]


@pytest.mark.parametrize("format", ["jsonl", "json"])
def test_json_readers_ignore_null_id(read_batch, format):
    assert read_batch(SAMPLES[format].replace("{", '{"id":null,', 1), format).origin.ids is None


def test_csv_reader_accepts_unquoted_tsv_and_spaced_separators(read_batch):
    assert read_batch('text\tid\n"雨"だ\t1\n', "csv").text.tobytes().decode() == '"雨"だ'
    assert read_batch('id, text, by\n1, "雨,雪", 甲\n', "csv").origin.records == [{"id": "1", "by": "甲"}]


def test_jsonl_reader_preserves_record_values(read_batch):
    record = {"id": 3, "tags": [1, {"a": None}]}
    data = json.dumps({"body": None}) + "\n" + json.dumps({"body": "雨だ。\r\n寒い。", **record})
    origin = read_batch(data, "jsonl", text_column="body").origin
    assert (origin.records, origin.line_numbers.tolist(), origin.column_offsets.tolist()) == (
        [record] * 2,
        [2, 2],
        [0, 5],
    )


@pytest.mark.parametrize(
    ("format", "data", "message"),
    [
        ("mecab", MECAB + "ただの文。\n", ":5: expected a token"),
        ("mecab", MECAB + "猫\tNOUN,*\n", ":5: NOUN is not a pos of the tagset juman"),
        ("knp", KNP + "猫 ねこ\n", ":12: expected a KNP morpheme"),
        ("cabocha", CABOCHA + MECAB, ":8: this sentence has a token before its first bunsetsu"),
        ("conllu", CONLLU + "1\t猫\n", ":8: a CoNLL-U word has 10 fields"),
        ("conllu", CONLLU.replace("名詞-普通名詞", "NN"), ":4: NN is not"),
        ("json", '{"text":"猫"}', ":1: expected a parse.*--from jsonl"),
        ("jsonl", '{"text":"猫"}\n{"text":', ":2: each line must be one JSON object"),
        ("jsonl", '[{"text":"猫"}]', ":1: this is one JSON document"),
        ("json", '{\n  "text": "猫"\n}', ":1: this is one JSON document"),
        ("text", "PK\x03\x04\x14", ": is a zip file, as Excel and Word write"),
        ("knp", f"{KNP}\ufeff{KNP}", ":12: this line starts with a byte order mark"),
        ("jsonl", '{"text":5}', ":1: text must be a string"),
        ("jsonl", '{"text":"\\ud800"}', ":1: an escape here is half"),
        ("jsonl", '{"a":"猫"}', ":1: there is no column named text among: a"),
        ("csv", "a,b\n1,猫\n", ":1: there is no column named text among: a, b.*--text-column"),
        ("csv", "text,text\n", ":1: two columns are named text"),
        ("csv", "id,text\n1,猫,犬\n", ":2: this row has 3 cells and the header 2"),
        ("csv", 'id,text\n1,"猫\n2,犬\n', ":2: a quoted cell in this row is not closed"),
    ],
)
def test_read_batches_errors_name_line_and_cause(read_batch, format, data, message):
    with pytest.raises(KakariError, match="<stream>" + message):
        read_batch(data, format)


def test_read_batches_rejects_line_over_size_limit(read_batch, monkeypatch):
    monkeypatch.setattr(input_stream, "MAX_RECORD_BYTES", 1 << 20)
    with pytest.raises(KakariError, match=":2: this line does not end within the limit of 1 MB"):
        read_batch("猫\n" + "あ" * 900_000, "text")


@given(st.sampled_from(sorted(SAMPLES)), st.data())
def test_parse_file_returns_trees_or_error_for_mutated_input(parser, format, data):
    mutated = bytearray(SAMPLES[format].encode())
    for _ in range(data.draw(st.integers(1, 3))):
        offset = data.draw(st.integers(0, len(mutated)))
        mutated[offset : offset + data.draw(st.integers(0, 9))] = data.draw(
            st.sampled_from(
                [b"", b"\n", b"\t", b" ", b'"', b",", b"\xe3", b"\x80", b"9", b"-", b"\\u0020", b"*"]
            )
        )
    try:
        sentences = list(parser.parse_file(io.BytesIO(mutated), format))
    except KakariError as error:
        assert str(error).startswith("<stream>:")
    else:
        assert all(json.loads(sentence.to("json"))["bunsetsu"][-1]["head"] == -1 for sentence in sentences)
