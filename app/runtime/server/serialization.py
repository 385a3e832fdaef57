"""Serializes return values where pydantic's defaults lose data or break the published schema.

Bytes become Base64, a `Decimal` with no declared type becomes a number, and NaN is an error.
"""

import base64
import dataclasses
import gc
import math
import re
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from operator import length_hint
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import (
    PydanticSerializationUnexpectedValue,
    core_schema,
    from_json,
    to_json,
)

from app.runtime.server.core_schemas import Node, compile_schema, iter_nodes, map_children
from app.runtime.wire.encoding import has_non_finite
from app.runtime.wire.errors import DefinitionError

_SCALAR_TYPES = frozenset({str, int, float, bool, type(None), date, datetime})
_PLAIN_TYPES = _SCALAR_TYPES | {dict, list, tuple}
_UNTYPED_NODES = frozenset({"any", "dict", "list", "str", "nullable"})
# Converting a Decimal such as 1E+999999 to an int would take seconds.
_MAX_INTEGER_DIGITS = 300
# A value that contains itself has endless levels, which can grow exponentially after the first few.
_MAX_PLAIN_DEPTH = 32
_UNCHECKED_DEPTH = 3
_MAX_LEVEL_SIZE = 5_000_000
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


class NonFiniteNumberError(DefinitionError):
    """A function returned a number that JSON cannot represent."""

    def __init__(self) -> None:
        super().__init__("The function returned a NaN or an infinity, which JSON cannot represent")


class TypedSerializer:
    """Serializes values of the type that the core schema `schema` describes."""

    def __init__(self, schema: Node) -> None:
        nodes = list(iter_nodes(schema))
        node_types = {node["type"] for node in nodes}
        self._is_untyped = "any" in node_types and node_types <= _UNTYPED_NODES
        self._is_text = node_types == {"str"}
        self._may_write_nan_as_null = any(map(_may_use_class_serializer, nodes))
        adapter = TypeAdapter(compile_schema(_rewrite_serializers(schema)))
        adapter.rebuild()  # Until then, its serializer is a proxy that costs time at each call.
        self._serializer = adapter.serializer

    def serialize(self, value: Any) -> bytes:
        """Raises `NonFiniteNumberError`, and pydantic's error if a field has the wrong type."""
        if self._is_untyped:
            return serialize_untyped(value)
        if self._is_text:
            return self._serializer.to_json(value)
        data = self._serializer.to_json(value, by_alias=True, warnings="error")
        if self._may_write_nan_as_null and self._has_nan_as_null(value, data):
            raise NonFiniteNumberError
        return _require_finite(data)

    def _has_nan_as_null(self, value: Any, data: bytes) -> bool:
        """The cheap tests come first."""
        has_suspect_null = b"null" in data and b"null" in self._serializer.to_json(value, exclude_none=True)
        return has_suspect_null and has_non_finite(self._serializer.to_python(value))


def serialize_untyped(value: Any) -> bytes:
    """Serialize a value that has no declared type. Raises `NonFiniteNumberError`."""
    return _require_finite(to_json(_normalize(value), by_alias=True, inf_nan_mode="constants"))


def encode_base64(data: Any) -> str:
    return base64.b64encode(bytes(data)).decode()


def is_binary(value: Any) -> bool:
    """Whether `value` is bytes or converts to them, as boto3's `Binary` does."""
    return isinstance(value, (bytearray, memoryview)) or hasattr(type(value), "__bytes__")


def _require_finite(data: bytes) -> bytes:
    """Return `data` unless it has the constant `NaN` or `Infinity`. Those words in a string are valid."""
    if _mentions_non_finite(data) and _mentions_non_finite(_JSON_STRING.sub(b"", data)):
        raise NonFiniteNumberError
    return data


def _mentions_non_finite(data: bytes) -> bool:
    # Not `in`, which first tries its operand as an integer, and so raises and discards an exception.
    return data.find(b"NaN") >= 0 or data.find(b"Infinity") >= 0


