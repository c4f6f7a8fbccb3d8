"""Breaks live captions at arcs that the incremental parser is confident of. A printed line never changes.

python examples/captions/captions.py [--width 16] [-g ja] < examples/captions/talk.txt
"""

import argparse
import sys
from collections.abc import Iterable, Iterator

import kakari
from kakari.streaming import Step

MIN_CONFIDENCE = 0.8  # of an arc at which a line may break


def count_phrase_bunsetsu(step: Step, last: int, first: int) -> int:
    """Return how many bunsetsu from `first` on make up the phrase that `last` heads."""
    start = last
    while start > first and isinstance(head := step.heads[start - 1], int) and head <= last:
        start -= 1
    return last - start + 1


def find_best_break(step: Step, first: int, width: int) -> int:
    """Return the bunsetsu that should end the line that starts at `first`."""

    def rank_break(last: int) -> tuple[bool, bool, int, int]:
        character_count = len("".join(step.bunsetsu[first : last + 1]))
        is_confident = step.confidence is None or step.confidence[last] >= MIN_CONFIDENCE
        skips_next = step.heads[last] != last + 1
        return (
            is_confident and skips_next,
            3 * character_count >= width,
            count_phrase_bunsetsu(step, last, first),
            character_count,
        )

    candidates = (
        last
        for last in range(first, len(step.heads))
        if len("".join(step.bunsetsu[first : last + 1])) <= width
    )
    return max(candidates, key=rank_break, default=first)


def generate_caption_lines(steps: Iterable[Step], width: int) -> Iterator[str]:
    """Yield the lines of `steps`. A line exceeds `width` characters only if one bunsetsu does."""
    first = 0
    for step in steps:
        while first < len(step.heads) and len("".join(step.bunsetsu[first:])) > width:
            end = find_best_break(step, first, width) + 1
            yield "".join(step.bunsetsu[first:end])
            first = end
        if step.final:
            yield "".join(step.bunsetsu[first:])
            first = 0


def main() -> None:
    argument_parser = argparse.ArgumentParser(description=__doc__)
    argument_parser.add_argument("--width", type=int, default=16, help="characters in a line")
    argument_parser.add_argument("-g", "--grammar")
    arguments = argument_parser.parse_args()
    try:
        for line in generate_caption_lines(
            kakari.load(arguments.grammar).stream().read("-", "text"), arguments.width
        ):
            print(line, flush=True)
    except kakari.KakariError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
