"""The explanation of a parse, as plain data. The field names are part of the Python API.

Token and bunsetsu indices are 0-based. Scores are integers in units of 1 / SCORE_SCALE, so terms sum exactly.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from kakari.probes.score_terms import (
    ExplainedCandidate,
    FeatureWeight,
    HardRuleEffect,
    RuleSummary,
    ScoreTerm,
)
from kakari.runtime.data.batch import SCORE_SCALE
from kakari.runtime.data.json_schema import declare_json_keys


@dataclass(frozen=True)
class Question:
    """What to explain. A bunsetsu is an index, or a string with its prefix or its 1-based position."""

    dependent: int | str | None = None
    head: int | str | None = None
    label: str | None = None
    rule: str | None = None  # the name of a rule, class, attribute or repair
    gap: int | None = None  # for a chunk rule: the index of the token after the boundary


class RequestedArc(NamedTuple):
    """An arc that a question is about. A `label` of None allows any label."""

    dependent: int
    head: int
    label: str | None


@declare_json_keys("surface start end columns joined")
@dataclass(frozen=True)
class ExplainedToken:
    """A token; `start` and `end` are character offsets in the sentence."""

    surface: str
    start: int
    end: int
    columns: dict[str, str | None]
    joined: bool  # a repair merged it into the preceding token


@declare_json_keys("token previous cut boundary score parts rulings confidence features grammar model_agrees")
@dataclass(frozen=True)
class ExplainedBoundary:
    """The decision whether to split between two tokens."""

    token: int  # the index of the token after the boundary
    previous: int  # the index of the token before it, skipping a parenthesis
    cut: bool  # whether the grammar splits here
    boundary: bool  # whether this analysis does; differs from `cut` only if the input had bunsetsu
    score: int
    parts: list[ScoreTerm]
    rulings: list[HardRuleEffect]  # the last one wins
    confidence: float | None  # that `cut` is correct; None without a model, or where a hard rule decides
    features: list[FeatureWeight]
    grammar: RuleSummary
    model_agrees: bool | None  # with the soft rules; None without a model, or where a hard rule decides


@declare_json_keys("head label")
@dataclass(frozen=True)
class PreferredArc:
    """The permitted candidate and label with the highest score from one source, the rules or the models."""

    head: int
    label: str


@declare_json_keys("head weight")
@dataclass(frozen=True)
class WeightThreshold:
    """The smallest `weight` with which a `prefer` rule for one pair alone would select `head`."""

    head: int
    weight: int


@declare_json_keys(
    "text first_token end_token classes scales attributes head label score confidence mark candidates "
    "rival features overridden_classes rules_choice model_choice "
    "threshold threshold_searched"
)
@dataclass(frozen=True)
class ExplainedBunsetsu:
    """A bunsetsu with its properties, its arc and its candidate heads."""

    text: str
    first_token: int
    end_token: int
    classes: list[str]
    scales: dict[str, str]
    attributes: dict[str, str | bool]  # those that are not none, false or 0
    head: int
    label: str
    score: int
    confidence: float | None
    mark: str | None  # forbidden or too_long
    candidates: list[ExplainedCandidate]  # nearest first
    rival: int | None  # the head of the runner-up candidate
    features: list[FeatureWeight]
    overridden_classes: list[str]  # those of `classes` whose scale a later class sets
    rules_choice: PreferredArc | None  # None if there is no permitted candidate
    model_choice: PreferredArc | None  # also None without a model
    threshold: WeightThreshold | None = None  # the smallest of any other head; None if no weight suffices
    threshold_searched: bool = False  # if false, `threshold` is None because it was not computed


@declare_json_keys("text holds file line detail causes")
@dataclass(frozen=True)
class ConditionTrace:
    """The value of one condition, and the subconditions that determine it."""

    text: str
    holds: bool
    file: str
    line: int
    detail: str = ""  # the values compared, or the member of a range that decides it
    causes: list[ConditionTrace] = field(default_factory=list)  # the subconditions that determine `holds`


@declare_json_keys("name kind effect file line enabled fired conditions dependent head gap taken_over")
@dataclass(frozen=True)
class RuleTrace:
    """The evaluation of a rule, class or attribute at one site: a pair, a bunsetsu or a boundary."""

    name: str
    kind: str
    effect: str
    file: str
    line: int
    enabled: bool
    fired: bool
    conditions: list[ConditionTrace]
    dependent: int | None = None
    head: int | None = None
    gap: int | None = None
    taken_over: bool = False  # a model replaces the weight of this rule


@declare_json_keys("dependent old_head old_label old_score head label score")
@dataclass(frozen=True)
class ArcChange:
    """An arc of the parse, and the arc of the same dependent in the counterfactual tree."""

    dependent: int
    old_head: int
    old_label: str
    old_score: int
    head: int
    label: str
    score: int


@declare_json_keys(
    "dependent head label outcome margin crosses changes parts features obstacles near_misses "
    "rules edits weight"
)
@dataclass(frozen=True)
class Counterfactual:
    """A comparison of the parse with the best tree that has the requested arc.

    `outcome` is "chosen", "forbidden", "margin" (that tree scores less), "tie", "beam" (it scores more, but
    the beam pruned it) or "unreachable" (the arc would join two decode ranges of a long sentence).
    """

    dependent: int
    head: int
    label: str
    outcome: str
    margin: int = 0  # the score of the parse minus the score of that tree
    crosses: list[int] = field(default_factory=list)  # the dependents of the arcs that it would cross
    changes: list[ArcChange] = field(default_factory=list)
    parts: list[ScoreTerm] = field(default_factory=list)  # the differences in terms; they sum to -margin
    features: list[FeatureWeight] = field(default_factory=list)
    obstacles: list[RuleTrace] = field(default_factory=list)  # the hard rules that the tree violates
    near_misses: list[RuleTrace] = field(default_factory=list)  # helpful rules with one false condition
    rules: list[ScoreTerm] = field(default_factory=list)  # the differences in rules at their declared weights
    edits: list[ScoreTerm] = field(default_factory=list)  # the differences in edit terms
    weight: int | None = None  # the smallest with which a rule for this arc alone would select it, if any


@declare_json_keys(
    "text score tokens repairs gaps bunsetsu focus contests checks parentheses score_unit version"
)
@dataclass(frozen=True)
class Explanation:
    """The analysis of one sentence, and the answers to a Question about it."""

    text: str
    score: int
    tokens: list[ExplainedToken]
    repairs: list[HardRuleEffect]  # those that applied somewhere in the sentence
    gaps: list[ExplainedBoundary]
    bunsetsu: list[ExplainedBunsetsu]
    focus: int | None  # the index of the dependent that the Question names
    contests: list[Counterfactual]
    checks: list[RuleTrace]
    parentheses: list[Explanation]
    score_unit: int = SCORE_SCALE
    version: int = 1
