"""Token patterns and regular expressions against Python's `re`, with each word encoded as one character."""

import random
import re

import pytest

from tests.toy import (
    WORDS,
    Token,
    build_toy_batch,
    compile_toy_grammar,
    list_tokens,
    make_probe_request,
    make_random_sentence,
    make_toy_sentence,
    split_column_by_tree,
)

DECLARATIONS = "set some = a d\ntoken long = length(surface) > 1\n"
TOKEN_TESTS = {
    "a": lambda token: "a" in (token.surface, token.lemma),
    '"c"': lambda token: "c" in (token.surface, token.lemma),
    "some": lambda token: {token.surface, token.lemma} & {"a", "d"},
    "long": lambda token: len(token.surface) > 1,
    "[]": lambda token: True,
    "[N]": lambda token: token.pos == "N",
    "[X]": lambda token: token.pos == "X",
    "[V|R|s1]": lambda token: token.pos in "VR" or token.sub == "s1",
    "[!N !s2]": lambda token: token.pos != "N" and token.sub != "s2",
    "![V]": lambda token: token.pos != "V",
    "[lemma!=a|b]": lambda token: token.lemma not in ("a", "b"),
    '[surface~"b" !long]': lambda token: token.surface == "b",
}
CHARACTER_BY_SURFACE = {word[0]: chr(ord("A") + index) for index, word in enumerate(WORDS)}
TRAILING = CHARACTER_BY_SURFACE["x"] + "*"


def encode_tokens(tokens):
    return "".join(CHARACTER_BY_SURFACE[token.surface] for token in tokens)


def make_random_pattern(rng, depth):
    """Return a random token pattern and the equivalent regular expression."""
    shape = rng.choice(["test", "sequence", "sequence", "choice", "repeat"]) if depth else "test"
    if shape == "test":
        text = rng.choice(list(TOKEN_TESTS))
        return text, "[" + encode_tokens(
            token for word in WORDS if TOKEN_TESTS[text](token := Token(*word))
        ) + "]"
    if shape == "repeat":
        text, regex = make_random_pattern(rng, depth - 1)
        quantifier = rng.choice(["?", "*", "+", "{2}", "{1,2}", "{0,2}", "{2,}"])
        return f"(({text}){quantifier})", f"(?:(?:{regex}){quantifier})"
    texts, regexes = zip(
        *(make_random_pattern(rng, depth - 1) for _ in range(rng.randint(2, 3))), strict=True
    )
    separator = "|" if shape == "choice" else ""
    return f"({(separator or ' ').join(texts)})", f"(?:{separator.join(regexes)})"


def make_anchored_pattern(rng, start=True, end=TRAILING + "$"):
    text, regex = make_random_pattern(rng, rng.randint(0, 2))
    if start and rng.random() < 0.4:
        text, regex = rng.choice([(f"^ {text}", f"^{regex}"), (f"(^|[X]) {text}", f"(?:^|G){regex}")])
    if end and rng.random() < 0.4:
        text, regex = rng.choice([(f"{text} $", regex + end), (f"{text} ($|d)", f"{regex}(?:{end}|F)")])
    return text, regex


@pytest.mark.parametrize("seed", range(4))
def test_lower_bunsetsu_pattern_matches_re(seed):
    rng = random.Random(seed)
    regex_templates = {
        "has": "{}",
        "starts": "^{}",
        "ends": "{}" + TRAILING + "$",
        "is": "^{}" + TRAILING + "$",
    }
    cases = []
    for _ in range(100):
        function = rng.choice(list(regex_templates))
        text, regex = make_anchored_pattern(rng)
        cases.append((f"{function}({text})", regex_templates[function].format(regex)))
    grammar = compile_toy_grammar(DECLARATIONS)
    engine = grammar.build_engine(
        {"p": make_probe_request(grammar, grammar.lowerer.make_bunsetsu_scope(), [text for text, _ in cases])}
    )
    sentences = [make_random_sentence(rng, max_token_count=7) for _ in range(60)]
    texts = [encode_tokens(bunsetsu.tokens) for sentence in sentences for bunsetsu in sentence]
    for (pattern, regex), actual in zip(
        cases, engine.evaluate_program(build_toy_batch(sentences), "p"), strict=True
    ):
        assert actual.tolist() == [bool(re.search(regex, text)) for text in texts], pattern


@pytest.mark.parametrize("seed", range(3))
def test_lower_class_pattern_matches_re_across_bunsetsu(seed):
    rng = random.Random(seed)
    cases = [
        [make_random_pattern(rng, rng.randint(0, 2)) for _ in range(rng.randint(2, 3))] for _ in range(60)
    ]
    classes = (
        f"class c{index}\n  match {' / '.join(text for text, _ in case)}\n"
        for index, case in enumerate(cases)
    )
    grammar = compile_toy_grammar(DECLARATIONS + "".join(classes))
    class_names = [f"c{index}" for index in range(len(cases))]
    engine = grammar.build_engine(
        {"p": make_probe_request(grammar, grammar.lowerer.make_bunsetsu_scope(), class_names)}
    )
    sentences = [make_random_sentence(rng) for _ in range(80)]
    actual = engine.evaluate_program(build_toy_batch(sentences), "p")
    assert actual.any()
    for subpatterns, members in zip(cases, actual, strict=True):
        regex = (TRAILING + "/").join(regex for _, regex in subpatterns) + "[^/]*$"
        prefixes = (
            "/".join(encode_tokens(bunsetsu.tokens) for bunsetsu in sentence[: index + 1])
            for sentence in sentences
            for index in range(len(sentence))
        )
        assert members.tolist() == [bool(re.search(regex, prefix)) for prefix in prefixes], subpatterns


