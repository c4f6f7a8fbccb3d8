"""Compiles a mining pattern, with per-token tests that rule out most spans before it is evaluated."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from kakari.compiler.backend.partitioning import ProgramRequest
from kakari.compiler.driver import Grammar
from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.declarations.jobs import lower_mining_pattern
from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.parser.entry_points import parse_pattern
from kakari.runtime.mining.corpus import MiningCorpus
from kakari.runtime.mining.filters import SpanMatcher, build_matcher
from kakari.runtime.vm.bytecode import BUNSETSU_LEVEL

_SPAN_PROGRAM = "mining pattern"
_TOKEN_PROGRAM = "mining tokens"
_ANY_TOKEN = ast_nodes.TokenTest(())


class _PatternSummary(NamedTuple):
    """Necessary conditions for a match. Each tuple holds alternative one-token patterns."""

    first: tuple[ast_nodes.Pattern, ...] = ()
    last: tuple[ast_nodes.Pattern, ...] = ()
    anywhere: tuple[ast_nodes.Pattern, ...] = ()
    is_nullable: bool = True
    max_tokens: float = 0


def _concatenate_summaries(left: _PatternSummary, right: _PatternSummary) -> _PatternSummary:
    return _PatternSummary(
        left.first + (right.first if left.is_nullable else ()),
        right.last + (left.last if right.is_nullable else ()),
        left.anywhere + right.anywhere,
        left.is_nullable and right.is_nullable,
        left.max_tokens + right.max_tokens,
    )


def _unite_summaries(left: _PatternSummary, right: _PatternSummary) -> _PatternSummary:
    return _PatternSummary(
        left.first + right.first,
        left.last + right.last,
        left.anywhere + right.anywhere,
        left.is_nullable or right.is_nullable,
        max(left.max_tokens, right.max_tokens),
    )


def _may_depend_on_context(grammar: Grammar, pattern: ast_nodes.Pattern) -> bool:
    """Return whether `pattern` uses a token attribute, which may read other tokens."""
    lowerer = grammar.lowerer
    word_fields = {"surface", "lemma", *lowerer.tagset.columns}
    return any(
        (
            isinstance(node, ast_nodes.Name)
            and lowerer.resolved.find(node.text, ast_nodes.TokenDeclaration) is not None
        )
        or (isinstance(node, ast_nodes.Constraint) and node.field and node.field.text not in word_fields)
        for node in walk_ast(pattern)
    )


def _summarize_pattern(grammar: Grammar, pattern: ast_nodes.Pattern) -> _PatternSummary:
    """Return the conditions on single tokens that every match of `pattern` satisfies."""
    summarize = partial(_summarize_pattern, grammar)
    match pattern:
        case ast_nodes.Concatenation(items):
            return reduce(_concatenate_summaries, map(summarize, items), _PatternSummary())
        case ast_nodes.Alternation(options):
            return reduce(_unite_summaries, map(summarize, options))
        case ast_nodes.Repeat(item, min_count, max_count):
            summary = summarize(item)
            max_tokens = max_count * summary.max_tokens if max_count else math.inf
            return summary._replace(is_nullable=summary.is_nullable or min_count == 0, max_tokens=max_tokens)
        case ast_nodes.Anchor():  # `$` skips any trailing tokens
            return (
                summarize(ast_nodes.Repeat(_ANY_TOKEN, 0, None))
                if pattern.character == "$"
                else _PatternSummary()
            )
    tests = (_ANY_TOKEN if _may_depend_on_context(grammar, pattern) else pattern,)
    return _PatternSummary(tests, tests, tests, is_nullable=False, max_tokens=1)


def _lower_choice(grammar: Grammar, options: tuple[ast_nodes.Pattern, ...]) -> Node:
    """Lower the test that a one-token bunsetsu matches any of `options`; any token if there are none."""
    test = ast_nodes.PatternTest(None, "is", ast_nodes.Alternation(options or (_ANY_TOKEN,)))
    return grammar.lowerer.lower_predicate(test, grammar.lowerer.make_bunsetsu_scope())


def compile_pattern(grammar: Grammar, pattern: str) -> Callable[[MiningCorpus], SpanMatcher]:
    """Return a function that builds the matcher of `pattern` for a corpus."""
    try:
        grammar.lowerer.reset_budget()
        span_test = lower_mining_pattern(grammar.lowerer, pattern)
        grammar.raise_errors()
        summary = _summarize_pattern(grammar, parse_pattern(pattern, "<pattern>"))
        token_tests = [
            _lower_choice(grammar, alternatives)
            for alternatives in (summary.first, summary.last, summary.anywhere)
        ]
    except GrammarError as error:
        raise GrammarError(error.diagnostics, {**error.sources, "<pattern>": pattern}) from None
    requests = {
        _SPAN_PROGRAM: ProgramRequest(BUNSETSU_LEVEL, [span_test]),
        _TOKEN_PROGRAM: ProgramRequest(BUNSETSU_LEVEL, token_tests),
    }
    engine = grammar.build_engine(requests)
    return partial(
        build_matcher,
        evaluate_spans=partial(engine.evaluate_program, program_name=_SPAN_PROGRAM),
        evaluate_tokens=partial(engine.evaluate_program, program_name=_TOKEN_PROGRAM),
        max_tokens=summary.max_tokens,
    )
