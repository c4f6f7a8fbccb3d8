"""The paper's configuration trains and streams, and the captioner breaks lines between phrases."""

import json
import runpy
from pathlib import Path

from kakari.streaming import Step

EXAMPLES = Path(__file__).parents[2] / "examples"
TALK = (EXAMPLES / "captions" / "talk.txt").read_text(encoding="utf-8")
generate_caption_lines = runpy.run_path(EXAMPLES / "captions" / "captions.py")["generate_caption_lines"]


def test_murata_grammar_fits_training_sentences(cli, parser, tmp_path):
    text = "猫が池の魚を食べた。"
    gold = tmp_path / "gold.knp"
    fitted = tmp_path / "murata.kkp"
    gold.write_text(parser.parse(text)[0].to("knp") * 40, encoding="utf-8")
    result = cli("train", "-g", EXAMPLES / "murata", gold, "-o", fitted, "--force")
    assert result.returncode == 0, result.stderr
    steps = cli("stream", "-g", fitted, gold).stdout.splitlines()[:4]
    assert [json.loads(step)["heads"] for step in steps] == [[], ["A"], ["A", 2], [3, 2, 3]]


def test_captions_keep_the_text_within_the_width(parser):
    lines = list(generate_caption_lines(parser.stream().feed(TALK), 16))
    assert "".join(lines) == TALK.replace("\n", "")
    assert max(map(len, lines)) <= 16


def test_captions_break_at_confident_arc_not_before_head():
    def get_first_line(confidence):
        bunsetsu = ["友人が", "大きな", "書店で", "厚い", "辞書を"]
        heads = ["A", 2, "A", 4]
        return next(generate_caption_lines([Step(0, bunsetsu, heads, "A", None, confidence, [])], 12))

    assert get_first_line([1, 1, 1, 1]) == "友人が大きな書店で"
    assert get_first_line([1, 1, 0.5, 1]) == "友人が"
