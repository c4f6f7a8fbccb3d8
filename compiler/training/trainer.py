"""Fits the models of a pipeline in order, each on the decisions that rules and earlier models leave."""

import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from kakari.compiler.driver import Grammar
from kakari.compiler.models.declarations import ModelSpec, get_soft_rules
from kakari.compiler.models.linker import LinkedModel, get_effective_rules, link_model
from kakari.compiler.models.reference_grammar import capture_definitions
from kakari.compiler.models.reference_linker import ReferenceLinker
from kakari.compiler.models.serialization import TrainedModel
from kakari.compiler.training import network_trainer
from kakari.compiler.training.calibration import fit_arc_temperature, fit_boundary_temperature
from kakari.compiler.training.feature_extraction import (
    NoTrainingInstancesError,
    TrainingExamples,
    build_untrained_model,
    extract_examples,
    merge_feature_values,
)
from kakari.compiler.training.training_corpus import TrainingCorpus, WeightedSentences
from kakari.runtime.errors import KakariError
from kakari.runtime.jit.array_types import Int32Array
from kakari.runtime.progress import ProgressCallback, ignore_progress

type ModelsByTask = dict[str, list[LinkedModel]]
# Gives an untrained model its architecture, constants and weights.
type Learner = Callable[
    [TrainedModel, TrainingExamples, ModelSpec, np.random.Generator, ProgressCallback], TrainedModel
]

_HELD_OUT_FRACTION = 0.03
_MAX_HELD_OUT_COUNT = 800
_MIN_HELD_OUT_COUNT = 30


