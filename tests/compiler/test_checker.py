"""Several sets of declarations can be lowered into one graph."""

from kakari.compiler.checker import create_lowerer
from kakari.compiler.frontend.source_loader import SourceLoader, read_with_includes
from kakari.dsl.parser.entry_points import parse_expression
from tests.toy import TAGSET, compile_toy_grammar

RULES = "set nouns = a b\nattribute nominal = has(nouns)\nattribute verbal = has([V])\n"


def lower_attribute(lowerer, name):
    return lowerer.lower_predicate(parse_expression(name), lowerer.make_bunsetsu_scope())


def test_create_lowerer_shares_nodes_of_unchanged_declarations():
    grammar = compile_toy_grammar(RULES)
    loader = SourceLoader({"other.kkr": (TAGSET + RULES.replace("a b", "a c")).encode()})
    other, _, _ = create_lowerer(grammar.graph, "other.kkr", read_with_includes("other.kkr", loader), loader)
    assert lower_attribute(other, "verbal") is lower_attribute(grammar.lowerer, "verbal")
    assert lower_attribute(other, "nominal") is not lower_attribute(grammar.lowerer, "nominal")
