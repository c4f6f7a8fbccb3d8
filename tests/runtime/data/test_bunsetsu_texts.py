"""Bunsetsu texts, with and without the whitespace between them."""

from kakari.corpus_reader import LazyGrammar
from kakari.runtime.data.bunsetsu_texts import get_bunsetsu_texts


def test_get_bunsetsu_texts_selects_sentences_and_whitespace():
    grammar = LazyGrammar("ja-rules")
    batch = grammar.engine.parse(grammar.tokenize(["猫が 鳴く", "犬も　走る"]))
    assert get_bunsetsu_texts(batch) == ["猫が", "鳴く", "犬も", "走る"]
    assert get_bunsetsu_texts(batch, 1) == ["犬も", "走る"]
    assert get_bunsetsu_texts(batch, 0, keep_whitespace=True) == ["猫が ", "鳴く"]
    assert get_bunsetsu_texts(batch, keep_whitespace=True) == ["猫が ", "鳴く", "犬も　", "走る"]
