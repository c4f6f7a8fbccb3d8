"""Plain data that describes the parts of a score. Scores are integers, in units of 1 / SCORE_SCALE."""

from dataclasses import dataclass

from kakari.runtime.data.json_schema import declare_json_keys


@declare_json_keys("kind name change file line")
@dataclass(frozen=True)
class GrammarEdit:
    """A declaration that differs from the grammar with which the models were trained."""

    kind: str  # its keyword, such as "class"
    name: str
    change: str  # "added", "changed", "removed", "disabled", "enabled" or "reweighted"
    file: str
    line: int


@declare_json_keys("kind name score times file line label causes")
@dataclass(frozen=True)
class ScoreTerm:
    """One summand of a score."""

    kind: str  # "rule", "edit", "model", the decoder's "levelling" or "normalising", a stream's "relabelling"
    name: str
    score: int
    times: int = 1  # the firing count of a rule
    file: str = ""
    line: int = 0
    label: str | None = None  # the only label to which a rule or edit applies
    causes: tuple[GrammarEdit, ...] = ()  # of an edit term: the edited declarations that the rule reads


@declare_json_keys("score label rules edits")
@dataclass(frozen=True)
class RuleSummary:
    """The soft rules at one site with their declared weights, even where a model replaces them."""

    score: int  # the sum of the `terms` that apply to `label`
    label: str  # the permitted label to which the rules give the highest score; D for a boundary
    terms: list[ScoreTerm]  # the firings for `label` or for the parser's label, by descending score
    edits: list[ScoreTerm]  # by rule and label: what edits since training add to the parser's score


@declare_json_keys("name effect file line")
@dataclass(frozen=True)
class HardRuleEffect:
    """The effect of a hard rule or repair at one site."""

    name: str
    effect: str  # "repair", "split", "join", the removed labels, or in a stream "waits" or "removes"
    file: str
    line: int


@declare_json_keys("model feature value score")
@dataclass(frozen=True)
class FeatureWeight:
    """The contribution of a model feature to a decision."""

    model: str  # the names of the models that use the feature, joined by " + "
    feature: str
    value: str
    score: int  # for an arc, the contribution to the margin over the runner-up; for a boundary, to the score


@declare_json_keys(
    "head label score chosen forbidden parts rulings grammar probability model_score model_label"
)
@dataclass(frozen=True)
class ExplainedCandidate:
    """A candidate head of a bunsetsu, with the terms of its score."""

    head: int
    label: str
    score: int  # the decoder's score, which equals the sum of `parts`
    chosen: bool
    forbidden: bool
    parts: list[ScoreTerm]
    rulings: list[HardRuleEffect]  # the hard rules that remove the arc, or a label that would have won
    grammar: RuleSummary
    probability: float | None  # among the dependent's candidates; None without a model, or if forbidden
    model_score: int | None  # the score without rules and edits, for `model_label`; None without a model
    model_label: str | None  # the permitted label to which the models give the highest score
