"""The YAML front end: converts each key and value to a logical line of .kkr, for the same Lark grammar."""

import re
from collections.abc import Iterator
from itertools import groupby

from kakari.dsl.ast_nodes import SourceSpan
from kakari.dsl.diagnostics import (
    Diagnostic,
    GrammarError,
    describe_character,
    find_closest_match,
    make_grammar_error,
)
from kakari.dsl.keywords import (
    CLAUSE_SAMPLES,
    CLAUSES_BY_KIND,
    DECLARATION_SAMPLES,
    KEYWORD_ONLY_KINDS,
    KINDS_WITH_VALUE_AND_EXAMPLES,
    WORD_LIST_CLAUSES,
)
from kakari.dsl.parser.file_builder import RuleFileBuilder
from kakari.dsl.parser.line_parser import get_keyword, get_terminal_pattern
from kakari.dsl.parser.logical_lines import EXAMPLE_DELIMITERS, LogicalLine, get_delimiter_pattern, scan_line
from kakari.dsl.parser.source_map import SourceFragment, join_fragments
from kakari.dsl.parser.syntax_errors import STRING_LITERAL_REGEX
from kakari.dsl.parser.yaml_nodes import BLOCK_STYLES, QUOTE_VALUE_HINT, QUOTED_STYLES, YamlDocument, YamlNode
from kakari.dsl.quoting import quote_string

_KEYWORDS_WITH_TOKEN_TEST = ("match", "before", "after", "split", "join", "token", "word")
_BARE_WORD = re.compile(r"[^][\s(){}|;=<>'\"#,（）［］｛｝｜；＝＜＞＇「」『』‘’“”＂＃，、､]+|[^\w\s\"#＃]+")


def read_yaml(text: str, file_builder: RuleFileBuilder) -> list[str]:
    """Add the declarations in `text` to `file_builder`, and return the comments after the last."""
    document = YamlDocument(file_builder.path, text)
    file_builder.diagnostics += document.diagnostics
    reader = _YamlReader(document, file_builder)
    for key, value in reader.iterate_entries([item for root in document.roots for item in root.items]):
        if file_builder.has_too_many_errors:
            break
        try:
            reader.read_declaration(key, value)
        except GrammarError as error:
            file_builder.diagnostics += error.diagnostics
    return reader.pop_comments_above(len(document.lines) + 1)


