"""Draws dependency trees as SVG."""

from html import escape as escape_xml

from kakari.runtime.data.batch import Batch
from kakari.runtime.display_width import measure_display_width
from kakari.runtime.formats.writers.base import BatchWriter
from kakari.runtime.formats.writers.display_tree import DisplayTree, iterate_display_trees

# Lengths in pixels.
_COLUMN_WIDTH = 8  # a full-width character takes two columns
_PADDING = 8
_BOX_HEIGHT = 28
_LEVEL_HEIGHT = 16
_MARGIN = 12
_COLOR_BY_LABEL = {"D": "#444", "P": "#0b61a4", "I": "#0b8a8a", "A": "#8a4fb0"}


def _compute_arc_levels(heads: list[int]) -> list[int]:
    """Return the level of the arc to each of `heads`: one above the highest arc under it, or 0 for no arc."""
    levels = [0] * len(heads)
    incoming_levels = [0] * len(heads)  # of the highest arc to each bunsetsu so far
    for dependent in reversed(range(len(heads))):
        head = heads[dependent]
        if dependent < head < len(heads):
            max_inner_level = incoming_levels[head]
            inner = dependent + 1
            while inner < head:
                max_inner_level = max(max_inner_level, levels[inner], incoming_levels[inner])
                inner = max(heads[inner], inner + 1)
            levels[dependent] = incoming_levels[head] = max_inner_level + 1
    return levels


def _draw_tree(tree: DisplayTree, top: int, is_dashed: bool) -> tuple[list[str], int, int]:
    """Draw `tree` below y = `top` as boxes under arcs. Returns the elements, right edge and bottom edge."""
    widths = [_COLUMN_WIDTH * measure_display_width(text) + 2 * _PADDING for text in tree.texts]
    lefts = [_MARGIN]
    for width in widths:
        lefts.append(lefts[-1] + width + _PADDING)
    levels = _compute_arc_levels(tree.heads)
    box_top = top + _LEVEL_HEIGHT * max(levels) + _MARGIN
    elements = []
    dashes = ' stroke-dasharray="3"' if is_dashed else ""
    for index, (text, head, label, mark) in enumerate(zip(*tree, strict=True)):
        center_x = lefts[index] + widths[index] // 2
        elements.append(
            f'<rect x="{lefts[index]}" y="{box_top}" width="{widths[index]}" height="{_BOX_HEIGHT}" rx="4" '
            f'fill="#f5f5f0" stroke="#999"{dashes}/>'
            f'<text x="{center_x}" y="{box_top + 20}">{escape_xml(text, False)}</text>'
        )
        if levels[index]:
            start_x = center_x + 5
            end_x = lefts[head] + widths[head] // 2 - 5
            arc_y = box_top - _LEVEL_HEIGHT * levels[index]
            color = "#c00" if mark else _COLOR_BY_LABEL[label]
            elements.append(
                f'<path d="M{start_x} {box_top}V{arc_y}H{end_x}V{box_top}m-4 -6l4 6l4 -6" '
                f'fill="none" stroke="{color}"/>'
                f'<text x="{start_x + 4}" y="{arc_y - 3}" font-size="11" text-anchor="start" fill="{color}">'
                f"{f'{label} {mark}'.strip()}</text>"
            )
    return elements, lefts[-1] - _PADDING + _MARGIN, box_top + _BOX_HEIGHT + _MARGIN


def format_svg_start_tag(width: int, height: int) -> str:
    return f'<svg width="{width}" height="{height}" xmlns="http://www.w3.org/2000/svg">'


class SvgWriter(BatchWriter):
    """Writes one `<svg>` element per line for each sentence. `open_document` stacks them in one image."""

    def render(self, batch: Batch) -> memoryview:
        lines = []
        for caption, trees in iterate_display_trees(batch, self.id_prefix):
            elements = []
            width = 0
            height = _MARGIN // 2
            if caption:
                start_tag = f'<text x="{_MARGIN}" y="18" font-size="12" text-anchor="start">'
                elements.append(f"{start_tag}{escape_xml(caption, False)}</text>")
                width = 7 * measure_display_width(caption) + 2 * _MARGIN
                height = 26
            for tree_index, tree in enumerate(trees):
                tree_elements, right, height = _draw_tree(tree, height, is_dashed=tree_index > 0)
                elements += tree_elements
                width = max(width, right)
            lines.append(
                f'{format_svg_start_tag(width, height)}<rect width="{width}" height="{height}" fill="#fff"/>'
                f'<g font-family="sans-serif" font-size="16" text-anchor="middle">'
                f"{''.join(elements)}</g></svg>\n"
            )
        return memoryview("".join(lines).encode())
