"""The clauses that each kind of declaration allows, and a sample of each line for error hints."""

EXAMPLE_KEYWORDS = ("example", "counter")
_ARC_RULE_CLAUSES = (
    "prefer",
    "avoid",
    "score",
    "forbid",
    "require",
    "label",
    "when",
    "barrier",
    *EXAMPLE_KEYWORDS,
)

# The clauses of each kind of declaration. The lines of `features` have no keyword.
CLAUSES_BY_KIND: dict[str, tuple[str, ...]] = {
    "tagset": ("dictionary", "columns", "values", "lookup"),
    "text": ("enders", "quotation", "parenthesis", "replace", "letters"),
    "word": EXAMPLE_KEYWORDS,
    "repair": ("before", "match", "after", "when", "set", "token", *EXAMPLE_KEYWORDS),
    "attribute": EXAMPLE_KEYWORDS,
    "chunk": ("split", "join", "when", *EXAMPLE_KEYWORDS),
    "class": ("match", "when", *EXAMPLE_KEYWORDS),
    "attach": _ARC_RULE_CLAUSES,
    "coordinate": _ARC_RULE_CLAUSES,
    "features": (),
    "pipeline": ("chunk", "attach", "stream", "beam"),
}
WORD_LIST_CLAUSES = CLAUSES_BY_KIND["tagset"] + CLAUSES_BY_KIND["text"]
KINDS_WITH_VALUE_AND_EXAMPLES = ("word", "attribute")  # the others have a value or clauses, never both
KEYWORD_ONLY_KINDS = ("kakari", "include", "disable")  # in YAML, their key is the keyword alone

# Words that must be quoted in an expression or a pattern.
RESERVED_WORDS = frozenset({"and", "or", "not", "in", "if", "then", "else", "when"})

DECLARATION_SAMPLES = {
    "kakari": "kakari 1",
    "include": 'include "ja-rules"',
    "disable": "disable NAME",
    "weight": "weight NAME = 2.5",
    "tagset": "tagset NAME",
    "text": "text NAME",
    "word": "word WORD = [TAG TAG]",
    "repair": "repair NAME",
    "set": "set NAME = WORD WORD",
    "table": 'table NAME from "FILE"',
    "scale": "scale NAME = A < B < C",
    "token": "token NAME = VALUE",
    "attribute": "attribute NAME = VALUE",
    "define": "define NAME(a, b) = VALUE",
    "chunk": "chunk NAME",
    "class": "class NAME sets SCALE = STEP",
    "attach": "attach NAME",
    "coordinate": "coordinate NAME",
    "features": "features NAME",
    "model": "model NAME = boosted_trees(features: NAME)",
    "pipeline": "pipeline NAME",
    "output": "output NAME = VALUE",
    "mine": "mine NAME = METHOD(SETTING: VALUE)",
    "lm": "lm NAME = METHOD(SETTING: VALUE)",
}

CLAUSE_SAMPLES = {
    **{keyword: f"{keyword} WORD WORD" for keyword in WORD_LIST_CLAUSES},
    **{keyword: f"{keyword} PATTERN" for keyword in ("match", "before", "after")},
    **{keyword: f"{keyword} 2 PATTERN / PATTERN when CONDITION" for keyword in ("split", "join")},
    **{keyword: f"{keyword} 2 when CONDITION" for keyword in ("prefer", "avoid", "score")},
    **{keyword: f"{keyword} when CONDITION" for keyword in ("forbid", "require")},
    **{keyword: f"{keyword} CONDITION" for keyword in ("when", "barrier")},
    **{keyword: f"{keyword} NAME" for keyword in ("chunk", "attach", "stream")},
    **{keyword: f"{keyword} BUNSETSU / BUNSETSU" for keyword in EXAMPLE_KEYWORDS},
    "values": "values COLUMN = TAG TAG",
    "label": "label P when CONDITION",
    "set": "set COLUMN = VALUE",
    "token": "token WORD [TAG TAG]",
    "beam": "beam 4",
}
