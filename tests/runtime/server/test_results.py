"""Return values that pydantic's defaults would lose, or send against the output schema."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from boto3.dynamodb.types import Binary
from pydantic import (
    AfterValidator,
    AnyUrl,
    AwareDatetime,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializeAsAny,
)

from app.runtime import Image
from tests.support.tools import create_constant_tool, serve_tool


class Untyped(BaseModel):
    item: Any


class Open(BaseModel, extra="allow"):
    pass


@dataclass
class UntypedClass:
    item: Any


def call_returning(annotation, value, **options):
    return serve_tool(create_constant_tool(annotation, value), **options).call("tool")


def call_with_untyped_item(item):
    """Call one tool for each way to return {"item": item} with no type for `item`."""
    return [
        call_returning(Any, {"item": item}),
        call_returning(dict, {"item": item}),
        call_returning(dict[str, Any], {"item": item}),
        call_returning(Untyped, Untyped(item=item)),
        call_returning(Any, Untyped(item=item)),
        call_returning(Open, Open(item=item)),
        call_returning(UntypedClass, UntypedClass(item)),
        call_returning(Any, UntypedClass(item)),
        call_returning(Any, {"item": item}, output_schema={"type": "object"}),
    ]


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (Decimal("3"), "3"),
        (Decimal("19.90"), "19.9"),
        (Decimal("1E+3"), "1000"),
        (Decimal("9" * 38), "9" * 38),
        (Decimal("0." + "1" * 38), '"0.' + "1" * 38 + '"'),
        (Decimal("1E+999999"), '"1E+999999"'),
        ([{"sizes": {Decimal("2")}}], '[{"sizes":[2]}]'),
        (b"\xff\xfe", '"//4="'),
        (b"text", '"dGV4dA=="'),
        ([Binary(b"\xff")], '["/w=="]'),
        (["NaN", None, "3"], '["NaN",null,"3"]'),
    ],
)
def test_untyped_value_is_serialized_without_loss(item, expected):
    for reply in call_with_untyped_item(item):
        assert reply.text == f'{{"item":{expected}}}'
        assert reply.result.get("structuredContent") in (None, json.loads(reply.text))


class Reading(BaseModel):
    value: float


@pytest.mark.parametrize("item", [math.nan, [{"a": -math.inf}], Decimal("NaN"), Reading(value=math.nan)])
def test_untyped_non_finite_number_is_an_error(item):
    for reply in call_with_untyped_item(item):
        assert "NaN or an infinity" in reply.tool_error


class QuotedReading(Reading, ser_json_inf_nan="strings"):
    pass


class Sensor(BaseModel, polymorphic_serialization=True):
    pass


class Thermometer(Sensor):
    value: float


class Bound(float, Enum):
    NONE = math.inf


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list[Reading | None], [None, Reading(value=math.nan)]),
        (QuotedReading, QuotedReading(value=math.inf)),
        (Sensor, Thermometer(value=math.nan)),
        (Bound, Bound.NONE),
        (Iterable[float], [math.nan]),
        (SerializeAsAny[Reading], Reading(value=math.nan)),
        (Annotated[int, PlainSerializer(lambda _: Reading(value=math.nan))], 1),
    ],
)
def test_typed_non_finite_number_is_an_error(annotation, value):
    assert "NaN or an infinity" in call_returning(annotation, value).tool_error


@pytest.mark.parametrize("text", ["NaN", 'a "NaN', "-Infinity\\", '\\",NaN,"'])
def test_non_finite_word_in_a_string_is_kept(text):
    reply = call_returning(tuple[str, float, str], (text, 1.5, text))
    assert reply.result["structuredContent"] == {"result": [text, 1.5, text]}


def test_value_that_contains_itself_is_an_error():
    value = []
    value += [value, value]
    assert call_returning(Any, {"value": value}).tool_error.startswith("Internal error")


class File(BaseModel):
    data: Annotated[bytes, Field(max_length=2)]


class HexFile(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex")
    data: bytes


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (bytes, b"\xff", '"/w=="'),
        (Any, b"\xff", "/w=="),
        (list[bytes | str], [b"\xff", "text"], '["/w==","text"]'),
        (File, File(data=b"\xff\xfe"), '{"data":"//4="}'),
        (Any, [File(data=b"\xff")], '[{"data":"/w=="}]'),
        (HexFile, HexFile(data=b"\xff"), '{"data":"ff"}'),
        (Base64Bytes, b"/w==", '"/w=="'),
        (dict[str, Decimal], {"price": Decimal("1.50")}, '{"price":"1.50"}'),
    ],
)
def test_typed_bytes_are_base64_and_typed_decimals_are_strings(annotation, value, expected):
    assert call_returning(annotation, value).text == expected


@pytest.mark.parametrize(
    ("value", "block_count"),
    [
        ([{"id": 1}, {"id": 2}], 1),
        ((1, 2), 1),
        ([["a"], ["b"]], 1),
        (["a", "b"], 2),
        ([{}, [Image(data=b"")]], 2),
    ],
)
def test_unannotated_list_of_data_is_one_block(value, block_count):
    assert len(call_returning(Any, value).result["content"]) == block_count


@pytest.mark.parametrize(
    ("annotation", "value", "text", "published_format"),
    [
        (datetime, datetime(2027, 1, 5, 9, 30), "2027-01-05T09:30:00", None),
        (time, time(9, 30), "09:30:00", None),
        (timedelta, timedelta(seconds=90.5), "PT1M30.5S", None),
        (AnyUrl, "https://example.com/?q=a|b", "https://example.com/?q=a|b", None),
        (AwareDatetime, "2027-01-05T09:30:00Z", "2027-01-05T09:30:00Z", "date-time"),
        (date, date(2027, 1, 5), "2027-01-05", "date"),
    ],
)
def test_format_is_published_only_if_every_value_fits_it(annotation, value, text, published_format):
    client = serve_tool(create_constant_tool(annotation, value))
    assert client.call("tool").result["structuredContent"] == {"result": text}
    assert client.tools()["tool"]["outputSchema"]["properties"]["result"].get("format") == published_format


def test_handwritten_output_format_is_enforced():
    schema = {"type": "object", "properties": {"at": {"type": "string", "format": "date-time"}}}
    assert call_returning(Any, {"at": "2027-01-05T09:30:00Z"}, output_schema=schema).text
    assert call_returning(Any, {"at": datetime(2027, 1, 5)}, output_schema=schema).tool_error


def test_unannotated_serializer_publishes_no_type():
    client = serve_tool(create_constant_tool(Annotated[int, PlainSerializer(lambda value: [value])], 1))
    assert client.tools()["tool"]["outputSchema"]["properties"]["result"] == {}
    assert client.call("tool").text == "[1]"


@pytest.mark.parametrize(
    ("annotation", "valid", "invalid"),
    [
        (Annotated[int, Field(ge=0)], 0, -1),
        (Annotated[float, Field(lt=1)] | None, None, 1.0),
        (Annotated[int, AfterValidator(abs), Field(le=5)], 5, 6),
        (Annotated[str, Field(pattern="^a")], "ab", "ba"),
        (Annotated[list[int], Field(min_length=1)], [1], []),
        (dict[str, Annotated[str, Field(max_length=1)]], {"a": "b"}, {"a": "bc"}),
        (tuple[int, Annotated[int, Field(gt=0)]], (0, 1), (1, 0)),
        (Literal["open", "closed"], "open", "lost"),
        (Literal[1] | None, 1, 2),
        (int, 1, "one"),
    ],
)
def test_model_mutated_against_its_schema_is_an_error(annotation, valid, invalid):
    class Row(BaseModel):
        field: annotation

    row = Row(field=valid)
    client = serve_tool(create_constant_tool(list[Row], [row]))
    assert client.call("tool").text == f"[{row.model_dump_json()}]"
    row.field = invalid
    assert "violates its output schema: " in client.call("tool").tool_error
    assert "field: " in client.call("tool").tool_error


@pytest.mark.parametrize("use_enum_values", [True, False])
def test_literal_enum_member_passes_the_literal_check(use_enum_values):
    class Status(Enum):
        OPEN = "open"

    class Row(BaseModel, use_enum_values=use_enum_values):
        status: Literal[Status.OPEN]

    assert call_returning(Row, Row(status=Status.OPEN)).text == '{"status":"open"}'
