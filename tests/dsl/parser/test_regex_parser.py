import random

import pytest
import regex

from kakari.dsl.ast_nodes import Alternation, Anchor, Concatenation, SourceSpan, Text
from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.parser.entry_points import parse_regex
from kakari.dsl.parser.regex_parser import CharacterClass

ATOMS = [
    *"aあ漢.^$-}",
    *[
        r"\d",
        r"\W",
        r"\s",
        r"\.",
        r"\\",
        r"\u3042",
        r"\x61",
        r"\p{Han}",
        r"\P{Hiragana}",
        r"[ぁ-んa]",
        r"[^a\d]",
        r"[]a]",
        r"[a-]",
        r"[\]\p{Katakana}]",
    ],
]
QUANTIFIERS = ["", "", "", "?", "*", "+", "{2}", "{1,2}", "{2,}", "{,1}", "+?"]


def find_match_ends(node, text, starts):
    """Return the offsets in `text` at which a match of `node` from any of `starts` can end."""
    if isinstance(node, CharacterClass):
        valid_starts = [start for start in starts if start < len(text)]
        return {
            offset + 1
            for offset in valid_starts
            if any(low <= ord(text[offset]) <= high for low, high in node.ranges)
        }
    if isinstance(node, Anchor):
        return starts & {0 if node.character == "^" else len(text)}
    if isinstance(node, Alternation):
        return set().union(*(find_match_ends(alternative, text, starts) for alternative in node.alternatives))
    if isinstance(node, Concatenation):
        for item in node.items:
            starts = find_match_ends(item, text, starts)
        return starts
    end_offsets = set()
    for count in range((len(text) + node.min_count if node.max_count is None else node.max_count) + 1):
        end_offsets |= starts if count >= node.min_count else set()
        starts = find_match_ends(node.item, text, starts)
    return end_offsets


def generate_regex(rng, depth=2):
    def generate_item():
        atom = rng.choice(ATOMS)
        if depth and rng.random() < 0.3:
            atom = f"({rng.choice(['', '?:'])}{generate_regex(rng, depth - 1)})"
        return atom + ("" if atom in "^$" else rng.choice(QUANTIFIERS))

    alternatives = (
        "".join(generate_item() for _ in range(rng.randint(0, 3))) for _ in range(rng.randint(1, 2))
    )
    return "|".join(alternatives)


def test_parse_regex_agrees_with_regex_library():
    rng = random.Random(0)
    for _ in range(300):
        source = generate_regex(rng)
        node = parse_regex(Text(source))
        for _ in range(10):
            text = "".join(rng.choices("aaあカ漢１ .]-\\", k=rng.randint(0, 4)))
            assert (len(text) in find_match_ends(node, text, {0})) == bool(regex.fullmatch(source, text)), (
                source,
                text,
            )


@pytest.mark.parametrize(
    ("marked", "expected_message"),
    [
        ("a▸(?=b)", "look-around"),
        ("(a)▸\\1", "not supported"),
        ("▸\\b", "not supported"),
        ("▸\\p{Hiragan}", "not a Unicode script"),
        ("[▸ん-ぁ]", "from an earlier character"),
        ("[▸[:alpha:]]", "inside a class"),
        ("▸[あ", "never closed"),
        ("(あ▸", "never closed"),
        ("あ▸)", "never opened"),
        ("▸*あ", "nothing to repeat"),
        ("あ▸{1000}", "at most 100"),
        ("あ▸\\", "backslash"),
        ("(" * 20 + "▸" + "(" * 2000, "20 deep"),
    ],
    ids=lambda text: text[:20],
)
def test_parse_regex_locates_unsupported_construct(marked, expected_message):
    source = marked.replace("▸", "")
    with pytest.raises(GrammarError, match=expected_message) as raised:
        parse_regex(Text(source, span=SourceSpan("a.kkr", 1, 1, len(source) + 2)))
    assert raised.value.diagnostics[0].span.column == marked.index("▸") + 2
