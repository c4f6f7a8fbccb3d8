"""Repairs: their matches compared with `re`, the words that they build, and that they apply once."""

import random
import re

import numpy as np
import pytest

import kakari
from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import compile_grammar
from kakari.runtime.data.batch_operations import concatenate_batches, select_sentences
from kakari.runtime.engine import Engine
from kakari.runtime.errors import KakariError
from kakari.runtime.parser_file import read_parser, write_parser
from kakari.runtime.vm.bytecode import TOKEN_LEVEL
from tests.compiler.lowering.test_patterns import (
    DECLARATIONS,
    encode_tokens,
    make_anchored_pattern,
    make_random_pattern,
)
from tests.toy import (
    build_toy_batch,
    compile_toy_grammar,
    list_tokens,
    make_probe_request,
    make_random_sentence,
    make_toy_sentence,
)


def get_surfaces(batch):
    return [
        bytes(batch.text[start:end]).decode()
        for start, end in zip(batch.token_start, batch.token_end, strict=True)
    ]


def get_words(batch):
    word_ids = batch.token_word if batch.analyzed_word is None else batch.analyzed_word
    return [
        (batch.analyzed_vocabulary or batch.vocabulary).words[word_id].replace("\t", " ")
        for word_id in word_ids
    ]


def apply_repair_rules(rules, text, chunked=True):
    return (
        compile_toy_grammar(rules)
        .build_engine()
        .apply_repairs(build_toy_batch([make_toy_sentence(text)], chunked))
    )


def make_portable_pattern(rng):
    """Return a random pattern that repeats nothing nullable, on which regex engines would differ."""
    while True:
        text, regex = make_random_pattern(rng, rng.randint(0, 2))
        if not re.search(r"(\?|\*|\{0,2\})\).*(\+|\*|,\}|\?\)|2\})", text):
            return text, regex


@pytest.mark.parametrize("seed", range(24))
def test_apply_repairs_matches_like_re(seed):
    rng = random.Random(seed)
    rules = []
    text = DECLARATIONS
    for repair_index in range(3):
        (first, head) = make_portable_pattern(rng)
        (second, tail) = make_portable_pattern(rng)
        before = make_anchored_pattern(rng, end="") if rng.random() < 0.3 else None
        after = make_anchored_pattern(rng, start=False, end="$") if rng.random() < 0.4 else None
        text += f'repair r{repair_index}\n  match p:({first}) {second}\n  set note = "{repair_index}" + p\n'
        text += "".join(
            f"  {keyword} {context[0]}\n"
            for keyword, context in (("before", before), ("after", after))
            if context
        )
        rules.append((before[1] if before else "", f"({head}){tail}", after[1] if after else ""))
    sentences = [make_random_sentence(rng, rng.randint(1, 3), max_token_count=5) for _ in range(40)]
    chunked = seed % 2 == 0
    expected = []
    for sentence in sentences:
        tokens = list_tokens(sentence)
        index = 0
        line = encode_tokens(tokens)
        while index < len(tokens):
            rest = len(tokens) - 1 - (tokens[index].bunsetsu.tokens[-1] if chunked else tokens[-1]).index
            matches = [
                (match.end(), repair_index, match.end(1))
                for repair_index, (before, regex, after) in enumerate(rules)
                if (match := re.compile(f"{regex}(?=.{{{rest}}})(?={after})").match(line, index))
                and match.end() > index
                and re.search(f"(?:{before})$", line[:index])
            ]
            end, repair_index, middle = max(matches, default=(index + 1, None, index))
            note = (
                f"{repair_index}{''.join(token.surface for token in tokens[index:middle])}"
                if matches
                else tokens[index].note
            )
            expected.append(("".join(token.surface for token in tokens[index:end]), note or "*"))
            index = end
    batch = compile_toy_grammar(text).build_engine().apply_repairs(build_toy_batch(sentences, chunked))
    assert (
        list(zip(get_surfaces(batch), (word.split(",")[-1] for word in get_words(batch)), strict=True))
        == expected
    )


