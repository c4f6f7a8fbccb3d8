"""End-to-end tests of the page in Chromium."""

import json
import re

from playwright.sync_api import expect

SENTENCE_TEXT = "弱火で切った大根を煮る。"
MARKUP = "<img src=x onerror=alert(1)>"
MODEL_GRAMMAR = """\
include "ja-rules"

features 試しの素性
  dep.first_token.lemma * distance

model 試しのモデル = linear(features: 試しの素性, replaces: rules, min_count: 1) from "model.kkm"

pipeline 試し
  attach 試しのモデル
"""

# Records the timeouts that have neither fired nor been cleared.
TRACK_TIMEOUTS_SCRIPT = """() => {
  const { setTimeout, clearTimeout } = window;
  window.pendingTimeouts = new Set();
  window.setTimeout = (callback, ...options) => {
    const timerId = setTimeout((...values) => {
      pendingTimeouts.delete(timerId);
      callback(...values);
    }, ...options);
    pendingTimeouts.add(timerId);
    return timerId;
  };
  window.clearTimeout = (timerId) => {
    pendingTimeouts.delete(timerId);
    clearTimeout(timerId);
  };
}"""


def wait_until_timeouts_fire(page):
    """Wait until each debounced task has run, and Playwright has seen the requests that it sent."""
    page.wait_for_function("() => pendingTimeouts.size === 0")
    # Requests are reported in order, so this round trip flushes the earlier ones.
    page.evaluate("() => fetch('/static/icon.svg').then((response) => response.status)")


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def locate_arc(scope, dependent, head):
    return scope.get_by_role("button", name=f"{dependent} → {head}", exact=True)


def type_sentence(page, text):
    page.get_by_role("textbox", name="Sentence").fill(text)
    return page.locator("#sentence")


def type_rules(page, text):
    page.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+End")
    page.keyboard.type(text)


def open_panel(page, name):
    page.locator(f"#tab-{name}").click()
    return page.locator(f"#{name}")


def test_page_workflow_from_wrong_parse_to_accepted_baseline(page, project_directory, cli):
    sentence_panel = type_sentence(page, SENTENCE_TEXT)
    wrong_arc = locate_arc(sentence_panel, "弱火で", "切った")
    box = wrong_arc.locator(".line").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 1)
    click_button(sentence_panel.locator(".weighed.chosen"), "火加減は隣へ")
    expect(page.locator(".cm-activeLine")).to_have_text("attach 火加減は隣へ")

    click_button(sentence_panel, "Correct")
    expect(sentence_panel).to_contain_text("Click a bunsetsu")
    click_button(sentence_panel, "弱火で")
    click_button(sentence_panel, "煮る。")
    expect(locate_arc(sentence_panel, "弱火で", "煮る。")).to_have_class(re.compile("good"))
    click_button(sentence_panel, "Add to suite")
    expect(sentence_panel.get_by_role("status")).to_contain_text("Added to the suite: main.txt:")
    changes_panel = open_panel(page, "changes")
    expect(changes_panel.locator(".change.failing")).to_contain_text(SENTENCE_TEXT)

    type_rules(page, "\nattach 火加減は煮るへ\nrequire when dep.has(火加減) and head.has(煮る)\n")
    fixed_card = changes_panel.locator(".change.fixed")
    expect(fixed_card.locator(".moves")).to_contain_text("Moved by attach 火加減は煮るへ")
    expect(fixed_card.locator(".tree")).to_have_count(2)
    assert "火加減は煮るへ" not in (project_directory / "grammar.kkr").read_text("utf-8")
    assert cli("test", "-g", project_directory).returncode == 1

    click_button(changes_panel, "Accept all")
    expect(changes_panel).to_contain_text("Nothing has changed")
    expect(changes_panel).to_contain_text("passed 4")
    assert "\n  require when" in (project_directory / "grammar.kkr").read_text("utf-8")
    assert SENTENCE_TEXT in (project_directory / "baselines" / "main.txt.baseline").read_text("utf-8")
    assert cli("test", "-g", project_directory).returncode == 0
    expect(locate_arc(open_panel(page, "sentence"), "弱火で", "煮る。")).to_be_visible()


