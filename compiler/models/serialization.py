"""A trained model, and the `.kkm` file that holds it. Features and their values are kept by name."""

import io
import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kakari.compiler.models.definitions import DEFINITION_KINDS, Definition, ReferenceDefinitions
from kakari.runtime.jit.array_types import Float32Array, Int32Array
from kakari.runtime.storage.archive import get_array, read_archive, report_damage, require, write_archive
from kakari.runtime.storage.manifest_schema import ManifestSchema
from kakari.runtime.structures.string_table import pack_strings, unpack_strings
from kakari.runtime.verification.constant_tables import (
    is_in_range,
    verify_forest,
    verify_network_header,
    verify_strings,
)
from kakari.runtime.vm import model_ops
from kakari.runtime.vm.bytecode import REGISTER_BITS

MODEL_FILE_KIND = "model"
MODEL_FORMAT_VERSION = 2  # version 1 has no reference definitions
_MAX_WEIGHT = 1e30  # scaling a larger one by the score unit would overflow float32


@dataclass(frozen=True)
class CategoricalFeature:
    """A non-binary feature. Row i of `values` has the value id i + 1; any other value has the id 0."""

    name: str
    is_string_factor: list[bool]  # by factor: whether its column indexes TrainedModel.strings
    values: Int32Array


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """The content of a `.kkm` file.

    runtime/vm/model_ops.py defines the layout of `constants`, and network_layout.py that of a network's
    `weights`.
    """

    architecture: str  # network or forest
    task: str  # chunk, attach or stream
    categorical_features: list[CategoricalFeature]
    binary_features: list[str]
    strings: list[str]
    constants: Int32Array
    embeddings: NDArray[np.int8]
    weights: Float32Array
    rule_weights: dict[str, int] = field(default_factory=dict)  # of the rules that it replaces
    rule_digests: dict[str, int] = field(default_factory=dict)  # of its enabled rules, in version 1
    temperature: float = 1.0  # the divisor of its scores that calibrates their probabilities
    metadata: dict[str, Any] = field(default_factory=dict)  # how it was fitted
    definitions: ReferenceDefinitions | None = None  # that it was trained beside; None in version 1

    def to_bytes(self) -> bytes:
        """Return the model as the content of a `.kkm` file."""
        manifest = _ModelManifest(
            self.architecture,
            self.task,
            [
                (feature.name, feature.is_string_factor, len(feature.values))
                for feature in self.categorical_features
            ],
            self.binary_features,
            self.rule_weights,
            self.rule_digests,
            self.temperature,
            self.metadata,
        )
        values = np.concatenate(
            [np.zeros(0, np.int32), *(feature.values.ravel() for feature in self.categorical_features)]
        )
        arrays = [values, *pack_strings(self.strings), self.constants, self.embeddings, self.weights]
        stream = io.BytesIO()
        named_arrays = dict(zip(_ARRAY_TYPES, arrays, strict=True))
        stored_manifest = _SCHEMA.encode(manifest)
        version = 1
        if self.definitions is not None:
            version = MODEL_FORMAT_VERSION
            stored_manifest["reference"], named_arrays["reference_data"] = _encode_definitions(
                self.definitions
            )
        write_archive(stream, MODEL_FILE_KIND, version, stored_manifest, named_arrays, compress=True)
        return stream.getvalue()


@dataclass(frozen=True)
class _ModelManifest:
    """The JSON manifest of a `.kkm` file, without `reference`. _SCHEMA has the stored keys."""

    architecture: str
    task: str
    categorical_features: list[tuple[str, list[bool], int]]  # (name, is_string_factor, value count)
    binary_features: list[str]
    rule_weights: dict[str, int]
    rule_digests: dict[str, int]
    temperature: float
    metadata: dict[str, Any]


