"""Lowers `TABLE(keys).column`, and rejects lookups whose result would be ambiguous or always missing."""

import re
from typing import NamedTuple

import numpy as np

from kakari.compiler.ir.node import Node
from kakari.compiler.lowering.context import LoweringContext
from kakari.compiler.lowering.table_columns import LexiconTable, TableColumn, fold_cell
from kakari.compiler.lowering.value_types import TypedValue, ValueKind
from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import format_suggestion, make_grammar_error
from kakari.runtime.jit.array_types import Int32Array

_FRACTION = re.compile(r"[+-]?\d*[.,]\d+")
_WORD_HEADER = re.compile(
    r"語|単語|語句|語彙|語彙素|見出し語?|表記|表層形?|原形|基本形|辞書形|(head)?word|lemma|surface|term|key"
)
_WORD_CLASS_HEADER = re.compile(r".*[語形]|[名動副助]詞|形容詞|noun|verb")
_ID_HEADER = re.compile(r"(.*[^a-z])?id|no\.?|#|index|.*番号|連番|通番|項番")
ID_CELL = re.compile(r"[A-Za-z]*[-_]?\d+(?:[-_.]\d+)*")


class _Index(NamedTuple):
    row: Node  # 1-based; 0 if no row has the keys
    # The 0-based rows that repeat the keys of an earlier row, and that earlier row for each.
    repeated_rows: Int32Array
    first_rows: Int32Array


def lower_lookup(
    context: LoweringContext,
    name: ast_nodes.Name,
    table: LexiconTable,
    keys: tuple[TypedValue, ...],
    column_name: ast_nodes.Name | None,
) -> TypedValue:
    """Lower a lookup of `keys` in the first columns of `table`, which is referred to as `name`.

    Returns the cell in `column_name` or, if that is None, whether any row has the keys.
    """

    def build_index() -> _Index:
        if context.lexicon.validates:
            _check_key_column(context, name, table, keys)
        return _build_index(context, table, keys)

    index = context.memo.compute_once(("row", name.text, keys), name, build_index)
    if column_name is None:
        return TypedValue(context.graph.make_nonzero(index.row), ValueKind.BOOLEAN)
    if column_name.text not in table.header:
        listing = f"its first row names these: {', '.join(table.header)}"
        hint = format_suggestion(column_name.text, table.header, listing)
        raise make_grammar_error(
            column_name.span, f"the table {name.text} has no column {column_name.text}", hint
        )
    column = table.get_column(table.header.index(column_name.text))

    def lower_cell() -> TypedValue:
        if context.lexicon.validates:
            _check_result_column(context, name, table, len(keys), column_name)
            _check_repeated_keys(context, name, table, len(keys), index, column)
        numbers = None if column.has_codes else column.numbers
        value_by_text = context.lexicon.intern_strings(column.texts) if numbers is None else numbers
        values = value_by_text[column.text_indices]
        node = context.graph.make_lookup([index.row], np.arange(1, len(values) + 1, dtype=np.int32), values)
        if numbers is None:
            return TypedValue(node, ValueKind.TEXT, table_columns=(column,))
        return TypedValue(node, ValueKind.NUMBER)

    return context.memo.compute_once(("cell", name.text, index.row, column_name.text), name, lower_cell)


def _get_key_values(
    context: LoweringContext, column: TableColumn, key: TypedValue
) -> tuple[Int32Array, Int32Array]:
    """Return the value of `key` that matches each of `column.texts`: as written, and normalized."""
    if key.kind == ValueKind.ORDINAL:
        ordinals = {text: ordinal for ordinal, text in enumerate(["", *key.scale_values])}
        # Cells that are not in the scale stay distinct, so that they do not count as repeated keys.
        values = np.array([ordinals.get(text, -index) for index, text in enumerate(column.texts)], np.int32)
        return values, values
    if key.kind not in (ValueKind.NUMBER, ValueKind.BOOLEAN):
        return context.lexicon.intern_key_column(column)
    if (text := column.first_non_number) is not None:
        hint = "scale fractions up, such as to percentages" if _FRACTION.fullmatch(text) else ""
        span = ast_nodes.SourceSpan(column.path, column.find_line(text), 0, 0)
        raise make_grammar_error(span, f"{text} is not an integer of up to 9 digits", hint)
    values = np.zeros(1, np.int32) if column.numbers is None else column.numbers
    return values, values


def _build_index(context: LoweringContext, table: LexiconTable, keys: tuple[TypedValue, ...]) -> _Index:
    """Lower the hash lookup from `keys` to the first row of `table` that has them."""
    original_keys = []
    normalized_keys = []
    for column_index, key in enumerate(keys):
        column = table.get_column(column_index)
        original, normalized = _get_key_values(context, column, key)
        original_keys.append(original[column.text_indices])
        normalized_keys.append(normalized[column.text_indices])
    entries = np.column_stack(original_keys)
    rows = np.arange(len(table.lines), dtype=np.int32)
    # Each key column may match as written or normalized, so an entry is added for each combination.
    for column_index, normalized in enumerate(normalized_keys):
        differs = entries[:, column_index] != normalized[rows]
        variants = entries[differs]
        variants[:, column_index] = normalized[rows[differs]]
        entries = np.concatenate([entries, variants])
        rows = np.concatenate([rows, rows[differs]])
    order = np.argsort(rows, kind="stable")
    row = context.graph.make_lookup([key.node for key in keys], entries[order], rows[order] + 1)
    return _Index(row, *find_repeated_rows(normalized_keys))


