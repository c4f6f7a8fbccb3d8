"""Suggested rules, and their text in the rule language."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from kakari.compiler.driver import Grammar
from kakari.runtime.data.json_schema import declare_json_keys

_NAME_SEPARATOR = "・"
_UNNAMED_SYNTAX = re.compile(r"\bany\(|\bit\.")


@declare_json_keys("name weight conditions fixed broken p example counter broken_at")
@dataclass(frozen=True)
class Suggestion:
    """An `attach` rule. Its counts are of heads."""

    name: str
    weight: float  # negative for `avoid`
    conditions: list[str]
    fixed_count: int = 0
    broken_count: int = 0
    p_value: float | None = None  # one-sided; None if it was not tested on held-out sentences
    example: str | None = None
    counter: str | None = None
    broken_locations: list[str] = field(default_factory=list)  # the first few, as FILE:LINE

    def format_declaration(self) -> str:
        """Return the lines that declare the rule."""
        keyword = "prefer" if self.weight > 0 else "avoid"
        lines = [
            f"attach {self.name}",
            f"  {keyword} {abs(self.weight):g} when {' and '.join(self.conditions)}",
        ]
        if self.example:
            lines.append(f"  example {self.example}")
        if self.counter:
            lines.append(f"  counter {self.counter}")
        return "".join(f"{line}\n" for line in lines)

    def format_comment(self) -> str:
        """Return the comment with the counts, and the p-value or the broken sentences."""
        text = f"fixed {self.fixed_count}, broken {self.broken_count}"
        if self.p_value is not None:
            text += ", p < 0.0001" if self.p_value < 0.0001 else f", p = {self.p_value:.2g}"
        if self.broken_locations:
            text += f", as in {', '.join(self.broken_locations)}"
        return _format_comment_lines(text)


def _format_comment_lines(text: str) -> str:
    return "".join(f"# {line}\n" for line in text.splitlines())


@declare_json_keys("summary suggestions")
@dataclass(frozen=True)
class SuggestionList:
    """Suggested rules."""

    summary: str  # says what was measured, or why there is no suggestion
    suggestions: list[Suggestion]

    def format_rule_file(self) -> str:
        """Return a rule file to include after the grammar."""
        rules = (rule.format_comment() + rule.format_declaration() for rule in self.suggestions)
        return "\n".join([_format_comment_lines(self.summary) + "kakari 1\n", *rules])


@declare_json_keys("summary suggestions search_sentences held_out_sentences held_out_arcs tested")
@dataclass(frozen=True)
class SuggestionReport(SuggestionList):
    """Rules that were verified on held-out sentences, each with the rules before it in effect."""

    search_sentence_count: int
    held_out_sentence_count: int
    held_out_arc_count: int = 0
    tested_count: int = 0  # the rules that were tested on the held-out sentences


def make_rule_name(conditions: Sequence[str], grammar: Grammar, earlier: Sequence[Suggestion]) -> str:
    """Return a name made of the words of `conditions`, numbered if `grammar` or `earlier` already has it."""
    parts = ("_".join(re.findall(r"\w+", _UNNAMED_SYNTAX.sub("", text))) for text in conditions)
    stem = _NAME_SEPARATOR.join(parts)
    earlier_names = {suggestion.name for suggestion in earlier}
    names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    return next(name for name in names if name not in earlier_names and not grammar.resolved.find(name))
