from hypothesis import given
from hypothesis import strategies as st

from kakari.runtime.data.batch_operations import concatenate_batches, select_sentences
from kakari.runtime.formats.writers.factory import make_writer
from kakari.runtime.tokenization.tokenizer import Tokenizer

TEXTS = [
    "猫と犬が庭（家の（古い）裏）で遊ぶ。",
    "雨だ。",
    "東(ひがし)京に着いた。",
    "兄は本を買い、弟は寝た。",
]


def render_json(engine, batch):
    writer = make_writer("json", engine.config)
    batch.origin.line_numbers[:] = 0
    return bytes(writer.render(batch if batch.outputs else engine.parse(batch, writer.output_names)))


@given(st.lists(st.integers(0, len(TEXTS) - 1), min_size=1, max_size=5))
def test_select_sentences_commutes_with_parse(engine, config, selection):
    tokenizer = Tokenizer(config)
    parsed = engine.parse(tokenizer.tokenize(TEXTS), make_writer("json", config).output_names)
    expected = render_json(engine, tokenizer.tokenize([TEXTS[index] for index in selection]))
    assert render_json(engine, select_sentences(parsed, selection, config.outputs)) == expected


def test_concatenate_batches_merges_vocabularies(engine, config):
    parts = [Tokenizer(config).tokenize([text]) for text in TEXTS]
    assert render_json(engine, concatenate_batches(parts)) == render_json(
        engine, Tokenizer(config).tokenize(TEXTS)
    )


def test_concatenate_batches_preserves_annotated_bunsetsu(config):
    tokenizer = Tokenizer(config)
    joined = concatenate_batches(
        [tokenizer.tokenize_chunked([["猫が", "鳴く"]]), tokenizer.tokenize_chunked([["雨"]])]
    )
    assert joined.trees.offsets.tolist() == [0, 2, 3]
    assert joined.trees.first_token.tolist() == [0, 2, 3]
