"""JSON in and out."""

from codecs import BOM_UTF8
from itertools import chain
from typing import Any

from pydantic_core import from_json, to_json

from app.runtime.wire.errors import INVALID_REQUEST, PARSE_ERROR, MCPError
from app.runtime.wire.limits import get_limits

Json = dict[str, Any]


class RawJson(bytes):
    """A top-level value of a result that is JSON already, so that a large one is serialised once."""


def encode(value: Any) -> bytes:
    return to_json(value, by_alias=True, inf_nan_mode="null")


def encode_result(result: Json, prefix: bytes = b"", suffix: bytes = b"") -> bytes:
    """`result` between `prefix` and `suffix`, in one join, because each copy of a large result takes time."""
    plain_members: Json = {}
    raw_parts: list[bytes] = []
    for key, value in result.items():
        if type(value) is RawJson:
            raw_parts += (b',"', key.encode(), b'":', value)
        else:
            plain_members[key] = value
    if raw_parts and not plain_members:
        raw_parts[0] = b'"'  # The first member has no comma before it.
    unclosed_object = memoryview(encode(plain_members))[:-1]
    return b"".join((prefix, unclosed_object, *raw_parts, b"}", suffix))


def decode_raw_values(result: Json) -> Json:
    """The result as plain data, for code that reads or stores it."""
    return {key: from_json(value) if type(value) is RawJson else value for key, value in result.items()}


def has_non_finite(data: Any) -> bool:
    """Whether plain data holds a NaN or an infinity, which JSON lacks."""
    with_constants = to_json(data, inf_nan_mode="constants", fallback=str)
    return with_constants != to_json(data, inf_nan_mode="null", fallback=str)


def omit_none(**fields: Any) -> Json:
    """Clients reject `null` for an unset field."""
    return {key: value for key, value in fields.items() if value is not None}


def parse(text: bytes) -> Any:
    """Parse a caller's JSON, within the limits."""
    limits = get_limits()
    if len(text) > limits.max_body_bytes:
        raise MCPError(INVALID_REQUEST, f"The body is over the size limit of {limits.max_body_bytes} bytes")
    try:
        value = from_json(text.removeprefix(BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            raise _build_depth_error() from None
        raise MCPError(PARSE_ERROR, f"The body is not valid JSON: {error}") from None
    # A short text with few containers cannot exceed any limit.
    is_short = len(text) <= min(limits.max_key_chars, limits.max_json_values)
    if not is_short or text.count(b"{") + text.count(b"[") > limits.max_json_depth:
        check_json_limits(value)
    return value


def check_json_limits(value: Any) -> None:
    """These bound the cost of validation, in which each error holds a copy of its path."""
    limits = get_limits()
    level = [value]
    value_count = 0
    for _ in range(limits.max_json_depth + 1):
        # The last level is usually the largest, and this test runs no Python code for its items.
        if {dict, list}.isdisjoint(map(type, level)):
            return
        objects = [item for item in level if type(item) is dict]
        arrays = [item for item in level if type(item) is list]
        value_count += sum(map(len, objects)) + sum(map(len, arrays))
        if value_count > limits.max_json_values:
            raise MCPError(INVALID_REQUEST, f"The JSON is over the limit of {limits.max_json_values} values")
        if max(map(len, set().union(*objects)), default=0) > limits.max_key_chars:
            message = f"A JSON key is over the limit of {limits.max_key_chars} characters"
            raise MCPError(INVALID_REQUEST, message)
        level = [*chain.from_iterable(map(dict.values, objects)), *chain.from_iterable(arrays)]
    raise _build_depth_error()


def _build_depth_error() -> MCPError:
    max_depth = get_limits().max_json_depth
    return MCPError(INVALID_REQUEST, f"The JSON is over the depth limit of {max_depth} levels")
