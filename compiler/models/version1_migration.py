"""Derives the replaced rules of version-1 models, which store only each rule's weight and digest.

Such a model reads the current definitions, and takes a rule with the same digest to be unedited.
"""

from collections.abc import Sequence
from dataclasses import replace

from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.lowering.rules import Rule
from kakari.compiler.models.declarations import get_soft_rules
from kakari.compiler.models.serialization import TrainedModel


def derive_replaced_rules(lowerer: Lowerer, task: str, models: Sequence[TrainedModel]) -> dict[str, Rule]:
    """Return by name the rules of `lowerer` that the version-1 `models` replace, with the stored weights.

    If a rule is not a feature, the model cannot observe its edits: once rewritten it counts as a new rule,
    and once disabled it is compensated.
    """
    weights = {name: weight for model in models for name, weight in model.rule_weights.items()}
    digests = {name: digest for model in models for name, digest in model.rule_digests.items()}
    feature_names = {name for model in models for name in model.binary_features}
    replaced_rules = {}
    for rule in get_soft_rules(lowerer, task):
        if rule.name not in weights:
            continue
        if rule.name in feature_names or rule.name not in digests:
            replaced_rules[rule.name] = replace(rule, weight=weights[rule.name])
        elif rule.digest == digests[rule.name]:
            replaced_rules[rule.name] = replace(rule, weight=weights[rule.name], ignores_disable=True)
    return replaced_rules