@pytest.mark.parametrize(
    ("clauses", "text", "expected"),
    [
        ("match a b; set sub = s1", "a b:V:s2:bb c", "ab V,s1,abb,* | c N,*,c,*"),
        ("match a; set pos = R", "a:N:s1:q:note", "a R,*,q,*"),
        ("match a; set sub = none", "a:N:s1:q:note", "a N,*,q,note"),
        ("match a; set note = next.lemma", "a b a:N:s1:a:old", "a N,*,a,b | b N,*,b,* | a N,s1,a,old"),
        ('match x:a y:[]; set lemma = y.lemma + "," + x', "a b:N:s1:c", 'ab N,s1,"c,a",*'),
        ("match x:[] y:[]; when x.pos != y.pos; set sub = s1", "a b c:V", "a N,*,a,* | bc V,s1,bc,*"),
        ("match x:[N]+; when count(x) = 2; set sub = s1", "a b c", "a N,*,a,* | bc N,s1,bc,*"),
        ("match x:a? b; when not x; set sub = s1", "b c", "b N,s1,b,* | c N,*,c,*"),
        ("match abc; token a [R]; token bc", "abc:V:s1:abd", "a R,*,a,* | bc V,s1,bd,*"),
        ("match ab cd; token a; token bc [V]; token d", "ab cd", "a N,*,a,* | bc V,*,bc,* | d N,*,d,*"),
        ("match x:[]; token x; token c [R]", "acc c", "ac N,*,ac,* | c R,*,c,* | c N,*,c,*"),
        ("match x:[]; token a [R]; token x", "aあb", "a R,*,a,* | あb N,*,あb,*"),
        ("match x:a+ y:b; token x [V]; token y [R]", "a a b", "aa V,*,aa,* | b R,*,b,*"),
        ("match abc; token a; token b", "abc", "abc N,*,abc,*"),
        ("match a b; set sub = s1", "a / b", "a N,*,a,* | b N,*,b,*"),
        ("match a; after b; set sub = s1", "a / b", "a N,s1,a,* | b N,*,b,*"),
        ("match a b; set sub = s1", "a ( c ) b", "ab N,s1,ab,* | ( N,*,(,* | c N,*,c,* | ) N,*,),* | "),
    ],
)
def test_apply_repairs_builds_expected_words(clauses, text, expected):
    batch = apply_repair_rules("repair r\n  " + clauses.replace("; ", "\n  "), text)
    assert " | ".join(get_words(batch)) == expected
    assert "".join(get_surfaces(batch)) == bytes(batch.text).decode()


NON_IDEMPOTENT_REPAIRS = (
    'repair grow\n  match x:[N]\n  set lemma = x.lemma + "!"\nrepair join\n  match [V] [V]\n  set pos = R\n'
)


def test_engine_entry_points_apply_repairs_once(tmp_path):
    grammar = compile_toy_grammar(
        NON_IDEMPOTENT_REPAIRS + 'attach once\n  prefer 2 when dep.has("a!") and head.has([R])\n'
    )
    lowerer = grammar.lowerer
    probes = {
        "token": make_probe_request(grammar, lowerer.make_token_scope(), ['lemma = "a!" or is([R])']),
        "pair": make_probe_request(grammar, lowerer.make_pair_scope(), ["once"]),
        "nothing": ProgramRequest(TOKEN_LEVEL, []),
    }
    write_parser(grammar.build_parser(probes), tmp_path / "parser.kkp")
    engine = Engine(read_parser(tmp_path / "parser.kkp"))
    batch = build_toy_batch([make_toy_sentence("a / b / c:V d:V")])
    parsed = engine.parse(batch)
    for input_batch in (batch, parsed, select_sentences(parsed, [0]), concatenate_batches([parsed])):
        assert get_words(engine.parse(input_batch)) == ["a N,*,a!,*", "b N,*,b!,*", "cd R,*,cd,*"]
        assert get_words(engine.parse(input_batch, nbest=2)) == get_words(parsed) * 2
        assert engine.collect_candidates(input_batch).scores.tolist() == [0, 2000, 0]
        assert (
            engine.evaluate_program(input_batch, "token")[0].tolist()
            == [1, 0, 1, 0][: len(input_batch.token_word)]
        )
        assert engine.evaluate_pairs(input_batch, "pair", np.array([0]), np.array([2])).tolist() == [[1]]
    assert get_surfaces(batch) == ["a", "b", "c", "d"]


def test_apply_repairs_returns_same_batch_without_repairs():
    batch = build_toy_batch([make_toy_sentence("a b")])
    assert (
        compile_toy_grammar(NON_IDEMPOTENT_REPAIRS + "disable grow\ndisable join\n")
        .build_engine()
        .apply_repairs(batch)
        is batch
    )


OTHER_TAGSET_RULES = """
tagset other
  columns pos kind lemma note
  values pos = Noun Verb End
repair base for other
  match []
  set pos = if is([Verb]) then "V" else if is([End]) then "R" else "N"
  set lemma = lemma
repair past for other
  match [Verb] [End]+
  set sub = s2
output upos = pos
output function_token = last_token
"""


def make_other_tagset_batch(text):
    batch = build_toy_batch([make_toy_sentence(text)])
    batch.vocabulary.tagset = "other"
    return batch


