"""The AST of a rule file, in either syntax. Equality ignores spans, comments and line breaks."""

from dataclasses import dataclass, field
from typing import ClassVar


@dataclass(frozen=True)
class SourceSpan:
    """A range of one line. `line` and `column` are 1-based, or 0 for all; lengths are in code points."""

    file: str
    line: int
    column: int
    length: int


NO_SPAN = SourceSpan("", 0, 0, 0)


@dataclass(frozen=True)
class AstNode:
    """The base class of all nodes."""

    span: SourceSpan = field(default=NO_SPAN, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Name(AstNode):
    """A bare word: a declared name, a tag or a Japanese word. The compiler decides which."""

    text: str


@dataclass(frozen=True)
class Text(AstNode):
    """A quoted word, which is never a name."""

    text: str


@dataclass(frozen=True)
class Number(AstNode):
    """A numeric literal."""

    value: float
    zero_padded: str = ""  # its digits, if it has leading zeros, as in the code 001


@dataclass(frozen=True)
class AttributeAccess(AstNode):
    """`base.name`"""

    base: Expression
    name: Name


@dataclass(frozen=True)
class Argument(AstNode):
    """`value`, `key: value`, or `variable in key: value`."""

    value: Expression
    key: Expression | None = None
    variable: Name | None = None


@dataclass(frozen=True)
class Call(AstNode):
    """`function(arguments)` or `base.function(arguments)`."""

    base: Expression | None
    function: Name
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class PatternTest(AstNode):
    """`base.has(pattern)`; the function is has, starts, ends or is, and the base may be omitted."""

    base: Expression | None
    function: str
    pattern: Pattern


@dataclass(frozen=True)
class Unary(AstNode):
    """`not` or `-`."""

    operator: str
    operand: Expression


@dataclass(frozen=True)
class Binary(AstNode):
    """`or and = != < <= > >= in ~ + - *`, or `not in`."""

    operator: str
    left: Expression
    right: Expression


@dataclass(frozen=True)
class Conditional(AstNode):
    """`if condition then value else otherwise`; the else part may be omitted."""

    condition: Expression
    value: Expression
    otherwise: Expression | None


@dataclass(frozen=True)
class ItemList(AstNode):
    """`(a, b, c)`"""

    items: tuple[Expression, ...]


@dataclass(frozen=True)
class Range(AstNode):
    """`2..5`, `6..` or `..0`"""

    low: int | None
    high: int | None


@dataclass(frozen=True)
class Constraint(AstNode):
    """One item of a token test: `動詞|形容詞`, `!読点`, `"の"`, `lemma=する|なる`, `surface~"^お"`."""

    field: Name | None
    values: tuple[Name | Text, ...]
    is_negated: bool = False
    is_regex: bool = False


@dataclass(frozen=True)
class TokenTest(AstNode):
    """`[constraint constraint]`, in a pattern or as an expression. `[]` is any token."""

    constraints: tuple[Constraint, ...]


@dataclass(frozen=True)
class Anchor(AstNode):
    """`^`, `$` or `/`."""

    character: str


@dataclass(frozen=True)
class Concatenation(AstNode):
    """`a b`"""

    items: tuple[Pattern, ...]


@dataclass(frozen=True)
class Alternation(AstNode):
    """`a|b`, which binds more tightly than a concatenation."""

    alternatives: tuple[Pattern, ...]


@dataclass(frozen=True)
class Repeat(AstNode):
    """`a?`, `a*`, `a+`, `a{2}` or `a{2,4}`."""

    item: Pattern
    min_count: int
    max_count: int | None


@dataclass(frozen=True)
class Negation(AstNode):
    """`!a`: one token that is not `a`."""

    item: Pattern


@dataclass(frozen=True)
class Capture(AstNode):
    """`name:a`"""

    name: Name
    item: Pattern


Expression = (
    Name
    | Text
    | Number
    | AttributeAccess
    | Call
    | PatternTest
    | Unary
    | Binary
    | Conditional
    | ItemList
    | Range
    | TokenTest
)
Pattern = Name | Text | TokenTest | Anchor | Concatenation | Alternation | Repeat | Negation | Capture


@dataclass(frozen=True)
class LineBreak:
    """A point where a logical line continues on the next physical line, and the comments there."""

    position: int  # the number of significant characters before it; see count_significant_characters
    trailing_comment: str
    comments: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Statement(AstNode):
    """A logical line, with the comments and line breaks that the formatter preserves."""

    comments: tuple[str, ...] = field(default=(), compare=False)  # the lines above; "" is a blank line
    trailing_comment: str = field(default="", compare=False)
    line_breaks: tuple[LineBreak, ...] = field(default=(), compare=False, repr=False)


# Clauses


class Clause(Statement):
    """An indented line of a declaration. There is one subclass for each keyword."""

    keyword: ClassVar[str]


@dataclass(frozen=True)
class PatternClause(Clause):
    """`match PATTERN`, `before PATTERN` or `after PATTERN`."""

    pattern: Pattern


class MatchClause(PatternClause):
    keyword = "match"


class BeforeClause(PatternClause):
    keyword = "before"


class AfterClause(PatternClause):
    keyword = "after"


@dataclass(frozen=True)
class ConditionClause(Clause):
    """`when CONDITION` or `barrier CONDITION`."""

    condition: Expression


class WhenClause(ConditionClause):
    keyword = "when"


class BarrierClause(ConditionClause):
    keyword = "barrier"


@dataclass(frozen=True)
class BoundaryClause(Clause):
    """`split|join [WEIGHT] [PATTERN] [when CONDITION]`; a hard rule if `weight` is None."""

    weight: float | None = None
    pattern: Pattern | None = None
    condition: Expression | None = None


class SplitClause(BoundaryClause):
    keyword = "split"


class JoinClause(BoundaryClause):
    keyword = "join"


@dataclass(frozen=True)
class WeightedClause(Clause):
    """`prefer|avoid|score WEIGHT [per MULTIPLIER] [as LABEL] [when CONDITION]`."""

    weight: float
    multiplier: Expression | None = None
    label: Name | None = None
    condition: Expression | None = None


class PreferClause(WeightedClause):
    keyword = "prefer"


class AvoidClause(WeightedClause):
    keyword = "avoid"


class ScoreClause(WeightedClause):
    keyword = "score"


@dataclass(frozen=True)
class HardClause(Clause):
    """`forbid|require [as LABEL] [when CONDITION]` or `label LABEL [when CONDITION]`."""

    label: Name | None = None
    condition: Expression | None = None


class ForbidClause(HardClause):
    keyword = "forbid"


class RequireClause(HardClause):
    keyword = "require"


class LabelClause(HardClause):
    keyword = "label"
    label: Name


# The clause that states what a chunk, attach or coordinate rule does.
EffectClause = BoundaryClause | WeightedClause | HardClause


@dataclass(frozen=True)
class SentenceClause(Clause):
    """`example SENTENCE` or `counter SENTENCE`; `text` is the annotated sentence, unparsed."""

    text: str


class ExampleClause(SentenceClause):
    keyword = "example"


class CounterClause(SentenceClause):
    keyword = "counter"


@dataclass(frozen=True)
class WordListClause(Clause):
    """A line of a `tagset` or `text` declaration: a keyword and a list of words."""

    words: tuple[Name | Text, ...]


class DictionaryClause(WordListClause):
    keyword = "dictionary"


class ColumnsClause(WordListClause):
    keyword = "columns"


class LookupClause(WordListClause):
    keyword = "lookup"


class EndersClause(WordListClause):
    keyword = "enders"


class QuotationClause(WordListClause):
    keyword = "quotation"


class ParenthesisClause(WordListClause):
    keyword = "parenthesis"


class ReplaceClause(WordListClause):
    keyword = "replace"


class LettersClause(WordListClause):
    keyword = "letters"


@dataclass(frozen=True)
class ValuesClause(Clause):
    """`values COLUMN = TAG TAG` in a tagset; `name` is the column."""

    keyword = "values"
    name: Name
    words: tuple[Name | Text, ...]


@dataclass(frozen=True)
class SetClause(Clause):
    """`set COLUMN = VALUE` in a repair; `name` is the column."""

    keyword = "set"
    name: Name
    value: Expression


@dataclass(frozen=True)
class TokenClause(Clause):
    """`token WORD [TAG TAG]` in a repair; `test` is empty if the tags are omitted."""

    keyword = "token"
    word: Name | Text
    test: TokenTest


@dataclass(frozen=True)
class FeatureClause(Clause):
    """A line of a `features` declaration. Its keyword is not written."""

    keyword = "feature"
    values: tuple[Expression, ...]


@dataclass(frozen=True)
class PipelineClause(Clause):
    """`chunk|attach|stream MODEL, MODEL` or `beam WIDTH` in a pipeline."""

    values: tuple[Expression, ...]


class ChunkStageClause(PipelineClause):
    keyword = "chunk"


class AttachStageClause(PipelineClause):
    keyword = "attach"


class StreamStageClause(PipelineClause):
    keyword = "stream"


class BeamClause(PipelineClause):
    keyword = "beam"


# Declarations


@dataclass(frozen=True)
class Declaration(Statement):
    """An unindented line and its clauses. There is one subclass for each keyword, its `kind`."""

    kind: ClassVar[str]
    name: Name
    is_override: bool = field(default=False, kw_only=True)
    clauses: tuple[Clause, ...] = field(default=(), kw_only=True)

    def get_clauses[T: Clause](self, *clause_types: type[T]) -> list[T]:
        """Return the clauses of `clause_types`, in source order."""
        return [clause for clause in self.clauses if isinstance(clause, clause_types)]


@dataclass(frozen=True)
class VersionDeclaration(Declaration):
    """`kakari VERSION`; `name` is empty."""

    kind = "kakari"
    value: Number


class IncludeDeclaration(Declaration):
    """`include "FILE"`; `name` is the path or the name of a built-in grammar."""

    kind = "include"


class DisableDeclaration(Declaration):
    kind = "disable"


class TagsetDeclaration(Declaration):
    kind = "tagset"


class TextDeclaration(Declaration):
    kind = "text"


class FeaturesDeclaration(Declaration):
    kind = "features"


class PipelineDeclaration(Declaration):
    kind = "pipeline"


class RuleDeclaration(Declaration):
    """A chunk, attach or coordinate rule."""


class ChunkDeclaration(RuleDeclaration):
    kind = "chunk"


class ArcRuleDeclaration(RuleDeclaration):
    """An attach or coordinate rule, which applies to a dependent and a candidate head."""


class AttachDeclaration(ArcRuleDeclaration):
    kind = "attach"


class CoordinateDeclaration(ArcRuleDeclaration):
    kind = "coordinate"


@dataclass(frozen=True)
class SetDeclaration(Declaration):
    """`set NAME = WORD WORD` or `set NAME from "SOURCE"`."""

    kind = "set"
    words: tuple[Name | Text, ...] = ()
    source: Text | None = None


@dataclass(frozen=True)
class TableDeclaration(Declaration):
    """`table NAME from "SOURCE"`."""

    kind = "table"
    source: Text


@dataclass(frozen=True)
class ScaleDeclaration(Declaration):
    """`scale NAME = A < B`; `words` are the values in ascending order."""

    kind = "scale"
    words: tuple[Name | Text, ...]


@dataclass(frozen=True)
class ScaleAssignment(AstNode):
    """`sets SCALE = VALUE` in the header of a class."""

    scale: Name
    value: Name | Text


@dataclass(frozen=True)
class ClassDeclaration(Declaration):
    """`class NAME [sets SCALE = VALUE]`."""

    kind = "class"
    assignment: ScaleAssignment | None = None


@dataclass(frozen=True)
class RepairDeclaration(Declaration):
    """`repair NAME [for TAGSET]`."""

    kind = "repair"
    tagset: Name | None = None


@dataclass(frozen=True)
class ValueDeclaration(Declaration):
    """A declaration of the form `KIND NAME = VALUE`."""

    value: Expression


class TokenDeclaration(ValueDeclaration):
    kind = "token"


class AttributeDeclaration(ValueDeclaration):
    kind = "attribute"


class OutputDeclaration(ValueDeclaration):
    kind = "output"


class WeightDeclaration(ValueDeclaration):
    kind = "weight"


class WordDeclaration(ValueDeclaration):
    kind = "word"


@dataclass(frozen=True)
class DefineDeclaration(ValueDeclaration):
    """`define NAME[(PARAMETER, PARAMETER)] = VALUE`."""

    kind = "define"
    parameters: tuple[Name, ...] = ()


@dataclass(frozen=True)
class ModelDeclaration(ValueDeclaration):
    """`model NAME = LEARNER(SETTINGS) [from "SOURCE"]`."""

    kind = "model"
    source: Text | None = None


class JobDeclaration(ValueDeclaration):
    """`mine|lm NAME = METHOD(SETTINGS)`."""


class MineDeclaration(JobDeclaration):
    kind = "mine"


class LanguageModelDeclaration(JobDeclaration):
    kind = "lm"


def _index_subclasses[T](base: type[T], attribute: str) -> dict[str, type[T]]:
    """Return the descendants of `base` that define the class constant `attribute`, by its value."""
    subclasses = {}
    for subclass in base.__subclasses__():
        if attribute in vars(subclass):
            subclasses[getattr(subclass, attribute)] = subclass
        subclasses.update(_index_subclasses(subclass, attribute))
    return subclasses


CLAUSE_TYPES = _index_subclasses(Clause, "keyword")
DECLARATION_TYPES = _index_subclasses(Declaration, "kind")


@dataclass(frozen=True)
class RuleFile:
    """The declarations of the file at `path`, and the comments after the last."""

    path: str
    declarations: tuple[Declaration, ...]
    closing_comments: tuple[str, ...] = ()
    malformed_names: frozenset[str] = frozenset()  # names of declarations that lost a line to a syntax error