def find_repeated_rows(key_columns: list[Int32Array]) -> tuple[Int32Array, Int32Array]:
    """Return the rows that repeat an earlier row in all `key_columns`, and the first such row for each."""
    order = np.lexsort(key_columns).astype(np.int32)
    entries = np.column_stack(key_columns)[order]
    is_repeat = np.zeros(len(order), bool)
    is_repeat[1:] = (entries[1:] == entries[:-1]).all(axis=1)
    first_rows = order[~is_repeat][np.cumsum(~is_repeat) - 1]
    return order[is_repeat], first_rows[is_repeat]


def _has_longer_lookup(context: LoweringContext, name: ast_nodes.Name, key_count: int) -> bool:
    """Whether some declaration searches the table `name` by more than `key_count` columns."""
    # Such a lookup is most likely in the same file.
    declarations = sorted(
        context.resolved.declarations.values(),
        key=lambda declaration: declaration.span.file != name.span.file,
    )
    return any(
        isinstance(node, ast_nodes.Call) and node.function == name and len(node.arguments) > key_count
        for declaration in declarations
        for node in walk_ast(declaration)
    )


def _check_repeated_keys(
    context: LoweringContext,
    name: ast_nodes.Name,
    table: LexiconTable,
    key_count: int,
    index: _Index,
    column: TableColumn,
) -> None:
    """Reject rows of `table` that agree in the first `key_count` columns but differ in `column`.

    A lookup by a prefix of a longer key is allowed, and returns the first row.
    """
    values = column.text_indices
    if column.numbers is not None and not column.has_codes:
        values = column.numbers[values]
    conflicts = np.flatnonzero(values[index.repeated_rows] != values[index.first_rows])
    if not len(conflicts) or table.header.index(column.name) < key_count:
        return
    if _has_longer_lookup(context, name, key_count):
        return
    earliest = conflicts[np.argmin(index.repeated_rows[conflicts])]
    row = int(index.repeated_rows[earliest])
    first_row = int(index.first_rows[earliest])
    key = ", ".join(
        table.get_column(column_index).get_cell(row) or "(empty)" for column_index in range(key_count)
    )
    message = (
        f"the key {key} is repeated: its {column.name} is {column.get_cell(row) or 'empty'} here, "
        f"but {column.get_cell(first_row) or 'empty'} on line {table.lines[first_row]}"
    )
    if len(conflicts) > 1:
        message += f" ({len(conflicts):,} rows conflict in all)"
    hint = (
        f"keep one row for each key, or look up by more columns; the key is in the first "
        f"{'column' if key_count == 1 else f'{key_count} columns'}: {', '.join(table.header[:key_count])}"
    )
    raise make_grammar_error(ast_nodes.SourceSpan(table.path, int(table.lines[row]), 0, 0), message, hint)


def find_columns_read(context: LoweringContext, table_name: str) -> set[str]:
    """Return the names of the columns of the table `table_name` that any declaration reads."""
    return {
        node.name.text
        for declaration in context.resolved.declarations.values()
        for node in walk_ast(declaration)
        if isinstance(node, ast_nodes.AttributeAccess)
        and isinstance(node.base, ast_nodes.Call)
        and node.base.function.text == table_name
    }


def _check_result_column(
    context: LoweringContext,
    name: ast_nodes.Name,
    table: LexiconTable,
    key_count: int,
    column_name: ast_nodes.Name,
) -> None:
    """Reject `table` if only key columns such as `column_name` are read: its columns must be out of order."""
    key_names = table.header[:key_count]
    if column_name.text not in key_names or key_count == len(table.header):
        return
    if find_columns_read(context, name.text).issubset(key_names) and not _WORD_HEADER.fullmatch(
        fold_cell(column_name.text)
    ):
        raise make_grammar_error(
            ast_nodes.SourceSpan(table.path, table.header_line, 0, 0),
            f"{name.text}(…).{column_name.text}, at {name.span.file}:{name.span.line}, reads the column that "
            "it searches, since a table's key is in its first columns",
            f"move the key column, perhaps {table.header[key_count]}, to the front",
        )


def _check_key_column(
    context: LoweringContext, name: ast_nodes.Name, table: LexiconTable, keys: tuple[TypedValue, ...]
) -> None:
    """Reject a lookup by a word if the first column of `table` holds row IDs, or another holds the words."""
    key = keys[0]
    is_word = key.kind == ValueKind.TEXT and key.column in ("", "surface", "lemma") and not key.table_columns
    first_name = fold_cell(table.header[0])
    other_names = table.header[len(keys) :]
    if not is_word or key.possible_texts or not other_names or _WORD_HEADER.fullmatch(first_name):
        return
    identifiers = table.get_column(0).texts[1:]
    has_ids = bool(identifiers and _ID_HEADER.fullmatch(first_name)) and all(
        map(ID_CELL.fullmatch, identifiers)
    )
    word_names = [other for other in other_names if _WORD_HEADER.fullmatch(fold_cell(other))]
    if _WORD_CLASS_HEADER.fullmatch(first_name) or not (has_ids or (word_names and len(keys) == 1)):
        return
    columns_read = find_columns_read(context, name.text)
    # A column that is read is a result, as in a table from abbreviations to words.
    candidates = [other for other in word_names or other_names if other not in columns_read]
    if candidates:
        raise make_grammar_error(
            ast_nodes.SourceSpan(table.path, table.header_line, 0, 0),
            f"{name.text}(…), at {name.span.file}:{name.span.line}, looks for a word in the first column, "
            f"{table.header[0]}, but the words seem to be in the column {candidates[0]}",
            f"move the key column to the front or, if {table.header[0]} is the key, rename it to `key`",
        )