def test_mapping_changes_only_analyzed_words():
    native_repairs = (
        "repair own\n  match [N] [N]\n  set sub = s1\nrepair cut\n  match ef\n  token e\n  token f\n"
    )
    batch = make_other_tagset_batch("a:Noun b:Noun / c:Verb:*:cc d:End d:End / d:End ef:Noun")
    parsed = (
        compile_toy_grammar(OTHER_TAGSET_RULES + native_repairs)
        .build_engine()
        .parse(batch, ["upos", "function_token"])
    )
    assert get_words(parsed) == ["ab N,s1,ab,*", "", "cdd V,s2,cc,*", "", "", "d R,*,d,*", "ef N,*,ef,*"]
    assert parsed.vocabulary is batch.vocabulary
    assert parsed.token_word.tolist() == batch.token_word.tolist()
    assert [parsed.string_table[string_id] for string_id in parsed.outputs["upos"]] == [*"NNVRRRN"]
    assert parsed.outputs["function_token"].tolist() == [1, 4, 6]


def test_mapping_keeps_parenthesis_separate():
    parsed = (
        compile_toy_grammar(OTHER_TAGSET_RULES)
        .build_engine()
        .parse(make_other_tagset_batch("c:Verb (:Noun a:Noun ):Noun d:End"))
    )
    assert [word.partition(" ")[0] for word in get_words(parsed)] == ["cd", "(", "a", ")", ""]
    assert len(parsed.trees.parentheses) == 1


def test_parse_rejects_tagset_without_mapping():
    with pytest.raises(KakariError, match="no `repair NAME for other`"):
        compile_toy_grammar(OTHER_TAGSET_RULES + "disable base\ndisable past\n").build_engine().parse(
            make_other_tagset_batch("a:Noun")
        )


def test_apply_repairs_rejects_computed_tag_outside_tagset():
    with pytest.raises(KakariError, match="the repair r fails on a: a is not a sub"):
        apply_repair_rules("repair r\n  match a\n  set sub = lemma\n", "a")


JAPANESE_RULES = """
include "ja-rules/tagset.kkr"
include "ja-rules/text.kkr"
include "ja-rules/spelling.kkr"
repair 型番
  match [surface~"^[Ａ-Ｚ]+$"] [数詞]
  set subpos = 固有名詞
repair 犬
  match 語:[surface~"ドッグ$"]
  token 語
  token ドッグ [名詞 普通名詞]
"""


@pytest.fixture(scope="module")
def japanese():
    return kakari.Parser(
        compile_grammar("grammar.kkr", {"grammar.kkr": JAPANESE_RULES.encode()}).compiled_parser
    )


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("XQ12を買う", ["XQ12", "を", "買う"]),
        ("XQ 12を買う", ["XQ", "12", "を", "買う"]),
        ("ｶﾞﾊﾞｶﾞﾄﾞｯｸﾞだ", ["ｶﾞﾊﾞｶﾞ", "ﾄﾞｯｸﾞ", "だ"]),
    ],
)
def test_repaired_tokens_keep_original_text(japanese, text, tokens):
    [sentence] = japanese.parse(text)
    assert [token.surface for token in sentence.tokens] == tokens
    assert [text[token.start : token.end] for token in sentence.tokens] == tokens


def test_merged_unknown_words_use_original_text_as_lemma(japanese):
    assert japanese.parse("XQ12を買う")[0].tokens[0].lemma == "XQ12"


@pytest.mark.parametrize("format", ["cabocha", "knp", "conllu", "json"])
def test_repaired_tokens_reach_each_format(japanese, format):
    tagged = "XQ\t名詞,組織名,*,*,*,*,*\n12\t名詞,数詞,*,*,*,*,*\nガバガドッグ\t名詞,人名,*,*,*,*,*"
    [sentence] = japanese.parse(tagged, "mecab")
    [reparsed] = kakari.load("ja-rules").parse(sentence.to(format), format)
    assert [(token.surface, token.lemma) for token in reparsed.tokens] == [
        (word, word) for word in ("XQ12", "ガバガ", "ドッグ")
    ]


def test_apply_repairs_repeats_single_token_without_limit():
    batch = apply_repair_rules("repair run\n  match a+\n  set sub = s1\n", "a " * 700 + "b", chunked=False)
    assert get_surfaces(batch) == ["a" * 700, "b"]


@pytest.mark.parametrize("pattern", ["match c (a b)+ d", "match c (a b)* d", "match c\n  after (a b)+ d"])
def test_apply_repairs_rejects_group_past_repetition_limit(pattern):
    rules = f"repair pairs\n  {pattern}\n  set sub = s1\n"
    assert ",s1," in get_words(apply_repair_rules(rules, "c " + "a b " * 16 + "d", chunked=False))[0]
    with pytest.raises(KakariError, match="toy:1: a group in the repair pairs repeats more often"):
        apply_repair_rules(rules, "c " + "a b " * 17 + "d", chunked=False)


def test_apply_repairs_honors_explicit_repetition_limit():
    batch = apply_repair_rules(
        "repair pairs\n  match (a b){1,50}\n  set sub = s1\n", "a b " * 40, chunked=False
    )
    assert get_surfaces(batch) == ["ab" * 40]