def test_changes_panel_blames_and_accepts_single_broken_sentence(page):
    changes_panel = open_panel(page, "changes")
    type_rules(page, "\nattach 私は隣へ\nrequire when dep.has(私) and distance = 1\n")
    expect(page.locator("#tab-changes")).to_contain_text("−2")
    first_card = changes_panel.locator(".change.broken").first
    expect(first_card.locator(".arc.bad")).to_have_count(1)
    click_button(first_card.locator(".moves"), "私は隣へ")
    expect(page.locator(".cm-activeLine")).to_have_text("attach 私は隣へ")
    click_button(first_card, "Accept as known failure")
    expect(changes_panel.locator(".change.broken")).to_have_count(1)
    click_button(changes_panel, "私は赤い花を見た。")
    expect(page.locator(".explanation")).to_contain_text("The head of 私は")


def test_changes_panel_explains_edits_that_moved_no_arc(page):
    changes_panel = open_panel(page, "changes")
    type_rules(page, "\nattach 弱い\nprefer 0.01 when dep.has(私) and distance = 1\n")
    row = changes_panel.locator(".edits.blamed tbody tr").filter(has_text="弱い")
    expect(row).to_contain_text(re.compile(r"Nearest: 私は → .+ loses to 私は → .+ by \d+\.\d{3}\."))
    expect(row.locator("td.number").first).not_to_have_text("0")
    type_rules(page, "when dep.has(麒麟)\n")
    expect(row).to_contain_text("Changed no firing in these suites.")


def test_correction_asks_for_resolution_of_conflict(page, project_directory):
    sentence_panel = type_sentence(page, "私は赤い本を読んだ。")
    click_button(sentence_panel, "Correct")
    expect(sentence_panel).to_contain_text("Click a bunsetsu")
    click_button(sentence_panel, "私は")
    click_button(sentence_panel, "本を")
    expect(sentence_panel.locator(".arc.good")).to_have_count(1)
    click_button(sentence_panel, "Add to suite")
    expect(sentence_panel).to_contain_text("conflicts with the existing one in the head of 私は")
    click_button(sentence_panel, "Keep both answers")
    expect(sentence_panel).to_contain_text("Added to the suite")
    assert "読んだ。\nor: 私は =>[本を]" in (project_directory / "suites" / "main.txt").read_text("utf-8")


def test_correction_changes_boundary_and_label(page, project_directory):
    sentence_panel = type_sentence(page, "猫が魚を食べる。")
    click_button(sentence_panel, "Correct")
    click_button(sentence_panel, "Boundary before 魚を食べ")
    expect(sentence_panel.locator(".bunsetsu")).to_have_text(["猫が魚を", "食べる。"])
    click_button(sentence_panel, "Boundary before が魚を食")
    click_button(sentence_panel, "猫")
    click_button(sentence_panel, "が魚を")
    expect(sentence_panel.locator(".arc.good")).to_have_count(1)
    click_button(sentence_panel, "猫")
    sentence_panel.get_by_label("Label").select_option("A")
    expect(sentence_panel.locator(".arc.good.label-A")).to_have_count(1)
    click_button(sentence_panel, "Add to suite")
    expect(sentence_panel).to_contain_text("Added to the suite")
    assert (
        (project_directory / "suites" / "main.txt").read_text("utf-8").endswith("猫 =A> が魚を / 食べる。\n")
    )


def test_sentence_panel_shows_classes_conjuncts_nbest_and_alternatives(page):
    type_rules(page, "\nclass 火の語\nwhen has(火加減)\n\nattach 犬猫\nlabel P when dep.has(犬)\n")
    sentence_panel = type_sentence(page, "犬と猫。" + SENTENCE_TEXT)
    expect(sentence_panel.locator(".coordination .conjunct")).to_have_text(["犬", "猫"])
    expect(sentence_panel.locator("path.conjunct")).to_have_count(2)
    click_button(sentence_panel, "Next")
    expect(sentence_panel.locator(".note", has_text="火の語")).to_have_count(1)
    click_button(sentence_panel, "弱火で")
    sentence_panel.get_by_label("Why not").select_option(label="煮る。")
    expect(sentence_panel.locator(".contest")).to_contain_text("−100.000火加減は隣へ")
    sentence_panel.get_by_label("About a rule").fill("主題は文末へ固定")
    page.keyboard.press("Enter")
    expect(sentence_panel.locator(".check").first).to_contain_text("✕ dep.has(私)")
    click_button(sentence_panel, "N best")
    expect(sentence_panel).to_contain_text("Tree 1 of")
    click_button(sentence_panel.locator(".pinned"), "Next")
    expect(sentence_panel).to_contain_text("Tree 2 of")
    expect(sentence_panel.locator(".arc.moved").first).to_be_visible()


