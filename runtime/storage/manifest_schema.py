"""Converts between dataclasses and JSON manifests whose keys do not depend on Python field names."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import msgspec

from kakari.runtime.storage.archive import VerificationError

_get_field_types = cache(get_type_hints)


class ManifestSchema:
    """`keys_by_class` lists, for each stored dataclass, the JSON key of each field in declaration order."""

    def __init__(self, keys_by_class: Mapping[type, Sequence[str]]) -> None:
        self._field_names = {
            stored_class: dict(zip(keys, (field.name for field in fields(stored_class)), strict=True))
            for stored_class, keys in keys_by_class.items()
        }

    def encode(self, value: Any) -> Any:
        """Return `value` with each dataclass replaced by a dict with the stored keys."""
        if field_names := self._field_names.get(type(value)):
            return {key: self.encode(getattr(value, name)) for key, name in field_names.items()}
        if isinstance(value, dict):
            return {key: self.encode(item) for key, item in value.items()}
        return [self.encode(item) for item in value] if isinstance(value, list) else value

    def decode[Manifest](self, data: Any, manifest_class: type[Manifest]) -> Manifest:
        """Return `data` as a `manifest_class`. Raises VerificationError for a missing key or a wrong type."""
        try:
            msgspec.json.encode(data)  # rejects unpaired surrogates, which no file or kernel can encode
            return msgspec.convert(self._rename_keys(data, manifest_class), manifest_class)
        except (msgspec.ValidationError, RecursionError, UnicodeError) as error:
            raise VerificationError(f"invalid manifest: {error}") from error

    def _rename_keys(self, data: Any, annotation: Any) -> Any:
        """Replace stored keys by field names. Data of the wrong type is left for msgspec to report."""
        origin = get_origin(annotation)
        arguments = get_args(annotation)
        if origin is UnionType:
            return self._rename_keys(data, arguments[0])
        if isinstance(data, dict) and annotation in self._field_names:
            field_types = _get_field_types(annotation)
            return {
                name: self._rename_keys(data[key], field_types[name])
                for key, name in self._field_names[annotation].items()
                if key in data
            }
        if arguments and arguments[-1] in self._field_names:
            if origin is list and isinstance(data, list):
                return [self._rename_keys(item, arguments[0]) for item in data]
            if origin is dict and isinstance(data, dict):
                return {key: self._rename_keys(item, arguments[1]) for key, item in data.items()}
        return data
