"""Reads CSV and TSV files."""

import csv
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice, pairwise

from kakari.runtime.errors import KakariError
from kakari.runtime.formats.input_stream import MAX_RECORD_BYTES, LineBlock
from kakari.runtime.formats.readers.csv_header import Row, find_header, select_text_column
from kakari.runtime.formats.readers.tabular import TextRows

_MAX_HEADER_LINES = 2000
_CODE_FENCE = "```"  # ends a table that was copied from Markdown


class _LineBuffer:
    """Iterates over the lines of blocks, including their LF.

    Consumed lines can be pushed back to `pending`.
    """

    def __init__(self, blocks: Iterator[LineBlock]) -> None:
        self.file_name = ""
        self.pending: deque[str] = deque()
        self.consumed: list[str] = []
        self.block_count = 0
        self._blocks = blocks

    def load_block(self) -> bool:
        """Append the lines of the next block to `pending`. Returns False at the end of the input."""
        if (block := next(self._blocks, None)) is None:
            return False
        self.file_name = block.file_name
        self.block_count += 1
        self.pending.extend([line + "\n" for line in block.decode_text().split("\n")[:-1]])
        return True

    def __iter__(self) -> Iterator[str]:
        while self.pending or self.load_block():
            line = self.pending.popleft()
            self.consumed.append(line)
            yield line


def _read_header(buffer: _LineBuffer, text_column: str | None) -> Row | None:
    """Load blocks into `buffer` until a header with `text_column` is found. Returns None for blank input."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_RECORD_BYTES))
    while True:
        is_complete = not buffer.load_block()
        lines = list(islice(buffer.pending, _MAX_HEADER_LINES))
        is_truncated = len(lines) == _MAX_HEADER_LINES
        if header := find_header(buffer.file_name, lines, text_column, is_complete or is_truncated):
            return header
        if is_truncated and any(line.strip() for line in buffer.pending):
            raise KakariError(
                f"{buffer.file_name}: there is no header in the first {_MAX_HEADER_LINES} lines"
            )
        if is_complete:
            return None


def _has_stray_quote(location: str, lines: list[str], cells: list[str] | None, header: Row) -> bool:
    """Whether the first of `lines` starts a cell with a literal quote, as most writers of TSV allow.

    `cells` is the result of reading `lines` as one quoted row, or None if that failed.
    """
    rows = [line.split(header.separator) for line in lines if line.strip()]
    is_full_row = [len(row) == len(header.cells) and bool(row[0].strip()) for row in rows]
    if header.separator != "\t":
        row_ids = [int(row[0]) for row in rows if row[0].isdecimal() and len(row[0]) < 10]
        is_numbered = len(row_ids) == len(rows) > 2 and all(
            next_row_id == row_id + 1 for row_id, next_row_id in pairwise(row_ids)
        )
        is_ambiguous = is_numbered and all(is_full_row)
    elif cells is None:
        if all(len(row) > 1 for row in rows[1:]):
            return True
        is_ambiguous = False
    else:
        is_ambiguous = any("\t" in cell and "\n" in cell for cell in cells) and any(is_full_row[1:])
        if is_ambiguous and all(is_full_row[1:]) and len(rows[0]) == len(header.cells):
            return True
    if cells is None:
        raise KakariError(
            f"{location}: a quoted cell in this row is not closed, or has text after it. "
            'Put the whole cell in double quotes, and write each quote inside it as ""'
        )
    if is_ambiguous:
        raise KakariError(
            f"{location}: a quote in this row joins {len(lines)} lines that look like separate rows. "
            'If it is part of the text, put the whole cell in double quotes and write it as ""'
        )
    return False


def _read_rows(buffer: _LineBuffer, header: Row) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row of `buffer`, starting with `header`."""
    for _ in range(header.line_index):
        buffer.pending.popleft()
    is_spaced = f"{header.separator} " in buffer.pending[0]
    line_number = header.line_index + 1
    lines = buffer.consumed
    while True:
        reader = csv.reader(buffer, delimiter=header.separator, strict=True, skipinitialspace=is_spaced)
        try:
            for cells in reader:
                if len(lines) > 1 and _has_stray_quote(
                    f"{buffer.file_name}:{line_number}", lines, cells, header
                ):
                    break
                yield line_number, cells
                line_number += len(lines)
                lines.clear()
            else:
                return
        except csv.Error:
            _has_stray_quote(f"{buffer.file_name}:{line_number}", lines, None, header)
        buffer.pending.extendleft(reversed(lines[1:]))
        yield line_number, lines[0].removesuffix("\n").split("\t")
        line_number += 1
        lines.clear()


def read_csv(blocks: Iterator[LineBlock], text_column: str | None) -> Iterator[TextRows]:
    """Yield the rows of the table in `blocks`: the text from `text_column`, the other cells as records."""
    buffer = _LineBuffer(blocks)
    if (header_row := _read_header(buffer, text_column)) is None:
        return
    table = _read_rows(buffer, header_row)
    line_number, header = next(table)
    names = [name.strip() for name in header]
    text_name = select_text_column(f"{buffer.file_name}:{line_number}", names, text_column)
    if duplicate_names := [name for name, count in Counter(names).items() if name and count > 1]:
        raise KakariError(f"{buffer.file_name}:{line_number}: two columns are named {duplicate_names[0]}")
    records: list[dict[str, str]] = []
    rows = TextRows(buffer.file_name, [], [], records)
    block_count = buffer.block_count
    for line_number, cells in table:
        if len(cells) == 1 and cells[0] == _CODE_FENCE:
            cells = []
        if len(cells) != len(names):
            if any(cell.strip() for cell in cells[len(names) :]):
                raise KakariError(
                    f"{buffer.file_name}:{line_number}: this row has {len(cells)} cells "
                    f"and the header {len(names)}. "
                    "Put a cell that holds the separator in double quotes"
                )
            cells += [""] * (len(names) - len(cells))
        if len(names) == 1 or cells != header:  # the header recurs where two tables were concatenated
            numbered_cells = enumerate(zip(names, cells, strict=False), 1)
            record = {
                name or f"column {column_number}": cell
                for column_number, (name, cell) in numbered_cells
                if name or cell
            }
            rows.line_numbers.append(line_number)
            rows.texts.append(record.pop(text_name))
            records.append(record)
        if records and (not buffer.pending or buffer.block_count > block_count):  # the next read may block
            yield rows
            records = []
            rows = TextRows(buffer.file_name, [], [], records)
            block_count = buffer.block_count
    if records:
        yield rows
