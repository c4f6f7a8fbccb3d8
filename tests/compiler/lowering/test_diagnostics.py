"""Invalid grammars. In each, » marks the position that the single error must point to."""

import pytest

from kakari.dsl.diagnostics import GrammarError
from tests.toy import TAGSET, compile_toy_grammar

FILES = {"t.tsv": "word\tkind\na\tb\n", "loop.kkr": "set inner = a\n"}
PRELUDE = """
table t from "t.tsv"
set some = a b
scale grade = low < high
attribute kind = last_token.pos
attach soft
  prefer 1
attach hard
  forbid when head.has(d)
tagset other
  columns pos lemma
  values pos = Noun
"""
ARC = "attach r\n  prefer 1 when "
REPAIR = "repair r\n  match x:a\n  "

INVALID_GRAMMARS = [
    # Files and names
    ('include »"lop.kkr"', "there is no file lop.kkr"),
    ('include »"grammar.kkr"', "includes itself"),
    ("»kakari 2", "version 2 of the language"),
    ("set »soft = a", "already the name of the attach"),
    ("override set »somme = a", "did you mean some?"),
    ("disable »sofft", "did you mean soft?"),
    ("disable »some", "does not apply to some"),
    ("»weight hard = 2", "a hard rule, with no weight"),
    ("attribute »distance = 1", "distance is built in"),
    ("class »tokens sets grade = low\n  match a", "tokens is built in"),
    ("attribute p = q\nattribute q = »p", "p depends on itself"),
    ("define f(x) = »f(x)\nattribute p = f(1)", "f depends on itself"),
    ("set p = q\nset q = »p", "contains itself"),
    ("scale s = x < »x", "stands twice"),
    # Text and tags
    ("tagset more\n  columns pos\n  values »pso = A", "has no column pso"),
    ('text more\n  »quotation "[" "["', "must open and close with different characters"),
    ('text more\n  »letters "ab" "c"', "has 2 characters"),
    ("word w = »[s1]", "needs a part of speech"),
    ("word w = [N »V]", "already N"),
    # Patterns
    ("class c\n  match [»trailng]", "did you mean trailing?"),
    ("class c\n  match »N", "write [N] for the tag"),
    ("class c\n  match [pos=»Q]", "not a tag of pos"),
    ("class c\n  match [»lema=a]", "did you mean lemma?"),
    ("class c\n  match a »^ b", "nothing can stand before `^`"),
    ("class c\n  match »!(a b)", "`!` applies to one token"),
    ("class c\n  match »x:a", "only a `repair` can name"),
    ("class c\n  match »a{40}", "at most 32 tokens"),
    ("class »c", "needs a `match` or a `when`"),
    ("class c sets »grad = low\n  match a", "did you mean grade?"),
    ("class c sets grade = »hihg\n  match a", "not a step of the scale"),
    ("chunk c\n  split »a b", "needs one `/`"),
    ("chunk c\n  »split / when right.bunsetsu.last", "cannot look at bunsetsu"),
    # Expressions
    (ARC + "»kind = N", "write dep.kind or head.kind"),
    (ARC + "dep.»knd", "did you mean kind?"),
    (ARC + "dep.»lemma = a", "belongs to a token"),
    (ARC + "dep.kind = »Q", "not a tag of pos"),
    (ARC + "»dep.kind < head.kind", "has no order"),
    (ARC + "dep.grade > »middle", "it can be high, low"),
    (ARC + "distance = »dep.kind", "the left side is a number"),
    (ARC + "distance > »1.5", "expected an integer"),
    (ARC + "distance in »5..2", "range is empty"),
    (ARC + "»between", "use `any(RANGE: CONDITION)`"),
    (ARC + "any(»dep: it.last)", "goes over a range"),
    (ARC + "»has(a)", "does not say of which"),
    (ARC + "shares(»dep.tokens, head.tokens)", "compares lists"),
    (ARC + "t(dep.kind).»knd", "has no column knd"),
    (ARC + "t(»dep)", "cannot be searched for a bunsetsu"),
    (ARC + "»abs(1, 2)", "takes 1 argument, got 2"),
    (ARC + "»eiter(dep, head)", "did you mean either?"),
    (ARC + "if dep.last then 1 else »dep.kind", "the other branch is a number"),
    (ARC + "any(between: " * 4 + "any(»between: true" + ")" * 5, "nested 4 deep"),
    ("attribute p = »head.last", "not known yet"),
    ("token p = prefix(»t(either(prev.lemma, next.lemma)).kind, 1)", "only the text of a token"),
    # Rules, outputs and the pipeline
    ("attach »r\n  when dep.last", "does nothing"),
    ("attach r\n  prefer 1\n  »avoid 1", "one effect"),
    ("attach r\n  label »Q", "Q is not a label"),
    ("attach r\n  »prefer 99999", "at most 10000"),
    ("output head_token = »kind", "must be a token"),
    ("output »label = kind", "JSON already gives"),
    ("pipeline p\n  beam »0", "from 1 to"),
    ("pipeline p\n  attach »m", "there is no model m"),
    # Repairs
    ("repair »r\n  set pos = N", "needs a `match` line"),
    ("repair »r\n  match a", "needs a `set` or a `token` line"),
    ("repair r for »othr\n  match a\n  set pos = N", "did you mean other?"),
    ("repair r for other\n  match [»N]\n  set pos = N", "N is not a tag"),
    ("repair r for other\n  match a\n  »token a", "cannot make tokens"),
    ("repair r\n  match a »/ b\n  set pos = N", "`/` cannot stand in a repair"),
    ("repair r\n  match (»x:a b)+\n  set pos = N", "would name two parts"),
    ("repair r\n  match (((»a b)+ c)+ d)+\n  set pos = N", "more than 1,000 parts"),
    (REPAIR + "»match b\n  set pos = N", "one `match` line"),
    (REPAIR + "after »y:b\n  set pos = N", "only the `match` line"),
    (REPAIR + "before »y:b\n  set pos = N", "`before` pattern cannot hold"),
    (REPAIR + "»when x.bunsetsu.last\n  set pos = N", "cannot look at bunsetsu"),
    (REPAIR + "set »lema = b", "did you mean lemma?"),
    (REPAIR + "set »surface = b", "cannot change the surface"),
    (REPAIR + "set pos = »s1", "s1 is not a pos"),
    (REPAIR + 'set pos = »if x.last then "N" else "Q"', "Q is not a pos"),
    (REPAIR + "set note = »x.last", "a column holds a text"),
    (REPAIR + "set pos = N\n  set »pos = V", "already sets pos"),
    (REPAIR + "set pos = N\n  »token a", "not both"),
    (REPAIR + "token a [»Q]", "Q is not a tag"),
]