def test_steps_view_navigates_incremental_parse(page):
    sentence_panel = type_sentence(page, "私は" + SENTENCE_TEXT)
    click_button(sentence_panel, "Step by step")
    expect(sentence_panel.locator(".bunsetsu")).to_have_text(["私は", "(A)"])
    click_button(sentence_panel, "Next")
    page.keyboard.press("ArrowRight")
    expect(sentence_panel).to_contain_text("Bunsetsu 3 of 5")
    expect(locate_arc(sentence_panel, "弱火で", "切った")).to_have_class(re.compile("moved"))
    click_button(sentence_panel, "弱火で")
    expect(sentence_panel.locator(".weighed.chosen")).to_contain_text("+100.000火加減は隣へ")
    click_button(sentence_panel, "Next")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(sentence_panel).to_contain_text("Bunsetsu 5 of 5")
    expect(sentence_panel.locator(".awaited")).to_have_count(0)


def test_explanation_shows_model_confidence_and_top_features(page, project_directory, cli):
    def format_gold_tree(*heads):
        texts = ["弱火で", "切った", "大根を", "煮る。"]
        bunsetsu = [
            {"text": text, "head": head, "label": "D"} for text, head in zip(texts, heads, strict=True)
        ]
        return json.dumps({"text": SENTENCE_TEXT, "bunsetsu": bunsetsu}) + "\n"

    # The gold trees disagree only on the first arc.
    (project_directory / "gold.json").write_text(
        (format_gold_tree(1, 2, 3, -1) * 2 + format_gold_tree(3, 2, 3, -1) * 3) * 60, "utf-8"
    )
    (project_directory / "grammar.kkr").write_text(MODEL_GRAMMAR, "utf-8")
    assert (
        cli("train", "-g", project_directory, project_directory / "gold.json", "--save", "--force").returncode
        == 0
    )
    expect(page.locator(".cm-content")).to_contain_text("試しのモデル")
    sentence_panel = type_sentence(page, SENTENCE_TEXT)
    expect(sentence_panel.locator(".arc.doubtful")).to_have_attribute("aria-label", "弱火で → 煮る。")
    click_button(sentence_panel, "弱火で")
    parse = json.loads(cli("parse", "-g", project_directory, "--to", "json", input=SENTENCE_TEXT).stdout)
    expect(sentence_panel.locator(".confidence")).to_contain_text(
        f"{100 * parse['bunsetsu'][0]['confidence']:.1f}%"
    )
    expect(sentence_panel.locator(".weighed.chosen")).not_to_contain_text("試しのモデル")
    expect(sentence_panel.locator(".verdict").first).to_contain_text("The model disagrees: it prefers 煮る。")
    expect(sentence_panel.locator(".verdict").last).to_contain_text("Smallest weight that changes the head")
    model_scores = sentence_panel.locator(".model-scores").first
    expect(model_scores.locator(".weighed").first).to_be_hidden()
    model_scores.locator("summary").click()
    expect(model_scores.locator(".weighed").first).to_be_visible()
    expect(model_scores).to_contain_text("model 試しのモデル")
    expect(sentence_panel.locator(".features code")).to_have_text(["dep.first_token.lemma * distance"])

    edit = "attach 追加\n  prefer 0.1 when distance > 0\n"
    (project_directory / "grammar.kkr").write_text(MODEL_GRAMMAR + edit, "utf-8")
    expect(sentence_panel.locator(".weighed.chosen")).to_contain_text("+0.100edit 追加 ← attach 追加")


def test_tree_view_uses_column_layout_for_long_sentence(page):
    sentence_panel = type_sentence(page, "赤い花を見て、" * 25 + "家に帰った。")
    svg_element = sentence_panel.locator("svg.column")
    assert svg_element.bounding_box()["width"] <= sentence_panel.bounding_box()["width"]
    sentence_panel.locator(".bunsetsu").first.click()
    expect(sentence_panel.locator(".weighed.chosen")).to_be_in_viewport()


