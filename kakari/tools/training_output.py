"""Decides which files `kakari train` writes, and writes them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kakari.compiler.driver import Grammar
from kakari.compiler.training.trainer import ModelsByTask, is_newly_trained
from kakari.loading import load_grammar
from kakari.runtime.errors import KakariError
from kakari.runtime.parser_file import write_parser
from kakari.runtime.storage.filesystem import write_atomically
from kakari.tools.parser_comparison import ParserVariant
from kakari.tools.training import embed_models, format_weights
from kakari.tools.training_validation import Baseline


@dataclass(frozen=True)
class TrainingTargets:
    """The files to write. None means that the output was not requested."""

    parser_path: str | None = None
    weights_path: Path | None = None
    model_paths: dict[str, Path] | None = None  # by model name


def plan_weight_targets(output: str) -> TrainingTargets:
    """Return the targets for fitted weights: `output` if it is a .kkr file, or else a parser as well."""
    if output.lower().endswith(".kkr"):
        return TrainingTargets(weights_path=Path(output))
    return TrainingTargets(output, Path(output).with_suffix(".weights.kkr"))


def find_model_paths(grammar: Grammar, model_names: Collection[str]) -> dict[str, Path]:
    """Return the `from` file of each model of `grammar` that training `model_names` (empty: all) fits.

    Raises:
        KakariError: `grammar` has no rule file that names a model file, or a name does not end in .kkm.
    """
    paths = {}
    for model_specs in grammar.pipeline.model_specs.values():
        for model_spec in model_specs:
            if source := model_spec.declaration.source:
                paths[model_spec.name] = Path(source.span.file).parent / source.text
    if not paths or not Path(grammar.root_path).is_file():
        raise KakariError(f'{grammar.root_path}: --save needs rule files with `model … from "FILE"`; use -o')
    if model_names:
        trained_names = {
            linked_model.spec.name for models in grammar.models.values() for linked_model in models
        }
        paths = {
            name: path for name, path in paths.items() if name in model_names or name not in trained_names
        }
    for path in paths.values():
        if path.suffix != ".kkm":
            raise KakariError(f"{path}: a model's file must end in .kkm")
    return paths


def load_baselines(grammar: Grammar, parser_path: str | None) -> list[Baseline]:
    """Return the parsers that training replaces: `grammar`, and any existing one at `parser_path`."""
    baselines = [Baseline("the current grammar", ParserVariant(grammar, grammar.models))]
    if parser_path and Path(parser_path).is_file():
        with suppress(KakariError):  # a file that is no usable parser has no accuracy to lose
            previous = load_grammar(parser_path)
            if previous.tagsets[0].name == grammar.tagsets[0].name:
                parser = ParserVariant(previous, previous.models)
                baselines.append(Baseline(f"the existing {parser_path}", parser))
    return baselines


def write_targets(parser: ParserVariant, targets: TrainingTargets) -> Iterator[str]:
    """Write the trained `parser` to `targets`, yielding a status line after each file."""
    if targets.parser_path:
        grammar = parser.grammar if parser.rule_weights else embed_models(parser.grammar, parser.models)
        write_parser(grammar.compiled_parser, targets.parser_path)
        yield f"Wrote {targets.parser_path}"
    if targets.weights_path:
        with write_atomically(targets.weights_path) as stream:
            stream.write(format_weights(parser.rule_weights).encode())
        yield f"Wrote {len(parser.rule_weights)} weights to {targets.weights_path}"
    if targets.model_paths is not None:
        yield from _write_models(parser.grammar, parser.models, targets.model_paths)


def _write_models(grammar: Grammar, models: ModelsByTask, paths: dict[str, Path]) -> Iterator[str]:
    """Write those of `models` that `grammar` does not have yet to their `paths`, yielding status lines."""
    for task_models in models.values():
        for linked_model in task_models:
            if not is_newly_trained(grammar, linked_model):
                continue
            name = linked_model.spec.name
            if name in paths:
                with write_atomically(paths[name]) as stream:
                    stream.write(linked_model.model.to_bytes())
                yield f"Wrote {paths[name]}"
            else:
                yield f'The model {name} has no `from "FILE"`, so --save leaves it out.'
