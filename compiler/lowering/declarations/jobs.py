"""Reads and checks the declarations `mine NAME = METHOD(…)` and `lm NAME = kneser_ney(…)`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.context import LoweringContext
from kakari.dsl import ast_nodes
from kakari.dsl.diagnostics import format_suggestion, make_grammar_error
from kakari.dsl.parser.entry_points import parse_pattern
from kakari.runtime.errors import KakariError
from kakari.runtime.mining.options import CORPUS_FORMATS, OPTION_CHOICES, OPTION_RANGES, MiningOptions

# Converts the value of one setting, or raises GrammarError.
type SettingReader = Callable[[ast_nodes.Expression], Any]

_PATTERN_FILE_NAME = "<pattern>"


def _read_word(value: ast_nodes.Expression) -> str:
    if not isinstance(value, ast_nodes.Name | ast_nodes.Text):
        raise make_grammar_error(value.span, "expected a word")
    return value.text


def _read_choice(choices: Sequence[str], value: ast_nodes.Expression) -> str:
    word = _read_word(value)
    if word not in choices:
        hint = format_suggestion(word, choices, f"it is one of: {', '.join(choices)}")
        raise make_grammar_error(value.span, f"{word} is not a choice here", hint)
    return word


def _read_number(value: ast_nodes.Expression) -> float:
    if isinstance(value, ast_nodes.Unary) and value.operator == "-":
        return -_read_number(value.operand)
    if not isinstance(value, ast_nodes.Number):
        raise make_grammar_error(value.span, "expected a number literal")
    return value.value


def _read_integer(minimum: int, maximum: int, value: ast_nodes.Expression) -> int:
    number = _read_number(value)
    if number % 1 or not minimum <= number <= maximum:
        raise make_grammar_error(
            value.span, f"expected an integer from {minimum} to {maximum:,}, got {number}"
        )
    return int(number)


def _read_boolean(value: ast_nodes.Expression) -> bool:
    return _read_choice(("true", "false"), value) == "true"


def _read_path(value: ast_nodes.Expression) -> str:
    """Return the quoted path `value`, joined to the directory of its rule file."""
    if not isinstance(value, ast_nodes.Text) or not value.text or "\0" in value.text:
        raise make_grammar_error(value.span, "expected a file name in quotes")
    directory = os.path.dirname(value.span.file) or os.curdir
    return os.path.join(directory, value.text.replace("\\", "/"))


def _read_paths(value: ast_nodes.Expression) -> list[str]:
    items = value.items if isinstance(value, ast_nodes.ItemList) else (value,)
    return [_read_path(item) for item in items]


def _read_pattern(value: ast_nodes.Expression) -> str:
    if not isinstance(value, ast_nodes.Text):
        raise make_grammar_error(value.span, "expected a pattern in quotes", 'such as "[名詞] を [動詞]"')
    return value.text


def _read_collocation_source(value: ast_nodes.Expression) -> ast_nodes.Name | str:
    """Return the name of a set or of a mining job, or else a path."""
    return value if isinstance(value, ast_nodes.Name) else _read_path(value)


class _JobSchema(NamedTuple):
    methods: Sequence[str]
    readers: Mapping[str, SettingReader]  # by setting name


_INPUT_READERS: dict[str, SettingReader] = {
    "corpus": _read_paths,
    "format": partial(_read_choice, CORPUS_FORMATS),
    "encoding": _read_word,
}
_SCHEMA_BY_KIND = {
    ast_nodes.MineDeclaration.kind: _JobSchema(
        methods=OPTION_CHOICES["method"],
        readers={
            **_INPUT_READERS,
            **{
                name: partial(_read_choice, choices)
                for name, choices in OPTION_CHOICES.items()
                if name != "method"
            },
            **{name: partial(_read_integer, *limits) for name, limits in OPTION_RANGES.items()},
            "reference": _read_paths,
            "pattern": _read_pattern,
            "second_pattern": _read_pattern,
        },
    ),
    ast_nodes.LanguageModelDeclaration.kind: _JobSchema(
        methods=("kneser_ney",),
        readers={
            **_INPUT_READERS,
            "collocations": _read_collocation_source,
            "base": _read_path,
            "threshold": _read_number,
            "prefixes": _read_boolean,
        },
    ),
}


def lower_mining_pattern(context: LoweringContext, pattern: str) -> Node:
    """Test whether each entire bunsetsu matches `pattern`. Errors are raised, or recorded in `context`."""
    parsed = parse_pattern(pattern, _PATTERN_FILE_NAME)
    span = parsed.span
    # `is` skips trailing punctuation, which a mined string should have only if the pattern requires it.
    with_trailing = ast_nodes.Concatenation((parsed, ast_nodes.Name("trailing")), span=span)
    matches = ast_nodes.PatternTest(None, "is", parsed, span=span)
    has_extra_trailing = ast_nodes.PatternTest(None, "is", with_trailing, span=span)
    test = ast_nodes.Binary("and", matches, ast_nodes.Unary("not", has_extra_trailing), span=span)
    return context.lower_predicate(test, context.make_bunsetsu_scope())


def _check_pattern(context: LoweringContext, pattern: str, span: ast_nodes.SourceSpan) -> None:
    """Record the errors of `pattern` at `span`, the location of its string literal."""
    diagnostics = context.diagnostics
    first_index = len(diagnostics.pending)
    with context.collect_errors(span):
        lower_mining_pattern(context, pattern)
    for index in range(first_index, len(diagnostics.pending)):
        if diagnostics.pending[index].span.file == _PATTERN_FILE_NAME:
            diagnostics.pending[index] = replace(diagnostics.pending[index], span=span)


def _check_collocation_name(context: LoweringContext, name: ast_nodes.Name) -> None:
    """Raise GrammarError unless `name` is a set or a mining job, and mark it as used."""
    candidates = context.symbol_table.list_enabled_names(ast_nodes.SetDeclaration, ast_nodes.MineDeclaration)
    if name.text not in candidates:
        hint = format_suggestion(name.text, candidates, "a file's name stands in quotes")
        raise make_grammar_error(name.span, f"{name.text} is not a set or a mining job", hint)
    context.symbol_table.mark_used(name.text)


def _add_setting(
    context: LoweringContext, kind: str, argument: ast_nodes.Argument, settings: dict[str, Any]
) -> None:
    """Check `argument`, of a job declared with the keyword `kind`, and add it to `settings`."""
    readers = _SCHEMA_BY_KIND[kind].readers
    key = argument.key
    if not isinstance(key, ast_nodes.Name) or argument.variable:
        raise make_grammar_error(argument.value.span, "a setting is written NAME: VALUE")
    if key.text not in readers:
        hint = format_suggestion(key.text, readers, f"there are: {', '.join(readers)}")
        raise make_grammar_error(key.span, f"{key.text} is not a setting of `{kind}`", hint)
    if key.text in settings:
        raise make_grammar_error(key.span, f"{key.text} is set twice")
    setting = readers[key.text](argument.value)
    settings[key.text] = setting
    if readers[key.text] is _read_pattern:
        _check_pattern(context, setting, argument.value.span)
    elif isinstance(setting, ast_nodes.Name):
        _check_collocation_name(context, setting)


def read_job(context: LoweringContext, declaration: ast_nodes.JobDeclaration) -> dict[str, Any]:
    """Return the settings of `declaration` by name. Errors are recorded in `context.diagnostics`."""
    diagnostics = context.diagnostics
    methods = _SCHEMA_BY_KIND[declaration.kind].methods
    is_mining = isinstance(declaration, ast_nodes.MineDeclaration)
    call = declaration.value
    settings: dict[str, Any] = {}
    if not isinstance(call, ast_nodes.Call) or call.base:
        diagnostics.report_error(declaration.span, f"write this as {methods[0]}(SETTING: VALUE, …)")
        return settings
    initial_diagnostic_count = len(diagnostics.pending)
    with context.collect_errors(call.span):
        method = _read_choice(methods, call.function)
        if is_mining:
            settings["method"] = method
    for argument in call.arguments:
        with context.collect_errors(argument.span):
            _add_setting(context, declaration.kind, argument, settings)
    if is_mining and len(diagnostics.pending) == initial_diagnostic_count:
        option_names = settings.keys() - {*_INPUT_READERS, "reference"}
        try:
            MiningOptions(**{name: settings[name] for name in option_names})  # checks their combination
        except KakariError as error:
            diagnostics.report_error(declaration.name.span, str(error))
    return settings


def find_job(context: LoweringContext, root_path: str, kind: str, name: str) -> ast_nodes.JobDeclaration:
    """Return the job `name` that is declared with the keyword `kind`, "mine" or "lm".

    Raises:
        KakariError: The grammar at `root_path` has no such job.
    """
    job_by_name = {
        job.name.text: job
        for job in context.resolved.iterate_enabled(ast_nodes.JobDeclaration)
        if job.kind == kind
    }
    if name in job_by_name:
        return job_by_name[name]
    if job_by_name:
        hint = f"It has: {', '.join(job_by_name)}"
    else:
        hint = f"Declare it as `{kind} {name} = {_SCHEMA_BY_KIND[kind].methods[0]}(…)`"
    raise KakariError(f"{root_path}: has no `{kind}` job named {name}. {hint}")
