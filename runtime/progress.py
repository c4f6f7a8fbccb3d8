"""The callback through which long-running functions report their progress."""

from collections.abc import Callable

# Receives the description of the current stage and the completed fraction of that stage, from 0 to 1.
type ProgressCallback = Callable[[str, float], None]


def ignore_progress(description: str, fraction: float) -> None:
    """Discard a progress report. This is the default `ProgressCallback`."""