@dataclass(frozen=True)
class _ReferenceManifest:
    """The key `reference` of version 2. The array `reference_data` holds the definitions' files in order."""

    definitions: list[tuple[str, str, str, float | None, bool, int]]  # as Definition, with the data's size
    mentioned: list[str]
    unread: list[tuple[str, str]]


_SCHEMA = ManifestSchema(
    {
        _ReferenceManifest: ["definitions", "mentioned", "unread"],
        _ModelManifest: [
            "form",
            "task",
            "valued",
            "truths",
            "rule_weights",
            "rule_digests",
            "temperature",
            "notes",
        ],
    }
)
_OPTIONAL_KEYS: dict[str, Any] = {"rule_digests": {}}
_ARRAY_TYPES = {
    "values": np.int32,
    "text_data": np.uint8,
    "text_offsets": np.int32,
    "constants": np.int32,
    "embeddings": np.int8,
    "weights": np.float32,
}


@lru_cache(maxsize=16)
def read_model(path: str, data: bytes) -> TrainedModel:
    """Decode and verify `data`, the content of the `.kkm` file at `path`."""
    stored_manifest, arrays = read_archive(path, MODEL_FILE_KIND, MODEL_FORMAT_VERSION, data)
    with report_damage(path):
        manifest = _SCHEMA.decode(_OPTIONAL_KEYS | stored_manifest, _ModelManifest)
        definitions = None
        if stored_manifest["version"] > 1:
            definitions = _decode_definitions(
                _SCHEMA.decode(stored_manifest.get("reference"), _ReferenceManifest),
                get_array(arrays, "reference_data", np.uint8).tobytes(),
            )
        arrays = {name: get_array(arrays, name, dtype) for name, dtype in _ARRAY_TYPES.items()}
        verify_strings(arrays["text_data"], arrays["text_offsets"], "texts")
        model = TrainedModel(
            architecture=manifest.architecture,
            task=manifest.task,
            categorical_features=_split_values(manifest, arrays["values"]),
            binary_features=manifest.binary_features,
            strings=unpack_strings(arrays["text_data"], arrays["text_offsets"]),
            constants=arrays["constants"],
            embeddings=arrays["embeddings"],
            weights=arrays["weights"],
            rule_weights=manifest.rule_weights,
            rule_digests=manifest.rule_digests,
            temperature=manifest.temperature,
            metadata=manifest.metadata,
            definitions=definitions,
        )
        _verify_model(model)
        return model


def _encode_definitions(reference: ReferenceDefinitions) -> tuple[Any, NDArray[np.uint8]]:
    """Return the manifest entry and the data array that store `reference`."""
    rows = [
        (item.kind, item.name, item.text, item.weight, item.is_disabled, len(item.data))
        for item in reference.definitions
    ]
    manifest = _ReferenceManifest(
        rows, sorted(reference.mentioned_names), sorted(reference.unread_declarations)
    )
    data = b"".join(definition.data for definition in reference.definitions)
    return _SCHEMA.encode(manifest), np.frombuffer(data, np.uint8)


def _decode_definitions(manifest: _ReferenceManifest, data: bytes) -> ReferenceDefinitions:
    """Invert `_encode_definitions`. The texts are parsed only when they differ from a grammar's."""
    definitions = []
    start = 0
    for kind, name, text, weight, is_disabled, byte_count in manifest.definitions:
        end = start + byte_count
        require(kind in DEFINITION_KINDS, f"the definition {name!r} has the unknown kind {kind!r}")
        require(start <= end <= len(data), f"the data of the definition {name!r} is out of bounds")
        definitions.append(Definition(kind, name, text, weight, is_disabled, data[start:end]))
        start = end
    require(
        len({definition.key for definition in definitions}) == len(definitions), "a name is defined twice"
    )
    return ReferenceDefinitions(tuple(definitions), frozenset(manifest.mentioned), frozenset(manifest.unread))


