import pytest

from kakari.dsl.ast_nodes import CLAUSE_TYPES, DECLARATION_TYPES
from kakari.dsl.keywords import CLAUSE_SAMPLES, DECLARATION_SAMPLES
from kakari.dsl.parser.ast_builder import AstBuilder
from kakari.dsl.parser.line_parser import load_line_parser
from kakari.dsl.parser.regex_parser import RegexBuilder, load_regex_parser


@pytest.mark.parametrize(
    ("load_parser", "builder_type"), [(load_line_parser, AstBuilder), (load_regex_parser, RegexBuilder)]
)
def test_builder_methods_match_grammar_aliases(load_parser, builder_type):
    aliases = {rule.alias for rule in load_parser().rules if rule.alias}
    assert aliases == {name for name in vars(builder_type) if name.startswith("build_")}


def test_node_types_cover_all_keywords():
    assert DECLARATION_TYPES.keys() == DECLARATION_SAMPLES.keys()
    assert CLAUSE_TYPES.keys() == {*CLAUSE_SAMPLES, "feature"}
