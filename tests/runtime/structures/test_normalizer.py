import re
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from kakari.runtime.structures.normalizer import Normalizer
from kakari.runtime.structures.string_table import pack_strings, unpack_strings

short_texts = st.text("abかは゛\u3099\u309aがé𠮷", max_size=3)


def compose_text(text):
    return unicodedata.normalize("NFC", text)


@given(
    st.dictionaries(short_texts.filter(bool).map(compose_text), short_texts, max_size=6),
    st.lists(short_texts, max_size=8),
)
def test_normalizer_replaces_longest_match_in_composed_text(replacements, parts):
    texts = ["".join(parts), *parts]
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True))) or "(?!)"
    expected = [
        re.sub(pattern, lambda match: compose_text(replacements[match[0]]), compose_text(text))
        for text in texts
    ]
    data, offsets = pack_strings(texts)
    assert (
        unpack_strings(*Normalizer(replacements).normalize_spans(data, offsets[:-1], offsets[1:])) == expected
    )


def test_normalizer_handles_long_replacement():
    assert Normalizer({"&": "アンド" * 50}).normalize_text("&&") == "アンド" * 100
