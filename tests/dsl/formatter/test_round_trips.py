"""Seeded properties: printing and parsing are inverses, and no text crashes a front end."""

import random
import re
from pathlib import Path

import pytest
import yaml

from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import GrammarError, split_lines
from kakari.dsl.formatter.file_formatter import format_rule_file
from kakari.dsl.formatter.kkr_printer import format_node
from kakari.dsl.parser.entry_points import parse_expression, parse_pattern, parse_rule_file

SAMPLE = (Path(__file__).parents[1] / "sample.kkr").read_text("utf-8")
BUILT_IN_RULE_FILES = sorted((Path(__file__).parents[3] / "rules").rglob("*.kkr"))
NAMES = ["が", "first", "label", "set", "score", "before", "2級", "ー", "％", "_a1", "no", "from", "Ａ"]
TEXTS = ["、", "a b", '"', "\\", "\\d", "#", " # ", "'", "k: v", "and", "“", "[", "　", ""]
NOISE = [
    *" \t\n\n　#＃\"“”'()[]{}（）［］|!?*+=<>,、.:：-~^$/\\&%@0１aが\0\x85\u200b\ufeff",
    "when ",
    ": ",
    "\n  ",
]


def parse_valid_file(text, syntax="kkr"):
    rule_file, errors = parse_rule_file(f"rules.{syntax}", text)
    assert not errors, GrammarError(errors, {f"rules.{syntax}": text})
    return rule_file


def collect_comments(rule_file):
    nodes = [node for declaration in rule_file.declarations for node in (declaration, *declaration.clauses)]
    commented_nodes = [*nodes, *(node_or_break for node in nodes for node_or_break in node.line_breaks)]
    texts = [
        text
        for node_or_break in commented_nodes
        for text in (*node_or_break.comments, node_or_break.trailing_comment)
    ]
    return sorted(text.strip() for text in (*texts, *rule_file.closing_comments) if text)