def _may_use_class_serializer(node: Node) -> bool:
    """Whether pydantic may serialize a model under `node` by its class, whose settings are not rewritten."""
    return "serialization" in node or bool((node.get("config") or {}).get("polymorphic_serialization"))


def _normalize(value: Any) -> Any:
    return value if _is_plain(value) else _convert(value)


def _is_plain(value: Any) -> bool:
    """Whether `value` needs no conversion. Much faster than `_convert`, as no Python code runs per item."""
    level = [value]
    for depth in range(_MAX_PLAIN_DEPTH):
        if not _PLAIN_TYPES.issuperset(map(type, level)):
            return False
        if depth > _UNCHECKED_DEPTH and sum(map(length_hint, level)) > _MAX_LEVEL_SIZE:
            return False
        level = gc.get_referents(*level)  # the items of every container in this level
        if not level:
            return True
    return False


def _convert(value: Any) -> Any:
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, Decimal):
        return _convert_decimal(value)
    if isinstance(value, Mapping):
        return {key: _convert(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset, deque, Iterator)):
        return [_convert(item) for item in value]
    if isinstance(value, BaseModel):
        return _convert_model(value)
    if dataclasses.is_dataclass(value):
        from pydantic.dataclasses import is_pydantic_dataclass

        if is_pydantic_dataclass(type(value)):
            return _convert_model(value)
        return {field.name: _convert(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return encode_base64(value) if is_binary(value) else value


def _convert_decimal(value: Decimal) -> int | float | str:
    """Return a number if one holds every digit. Clients read fractions as floats, so others stay strings."""
    if not value.is_finite():
        return math.nan
    if value == value.to_integral_value() and value.adjusted() < _MAX_INTEGER_DIGITS:
        return int(value)
    number = float(value)
    return number if Decimal(repr(number)) == value else str(value)


def _convert_model(value: Any) -> Any:
    cls: type = type(value)
    try:
        return from_json(_get_class_serializer(cls).serialize(value))
    except NonFiniteNumberError:
        return math.nan  # the outermost serializer raises; here pydantic could wrap the error


@lru_cache(maxsize=256)
def _get_class_serializer(cls: type) -> TypedSerializer:
    return TypedSerializer(TypeAdapter(cls).core_schema)


def _serialize_bytes(value: Any) -> str:
    if not isinstance(value, (bytes, bytearray)):
        raise PydanticSerializationUnexpectedValue("Expected bytes")  # a union then tries its next member
    return encode_base64(value)


def _rewrite_serializers(node: Node, config: Any = None) -> Node:
    """`config` is that of the enclosing model."""
    config = node.get("config", config) or {}
    copy = map_children(node, partial(_rewrite_serializers, config=config))
    if node.get("config") is not None:
        copy["config"] = config | {"ser_json_inf_nan": "constants"}
    # An author's serializer, and a dict's untyped keys, are left to pydantic.
    if "serialization" in node and "function" not in node["serialization"]:
        copy["serialization"] = node["serialization"]
    if node.get("keys_schema", {}).get("type") in ("any", "literal"):
        copy["keys_schema"] = node["keys_schema"]
    if "serialization" in node:
        return copy
    if node["type"] == "any":
        copy["serialization"] = core_schema.plain_serializer_function_ser_schema(_normalize)
    elif node["type"] == "bytes" and "ser_json_bytes" not in config:
        copy["serialization"] = core_schema.plain_serializer_function_ser_schema(_serialize_bytes)
    elif node["type"] == "literal":
        # pydantic checks a `Literal` when serializing only if it is one of several choices in a union.
        ref = copy.pop("ref", None)
        # With `use_enum_values`, the field holds an enum member's value.
        values = [value.value if isinstance(value, Enum) else value for value in node["expected"]]
        return core_schema.union_schema([copy, core_schema.literal_schema(values)], ref=ref)
    elif node["type"] in ("model-fields", "typed-dict") and config.get("extra_fields_behavior") == "allow":
        copy.setdefault("extras_schema", _rewrite_serializers(core_schema.any_schema()))
    return copy
