"""Measures the time from an edit in the workbench until Chromium paints its diff, with dev as the suite.

    python benchmarks/workbench.py DATA [-g ja]

DATA/corpora/ holds *-dev.knp.gz. Requires `chromium` on PATH, and the `test` extra.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from data_files import find_treebanks
from playwright.sync_api import Page, sync_playwright
from processes import KAKARI, describe_machine, print_table, read_cpu_seconds
from regression import RULE_EDITS, write_base_grammar

TIMEOUT_MS = 300_000  # the first request may compile kernels
EDIT_INTERVAL_SECONDS = 3  # so that the lints of the previous edit finish
SENTENCE = "私は弱火で切った大根と人参をゆっくり煮た。"
CLASS_EDIT_TEMPLATE = (
    "class {0}の類\n  when has({0})\nattach {0}の試み\n  prefer 1 when dep.{0}の類 and head.last"
)
CONTAINS_TEXT_SCRIPT = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
WAIT_FOR_PAINT_SCRIPT = "new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"
TABLE_HEADER = ("to the diff, s", "CPU", "to its blame, s", "CPU", "sentences")


class Scenario(NamedTuple):
    """Edits that each append an attach rule to the grammar."""

    title: str
    edits: list[str]
    accepts_each_edit: bool  # otherwise the edits accumulate against one baseline


SCENARIOS = [
    Scenario(
        title="One rule since the baseline",
        edits=[edit.replace("試み", "承認する試み") for edit in RULE_EDITS],
        accepts_each_edit=True,
    ),
    Scenario(
        title="A class and its rule",
        edits=[CLASS_EDIT_TEMPLATE.format(particle) for particle in ("から", "まで", "より")],
        accepts_each_edit=True,
    ),
    Scenario(title="One to five rules", edits=RULE_EDITS, accepts_each_edit=False),
]


def measure_edit(page: Page, server_pid: int, edit: str) -> list[float]:
    """Type `edit`, and return the wall and server CPU seconds until its diff, then its blame, is painted."""
    rule_name = edit.partition("attach ")[2].split()[0]
    page.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+End")
    time.sleep(EDIT_INTERVAL_SECONDS)
    start_cpu_seconds = read_cpu_seconds(server_pid)
    start_time = time.perf_counter()
    page.keyboard.insert_text(f"{edit}\n")
    durations = []
    for selector in (".edits", ".edits.blamed"):
        page.wait_for_function(CONTAINS_TEXT_SCRIPT, arg=[selector, rule_name])
        page.evaluate(WAIT_FOR_PAINT_SCRIPT)
        durations.append(time.perf_counter() - start_time)
        durations.append(read_cpu_seconds(server_pid) - start_cpu_seconds)
    return durations


def _format_row(durations: list[float], label: str) -> list[str]:
    return [*(f"{seconds:.2f}" for seconds in durations), label]


def measure_scenario(page: Page, server_pid: int, scenario: Scenario) -> None:
    """Print the durations and sentence counts of each edit of `scenario`, and the median durations."""
    changes_panel = page.locator("#changes")
    durations_by_edit = []
    rows = []
    for edit in scenario.edits:
        durations = measure_edit(page, server_pid, edit)
        durations_by_edit.append(durations)
        status_counts = ", ".join(changes_panel.locator(".counts .pill").all_inner_texts())
        rows.append(_format_row(durations, status_counts))
        if scenario.accepts_each_edit:
            changes_panel.get_by_role("button", name="Accept all").click()
            changes_panel.get_by_text("Nothing has changed").wait_for()
    medians = [statistics.median(column) for column in zip(*durations_by_edit, strict=True)]
    print_table(scenario.title, TABLE_HEADER, [*rows, _format_row(medians, "median")])


def open_changes_tab(page: Page, url: str) -> None:
    """Load the workbench at `url`, enter SENTENCE, which each edit parses again, and show the changes."""
    page.goto(url)
    page.locator(".sentence-input").fill(SENTENCE)
    page.locator("#sentence .tree").wait_for()
    page.locator("#tab-changes").click()
    page.get_by_text("Nothing has changed").wait_for()


def create_project(directory: Path, base_grammar: str, suite_paths: list[Path]) -> None:
    """Write a project on `base_grammar` in `directory`, with `suite_paths` and their accepted baselines."""
    write_base_grammar(directory, base_grammar)
    suite_directory = directory / "suites"
    suite_directory.mkdir()
    for path in suite_paths:
        shutil.copy(path, suite_directory)
    subprocess.run([*KAKARI, "test", "--accept"], cwd=directory, check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("data", type=Path)
    argument_parser.add_argument("-g", "--grammar", default="ja")
    arguments = argument_parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        create_project(Path(directory), arguments.grammar, find_treebanks(arguments.data, "dev"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(locale="en-US")
        page.set_default_timeout(TIMEOUT_MS)
        command = [*KAKARI, "serve", "--port", "0", "--no-browser"]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout is not None
            try:
                open_changes_tab(page, url=server.stdout.readline().strip())
                for scenario in SCENARIOS:
                    measure_scenario(page, server.pid, scenario)
            finally:
                server.kill()


if __name__ == "__main__":
    main()