def test_changes_panel_abridges_long_sentence(page, project_directory):
    clauses = "赤い / 花を / 見て、 / " * 4
    (project_directory / "suites" / "main.txt").write_text(
        f"{clauses}私は =>[帰った] / 家に / 帰った。\n", "utf-8"
    )
    changes_panel = open_panel(page, "changes")
    click_button(changes_panel, "Accept all")
    expect(changes_panel).to_contain_text("Nothing has changed")
    type_rules(page, "\nattach 私は隣へ\nrequire when dep.has(私) and distance = 1\n")
    expect(changes_panel.locator(".broken .tree")).to_have_text(["…見て、私は家に帰った。"] * 2)


def test_changes_panel_filters_by_status(page, project_directory):
    (project_directory / "suites" / "more.txt").write_text(
        "犬が => 走る。\n私は => 本を / 読んだ。\n", "utf-8"
    )
    changes_panel = open_panel(page, "changes")
    expect(changes_panel.locator(".change")).to_have_count(2)
    click_button(changes_panel, "new 1")
    expect(changes_panel.locator(".change .sentence-link")).to_have_text(["犬が走る。"])
    click_button(changes_panel, "new 1")
    expect(changes_panel.locator(".change")).to_have_count(2)


def test_editor_highlights_completes_and_shows_diagnostics(page):
    expect(page.locator(".token-keyword").first).to_have_text("include")
    expect(page.locator(".problems")).to_have_text("No problems")
    type_rules(page, "\nattach 試し\npre")
    completion_labels = page.locator(".cm-tooltip-autocomplete .cm-completionLabel")
    expect(completion_labels).to_have_text(["prefer"])
    page.keyboard.press("Tab")
    page.keyboard.type(" 1 when dep.has([サ変名")
    expect(completion_labels.first).to_have_text("サ変名詞")
    page.keyboard.press("Tab")
    page.keyboard.type("]) and head.has(加減")
    expect(completion_labels.filter(has_text=re.compile("^火加減$"))).to_have_count(1)
    page.keyboard.type(" 𠮷 [動司])")
    expect(page.locator(".problem.error")).to_contain_text("動司")
    expect(page.locator(".cm-lintRange-error")).to_have_text("動司")
    expect(page.locator(".cm-activeLine")).to_contain_text("  prefer 1 when dep.has([サ変名詞]) and")


def test_ime_composition_triggers_no_request_or_shortcut(page, project_directory):
    expect(page.locator(".problems")).to_have_text("No problems")
    page.evaluate(TRACK_TIMEOUTS_SCRIPT)
    cdp_session = page.context.new_cdp_session(page)
    request_bodies = []
    page.on("request", lambda request: request_bodies.append(request.post_data or ""))

    def compose_text(reading, word, key):
        cdp_session.send("Input.imeSetComposition", {"text": reading, "selectionStart": 1, "selectionEnd": 1})
        cdp_session.send(
            "Input.dispatchKeyEvent", {"type": "rawKeyDown", "windowsVirtualKeyCode": 229, **key}
        )
        wait_until_timeouts_fire(page)
        expect(page.locator(".cm-tooltip-autocomplete")).to_have_count(0)
        assert not any(reading in data for data in request_bodies)
        cdp_session.send("Input.insertText", {"text": word})

    page.get_by_role("textbox", name="Sentence").click()
    compose_text("ねこがなく", "猫が鳴く", {"key": "Enter"})
    expect(page.locator("#sentence .bunsetsu")).to_have_text(["猫が", "鳴く"])

    type_rules(page, "set 試し = ")
    compose_text("ひかげん", "火加", {"key": "s", "modifiers": 2})
    expect(page.locator(".cm-completionLabel").first).to_have_text("火加減")
    page.keyboard.press("Enter")  # inserts a newline although the completion list is open
    expect(page.locator(".cm-line", has_text="試し")).to_have_text("set 試し = 火加")
    assert "試し" not in (project_directory / "grammar.kkr").read_text("utf-8")