class _YamlReader:
    """Converts the entries of `document` to logical lines for `file_builder`, in source order."""

    def __init__(self, document: YamlDocument, file_builder: RuleFileBuilder) -> None:
        self._document = document
        self._file_builder = file_builder
        self._pending_comments = document.collect_comments()
        self._last_consumed_line = 0

    def pop_comments_above(self, line_number: int) -> list[str]:
        """Remove and return the pending comments and blank lines before `line_number`."""
        comments = [
            self._pending_comments.pop(candidate)
            for candidate in range(self._last_consumed_line + 1, line_number)
            if candidate in self._pending_comments
        ]
        self._last_consumed_line = max(self._last_consumed_line, line_number - 1)
        return comments

    def iterate_entries(self, items: list[YamlNode]) -> Iterator[tuple[YamlNode, YamlNode]]:
        """Yield the keys and values in a mapping's `items`, reporting empty and duplicate keys."""
        line_by_name: dict[str, int] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            name = " ".join(key.text.split())
            span = self._document.get_span(key)
            if not name:
                message = "a keyword or a name is missing before `:`"
                self._file_builder.diagnostics.append(Diagnostic(span, message))
            elif name in line_by_name:
                message = f"`{name}` is a duplicate key, on line {line_by_name[name]} and line {span.line}"
                hint = "keep one key, with a list of values under it"
                self._file_builder.diagnostics.append(Diagnostic(span, message, hint))
            else:
                line_by_name[name] = span.line
                yield key, value

    # Declarations

    def read_declaration(self, key: YamlNode, value: YamlNode) -> None:
        """Add the declarations of the top-level entry `key: value`. Raises GrammarError."""
        kind = get_keyword(key.text)
        key_text = key.text.strip()
        is_block_kind = kind in CLAUSES_BY_KIND and kind not in KINDS_WITH_VALUE_AND_EXAMPLES
        if key_text in KEYWORD_ONLY_KINDS:
            for item in _get_items(value):
                header = self._start_line(key, item)
                self._append_literal(header, item, needs_quotes=key_text != "kakari")
                self._file_builder.add_declaration(header)
        elif kind not in DECLARATION_SAMPLES and len(key_text.split()) == 1:
            self._read_implicit_set(key, value)
        elif kind not in DECLARATION_SAMPLES:
            self._file_builder.add_declaration(self._start_line(key))  # reports the unknown keyword
        elif value.is_blank and (kind in KEYWORD_ONLY_KINDS or is_block_kind):
            self._file_builder.add_declaration(self._start_line(key))
        elif kind in ("set", "table") and value.kind == "mapping":
            self._read_source_declaration(key, value)
        elif kind == "table":
            raise self._document.make_structure_error(
                value, "a table needs its file", "table NAME: {from: FILE}"
            )
        elif is_block_kind or (kind in KINDS_WITH_VALUE_AND_EXAMPLES and _contains_mapping(value)):
            self._read_block(key, value, kind)
        else:
            header = self._start_line(key, separator=" = ")
            self._append_value(header, value, kind)
            self._file_builder.add_declaration(header)

    def _read_implicit_set(self, key: YamlNode, value: YamlNode) -> None:
        """Add `NAME: [WORD, WORD]`, a set without its keyword."""
        name = key.text.strip()
        span = self._document.get_span(key)
        if name in CLAUSE_SAMPLES:
            hint = f"indent this line under its rule; for a set of that name, write `set {name}:`"
            raise make_grammar_error(span, f"`{name}` belongs inside a declaration", hint)
        if closest := find_closest_match(name, KEYWORD_ONLY_KINDS):
            hint = f"did you mean `{closest}`? For a set of that name, write `set {name}:`"
            raise make_grammar_error(span, f"a declaration cannot begin with `{name}`", hint)
        if value.is_blank or _contains_mapping(value):
            hint = f"put its kind first, as in `attach {name}:`; a name alone takes a [list, of, words]"
            raise make_grammar_error(span, f"`{name}` does not say what it declares", hint)
        header = self._start_line(key, separator=" = ")
        header.fragments.insert(0, SourceFragment("set ", *key.start))
        self._append_value(header, value, "set")
        self._file_builder.add_declaration(header)

    def _read_source_declaration(self, key: YamlNode, value: YamlNode) -> None:
        """Add a set or a table whose `value` is `{from: FILE}`."""
        if [item.text for item in value.items[::2]] != ["from"]:
            raise self._document.make_structure_error(value, "`from` is the only key here", "from: FILE")
        header = self._start_line(key, separator=" from ")
        self._append_literal(header, value.items[1], needs_quotes=True)
        self._file_builder.add_declaration(header)

    def _read_block(self, key: YamlNode, body: YamlNode, kind: str) -> None:
        """Add a declaration of `kind` whose `body` is a mapping of clauses, or a list."""
        header = self._start_line(key)
        clause_lines: list[LogicalLine] = []
        for item in _get_items(body):
            if kind == "features":
                line = self._start_empty_line(item.start.line)
                self._append_value(line, item, kind, "feature")
                clause_lines.append(line)
                continue
            if item.kind != "mapping":
                raise self._document.make_structure_error(
                    item, f"each line of `{kind}` is a key and a value", f"{CLAUSES_BY_KIND[kind][0]}: …"
                )
            for clause_key, value in self.iterate_entries(item.items):
                try:
                    if clause_key.text == "value" and kind in KINDS_WITH_VALUE_AND_EXAMPLES:
                        header.fragments.append(SourceFragment(" = ", *clause_key.start))
                        self._append_value(header, value, kind)
                    else:
                        clause_lines += self._iterate_clause_lines(clause_key, value, kind)
                except GrammarError as error:
                    self._file_builder.diagnostics += error.diagnostics
        self._file_builder.add_declaration(header, clause_lines)

    def _iterate_clause_lines(self, key: YamlNode, value: YamlNode, kind: str) -> Iterator[LogicalLine]:
        """Yield the clauses of the entry `key: value` in a declaration of `kind`."""
        keyword = get_keyword(key.text)
        has_name = len(key.text.split()) > 1
        if keyword in WORD_LIST_CLAUSES and (has_name or keyword != "values"):
            # A list of single words is one clause; a list of lists, or of phrases, is several.
            is_clause_per_item = all(
                item.kind == "list" or (not item.style and not value.style and len(item.text.split()) > 1)
                for item in value.items
            )
        else:
            is_clause_per_item = not _is_token_test(value, keyword)
        separator = " = " if has_name and keyword in ("values", "set") else " "
        if value.kind == "list" and value.items and is_clause_per_item:
            for item in value.items:
                line = self._start_line(key, item, separator)
                self._append_value(line, item, kind, keyword)
                yield line
        else:
            line = self._start_line(key, separator=separator)
            self._append_value(line, value, kind, keyword)
            yield line

    # Logical lines

    def _start_empty_line(self, line_number: int) -> LogicalLine:
        """Return a logical line with the comments above and on `line_number`."""
        line = LogicalLine(comments=self.pop_comments_above(line_number))
        self._attach_trailing_comment(line, line_number)
        return line

    def _start_line(self, key: YamlNode, item: YamlNode | None = None, separator: str = " ") -> LogicalLine:
        """Return a logical line of `key` and `separator`, located at `item` of the key's list, if given."""
        line = self._start_empty_line((item or key).start.line)
        if item:
            position = key.start if key.start.line == item.start.line else item.start
            line.fragments.append(SourceFragment(key.text + separator, *position))
        else:
            line.fragments += self._document.split_fragments(key)
            line.fragments.append(SourceFragment(separator, *key.end))
        return line

    def _attach_trailing_comment(self, line: LogicalLine, line_number: int, inner_comment: str = "") -> None:
        """Attach `inner_comment`, from inside a string, and the YAML comment on `line_number` to `line`."""
        for comment in (inner_comment, self._pending_comments.pop(line_number, "").strip()):
            if not comment:
                continue
            if line.trailing_comment:  # only one can trail, so the earlier one moves above
                line.comments.append(line.trailing_comment)
            line.trailing_comment = comment

    def _append_fragments(
        self,
        line: LogicalLine,
        fragments: list[SourceFragment],
        *,
        is_continuation: bool = False,
        inner_comment: str = "",
    ) -> None:
        """Append the `fragments` of one physical line to `line`, after a break if `is_continuation`."""
        line_number = fragments[0].line
        comments = self.pop_comments_above(line_number)
        if is_continuation:
            line.add_line_break(comments)
        else:
            line.comments += filter(None, comments)
        line.fragments += fragments
        self._attach_trailing_comment(line, line_number, inner_comment)

    def _require_string(self, node: YamlNode) -> None:
        """Raise GrammarError unless `node` is a string without control characters."""
        if node.kind != "string":
            message = f"YAML reads this as a {node.kind}, not as text"
            raise make_grammar_error(self._document.get_span(node), message, QUOTE_VALUE_HINT)
        if node.style == '"' and (match := re.search("[\x00-\x08\x0b-\x1f]", node.text)):
            message = f"an escape here makes {describe_character(match[0])}"
            raise make_grammar_error(self._document.get_span(node), message, QUOTE_VALUE_HINT)

    def _append_literal(self, line: LogicalLine, node: YamlNode, *, needs_quotes: bool) -> None:
        """Append the string `node` to `line`, as a .kkr string literal if `needs_quotes`."""
        self._require_string(node)
        text = node.text.strip()
        if needs_quotes and text and not re.fullmatch(STRING_LITERAL_REGEX, text):
            text = quote_string(text)
        self._append_fragments(line, [SourceFragment(text, *node.start)])

    def _append_value(
        self, line: LogicalLine, node: YamlNode, kind: str, clause_keyword: str | None = None
    ) -> None:
        """Append `node` to `line`, a `clause_keyword` clause or else the header of a `kind` declaration."""
        keyword = clause_keyword or kind
        takes_word_list = keyword in WORD_LIST_CLAUSES or (not clause_keyword and kind in ("set", "scale"))
        if _is_token_test(node, keyword):
            text = self._document.get_line(node.start.line)[node.start.column - 1 : node.end.column - 1]
            self._append_fragments(line, [SourceFragment(text, *node.start)])
        elif node.kind == "list" and takes_word_list:
            self._append_words(line, node, is_scale=kind == "scale")
        else:
            self._append_text(line, node, get_delimiter_pattern(kind, clause_keyword))

    def _append_words(self, line: LogicalLine, word_list: YamlNode, *, is_scale: bool) -> None:
        """Append the items of `word_list` to `line`, separated by `<` if `is_scale`, else by spaces."""
        separator = ""
        for line_index, (_, items) in enumerate(groupby(word_list.items, lambda item: item.start.line)):
            fragments = []
            for item in items:
                fragments.append(SourceFragment(separator, *item.start))
                fragments += self._convert_word(item, is_scale=is_scale)
                separator = " < " if is_scale else " "
            self._append_fragments(line, fragments, is_continuation=line_index > 0)

    def _convert_word(self, word: YamlNode, *, is_scale: bool) -> list[SourceFragment]:
        """Return the .kkr text of `word`, an item of a word list or, if `is_scale`, of a scale."""
        self._require_string(word)
        # Double quotes mean what they do in .kkr: a literal word, never a name.
        if word.style == '"' or (word.style and not _BARE_WORD.fullmatch(word.text)):
            return [SourceFragment(quote_string(word.text), *word.start)]
        if is_scale and len(word.text.split()) == 1 and not get_terminal_pattern("NAME").fullmatch(word.text):
            # YAML does not split a list at full-width commas.
            return [SourceFragment(re.sub("[、，]", "<", word.text), *word.start)]
        return list(self._document.split_fragments(word))

    def _append_text(self, line: LogicalLine, node: YamlNode, delimiters: re.Pattern[str]) -> None:
        """Append the string `node` to `line` as .kkr text, whose comments `delimiters` finds."""
        self._require_string(node)
        text = node.text.strip()
        is_example = delimiters is EXAMPLE_DELIMITERS
        if not node.style and re.fullmatch("[“”＂‘’][^“”＂‘’]*[“”＂‘’]", text):
            raise make_grammar_error(
                SourceSpan(self._document.path, *node.start, 1),
                f"{describe_character(text[0])} is not a quotation mark in YAML",
                "use half-width 'single quotes'",
            )
        if node.style == '"' and not is_example and re.fullmatch(r"[^\w -~]+", text):
            self._append_literal(line, node, needs_quotes=True)  # `match: "、"` means that word
            return
        if not text:
            line.fragments.append(SourceFragment("", *node.start))
        is_continuation = False
        for line_number, group in groupby(self._document.split_fragments(node), lambda part: part.line):
            fragments = list(group)
            line_text = join_fragments(fragments)
            code, comment, _ = scan_line(line_text, delimiters)
            if comment and is_example and node.style in QUOTED_STYLES:
                raise make_grammar_error(
                    self._document.get_span(node), "an example cannot contain # after a space"
                )
            if node.style in BLOCK_STYLES and line_text.lstrip().startswith(("#", "＃")):
                self._pending_comments[line_number] = "#" + line_text.strip()[1:]
            elif code:
                fragments = _truncate_line(fragments, len(code))
                self._append_fragments(
                    line, fragments, is_continuation=is_continuation, inner_comment=comment
                )
                is_continuation = True


def _get_items(node: YamlNode) -> list[YamlNode]:
    """Return the items of the list `node`; any other node stands for a list of itself."""
    return node.items if node.kind == "list" else [node]


def _contains_mapping(node: YamlNode) -> bool:
    return node.kind == "mapping" or any(item.kind == "mapping" for item in node.items)


def _is_token_test(node: YamlNode, keyword: str) -> bool:
    """Return whether `node`, the value of `keyword`, is a token test that YAML has read as a list."""
    is_one_line_flow_list = node.kind == "list" and node.style == "[" and node.start.line == node.end.line
    return (
        keyword in _KEYWORDS_WITH_TOKEN_TEST
        and is_one_line_flow_list
        and len(node.items) <= 1
        and all(item.kind == "string" and not item.style for item in node.items)
    )


def _truncate_line(fragments: list[SourceFragment], length: int) -> list[SourceFragment]:
    """Return the first `length` characters of `fragments`, followed by a newline."""
    truncated = []
    for fragment in fragments:
        if length <= 0:
            break
        truncated.append(fragment._replace(text=fragment.text[:length]))
        length -= len(fragment.text)
    truncated[-1] = truncated[-1]._replace(text=truncated[-1].text + "\n")
    return truncated
