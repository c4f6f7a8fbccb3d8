"""Links the models of a grammar, each with the reference grammar that its file stores."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kakari.compiler.frontend.source_loader import SourceLoader
from kakari.compiler.lowering import rules
from kakari.compiler.lowering.lowerer import Lowerer
from kakari.compiler.models.declarations import ModelSpec, get_rule_type, make_rule_scope
from kakari.compiler.models.definitions import ReferenceDefinitions
from kakari.compiler.models.feature_recovery import lower_stored_feature
from kakari.compiler.models.linker import LinkedModel, link_model, lower_reference_features
from kakari.compiler.models.reference_grammar import ReferenceGrammar
from kakari.compiler.models.serialization import TrainedModel
from kakari.dsl import ast_nodes


class ReferenceLinker:
    """Links models to the grammar of `lowerer`. Models with equal definitions share a reference grammar."""

    def __init__(
        self, lowerer: Lowerer, loader: SourceLoader, source_declarations: Sequence[ast_nodes.Declaration]
    ) -> None:
        self._lowerer = lowerer
        self._loader = loader
        self._source_declarations = source_declarations
        self._references: dict[tuple[ReferenceDefinitions, type], ReferenceGrammar] = {}

    def link_model(
        self, model_spec: ModelSpec, model: TrainedModel, preceding_models: Sequence[LinkedModel]
    ) -> LinkedModel:
        """Bind the features of `model` as its definitions define them, if it has any.

        Raises:
            GrammarError: The definitions, or a feature that reads them, cannot be lowered.
        """
        lowerer = self._lowerer
        if model.definitions is None:
            return link_model(lowerer, model_spec, model, preceding_models)
        task = model_spec.task
        key = (model.definitions, get_rule_type(task))
        reference = self._references.pop(key, None) or ReferenceGrammar(
            model.definitions,
            task,
            lowerer,
            self._loader,
            self._source_declarations,
            model_spec.declaration.span,
        )
        with reference.lowerer.collect_errors(model_spec.declaration.span):
            for rule in reference.get_soft_rules().values():
                if rule.lowerer:  # lowered now, so that its errors are reported with the others
                    rule.lowerer.reset_budget()
                    rules.lower_firing_count(lowerer, rule, make_rule_scope(lowerer, task))
            features = lower_reference_features(lowerer, model_spec, model, reference, task)
        if reference.lowerer is not lowerer:
            reference.lowerer.diagnostics.raise_errors(self._loader)
        self._references[key] = reference
        self._report_lost_features(model_spec, model, reference, features.keys())
        return link_model(lowerer, replace(model_spec, features=features), model, preceding_models, reference)

    def _report_lost_features(
        self,
        model_spec: ModelSpec,
        model: TrainedModel,
        reference: ReferenceGrammar,
        bound_names: Collection[str],
    ) -> None:
        """Warn of the features of `model` outside `bound_names` that read a name that is not declared."""
        trained_names = [*(feature.name for feature in model.categorical_features), *model.binary_features]
        lost_names = [
            name
            for name in trained_names
            if name not in bound_names and not lower_stored_feature(reference, name, model_spec.task)
        ]
        if lost_names:
            self._lowerer.diagnostics.report_warning(
                model_spec.declaration.name.span,
                f"{len(lost_names)} of the features that the model {model_spec.name} was trained with read a "
                f"name that is no longer declared, and count as unknown; the first is `{lost_names[0]}`",
                "restore the name, or train the model again",
            )
