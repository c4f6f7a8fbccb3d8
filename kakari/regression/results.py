"""The results of a test run, as plain data. The field names are part of the public API."""

from dataclasses import dataclass, field
from typing import Literal

from kakari.runtime.data.json_schema import declare_json_keys

# In the order in which a report lists them.
STATUSES = ("broken", "failing", "fixed", "changed", "new", "draft", "known", "passed")

Verdict = Literal["fixed", "broken", "changed"]


@declare_json_keys("kind name change file line before after")
@dataclass(frozen=True)
class Edit:
    """One difference between the baseline's grammar and the current one."""

    kind: str  # a declaration's keyword, or row, file, model, tokenizer, kakari or input
    name: str
    change: str  # added, removed, changed or moved
    file: str = ""
    line: int = 0  # for a removal, the line in the old file
    before: str = ""
    after: str = ""


@declare_json_keys("text start end head label")
@dataclass(frozen=True)
class BunsetsuResult:
    """A bunsetsu of a parse or annotation; `start` and `end` are character offsets in the sentence."""

    text: str
    start: int
    end: int
    head: int | None  # zero-based; -1 for the root; None if it is not annotated
    label: str | None


@declare_json_keys("dependent start end head head_start head_end label")
@dataclass(frozen=True)
class ArcResult:
    """An arc with the text and character offsets of both ends. A root has no head.

    The label & links a conjunct to the next conjunct.
    """

    dependent: str
    start: int
    end: int
    head: str | None
    head_start: int | None
    head_end: int | None
    label: str


@declare_json_keys("before after verdict blame minimal")
@dataclass
class MovedArc:
    """A baseline arc that the current parse lacks, and the arcs that replace it."""

    before: ArcResult | None  # None for an arc that replaces nothing
    after: list[ArcResult]
    verdict: Verdict
    blame: list[Edit] = field(default_factory=list)  # reverting these together restores the arc
    minimal: bool = False  # no edit can be omitted from `blame`


@declare_json_keys("file line text status fails marked_known before after gold faults arcs")
@dataclass
class SentenceResult:
    """The outcome of one test case, with its baseline parse `before` and its current parse `after`."""

    file: str
    line: int
    text: str
    status: str  # one of STATUSES
    fails: bool  # the case fails the run
    marked_known: bool
    before: list[BunsetsuResult] | None
    after: list[BunsetsuResult]
    gold: list[BunsetsuResult] | None  # the annotation that is nearest to the parse
    faults: list[str]  # a message for each mismatch with `gold`
    arcs: list[MovedArc]

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"


@declare_json_keys("file line text margin selected rival boundary is_split")
@dataclass(frozen=True)
class NearMiss:
    """A decision in the sentence `text` that an edit weakens without reversing it: an arc or a boundary."""

    file: str
    line: int
    text: str
    margin: int  # by how much the decision still wins, in units of 1 / SCORE_SCALE
    selected: ArcResult | None = None  # the arc of the parse
    rival: ArcResult | None = None  # the arc that the edit favours
    boundary: int | None = None  # a character offset
    is_split: bool | None = None  # whether a bunsetsu of the parse starts at `boundary`


@declare_json_keys("edit fixed broken changed firings nearest")
@dataclass
class EditStatistics:
    """The number of moved arcs that are attributed to `edit`, by verdict, and its effect on the rules."""

    edit: Edit
    fixed: int = 0
    broken: int = 0
    changed: int = 0
    firings: int | None = None  # the rule firings that reverting the edit changes; None if not counted
    nearest: NearMiss | None = None  # only if it moved no arc

    @property
    def moved_arc_count(self) -> int:
        return self.fixed + self.broken + self.changed

    def count_arc(self, verdict: Verdict) -> None:
        """Increment the count of `verdict`."""
        setattr(self, verdict, getattr(self, verdict) + 1)


@declare_json_keys("file baseline has_baseline sentences counts failures outdated_marks draft_lines")
@dataclass
class SuiteResult:
    """The summary of one suite."""

    file: str
    baseline: str
    has_baseline: bool
    sentences: int
    counts: dict[str, int]  # by status
    failures: int  # the number of sentences that fail the run
    outdated_marks: list[int]  # lines marked `known` that now pass
    draft_lines: list[int]  # lines of unreviewed drafts


@declare_json_keys("passed counts suites edits sentences omitted version")
@dataclass
class Report:
    """The result of `Session.run`."""

    passed: bool
    counts: dict[str, int]
    suites: list[SuiteResult]
    edits: list[EditStatistics]  # every edit since the baselines, by descending `moved_arc_count`
    sentences: list[SentenceResult]  # in the order of STATUSES; not drafts, known failures or passes
    omitted: int  # the number of sentences that the limit excluded from `sentences`
    version: int = 1
