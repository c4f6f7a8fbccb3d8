import io
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import kakari

TEXTS = ["猫が魚を食べた。犬は寝た。", "", "兄と弟が\r\n庭（家の裏）で遊ぶ。", "\ufeff雨だ。", " \n"]


def test_bunsetsu_exposes_tokens_head_and_children(parser):
    (sentence,) = parser.parse("猫が 魚を食べた。")
    cat, fish, ate = sentence.bunsetsu
    assert (cat.head, ate.head, ate.children, sentence.root) == (ate, None, [cat, fish], ate)
    assert next((t.surface, t.lemma, t.pos, t.start) for t in ate.tokens) == ("食べた", "食べる", "動詞", 5)
    assert [token.bunsetsu for token in sentence.tokens] == [cat, cat, fish, fish, ate, ate]
    assert cat.tokens[0].columns["reading"] == "ねこ"
    assert cat.sentence == sentence


def to_json(results):
    return [[sentence.to("json") for sentence in sentences] for sentences in results]


@pytest.mark.parametrize("nbest", [1, 3])
@pytest.mark.parametrize("format", ["text", "lines", "cabocha", "knp", "conllu", "json"])
def test_parse_many_gives_what_parse_gives(parser, format, nbest):
    texts = TEXTS * 2
    if format not in ("text", "lines"):
        texts = ["".join(sentence.to(format) for sentence in parser.parse(text)) for text in texts]
    expected = to_json(parser.parse(text, format, nbest=nbest) for text in texts)
    assert to_json(parser.parse_many(texts, format, nbest=nbest)) == expected


def test_parse_many_is_lazy(parser):
    counter = itertools.count()
    results = parser.parse_many(f"{index}匹いる。" for index in counter)
    assert [next(results)[0].text for _ in range(3)] == ["0匹いる。", "1匹いる。", "2匹いる。"]
    assert next(counter) < 10


def test_threads_share_a_parser_and_its_results(parser):
    texts = [f"{index}匹の猫と犬が庭{index}で遊ぶ。" for index in range(200)]
    expected = to_json(map(parser.parse, texts))
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda sentences: to_json([sentences])[0], pool.map(parser.parse, texts)))
            == expected
        )


def test_ranks_come_best_first(parser):
    sentences = parser.parse("黒い目の大きな猫が魚を食べた。", nbest=3)
    assert [sentence.rank for sentence in sentences] == [1, 2, 3]
    assert sentences[0].score >= sentences[1].score >= sentences[2].score


def test_invalid_arguments_raise_specific_errors(parser):
    with pytest.raises(TypeError, match="several texts"):
        parser.parse_many("猫")
    with pytest.raises(TypeError, match=r"not nan; .*fillna"):
        list(parser.parse_many(["猫", float("nan")]))
    for call, message in [
        (lambda: parser.parse("猫", "xml"), "xml is not an input format"),
        (lambda: parser.parse("猫")[0].to("xml"), "xml is not an output format"),
        (lambda: parser.parse("\ud800"), "surrogate"),
        (lambda: parser.parse("猫", nbest=0), "nbest"),
    ]:
        with pytest.raises(kakari.KakariError, match=message):
            call()


def test_importing_is_light_and_a_compiled_parser_needs_no_compiler(cli, tmp_path):
    assert cli("compile", "-g", "ja-rules", "-o", tmp_path / "解析 器.kkp").returncode == 0
    program = (
        "import sys, kakari, kakari.commands.parse; assert 'numpy' not in sys.modules;"
        "sys.modules.update(lark=None, yaml=None, sklearn=None);"  # importing them now fails
        "assert kakari.load(sys.argv[1]).parse('\\u732b')"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "解析 器.kkp"], check=True)


class ReadOnlyStream:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


@pytest.mark.parametrize(
    "stream",
    [
        io.StringIO("\ufeff雨だ。\r\n寒い。"),
        io.TextIOWrapper(io.BytesIO("雨だ。\n寒い。".encode("cp932")), "cp932"),
        ReadOnlyStream("雨だ。\n寒い。".encode("cp932")),
    ],
)
def test_parse_file_reads_any_stream(parser, stream):
    assert [sentence.text for sentence in parser.parse_file(stream, encoding="cp932")] == ["雨だ。", "寒い。"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda parser: parser.parse(b"a"), "must be a str, not b'a'; decode it"),
        (lambda parser: parser.parse("a", 2), "format must be a str"),
        (lambda parser: parser.parse("a", nbest="2"), "nbest must be an int"),
        (lambda parser: parser.parse("a", tagset=[]), "tagset must be a str"),
        (lambda parser: parser.parse_many(None), "texts must be an iterable of str"),
        (lambda parser: parser.parse_many({"a": "b"}), "texts must be an iterable of str"),
        (lambda parser: parser.parse_file(b"a"), "wrap bytes in io.BytesIO"),
        (lambda parser: parser.parse_file(["a.txt"]), "a path or an open stream"),
        (lambda parser: parser.parse_file("a.csv", text_column=1), "text_column must be a str"),
        (lambda parser: list(parser.parse_file("a.txt", encoding=None)), "encoding must be a str"),
        (lambda parser: parser.parse("a")[0].to(None), "format must be a str"),
        (lambda parser: parser.stream(lookahead=2.5), "lookahead must be an int"),
        (lambda parser: parser.stream().feed(b"a"), "decode it"),
        (lambda parser: parser.stream().push(["a"]), "must be a str"),
        (lambda parser: list(parser.stream().read(None)), "a path or an open stream"),
        (lambda _: kakari.load(1), "grammar must be a name or a path"),
        (lambda _: kakari.Parser("ja"), "use kakari.load"),
    ],
)
def test_wrong_argument_type_raises_type_error(parser, call, message):
    with pytest.raises(TypeError, match=message):
        call(parser)
