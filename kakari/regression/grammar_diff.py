"""Finds the edits between a baseline's grammar and the current one, and reverts any subset of them."""

import csv
import io
import os
import re
from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, override

from kakari.compiler.frontend.override_resolver import get_declaration_key
from kakari.compiler.frontend.parsed_sources import ParsedSources
from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.dsl.ast_nodes import (
    ClassDeclaration,
    Declaration,
    DisableDeclaration,
    RuleDeclaration,
    TableDeclaration,
    WeightDeclaration,
)
from kakari.dsl.diagnostics import GrammarError, make_grammar_error
from kakari.dsl.parser.entry_points import parse_rule_file
from kakari.dsl.table_reader import read_table, read_word_list
from kakari.regression.baseline_file import make_occurrence_keys
from kakari.regression.grammar_snapshot import (
    DataFileSnapshot,
    DataKey,
    DeclarationSnapshot,
    GrammarSnapshot,
    format_canonical,
    get_data_key,
    to_local_path,
)
from kakari.regression.results import Edit

MAX_ROW_EDITS = 1000  # a file with more changed rows is one edit
_NO_EDIT = -1
_NO_PREDECESSOR = -1


class _DataRow(NamedTuple):
    line: int
    cells: tuple[str, ...]


@dataclass(frozen=True)
class _Slot[Item]:
    """A position in two aligned sequences, with the old and the new item there."""

    old: Item | None
    new: Item | None
    edit_index: int = _NO_EDIT


def _select_items[Item](slots: Iterable[_Slot[Item]], reverted: Collection[int]) -> list[Item]:
    """Return the old item of each of `slots` whose edit is in `reverted`, and the new item of the others."""
    items = (slot.old if slot.edit_index in reverted else slot.new for slot in slots)
    return [item for item in items if item is not None]


def align_sequences(
    old: Sequence[Hashable], new: Sequence[Hashable]
) -> Iterator[tuple[int | None, int | None]]:
    """Yield (old index, new index) pairs that align two sequences of distinct items.

    A longest common subsequence is paired; every other item has None as the other index.
    """
    next_old = 0
    next_new = 0
    end_sentinel = (len(old), len(new))
    for old_index, new_index in [*_find_common_subsequence(old, new), end_sentinel]:
        yield from ((index, None) for index in range(next_old, old_index))
        yield from ((None, index) for index in range(next_new, new_index))
        if old_index < len(old):
            yield old_index, new_index
        next_old = old_index + 1
        next_new = new_index + 1


