"""Converts a function's return value to content blocks."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from app.runtime.server.serialization import encode_base64, is_binary, serialize_untyped
from app.runtime.wire.encoding import Json
from app.runtime.wire.types import has_wire_field, is_content, to_wire

_has_wire_field: Callable[[type, str], bool] = lru_cache(maxsize=256)(has_wire_field)


def build_text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def to_text(value: Any) -> str:
    """Return a string unchanged, bytes as Base64 and anything else as JSON."""
    if isinstance(value, str):
        return value
    return encode_base64(value) if is_binary(value) else serialize_untyped(value).decode()


def build_content_blocks(value: Any) -> list[Json]:
    """Build a block for each item of a list of strings or content, and one block for any other value."""
    if value is None:
        return []
    if isinstance(value, str):
        return [build_text_block(value)]
    if is_content(type(value)):
        return [to_wire(value)]
    # Some hosts show only the first block, so a list of data stays together.
    if isinstance(value, (list, tuple)) and (_is_text_list(value) or _contains_content(value)):
        return [block for item in value for block in build_content_blocks(item)]
    return [build_text_block(to_text(value))]


def get_protocol_result(value: Any, field: str) -> Json | None:
    """Return `value` as plain data if it is an SDK result class, such as `CallToolResult`, with `field`."""
    return to_wire(value) if _has_wire_field(type(value), field) else None


def build_error_result(text: str) -> Json:
    return {"content": [build_text_block(text)], "isError": True}


def _is_text_list(items: Sequence[Any]) -> bool:
    return bool(items) and all(isinstance(item, str) for item in items)


def _contains_content(items: Sequence[Any]) -> bool:
    if any(map(is_content, set(map(type, items)))):
        return True
    return any(_contains_content(item) for item in items if isinstance(item, (list, tuple)))
