"""Flat arguments have a faster validator, which a caller must not be able to tell from the general one."""

from typing import Annotated, Literal

from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, StrictBool, StringConstraints

from tests.hardening.strategies import build_settings, encode_json, json_values, scalars
from tests.support.tools import create_echo_tool, serve_tool

ANNOTATIONS = [
    bool,
    float,
    int | None,
    str,
    StrictBool,
    Annotated[float, Field(strict=True, ge=0)],
    Annotated[str, StringConstraints(strip_whitespace=True, max_length=5)],
    Literal[1, "accept", None],
    list[float | None],
    list[list[str]],
]


def create_client_pair(annotation):
    def general(value: annotation, options: dict | None = None):
        return repr(value)

    return serve_tool(create_echo_tool(annotation)), serve_tool(general)


def test_flat_validator_agrees_with_the_general_one():
    pairs = [create_client_pair(annotation) for annotation in ANNOTATIONS]
    numeric_texts = st.text("01._e-+ nafi", max_size=6)

    @build_settings(100)
    @given(json_values | numeric_texts | st.lists(scalars | numeric_texts, max_size=3))
    def check_value(value):
        params = {"name": "tool", "arguments": {"value": value}}
        body = encode_json({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        for flat_client, general_client in pairs:
            assert flat_client.post(body).messages == general_client.post(body).messages

    check_value()
