"""The encoding of pending arcs, shared by the compiler and the runtime."""

from enum import IntEnum

from kakari.runtime.data.batch import LABELS

# The label of a pending arc tells whether the next bunsetsu with a pending arc has the same head.
SAME_HEAD_LABEL = LABELS.index("D")
DIFFERENT_HEAD_LABEL = LABELS.index("A")


class HeadRelation(IntEnum):
    """The relation of a dependent to a later bunsetsu: the outputs of a stream model."""

    SAME_HEAD = 0  # it passes over that one, and both have one head
    DIFFERENT_HEAD = 1  # it passes over, to another head
    ATTACHES = 2
    BEYOND_HEAD = 3  # that one lies beyond its head