class AstGenerator:
    """Generates random ASTs from `seed`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def make_tuple(self, make_item, min_count=1):
        return tuple(make_item() for _ in range(self.random.randint(min_count, 3)))

    def make_name(self):
        return ast_nodes.Name(self.pick(NAMES))

    def make_word(self):
        return self.pick([self.make_name(), ast_nodes.Text(self.pick(TEXTS))])

    def make_constraint(self):
        field = self.pick([None, self.make_name()])
        is_negated = self.pick([False, True])
        is_regex = bool(field) and self.pick([False, True])
        return ast_nodes.Constraint(field, self.make_tuple(self.make_word), is_negated, is_regex)

    def make_token_test(self):
        return ast_nodes.TokenTest(self.make_tuple(self.make_constraint, 0))

    def make_pattern(self, depth=3):
        def make_child():
            return self.make_pattern(depth - 1)

        leaves = [
            self.make_word,
            self.make_token_test,
            lambda: ast_nodes.Anchor(self.pick("^$/")),
            lambda: ast_nodes.Name("３"),
        ]
        branches = [
            lambda: ast_nodes.Concatenation(self.make_tuple(make_child, 2)),
            lambda: ast_nodes.Alternation(self.make_tuple(make_child, 2)),
            lambda: ast_nodes.Repeat(
                make_child(), *self.pick([(0, 1), (0, None), (1, None), (2, 2), (2, 4), (3, None)])
            ),
            lambda: ast_nodes.Negation(make_child()),
            lambda: ast_nodes.Capture(self.make_name(), make_child()),
        ]
        return self.pick(leaves + branches * 2 * (depth > 0))()

    def make_expression(self, depth=3, excluded_operator=""):
        def make_child(excluded_operator=""):
            return self.make_expression(depth - 1, excluded_operator)

        def make_receiver():
            return self.pick([None, make_child()])

        def make_argument():
            key = self.pick([None, self.make_name(), ast_nodes.Call(None, self.make_name(), ())])
            return ast_nodes.Argument(make_child(), key, key and self.pick([None, self.make_name()]))

        def make_binary():
            operators = ["or", "and", "=", "!=", "<", "<=", ">", ">=", "~", "+", "-", "*"]
            operator = self.pick([operator for operator in operators if operator != excluded_operator])
            return ast_nodes.Binary(operator, make_child(operator), make_child(operator))

        def make_range():
            return ast_nodes.Range(*self.pick([(2, 5), (-1, None), (None, 0)]))

        def make_item_list():
            return ast_nodes.ItemList(self.make_tuple(make_child))

        leaves = [
            self.make_word,
            self.make_token_test,
            make_range,
            lambda: ast_nodes.Number(self.pick([0, 2, -3, 0.5, 1e-7])),
        ]
        branches = [
            make_binary,
            make_binary,
            make_item_list,
            lambda: ast_nodes.Binary(
                self.pick(["in", "not in"]),
                make_child(),
                self.pick([self.make_name, make_range, make_item_list])(),
            ),
            lambda: ast_nodes.AttributeAccess(make_child(), self.make_name()),
            lambda: ast_nodes.Call(make_receiver(), self.make_name(), self.make_tuple(make_argument, 0)),
            lambda: ast_nodes.PatternTest(
                make_receiver(), self.pick(["has", "is"]), self.make_pattern(depth - 1)
            ),
            lambda: ast_nodes.Unary("not", make_child()),
            lambda: ast_nodes.Unary("-", ast_nodes.AttributeAccess(make_child(), self.make_name())),
            lambda: ast_nodes.Conditional(make_child(), make_child(), make_receiver()),
        ]
        return self.pick(leaves + branches * 2 * (depth > 0))()

    def make_clause(self):
        factories = [
            lambda: ast_nodes.SplitClause(weight=self.pick([None, -1.5]), pattern=self.make_pattern(2)),
            lambda: ast_nodes.JoinClause(pattern=self.make_pattern(1), condition=self.make_expression(1)),
            lambda: ast_nodes.WhenClause(self.make_expression(2)),
            lambda: ast_nodes.ExampleClause(self.pick(["*猫が / 鳴く", "a: 'b' \"c", "no", "“a”"])),
        ]
        return self.pick(factories)()

    def make_declaration(self, index):
        declared_name = ast_nodes.Name(self.pick(["規則", "a b", "k: v"]) + str(index))
        declaration_type, fields = self.pick(
            [
                (ast_nodes.SetDeclaration, {"words": self.make_tuple(self.make_word, 0)}),
                (ast_nodes.AttributeDeclaration, {"value": self.make_expression(2)}),
                (ast_nodes.ChunkDeclaration, {"clauses": self.make_tuple(self.make_clause, 0)}),
                (
                    ast_nodes.FeaturesDeclaration,
                    {"clauses": (ast_nodes.FeatureClause(self.make_tuple(self.make_expression)),)},
                ),
                (ast_nodes.DisableDeclaration, {}),
            ]
        )
        return declaration_type(declared_name, is_override=self.pick([False, False, True]), **fields)


def test_format_node_round_trips_expressions_and_patterns():
    for seed in range(1000):
        expression = AstGenerator(seed).make_expression()
        pattern = AstGenerator(seed).make_pattern()
        assert parse_expression(format_node(expression)) == expression, format_node(expression)
        assert parse_pattern(format_node(pattern)) == pattern, format_node(pattern)


@pytest.mark.parametrize("syntax", ["kkr", "yaml"])
def test_format_rule_file_round_trips_generated_files(syntax):
    for seed in range(150):
        generator = AstGenerator(seed)
        rule_file = ast_nodes.RuleFile(
            "generated", tuple(generator.make_declaration(index) for index in range(5))
        )
        text = format_rule_file(rule_file, syntax)
        assert parse_valid_file(text, syntax).declarations == rule_file.declarations
        assert format_rule_file(parse_valid_file(text, syntax), syntax) == text


def test_format_rule_file_preserves_sample_byte_for_byte():
    assert format_rule_file(parse_valid_file(SAMPLE), "kkr") == SAMPLE
    assert (
        format_rule_file(parse_valid_file(format_rule_file(parse_valid_file(SAMPLE), "yaml"), "yaml"), "kkr")
        == SAMPLE
    )


@pytest.mark.parametrize("path", BUILT_IN_RULE_FILES, ids=lambda path: path.name)
def test_format_rule_file_converts_built_in_files_to_yaml(path):
    rule_file = parse_valid_file(path.read_text("utf-8"))
    converted = parse_valid_file(format_rule_file(rule_file, "yaml"), "yaml")
    assert converted.declarations == rule_file.declarations
    assert collect_comments(converted) == collect_comments(rule_file)


def test_format_rule_file_quotes_words_for_other_yaml_readers():
    document = yaml.safe_load(format_rule_file(parse_valid_file(SAMPLE), "yaml"))
    assert document["set on"][:5] == ["no", "off", "010", "1:30", "null"]
    assert document["override class 同時 sets clause = A"]["counter"] == "*残念ながら / 行けない。"


@pytest.mark.parametrize("syntax", ["kkr", "yaml"])
@pytest.mark.parametrize("prefix", ["", "#\n#\n"])
def test_parse_rule_file_locates_each_name(syntax, prefix):
    text = prefix + format_rule_file(parse_valid_file(SAMPLE), syntax)
    names = [
        node
        for declaration in parse_valid_file(text, syntax).declarations
        for node in walk_ast(declaration)
        if type(node) is ast_nodes.Name
    ]
    assert len(names) > 100
    for name in names:
        line = split_lines(text)[name.span.line - 1]
        assert line[name.span.column - 1 :].lstrip("\"'").startswith(name.text), (name, name.span)


def mutate_text(text, rng):
    """Return `text` after one to three random edits."""
    for _ in range(rng.randint(1, 3)):
        lines = text.split("\n")
        start = rng.randrange(len(text))
        line = rng.randrange(len(lines))
        other_line_index = rng.randrange(len(lines))
        text = rng.choice(
            [
                text[:start] + rng.choice(NOISE) + text[start:],
                text[:start] + rng.choice(NOISE) + text[start + 1 :],
                text[:start] + text[start + rng.randint(1, 8) :],
                text[:start] + "  # note\n      " + text[start:],
                "\n".join([*lines[:line], lines[other_line_index], *lines[line:]]),
                "\n".join(lines[:line] + lines[line + 1 :]),
            ]
        )
    return text


@pytest.mark.parametrize("syntax", ["kkr", "yaml"])
@pytest.mark.parametrize("seeds", [range(400)])
def test_parse_rule_file_reports_errors_or_formats_after_mutation(syntax, seeds):
    original = format_rule_file(parse_valid_file(SAMPLE), syntax)
    outcomes = set()
    for seed in seeds:
        text = mutate_text(original, random.Random(seed))
        rule_file, errors = parse_rule_file(f"rules.{syntax}", text)
        outcomes.add(bool(errors))
        if errors:
            rendered = str(GrammarError(errors, {rule_file.path: text}))
            assert re.match(rf"rules\.{syntax}:\d+:\d+: error: ", rendered), (seed, rendered)
            assert all(error.span.line <= len(split_lines(text)) for error in errors), seed
            continue
        formatted = format_rule_file(rule_file, syntax)
        reparsed = parse_valid_file(formatted, syntax)
        assert collect_comments(reparsed) == collect_comments(rule_file), seed
        assert len(collect_comments(rule_file)) >= len(re.findall(r"(?m)^ *#|  # note$", text)) - 1, seed
        assert format_rule_file(reparsed, syntax) == formatted, seed
    assert outcomes == {False, True}
