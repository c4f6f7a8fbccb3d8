"""Splits a YAML suite into entries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import override

from kakari.dsl.diagnostics import GrammarError, find_closest_match, make_grammar_error
from kakari.dsl.parser.yaml_nodes import YamlDocument, YamlNode
from kakari.suites.text_entries import ROLE_PREFIX_PATTERN, EntryRole, SuiteEntry

_SAMPLE_ITEM = "- 猫が => 鳴く。"
_ROOT_KEYS = (EntryRole.VERSION.value, "sentences")
_SENTENCE_ROLES = (EntryRole.SENTENCE, EntryRole.KNOWN_FAILURE, EntryRole.DRAFT)
_ITEM_KEYS = (*(role.value for role in _SENTENCE_ROLES), EntryRole.ALTERNATIVE.value, "note")


class _SuiteDocument(YamlDocument):
    """A YAML document whose errors describe a suite instead of a rule file."""

    @override
    def make_structure_error(self, node: YamlNode, message: str, sample: str) -> GrammarError:
        if message.startswith("a YAML rule file"):
            message = "a YAML suite is a list under `sentences:`"
            sample = "sentences:"
        return super().make_structure_error(node, message, sample)


def iterate_yaml_entries(path: str, text: str) -> Iterator[SuiteEntry]:
    """Yield the entries of `text`, the YAML suite at `path`.

    Raises:
        GrammarError: `text` is not valid YAML, or does not have the structure of a suite.
    """
    document = _SuiteDocument(path, text)
    if document.diagnostics:
        raise GrammarError(document.diagnostics)
    for root in document.roots:
        fields = _read_mapping(document, root, _ROOT_KEYS)
        if EntryRole.VERSION in fields:
            yield _make_entry(document, EntryRole.VERSION, fields[EntryRole.VERSION], root)
        sentence_list = fields.get("sentences")
        if sentence_list is None or sentence_list.is_blank:
            continue
        if sentence_list.kind != "list":
            raise document.make_structure_error(sentence_list, "the sentences are a list", _SAMPLE_ITEM)
        for item in sentence_list.items:
            yield from _iterate_item_entries(document, item)


def _iterate_item_entries(document: YamlDocument, item: YamlNode) -> Iterator[SuiteEntry]:
    """Yield the sentence of the list item `item`, then its alternative annotations."""
    if item.kind != "mapping" or item.style:
        yield _make_entry(document, EntryRole.SENTENCE, item, item)
        return
    fields = _read_mapping(document, item, _ITEM_KEYS)
    roles = [role for role in _SENTENCE_ROLES if role in fields]
    if len(roles) != 1:
        message = "this needs exactly one of `sentence:`, `known:` and `draft:`"
        raise make_grammar_error(document.get_span(item), message)
    yield _make_entry(document, roles[0], fields[roles[0]], item)
    if alternatives := fields.get(EntryRole.ALTERNATIVE):
        nodes = alternatives.items if alternatives.kind == "list" else [alternatives]
        for node in nodes:
            yield _make_entry(document, EntryRole.ALTERNATIVE, node, item)


def _read_mapping(document: YamlDocument, node: YamlNode, allowed_keys: Sequence[str]) -> dict[str, YamlNode]:
    """Return the values of the mapping `node` by key, rejecting duplicate and unknown keys."""
    fields: dict[str, YamlNode] = {}
    for key, value in zip(node.items[::2], node.items[1::2], strict=True):
        if key.text in fields:
            raise make_grammar_error(document.get_span(key), f"duplicate key `{key.text}`")
        if key.text not in allowed_keys:
            hint = "put a sentence that contains `: ` in 'single quotes'"
            if suggestion := find_closest_match(key.text, allowed_keys):
                hint = f"did you mean {suggestion}?"
            message = f"expected one of the keys {', '.join(allowed_keys)}, got `{key.text}`"
            raise make_grammar_error(document.get_span(key), message, hint)
        fields[key.text] = value
    return fields


def _make_entry(document: YamlDocument, role: EntryRole, node: YamlNode, item: YamlNode) -> SuiteEntry:
    """Return the entry for the string `node`, with the line range of the enclosing `item`."""
    span = document.get_span(node)
    if node.kind != "string" or "\n" in node.text.strip():
        hint = "if it starts with { or [, put it in 'single quotes'"
        raise make_grammar_error(span, "expected a sentence on one line", hint)
    prefix = ROLE_PREFIX_PATTERN.match(node.text)
    if prefix and role is not EntryRole.VERSION and not node.style:
        raise document.make_structure_error(
            node, f"`{prefix[1]}` needs a half-width : and a space", _SAMPLE_ITEM
        )
    if node.style in ("'", '"'):
        span = replace(span, column=span.column + 1)
    first_line, _ = item.start
    return SuiteEntry(role, node.text.strip(), span, first_line, _get_last_line(item))


def _get_last_line(node: YamlNode) -> int:
    while node.items:
        node = node.items[-1]
    end_line, end_column = node.end
    # A block scalar ends at the start of the line after its text.
    return end_line - 1 if end_column == 1 else end_line
