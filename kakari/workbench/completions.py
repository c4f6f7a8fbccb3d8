"""The keywords and names that the editor highlights and completes."""

from typing import Any

from kakari.compiler.driver import Grammar
from kakari.compiler.lowering import builtin_attributes
from kakari.compiler.lowering.builtin_functions import FUNCTION_NAMES
from kakari.dsl import ast_nodes, keywords
from kakari.dsl.formatter.kkr_printer import format_node

_CLAUSE_MODIFIERS = ("override", "from", "sets", "for", "per", "as")
_BUILT_IN_VALUES = ("dep", "head", "it", "self", "left", "right", "none", "true", "false", "rule_score")
_BUNSETSU_TESTS = ("has", "starts", "ends", "is", "within", "continues")
_MAX_DESCRIPTION_LENGTH = 400

# No expression can refer to these declarations by name.
_UNREFERENCED_DECLARATIONS = (
    ast_nodes.TagsetDeclaration,
    ast_nodes.TextDeclaration,
    ast_nodes.WordDeclaration,
    ast_nodes.OutputDeclaration,
    ast_nodes.JobDeclaration,
)


def describe_language() -> dict[str, Any]:
    """Return the keywords and built-in names, which are the same in every grammar."""
    return {
        "declarations": keywords.DECLARATION_SAMPLES,
        "clauses": keywords.CLAUSES_BY_KIND,
        "samples": keywords.CLAUSE_SAMPLES,
        "operators": sorted({*keywords.RESERVED_WORDS, *_CLAUSE_MODIFIERS}),
        "of_bunsetsu": [
            *_BUNSETSU_TESTS,
            *builtin_attributes.TREE_ATTRIBUTES,
            *builtin_attributes.BUNSETSU_ATTRIBUTES,
        ],
        "of_token": ["surface", "is", "within", "continues", *builtin_attributes.TOKEN_ATTRIBUTES],
        "values": sorted({*_BUILT_IN_VALUES, *builtin_attributes.PAIR_ATTRIBUTES}),
        "functions": sorted(FUNCTION_NAMES),
    }


def list_grammar_names(grammar: Grammar) -> list[dict[str, str]]:
    """Return a completion for each column, tag, declaration and scale value of `grammar`."""
    tagset = grammar.tagsets[0]
    entries = [_make_entry(column, "column", "") for column in tagset.columns]
    for column, tags in tagset.tags_by_column.items():
        entries += [_make_entry(tag, "tag", column) for tag in tags]
    for declaration in grammar.declarations:
        name = declaration.name.text
        if not isinstance(declaration, _UNREFERENCED_DECLARATIONS):
            source_text = format_node(declaration)[:_MAX_DESCRIPTION_LENGTH]
            entries.append(_make_entry(name, declaration.kind, source_text))
        if isinstance(declaration, ast_nodes.ScaleDeclaration):
            entries += [_make_entry(value.text, "step", name) for value in declaration.words]
    return entries


def _make_entry(name: str, kind: str, description: str) -> dict[str, str]:
    return {"name": name, "kind": kind, "about": description}
