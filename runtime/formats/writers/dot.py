"""Writes dependency trees in Graphviz's DOT language."""

from kakari.runtime.data.batch import Batch
from kakari.runtime.formats.writers.base import BatchWriter
from kakari.runtime.formats.writers.display_tree import iterate_display_trees


def _quote_string(text: str) -> str:
    """Return `text` as a quoted DOT string that Graphviz displays literally."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


class DotWriter(BatchWriter):
    """Writes one graph for each sentence, with a cluster for each parenthesis."""

    def render(self, batch: Batch) -> memoryview:
        lines = []
        for caption, trees in iterate_display_trees(batch, self.id_prefix):
            lines += ["digraph {", "  rankdir=LR; node [shape=box];"]
            if caption:
                lines.append(f"  label={_quote_string(caption)};")
            for tree_index, tree in enumerate(trees):
                node_prefix = f"p{tree_index}_" if tree_index else "b"
                if tree_index:
                    lines.append(
                        f'  subgraph cluster_{tree_index} {{ label="parenthesis {tree_index}"; style=dashed;'
                    )
                lines += [
                    f"  {node_prefix}{index} [label={_quote_string(text)}];"
                    for index, text in enumerate(tree.texts)
                ]
                for index, (_, head, label, mark) in enumerate(zip(*tree, strict=True)):
                    if head >= 0:
                        style = f'label="{label} {mark}", color=red' if mark else f'label="{label}"'
                        lines.append(f"  {node_prefix}{index} -> {node_prefix}{head} [{style}];")
                if tree_index:
                    lines.append("  }")
            lines.append("}")
        return memoryview("\n".join([*lines, ""]).encode())