def _fit_new_network(
    model: TrainedModel,
    examples: TrainingExamples,
    model_spec: ModelSpec,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> TrainedModel:
    """The Learner for `linear` and `network`."""
    parameters = network_trainer.initialize_parameters(
        model, model_spec.settings, examples.base_scores.shape[1], rng
    )
    return network_trainer.fit_network(model, parameters, examples, model_spec.settings, rng, report_progress)


def _load_learner(name: str) -> Learner:
    """Return the Learner called `name` in `model` declarations."""
    if name in ("linear", "network"):
        return _fit_new_network
    from kakari.compiler.training import tree_trainer  # imports scikit-learn, which is slow to load

    return tree_trainer.fit_gradient_trees if name == "gradient_trees" else tree_trainer.fit_boosted_trees


def _make_rng(seed: int, model_spec: ModelSpec) -> np.random.Generator:
    """Return a generator for `seed` and `model_spec` that does not depend on the other models."""
    return np.random.default_rng([seed, zlib.crc32(model_spec.name.encode())])


def _get_task_sentences(corpus: TrainingCorpus, model_spec: ModelSpec) -> WeightedSentences:
    return corpus.boundary_sentences if model_spec.task == "chunk" else corpus.arc_sentences


def fit_model(
    grammar: Grammar,
    model_spec: ModelSpec,
    preceding_models: Sequence[LinkedModel],
    corpus: TrainingCorpus,
    seed: int = 0,
    report_progress: ProgressCallback = ignore_progress,
    teachers: Sequence[LinkedModel] = (),
) -> LinkedModel:
    """Train `model_spec` on `corpus` to follow `preceding_models`, distilling from `teachers` if any."""
    rng = _make_rng(seed, model_spec)
    sentences = (
        corpus.get_distillation_sentences()
        if teachers and model_spec.task == "chunk"
        else _get_task_sentences(corpus, model_spec)
    )
    untrained_model = build_untrained_model(
        grammar, model_spec, preceding_models, sentences, rng, report_progress
    )
    examples = extract_examples(
        grammar, model_spec, preceding_models, untrained_model, sentences, report_progress, teachers
    )
    model = _load_learner(model_spec.learner)(
        untrained_model,
        examples,
        model_spec,
        rng,
        lambda description, fraction: report_progress(f"{model_spec.name}: {description}", fraction),
    )
    replaced_rules = [
        rule
        for rule in get_soft_rules(grammar.lowerer, model_spec.task)
        if rule.name in model_spec.replaced_rules
    ]
    model = replace(
        model,
        rule_weights={rule.name: rule.weight or 0 for rule in replaced_rules},
        definitions=capture_definitions(grammar.lowerer, grammar.loader, model_spec.task),
        metadata={
            **model.metadata,
            "learner": model_spec.learner,
            "settings": dict(model_spec.settings),
            "seed": seed,
            "decisions": len(examples.weights),
        },
    )
    linker = ReferenceLinker(grammar.lowerer, grammar.loader, grammar.parsed_sources.declarations)
    return linker.link_model(model_spec, model, preceding_models)


def is_newly_trained(grammar: Grammar, linked_model: LinkedModel) -> bool:
    """Return whether `linked_model` was fitted after `grammar` was compiled."""
    return all(
        linked_model.model is not pretrained.model for pretrained in grammar.models[linked_model.spec.task]
    )


def select_calibration_sentences(corpus: TrainingCorpus, seed: int) -> Int32Array:
    """Return the ids of the gold sentences that `fit_models` holds out; none if `corpus` is small."""
    gold_ids = corpus.get_gold_ids()
    held_out_count = min(int(len(gold_ids) * _HELD_OUT_FRACTION), _MAX_HELD_OUT_COUNT)
    return np.random.default_rng(seed).choice(
        gold_ids, held_out_count if held_out_count >= _MIN_HELD_OUT_COUNT else 0, replace=False
    )


def fit_models(
    grammar: Grammar,
    corpus: TrainingCorpus,
    seed: int = 0,
    report_progress: ProgressCallback = ignore_progress,
    model_names: Collection[str] = (),
) -> ModelsByTask:
    """Train the pipeline of `grammar` from scratch: all models, or `model_names` and the untrained ones.

    A few gold sentences of `corpus` are held out to calibrate the confidence of arcs and boundaries.

    Raises:
        KakariError: The pipeline has no models, or lacks one of `model_names`.
    """
    model_specs = [spec for task_specs in grammar.pipeline.model_specs.values() for spec in task_specs]
    if not model_specs:
        raise KakariError(
            f"{grammar.root_path}: its pipeline has no model to train. --weights fits the weights of rules."
        )
    known_names = [model_spec.name for model_spec in model_specs]
    for name in model_names:
        if name not in known_names:
            raise KakariError(f"the pipeline has no model {name}; it has {', '.join(known_names)}")
    held_out_ids = select_calibration_sentences(corpus, seed)
    training_corpus = corpus.select(held_out_ids, invert=True)
    fitted_teachers: dict[tuple[str, str], LinkedModel] = {}

    def fit_teacher(teacher_spec: ModelSpec) -> LinkedModel:
        key = (teacher_spec.task, teacher_spec.name)
        if key not in fitted_teachers:
            fitted_teachers[key] = fit_model(
                grammar, teacher_spec, [], training_corpus, seed, report_progress
            )
        return fitted_teachers[key]

    models: ModelsByTask = {task: [] for task in grammar.pipeline.model_specs}
    for model_spec in model_specs:
        task_models = models[model_spec.task]
        existing = {linked_model.spec.name: linked_model for linked_model in grammar.models[model_spec.task]}
        if model_names and model_spec.name not in model_names and model_spec.name in existing:
            task_models.append(replace(existing[model_spec.name], preceding_models=tuple(task_models)))
        else:
            teachers = [fit_teacher(teacher_spec) for teacher_spec in model_spec.teachers]
            task_models.append(
                fit_model(grammar, model_spec, task_models, training_corpus, seed, report_progress, teachers)
            )
    if len(held_out_ids):
        _calibrate_models(grammar, models, corpus.select(held_out_ids))
    return models


def _calibrate_models(grammar: Grammar, models: ModelsByTask, held_out: TrainingCorpus) -> None:
    """Fit on `held_out` the temperature of the last of `models` for each retrained task, in place."""
    for task in ("chunk", "attach"):
        if not any(is_newly_trained(grammar, linked_model) for linked_model in models[task]):
            continue
        if task == "chunk":
            gold = held_out.boundary_sentences.select_retokenized().batch
            temperature = fit_boundary_temperature(grammar, models[task], gold)
        else:
            temperature = fit_arc_temperature(
                grammar.build_parser(models=models), held_out.arc_sentences.batch
            )
        last_model = models[task][-1]
        models[task][-1] = replace(last_model, model=replace(last_model.model, temperature=temperature))


def has_trained_network(grammar: Grammar) -> bool:
    """Return whether `grammar` has a model that `fine_tune_models` can update."""
    task_models = grammar.models.values()
    return any(
        linked_model.model.architecture == "network" for models in task_models for linked_model in models
    )


def fine_tune_models(
    grammar: Grammar,
    corpus: TrainingCorpus,
    seed: int = 0,
    report_progress: ProgressCallback = ignore_progress,
) -> ModelsByTask:
    """Continue to train the networks of `grammar` on `corpus`. Forests are unchanged.

    Raises:
        KakariError: `grammar` has no trained network.
    """
    if not has_trained_network(grammar):
        raise KakariError(f"{grammar.root_path}: has no trained `network` or `linear` model to fine-tune")
    models: ModelsByTask = {task: [] for task in grammar.models}
    for task, pretrained_models in grammar.models.items():
        for pretrained in pretrained_models:
            models[task].append(
                _fine_tune_model(grammar, pretrained, models[task], corpus, seed, report_progress)
            )
    return models


def _fine_tune_model(
    grammar: Grammar,
    pretrained: LinkedModel,
    preceding_models: Sequence[LinkedModel],
    corpus: TrainingCorpus,
    seed: int,
    report_progress: ProgressCallback,
) -> LinkedModel:
    """Return `pretrained` with the new feature values of `corpus` added and its embeddings updated."""
    if pretrained.model.architecture != "network":
        return replace(pretrained, preceding_models=tuple(preceding_models))
    settings = {**pretrained.spec.settings, "min_count": 2, "epochs": 4}
    task = pretrained.spec.task
    base_rules = get_effective_rules(grammar.lowerer, task, grammar.models[task])
    model_spec = replace(pretrained.spec, settings=settings, base_rules=base_rules)
    rng = _make_rng(seed, model_spec)
    sentences = _get_task_sentences(corpus, model_spec)
    new_values = build_untrained_model(grammar, model_spec, preceding_models, sentences, rng, report_progress)
    extended_model = merge_feature_values(pretrained.model, new_values, np.iinfo(np.uint16).max)
    try:
        examples = extract_examples(
            grammar, model_spec, preceding_models, extended_model, sentences, report_progress
        )
    except NoTrainingInstancesError:
        return replace(pretrained, preceding_models=tuple(preceding_models))
    parameters = network_trainer.load_parameters(pretrained.model, extended_model)
    return link_model(
        grammar.lowerer,
        pretrained.spec,
        network_trainer.fit_network(
            extended_model,
            parameters,
            examples,
            settings,
            rng,
            report_progress,
            pretrained_model=pretrained.model,
        ),
        preceding_models,
        pretrained.reference,
    )
