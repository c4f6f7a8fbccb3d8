"""Explicit JSON keys for report dataclasses, so that renaming a field cannot change an output format."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

_FIELD_NAME_BY_KEY: dict[type, dict[str, str]] = {}


def declare_json_keys[Record: type](keys: str) -> Callable[[Record], Record]:
    """Return a dataclass decorator. `keys` lists the JSON key of each field, in order, between spaces."""

    def register_keys(record_class: Record) -> Record:
        field_names = (field.name for field in fields(record_class))
        _FIELD_NAME_BY_KEY[record_class] = dict(zip(keys.split(), field_names, strict=True))
        return record_class

    return register_keys


def to_json_object(record: Any) -> dict[str, Any]:
    """Return the fields of `record` by their declared keys. Raises TypeError if its class declares none."""
    if type(record) not in _FIELD_NAME_BY_KEY:
        raise TypeError(f"{type(record).__name__} has no @declare_json_keys decorator")
    return {key: getattr(record, name) for key, name in _FIELD_NAME_BY_KEY[type(record)].items()}