def _find_common_subsequence(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return the index pairs of a longest common subsequence of `old` and `new`.

    The items are distinct, so it is a longest increasing subsequence of old indices, found in O(n log n).
    """
    old_index_by_item = {item: index for index, item in enumerate(old)}
    tails: list[int] = []  # tails[n] is the smallest old index that ends a subsequence of length n + 1
    predecessors: dict[int, int] = {}
    new_index_by_old_index: dict[int, int] = {}
    for new_index, item in enumerate(new):
        old_index = old_index_by_item.get(item)
        if old_index is None:
            continue
        length = bisect_left(tails, old_index)
        predecessors[old_index] = tails[length - 1] if length else _NO_PREDECESSOR
        new_index_by_old_index[old_index] = new_index
        tails[length : length + 1] = [old_index]  # appends if length == len(tails)
    pairs = []
    old_index = tails[-1] if tails else _NO_PREDECESSOR
    while old_index != _NO_PREDECESSOR:
        pairs.append((old_index, new_index_by_old_index[old_index]))
        old_index = predecessors[old_index]
    return pairs[::-1]


class GrammarDiff:
    """The differences between the snapshots `old` and `new` of the grammar at `root_path`.

    Attributes:
        edits: Changes that can be reverted in any combination, by index.
        irreversible_edits: Changes whose old state is unavailable, such as the version of a tool.
    """

    def __init__(self, old: GrammarSnapshot, new: GrammarSnapshot, root_path: str) -> None:
        self._old = old
        self._new = new
        self._root_path = root_path
        self.edits: list[Edit] = []
        self.irreversible_edits = [
            Edit(
                kind=tool,
                name="",
                change="changed",
                before=old.tool_versions.get(tool, ""),
                after=new_version,
            )
            for tool, new_version in new.tool_versions.items()
            if old.tool_versions.get(tool) != new_version
        ]
        self._declaration_slots = self._compare_declarations(self._parse_old_declarations())
        self._file_slots: dict[DataKey, _Slot[DataFileSnapshot]] = {}  # files that are one edit each
        self._row_slots: dict[DataKey, list[_Slot[_DataRow]]] = {}  # files with one edit per changed row
        for key, new_data in new.data_files.items():
            old_data = old.data_files.get(key)
            if old_data and old_data.digest != new_data.digest:
                self._compare_data_files(key, old_data, new_data)

    def compute_fingerprint(self, reverted: Collection[int]) -> Hashable:
        """Return the fingerprint of the new grammar with the edits at the indices `reverted` reverted."""
        declarations = _select_items(self._declaration_slots, reverted)
        return GrammarSnapshot(declarations, self._select_data_files(reverted)).compute_fingerprint()

    def get_reverted_sources(self, reverted: Collection[int]) -> tuple[str, ParsedSources, SourceLoader]:
        """Return the compiler's input for the new grammar with the edits `reverted` reverted.

        Compilation fails if reverted and remaining edits depend on each other.
        """
        declarations = _select_items(self._declaration_slots, reverted)
        nodes = [declaration.node for declaration in declarations if declaration.node]
        loader = _SnapshotLoader(self._select_data_files(reverted), self._root_path)
        return self._root_path, ParsedSources(nodes), loader

    def find_dependent_edits(self, edit_index: int) -> frozenset[int]:
        """Return `edit_index` and the edits that must be reverted with it, judging by the names they use.

        Those are the edits whose new text refers to a reverted one, and those to which the old text of a
        reverted one refers.
        """
        dependent_indices = {edit_index}
        pending_edits = [self.edits[edit_index]]
        while pending_edits:
            reverted = pending_edits.pop()
            for index, edit in enumerate(self.edits):
                if index not in dependent_indices and (
                    _contains_name(edit.after, reverted.name) or _contains_name(reverted.before, edit.name)
                ):
                    dependent_indices.add(index)
                    pending_edits.append(edit)
        return frozenset(dependent_indices)

    @cached_property
    def toggleable_edits(self) -> dict[int, str]:
        """By edit index, the name of each added rule or class that no other declaration refers to.

        Disabling such a rule is equivalent to reverting its edit.
        """
        texts = {item.text for slot in self._declaration_slots for item in (slot.old, slot.new) if item}
        name_by_edit = {}
        for slot in self._declaration_slots:
            if (
                slot.new is None
                or slot.edit_index == _NO_EDIT
                or self.edits[slot.edit_index].change != "added"
            ):
                continue
            node = slot.new.node
            if not isinstance(node, RuleDeclaration | ClassDeclaration) or node.is_override:
                continue
            if not any(_contains_name(text, node.name.text) for text in texts - {slot.new.text}):
                name_by_edit[slot.edit_index] = node.name.text
        return name_by_edit

    def _add_edit(self, edit: Edit) -> int:
        """Append `edit` with its file name as a local path, and return its index."""
        self.edits.append(replace(edit, file=to_local_path(edit.file, self._root_path)))
        return len(self.edits) - 1

    def _parse_old_declarations(self) -> list[DeclarationSnapshot]:
        """Return the old declarations with their nodes, parsing only those that the new grammar lacks."""
        node_by_text = {declaration.text: declaration.node for declaration in self._new.declarations}
        unparsed = (
            declaration for declaration in self._old.declarations if declaration.text not in node_by_text
        )
        for file_name, group in groupby(unparsed, lambda declaration: declaration.file):
            text = "".join(declaration.text + "\n" for declaration in group)
            rule_file, _ = parse_rule_file(to_local_path(file_name, self._root_path), text, "kkr")
            node_by_text.update((format_canonical(node), node) for node in rule_file.declarations)
        return [
            replace(declaration, node=node_by_text.get(declaration.text))
            for declaration in self._old.declarations
        ]

    def _compare_declarations(
        self, old_declarations: list[DeclarationSnapshot]
    ) -> list[_Slot[DeclarationSnapshot]]:
        """Align `old_declarations` with the new ones, and record an edit for each that differs or moved."""
        old_keys = make_occurrence_keys(map(_get_identity, old_declarations))
        new_keys = make_occurrence_keys(map(_get_identity, self._new.declarations))
        old_by_key = dict(zip(old_keys, old_declarations, strict=True))
        new_by_key = dict(zip(new_keys, self._new.declarations, strict=True))
        edit_index_by_key: dict[Hashable, int] = {}  # a moved declaration has two slots and one edit
        slots: list[_Slot[DeclarationSnapshot]] = []
        for old_index, new_index in align_sequences(old_keys, new_keys):
            if old_index is not None:
                key = old_keys[old_index]
            else:
                assert new_index is not None
                key = new_keys[new_index]
            old = old_by_key.get(key)
            new = new_by_key.get(key)
            is_aligned = old_index is not None and new_index is not None
            is_unchanged = is_aligned and old and new and old.text == new.text
            if not is_unchanged and key not in edit_index_by_key:
                edit = _make_declaration_edit(old, new)
                if old and old.node is None:  # this release cannot parse the old declaration
                    self.irreversible_edits.append(edit)
                    continue
                edit_index_by_key[key] = self._add_edit(edit)
            slots.append(
                _Slot(
                    old=None if old_index is None else old,
                    new=None if new_index is None else new,
                    edit_index=edit_index_by_key.get(key, _NO_EDIT),
                )
            )
        return slots

    def _compare_data_files(self, key: DataKey, old: DataFileSnapshot, new: DataFileSnapshot) -> None:
        """Record the edits between `old` and `new`: one per row if possible, otherwise one for the file."""
        name, _ = key
        file_edit = Edit(kind="model" if new.is_model else "file", name=name, change="changed", file=new.file)
        old = replace(old, content=old.read_content())
        if old.content is None:
            self.irreversible_edits.append(replace(file_edit, file=to_local_path(new.file, self._root_path)))
            return
        slots = _align_rows(old, new)
        if slots is None:
            self._file_slots[key] = _Slot(old, new, self._add_edit(file_edit))
            return
        self._row_slots[key] = []
        for is_unchanged, group in groupby(slots, lambda slot: bool(slot.old and slot.new)):
            if is_unchanged:
                self._row_slots[key].extend(group)
                continue
            for slot in _pair_changed_rows(list(group)):
                edit_index = self._add_edit(_make_row_edit(name, new.file, slot))
                self._row_slots[key].append(replace(slot, edit_index=edit_index))

    def _select_data_files(self, reverted: Collection[int]) -> dict[DataKey, DataFileSnapshot]:
        """Return the data files of both grammars, with the edits `reverted` reverted."""
        data_files = self._old.data_files | self._new.data_files
        for key, file_slot in self._file_slots.items():
            (data_files[key],) = _select_items([file_slot], reverted)
        for key, slots in self._row_slots.items():
            if any(slot.edit_index in reverted for slot in slots):
                name, _ = key
                content = _serialize_rows(_select_items(slots, reverted))
                data_files[key] = replace(
                    data_files[key], file=f"<reverted> {name}.tsv", digest=str(hash(content)), content=content
                )
        return data_files


def _get_identity(declaration: DeclarationSnapshot) -> Hashable:
    """Return a value that is equal for two versions of the same `declaration`."""
    node = declaration.node
    if node is None:
        return declaration.text
    # `disable` and `weight` have the name of the rule that they modify.
    modifier_kind = node.kind if isinstance(node, DisableDeclaration | WeightDeclaration) else None
    return get_declaration_key(node), node.is_override, modifier_kind


def _classify_edit(old: object, new: object) -> str:
    if old is None:
        return "added"
    return "removed" if new is None else "changed"


def _make_declaration_edit(old: DeclarationSnapshot | None, new: DeclarationSnapshot | None) -> Edit:
    latest = new or old
    assert latest is not None
    is_moved = old and new and old.text == new.text
    return Edit(
        kind=latest.node.kind if latest.node else "declaration",
        name=latest.node.name.text if latest.node else "",
        change="moved" if is_moved else _classify_edit(old, new),
        file=latest.file,
        line=latest.line,
        before=old.text if old else "",
        after=new.text if new else "",
    )


def _make_row_edit(name: str, file_name: str, slot: _Slot[_DataRow]) -> Edit:
    latest = slot.new or slot.old
    assert latest is not None
    return Edit(
        kind="row",
        name=name,
        change=_classify_edit(slot.old, slot.new),
        file=file_name,
        line=latest.line,
        before="  ".join(slot.old.cells) if slot.old else "",
        after="  ".join(slot.new.cells) if slot.new else "",
    )


def _contains_name(text: str, name: str) -> bool:
    return name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def _align_rows(old: DataFileSnapshot, new: DataFileSnapshot) -> list[_Slot[_DataRow]] | None:
    """Align the rows of `old` and `new`, or return None if the files can only be compared as a unit."""
    if new.is_model or old.kind != new.kind:
        return None
    try:
        old_rows = _read_rows(old)
        new_rows = _read_rows(new)
    except GrammarError:
        return None
    if new.kind == TableDeclaration.kind and old_rows[0].cells != new_rows[0].cells:
        return None
    old_keys = make_occurrence_keys(row.cells for row in old_rows)
    new_keys = make_occurrence_keys(row.cells for row in new_rows)
    slots = [
        _Slot(
            None if old_index is None else old_rows[old_index],
            None if new_index is None else new_rows[new_index],
        )
        for old_index, new_index in align_sequences(old_keys, new_keys)
    ]
    changed_count = sum(slot.old is None or slot.new is None for slot in slots)
    return slots if changed_count <= MAX_ROW_EDITS else None


def _read_rows(data: DataFileSnapshot) -> list[_DataRow]:
    """Return the rows of the word list or table `data`. The first row of a table is its header."""
    assert data.content is not None
    if data.kind != TableDeclaration.kind:
        return [
            _DataRow(line_number, (word,)) for line_number, word in read_word_list(data.file, data.content)
        ]
    header, rows = read_table(data.file, data.content)
    return [_DataRow(0, header), *(_DataRow(*row) for row in rows)]


def _serialize_rows(rows: Iterable[_DataRow]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(row.cells for row in rows)
    return buffer.getvalue().encode()


def _pair_changed_rows(slots: list[_Slot[_DataRow]]) -> list[_Slot[_DataRow]]:
    """Pair the removed rows in the adjacent `slots` with the added ones, if their first cells are equal."""
    removed_rows = [slot.old for slot in slots if slot.old]
    added_rows = [slot.new for slot in slots if slot.new]
    if [row.cells[0] for row in removed_rows] != [row.cells[0] for row in added_rows]:
        return slots
    return [_Slot(old, new) for old, new in zip(removed_rows, added_rows, strict=True)]


class _SnapshotLoader(SourceLoader):
    """Serves `data_files` to the compiler instead of the files on disk."""

    def __init__(self, data_files: dict[DataKey, DataFileSnapshot], root_path: str) -> None:
        super().__init__()
        self._snapshot_files = data_files
        self._snapshot_root_path = root_path

    @override
    def locate_data_file(self, declaration: Declaration) -> str:
        path = self._load_snapshot_file(get_data_key(declaration))
        if path is None:
            raise make_grammar_error(declaration.span, "the file of this declaration is not in the baseline")
        return path

    @override
    def find_trained_model(self, model_name: str) -> str | None:
        return self._load_snapshot_file((model_name, ""))

    def _load_snapshot_file(self, key: DataKey) -> str | None:
        """Add the data file of `key` to `loaded_files` and return its path, or None if it is unavailable."""
        data = self._snapshot_files.get(key)
        if data is None or (content := data.read_content()) is None:
            return None
        path = to_local_path(data.file, self._snapshot_root_path)
        if self.loaded_files.setdefault(path, content) != content:
            # Another declaration uses another version of the same file.
            path = os.path.join(data.digest, os.path.basename(path))
            self.loaded_files[path] = content
        return path