def _split_values(manifest: _ModelManifest, values: Int32Array) -> list[CategoricalFeature]:
    """Split the flat array `values` into the categorical features that `manifest` lists."""
    features = []
    start = 0
    for name, is_string_factor, value_count in manifest.categorical_features:
        end = start + value_count * len(is_string_factor)
        require(is_string_factor, f"the feature {name!r} has no factors")
        require(start <= end <= len(values), f"the values of the feature {name!r} are out of bounds")
        features.append(
            CategoricalFeature(
                name, is_string_factor, values[start:end].reshape(value_count, len(is_string_factor))
            )
        )
        start = end
    return features


def _verify_model(model: TrainedModel) -> None:
    """Verify that linking `model` gives safe bytecode. Raises VerificationError."""
    require(
        model.architecture in ("network", "forest"),
        f"the form {model.architecture!r} is neither network nor forest",
    )
    require(0 < model.temperature < math.inf, f"the temperature {model.temperature} is not a positive number")
    require(np.all(np.abs(model.weights) < _MAX_WEIGHT), "a weight is too large or not a number")
    require(
        all(abs(weight) < 1 << 31 for weight in model.rule_weights.values()), "a rule weight is too large"
    )
    require(model.rule_digests.keys() <= model.rule_weights.keys(), "a rule has a digest but no weight")
    if model.definitions is not None:
        rule_names = {item.name for item in model.definitions.definitions if item.weight is not None}
        require(model.rule_weights.keys() <= rule_names, "a replaced rule has no definition")
    require(isinstance(model.metadata.get("settings", {}), dict), "the training settings are not a mapping")
    for feature in model.categorical_features:
        require(
            is_in_range(feature.values[:, feature.is_string_factor], 0, len(model.strings)),
            f"the feature {feature.name!r} has a text index outside 0 to {len(model.strings) - 1}",
        )
    binary_operand_count = math.ceil(len(model.binary_features) / REGISTER_BITS)
    if model.architecture == "network":
        _verify_network(model, binary_operand_count)
    else:
        operand_count = verify_forest(model.constants, 0, len(model.weights))
        require(
            model.constants[model_ops.FOREST_LEAF_OFFSET] == 0, "the forest's leaves do not start at offset 0"
        )
        require(
            operand_count <= len(model.categorical_features) + binary_operand_count,
            f"the forest reads operand {operand_count - 1}, which no feature provides",
        )


def _verify_network(model: TrainedModel, binary_operand_count: int) -> None:
    """Verify that the arrays of `model` have the sizes that its header and features imply."""
    verify_network_header(model.constants, 0)
    header = model.constants[: model_ops.NETWORK_FIRST_ROWS].tolist()
    require(
        header[model_ops.NETWORK_CATEGORICAL_OPERANDS] == len(model.categorical_features)
        and header[model_ops.NETWORK_BINARY_OPERANDS] == binary_operand_count,
        "the network's operand counts do not match its features",
    )
    width = header[model_ops.NETWORK_WIDTH]
    hidden_width = header[model_ops.NETWORK_HIDDEN_WIDTH]
    output_count = header[model_ops.NETWORK_OUTPUT_COUNT]
    require(
        1 <= output_count <= model_ops.MAX_MODEL_OUTPUTS,
        f"the network has {output_count} outputs, not 1 to {model_ops.MAX_MODEL_OUTPUTS}",
    )
    weight_count = width + hidden_width * (width + 1) + output_count * ((hidden_width or width) + 1)
    require(
        len(model.weights) == weight_count,
        f"the network has {len(model.weights)} weights, not {weight_count}",
    )
    row_count = sum(len(feature.values) + 1 for feature in model.categorical_features) + len(
        model.binary_features
    )
    require(
        len(model.embeddings) % width == 0 and len(model.embeddings) >= row_count * width,
        f"the network has {len(model.embeddings)} embedding bytes, not {row_count} rows of {width}",
    )
    scale = model.metadata.get("scale")
    require(
        isinstance(scale, float) and 0 < scale < math.inf, f"the network's scale {scale!r} is not positive"
    )
