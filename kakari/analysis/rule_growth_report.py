"""Formats a GrowthReport as tables and as a plot."""

import io
from typing import TYPE_CHECKING

from kakari.analysis.rule_growth import GrowthReport
from kakari.reporting.tables import Cell, Table

if TYPE_CHECKING:  # matplotlib is slow to import, and only a plot needs it
    from matplotlib.axes import Axes

_JAPANESE_FONTS = ("Noto Sans CJK JP", "Yu Gothic", "Meiryo", "MS Gothic", "Hiragino Sans", "IPAGothic")
_LINE_STYLES = ("-", "--", ":", "-.")
_COLOR_COUNT = 10  # the length of matplotlib's default color cycle
_ACCURACY_COLUMNS = ["seen", "rules", "unseen", "chunk_f1", "with all rules", "dep_f1", "with all rules"]


def build_growth_tables(report: GrowthReport) -> list[Table]:
    """Return the table of rule counts and the table of accuracy, by checkpoint of `report`."""
    checkpoints = report.checkpoints
    count_rows: list[list[Cell]] = [
        [group, *(checkpoint.rule_counts_by_group[group] for checkpoint in checkpoints)]
        for group in checkpoints[0].rule_counts_by_group
    ]
    count_rows.append(["all", *(checkpoint.rule_count for checkpoint in checkpoints)])
    count_columns = ["group", *(str(checkpoint.seen_count) for checkpoint in checkpoints)]
    accuracy_rows: list[list[Cell]] = [
        [
            checkpoint.seen_count,
            checkpoint.rule_count,
            checkpoint.unseen_count,
            checkpoint.chunk_f1,
            checkpoint.full_chunk_f1,
            checkpoint.dep_f1,
            checkpoint.full_dep_f1,
        ]
        for checkpoint in checkpoints[:-1]
    ]
    return [
        Table("Rules needed, by sentences seen", count_columns, count_rows),
        Table("Accuracy on the sentences not yet seen", _ACCURACY_COLUMNS, accuracy_rows),
    ]


def _plot_rule_counts(axes: Axes, report: GrowthReport) -> None:
    """Draw on `axes` a step curve of the number of needed rules in each group."""
    from matplotlib.font_manager import fontManager

    sentence_count = report.checkpoints[-1].seen_count
    groups = list(report.checkpoints[0].rule_counts_by_group)
    lines = []
    for group_index, group in enumerate(groups):
        sentence_numbers = [rule.sentence_number for rule in report.needed_rules if rule.group == group]
        rule_count = len(sentence_numbers)
        style = _LINE_STYLES[group_index // _COLOR_COUNT % len(_LINE_STYLES)]
        x_values = [0, *sentence_numbers, sentence_count]
        lines += axes.step(x_values, [*range(rule_count + 1), rule_count], style, where="post")
    axes.set(ylabel="rules needed", title=f"{len(report.needed_rules)} rules for {sentence_count} sentences")
    if groups:
        installed_fonts = {font.name for font in fontManager.ttflist}
        fonts = ["DejaVu Sans", *(font for font in _JAPANESE_FONTS if font in installed_fonts)]
        legend = axes.legend(
            lines, groups, prop={"family": fonts, "size": 8}, loc="upper left", bbox_to_anchor=(1, 1)
        )
        for label in legend.get_texts():
            label.set_parse_math(False)  # a $ in a file name must not start a formula


def _plot_accuracy(axes: Axes, report: GrowthReport) -> None:
    """Draw on `axes` the accuracy on the unseen sentences, with the needed rules and with all."""
    # The first checkpoint has no rules, and its low scores would compress the scale.
    checkpoints = report.checkpoints[1:-1] or report.checkpoints[:1]
    seen_counts = [checkpoint.seen_count for checkpoint in checkpoints]
    for color, metric in (("C0", "chunk_f1"), ("C1", "dep_f1")):
        scores = [getattr(checkpoint, metric) for checkpoint in checkpoints]
        full_scores = [getattr(checkpoint, f"full_{metric}") for checkpoint in checkpoints]
        axes.plot(seen_counts, scores, "o-", color=color, label=metric)
        axes.plot(seen_counts, full_scores, ":", color=color, label=f"{metric} with all rules")
    sentence_count = report.checkpoints[-1].seen_count
    axes.set(xlabel="sentences seen", ylabel="on the sentences not yet seen", xlim=(0, sentence_count))
    axes.legend(loc="lower right")


def render_plot(report: GrowthReport, format: str = "svg") -> bytes:
    """Return the curves of `report` as a file in `format`, which is "svg", "png" or "pdf"."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 8), layout="constrained")
    count_axes, accuracy_axes = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    _plot_rule_counts(count_axes, report)
    _plot_accuracy(accuracy_axes, report)
    for axes in (count_axes, accuracy_axes):
        axes.grid(alpha=0.3)
    stream = io.BytesIO()
    figure.savefig(stream, format=format, dpi=120)
    return stream.getvalue()