def collect_errors(rules):
    with pytest.raises(GrammarError) as raised:
        compile_toy_grammar(PRELUDE + rules + "\n", FILES)
    return raised.value.diagnostics


@pytest.mark.parametrize(
    ("rules", "expected_text"), INVALID_GRAMMARS, ids=[expected_text for _, expected_text in INVALID_GRAMMARS]
)
def test_compile_grammar_reports_one_error_at_its_cause(rules, expected_text):
    [error] = collect_errors(rules.replace("»", ""))
    lines = (TAGSET + PRELUDE + rules.partition("»")[0]).split("\n")
    assert expected_text in f"{error.message}; {error.hint}"
    assert (error.span.file, error.span.line, error.span.column) == (
        "grammar.kkr",
        len(lines),
        len(lines[-1]) + 1,
    )


def test_compile_grammar_reports_all_errors_in_source_order():
    rules = (
        "class c\n  match [Q] [W]\n" + REPAIR + "set pos = Q\nattach a\n  prefer 1 when dep.odd\ndisable gone"
    )
    lines = [error.span.line - (TAGSET + PRELUDE).count("\n") for error in collect_errors(rules)]
    assert lines == [2, 2, 5, 7, 8]


def test_compile_grammar_suppresses_dependent_errors():
    assert len(collect_errors("attribute p = odd\nattribute q = not p\n" + ARC + "dep.q or head.p")) == 1


def test_compile_grammar_requires_tagset():
    with pytest.raises(GrammarError, match="no tagset"):
        compile_toy_grammar("set some = a\n", tagset="")


def test_expand_define_rejects_exponential_expansion():
    chain = "".join(f"define d{index + 1}(x) = d{index}(x) + d{index}(x)\n" for index in range(40))
    [error] = collect_errors("define d0(x) = x\n" + chain + "attribute p = d40(position)")
    assert "written out in full" in error.message