@pytest.mark.parametrize("seed", range(12))
def test_lower_boundary_decision_sums_weights_and_prefers_last_hard_rule(seed):
    rng = random.Random(seed)
    rules = []
    text = DECLARATIONS
    for rule_index in range(12):
        left = make_anchored_pattern(rng, end="") if rng.random() < 0.8 else ("", "")
        right = make_anchored_pattern(rng, start=False, end="$") if rng.random() < 0.8 else ("", "")
        sign = rng.choice([1, -1])
        weight = rng.choice([1, 2, 2.5, 3, 1, 2, None])
        has_condition = rng.random() < 0.3
        text += (
            f"chunk r{rule_index}\n  {'split' if sign > 0 else 'join'} {weight or ''} {left[0]} / {right[0]}"
        )
        text += " when left.pos != right.pos\n" if has_condition else "\n"
        rules.append((f"{left[1]}/{right[1]}", has_condition, sign, weight))

    def is_boundary(tokens, token_index):
        score = 0
        hard_decision = None
        for regex, has_condition, sign, weight in rules:
            if re.search(
                regex, f"{encode_tokens(tokens[:token_index])}/{encode_tokens(tokens[token_index:])}"
            ) and not (has_condition and tokens[token_index - 1].pos == tokens[token_index].pos):
                if weight:
                    score += sign * weight
                else:
                    hard_decision = sign > 0
        return score > 0 if hard_decision is None else hard_decision

    sentences = [make_random_sentence(rng, rng.randint(1, 4)) for _ in range(60)]
    parsed = compile_toy_grammar(text).build_engine().parse(build_toy_batch(sentences, chunked=False))
    for sentence, first_tokens in zip(sentences, split_column_by_tree(parsed, "first_token"), strict=True):
        tokens = list_tokens(sentence)
        expected = [
            token_index
            for token_index in range(len(tokens))
            if token_index == 0 or is_boundary(tokens, token_index)
        ]
        assert [first - first_tokens[0] for first in first_tokens] == expected


def test_lower_class_pattern_splits_pattern_wider_than_register():
    options = [
        f"({' '.join(format(index, '04b').translate(str.maketrans('01', 'cd')))})" for index in range(13)
    ]
    grammar = compile_toy_grammar(f"class many\n  match ^ {'|'.join(options)} $\n")
    engine = grammar.build_engine(
        {"p": make_probe_request(grammar, grammar.lowerer.make_bunsetsu_scope(), ["many"])}
    )
    texts = (" ".join(format(index, "04b").translate(str.maketrans("01", "cd"))) for index in range(16))
    assert (
        engine.evaluate_program(build_toy_batch([make_toy_sentence("/".join(texts))]), "p")[0].tolist()
        == [1] * 13 + [0] * 3
    )


def make_random_regex(rng, depth):
    shape = rng.choice(["letter", "sequence", "sequence", "choice", "repeat"]) if depth else "letter"
    if shape == "letter":
        return rng.choice(
            ["a", "あ", "𠮷", ".", "[a-c]", "[^aあ]", "[ぁ-んb]", "[^𠮷]", "[a-ba-c]", "^", "$"]
        )
    if shape == "repeat":
        return f"(({make_random_regex(rng, depth - 1)}){rng.choice(['?', '*', '+', '{2}', '{0,2}', '{2,}'])})"
    parts = [make_random_regex(rng, depth - 1) for _ in range(rng.randint(2, 3))]
    return f"({rng.choice(['|', '']).join(parts)})" if shape == "choice" else "".join(parts)


@pytest.mark.parametrize("seed", range(3))
def test_lower_regex_test_matches_re(seed):
    rng = random.Random(seed)
    regexes = [make_random_regex(rng, rng.randint(1, 3)) for _ in range(150)]
    words = ["".join(rng.choices("aabcあい𠮷é", k=rng.randint(1, 5))) for _ in range(200)]
    grammar = compile_toy_grammar("")
    request = make_probe_request(
        grammar, grammar.lowerer.make_token_scope(), [f'surface ~ "{regex}"' for regex in regexes]
    )
    actual = grammar.build_engine({"p": request}).evaluate_program(
        build_toy_batch([make_toy_sentence(" ".join(words))]), "p"
    )
    for regex, row in zip(regexes, actual, strict=True):
        assert row.tolist() == [bool(re.search(regex, word)) for word in words], regex