def test_editor_reloads_changed_file_and_never_overwrites_it(page, project_directory):
    grammar_path = project_directory / "grammar.kkr"
    editor = page.locator(".cm-content")
    grammar_path.write_text(grammar_path.read_text("utf-8") + "# first\n", "utf-8")
    expect(editor).to_contain_text("# first")
    type_rules(page, "# mine")
    grammar_path.write_text(grammar_path.read_text("utf-8") + "# theirs\n", "utf-8")
    page.keyboard.press("ControlOrMeta+s")
    click_button(page, "Save mine as a copy")
    click_button(page, "Create")
    expect(page.locator(".problem.warning", has_text="grammar-copy.kkr")).to_contain_text("does not include")
    assert (project_directory / "grammar-copy.kkr").read_text("utf-8").endswith("# first\n# mine")
    assert grammar_path.read_text("utf-8").endswith("# first\n# theirs\n")
    click_button(page.locator(".file-tabs"), "grammar.kkr")
    click_button(page, "Load the disk's text")
    expect(editor).to_contain_text("# theirs")
    type_rules(page, "# last")
    page.keyboard.press("ControlOrMeta+s")
    expect(page.get_by_role("button", name="Save", exact=True)).to_be_disabled()
    assert grammar_path.read_text("utf-8").endswith("# theirs\n# last")


def test_editor_opens_built_in_files_read_only(page):
    page.get_by_label("Open a file").select_option("<built-in>/ja-rules/tagset.kkr")
    expect(page.locator("#editing")).to_contain_text("Read-only. To change a rule")
    type_rules(page, "zzz")
    expect(page.locator(".cm-content")).not_to_contain_text("zzz")


def test_report_panels_show_results(page, project_directory):
    suite = project_directory / "suites" / "main.txt"
    suite.write_text(suite.read_text("utf-8") + "弱火で =>[煮る] / 切った / 大根を / 煮る。\n", "utf-8")

    def run_report(name):
        panel = open_panel(page, name)
        click_button(panel, "Run")
        return panel

    row = run_report("records").get_by_role("row").filter(has_text="主題は文末へ固定")
    expect(row.get_by_role("cell")).to_have_text(
        ["▸", "主題は文末へ固定", "prefer 100", "2", "2", "0", "100.0"]
    )
    errors_panel = run_report("errors")
    click_button(errors_panel.get_by_role("row").filter(has_text="too near"), "Details")
    expect(errors_panel.locator(".example .chosen")).to_have_text("切った")
    errors_panel.locator(".sentence-link").click()
    expect(page.locator(".explanation")).to_contain_text("The head of 弱火で")
    expect(run_report("growth").get_by_role("img")).not_to_have_js_property("naturalWidth", 0)
    search_panel = open_panel(page, "search")
    search_panel.get_by_label("Condition or token pattern").fill("dep.has([動司])")
    expect(run_report("search").locator(".failure")).to_contain_text("動司")
    search_panel.get_by_label("Condition or token pattern").fill("dep.has(私)")
    search_panel.get_by_label("Count by").fill("head.last_token.surface")
    expect(run_report("search").locator("mark")).to_have_text(["私は", "私は"])
    expect(search_panel.get_by_role("row").nth(1)).to_contain_text("。2")
    expect(run_report("collocations").get_by_role("row").nth(1)).to_contain_text("私は赤い2")


def test_page_renders_markup_as_text(page, project_directory):
    (project_directory / "suites" / "marked.txt").write_text(f"{MARKUP}を見た。\n", "utf-8")
    sentence_panel = type_sentence(page, f"{MARKUP}を見た。")
    expect(sentence_panel.locator(".tree").first).to_contain_text("<img")
    expect(open_panel(page, "changes").locator(".change")).to_contain_text(MARKUP)
    type_rules(page, f'\ninclude "{MARKUP}"')
    expect(page.locator(".problem.error")).to_contain_text(MARKUP)
    expect(page.locator("img[onerror]")).to_have_count(0)


def test_language_switch_applies_without_reload_and_persists(page):
    sentence_panel = type_sentence(page, SENTENCE_TEXT)
    click_button(sentence_panel, "弱火で")
    click_button(page, "日本語")
    expect(sentence_panel).to_contain_text("「弱火で」の係り先")
    expect(page.get_by_role("textbox", name="文", exact=True)).to_have_value(SENTENCE_TEXT)
    page.reload()
    expect(page.locator("#tab-changes")).to_have_text("差分")
    expect(page.locator(".problems")).to_have_text("問題はありません")


def test_page_without_access_key_shows_no_project_data(browser, server_url):
    page = browser.new_page(locale="en-US")
    page.goto(server_url)
    expect(page.locator("#notice")).to_contain_text("Open the whole address")
    expect(page.locator("body")).not_to_contain_text("火加減")
    page.close()
