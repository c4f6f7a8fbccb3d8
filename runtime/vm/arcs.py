"""The encoding of an arc in `VmMemory.arcs`: the head's bunsetsu row above the label's index in LABELS.

The functions named in the singular are for kernels; those in the plural take numpy arrays.
"""

from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.jit.decorators import inline_kernel

_LABEL_BITS = 2
_LABEL_MASK = (1 << _LABEL_BITS) - 1


@inline_kernel
def pack_arc(head: int, label: int) -> int:
    """Return the arc to the bunsetsu row `head` with `label`."""
    return head << _LABEL_BITS | label


@inline_kernel
def get_arc_head(arc: int) -> int:
    """Return the bunsetsu row of the head of `arc`; 0 if it has none."""
    return arc >> _LABEL_BITS


@inline_kernel
def get_arc_label(arc: int) -> int:
    """Return the label of `arc`."""
    return arc & _LABEL_MASK


def pack_arcs(heads: Int32Array, labels: Int32Array) -> Int32Array:
    """Return the arcs to the bunsetsu rows `heads` with `labels`."""
    return heads << _LABEL_BITS | labels


def get_arc_heads(arcs: Int32Array) -> Int32Array:
    """Return the bunsetsu row of the head of each of `arcs`."""
    return arcs >> _LABEL_BITS
