"""The options of a mining job. Does not import NumPy, so that --help and the compiler can use it."""

from dataclasses import dataclass

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.registry import INPUT_FORMATS

CORPUS_FORMATS = ("tokens", *INPUT_FORMATS)  # tokens are words between spaces
MINING_OUTPUT_FORMATS = ("table", "csv", "json", "list", "set")
OPTION_CHOICES = {
    "method": ("ikehara", "nagao"),
    "unit": ("character", "token", "lemma"),
    "boundary": ("token", "bunsetsu"),
    "rank": ("length", "count", "association", "keyness"),
}
OPTION_RANGES = {
    "min_length": (1, 10**9),
    "max_length": (1, 10**9),
    "min_count": (2, 10**9),
    "top": (1, 10**9),
    "examples": (0, 100),
    "gap": (1, 100),
}
DEFAULT_PAIR_PART_LENGTH = 10
DEFAULT_TOP_PAIRS = 10_000


@dataclass(frozen=True)
class MiningOptions:
    """Validated options. The field names are the documented keyword arguments and job settings."""

    method: str = "ikehara"
    unit: str | None = None  # characters, unless the input is tokens between spaces
    min_length: int | None = None  # 1, or 2 for the parts of a pair of character strings
    max_length: int | None = None
    min_count: int = 2
    boundary: str | None = None
    pattern: str | None = None
    rank: str | None = None  # keyness given a reference, association for pairs, and else length
    top: int | None = None
    examples: int = 0
    gap: int | None = None  # asks for pairs, with up to this many units between their parts
    second_pattern: str | None = None  # of a pair

    def __post_init__(self) -> None:
        for name, choices in OPTION_CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise KakariError(f"{name} must be one of {', '.join(choices)}, got {value}")
        for name, (minimum, maximum) in OPTION_RANGES.items():
            if (value := getattr(self, name)) is not None and not minimum <= value <= maximum:
                raise KakariError(f"{name} must be from {minimum} to {maximum:,}, got {value}")
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise KakariError(f"min_length {self.min_length} exceeds max_length {self.max_length}")
        if self.second_pattern and not self.gap:
            raise KakariError("second_pattern applies to the second part of a pair, so it requires gap")
        if self.gap and self.rank == "keyness":
            raise KakariError("pairs cannot be ranked by keyness")

    @property
    def has_filter(self) -> bool:
        return bool(self.boundary or self.pattern or self.second_pattern)
