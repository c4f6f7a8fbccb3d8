"""Binds the trained features that the grammar now spells differently, after a rename or a reordering."""

from collections import Counter
from collections.abc import Mapping

from kakari.compiler.lowering.diagnostic_collector import AlreadyReportedError
from kakari.compiler.models.declarations import Feature, lower_feature
from kakari.compiler.models.reference_grammar import STORED_FILE_NAME, ReferenceGrammar
from kakari.dsl import ast_nodes
from kakari.dsl.ast_traversal import walk_ast
from kakari.dsl.diagnostics import GrammarError
from kakari.dsl.parser.entry_points import parse_expression


def lower_stored_feature(reference: ReferenceGrammar, name: str, task: str) -> Feature | None:
    """Lower the feature `name`, which is its formatted expression. Return None if `reference` cannot."""
    reference.lowerer.reset_budget()
    try:
        return lower_feature(reference.lowerer, parse_expression(name, STORED_FILE_NAME), task)
    except GrammarError, AlreadyReportedError:
        return None


def recover_feature(
    reference: ReferenceGrammar, name: str, declared_features: Mapping[str, Feature], task: str
) -> Feature | None:
    """Return the trained feature `name`, which is not in `declared_features`, unless the user deleted it.

    It is kept if it reads a stored definition that was renamed or removed, or if a declared feature has the
    same factors in any order.
    """
    feature = lower_stored_feature(reference, name, task)
    if feature is None or feature.expression is None:
        return None
    removed_names = {edit.name for edit in reference.edits if edit.change == "removed"}
    nodes = walk_ast(feature.expression)
    if any(isinstance(node, ast_nodes.Name) and node.text in removed_names for node in nodes):
        return feature
    factor_counts = Counter(factor.node for factor in feature.factors)
    is_declared = any(
        Counter(factor.node for factor in declared.factors) == factor_counts
        for declared in declared_features.values()
    )
    return feature if is_declared else None
