"""The limits of docs/limits.md that no other test reaches."""

import pytest

from kakari.compiler.frontend.source_loader import MAX_FILES, MAX_INCLUDE_DEPTH
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.limits import MAX_ERRORS
from tests.toy import compile_toy_grammar


def compile_include_chain(depth):
    files = {f"{index}.kkr": f'include "{index + 1}.kkr"\n' for index in range(1, depth)}
    return compile_toy_grammar('include "1.kkr"\n', {**files, f"{depth}.kkr": "set deepest = a\n"})


def test_read_with_includes_limits_depth():
    assert compile_include_chain(MAX_INCLUDE_DEPTH).resolved.find("deepest")
    with pytest.raises(GrammarError, match="includes can be 50 deep"):
        compile_include_chain(MAX_INCLUDE_DEPTH + 1)


def test_read_with_includes_limits_file_count():
    files = {f"{index}.kkr": "" for index in range(MAX_FILES + 1)}
    with pytest.raises(GrammarError, match="2000 files at most"):
        compile_toy_grammar("".join(f'include "{name}"\n' for name in files), files)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("class c\n  match (((a b?){100}){100}){100}", "at most 32 tokens"),
        ('token t = surface ~ "(a|b)*a(a|b){30}"', "too large"),
        ('token t = surface ~ "((a{100}){100}){100}"', "too large"),
        ("repair r\n  match (((a b)+ c)+ d)+\n  set sub = s1", "more than 1,000 parts"),
    ],
)
def test_compile_grammar_rejects_pattern_with_huge_expansion(rules, message):
    with pytest.raises(GrammarError, match=message):
        compile_toy_grammar(rules + "\n")


def test_make_unknown_name_error_stops_suggesting_after_max_errors():
    rules = "".join(f"attribute a{index} = positoin\n" for index in range(MAX_ERRORS + 5))
    with pytest.raises(GrammarError) as caught:
        compile_toy_grammar(rules)
    has_suggestion = ["position" in error.hint for error in caught.value.diagnostics]
    assert has_suggestion == [True] * MAX_ERRORS + [False] * 5


@pytest.mark.parametrize(
    ("template", "use"),
    [("define d{0}(a) = d{1}(a.next) + d{1}(a.prev)", "d39(self)"), ("define d{0} = d{1} + d{1}", "d39")],
)
def test_expand_define_rejects_exponential_size_before_expanding(monkeypatch, template, use):
    expansions = []
    expand = Lowerer.expand_define
    monkeypatch.setattr(Lowerer, "expand_define", lambda *args: expansions.append(args) or expand(*args))
    base = "define d0(a) = a.position" if "(" in use else "define d0 = position"
    defines = [base, *(template.format(index, index - 1) for index in range(1, 40))]
    with pytest.raises(GrammarError, match="`attribute x` has more than 200,000 parts"):
        compile_toy_grammar("\n".join(defines) + f"\nattribute x = {use}\n")
    assert len(expansions) == 1


def test_lower_range_function_limits_depth_of_dependent_loops():
    condition = (
        "any(a in {0}.after: any(b in a.after: any(c in b.after: c.position = {0}.position + a.position)))"
    )
    with pytest.raises(GrammarError, match=r"`attach deep` nests 3 ranges.*limit here is 2"):
        compile_toy_grammar(f"attach deep\n  prefer 1 when {condition.format('dep')}\n")
    assert compile_toy_grammar(f"attribute deep = {condition.format('self')}\n").warnings == []


@pytest.mark.parametrize(
    "condition",
    [
        "any(a in dep.after: any(b in a.after: b.position = head.position + a.position))",
        "any(a in dep.after: any(b in a.after: any(b.tokens: lemma = head.first_token.lemma)))",
        "any(a in head.children: any(b in a.children: any(c in b.children: c.prev = dep)))",
        "any(a in dep.after: any(b in a.after: any(c in b.after: c.last)))",
    ],
)
def test_lower_range_function_accepts_cheap_nested_ranges(condition):
    assert len(compile_toy_grammar(f"attach nested\n  prefer 1 when {condition}\n").rules) == 1
