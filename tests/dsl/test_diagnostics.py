from kakari.dsl.ast_nodes import SourceSpan
from kakari.dsl.diagnostics import Diagnostic, find_closest_match, render_diagnostic


def test_render_diagnostic_aligns_carets_by_display_width():
    diagnostic = Diagnostic(SourceSpan("a.kkr", 2, 8, 2), "a cause", "a remedy")
    assert render_diagnostic(diagnostic, {"a.kkr": "\ufeff#\r\n\t猫ｶか\u3099　 動司 x\r\n"}).split("\n") == [
        "a.kkr:2:8: error: a cause",
        "  2 |  猫ｶか\u3099　 動司 x",
        "    |          ^^^^",
        "  hint: a remedy",
    ]


def test_render_diagnostic_truncates_line_and_replaces_control_characters():
    text = "あ" * 5000 + "\x1b[2J" + "い" * 5000
    rendered = render_diagnostic(Diagnostic(SourceSpan("a.kkr", 1, 5001, 1), "a cause"), {"a.kkr": text})
    assert len(rendered) < 400
    assert "\x1b" not in rendered


def test_find_closest_match_returns_close_candidate_or_none():
    tags = ["動詞", "形容詞", "基本連用形", "lemma"]
    assert [find_closest_match(word, tags) for word in ("動司", "基本連用系", "lema", "猫", "head")] == [
        "動詞",
        "基本連用形",
        "lemma",
        None,
        None,
    ]
