import asyncio
import json
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict, Field, OnErrorOmit, StrictInt

from app.runtime import (
    Audio,
    Context,
    DefinitionError,
    EmbeddedResource,
    Icon,
    Image,
    MCPServer,
    ResourceLink,
    TextResourceContents,
    ToolAnnotations,
    ToolError,
)
from tests.support.tools import create_echo_tool, serve_tool


class Colour(Enum):
    RED = "red"


class Filter(BaseModel):
    open: bool = False
    since: date | None = None
    tags: list[str] = []


class Row(BaseModel):
    row_id: int = Field(alias="rowId")
    note: str | None = None


class Tree(BaseModel):
    children: list[Tree] = []


@dataclass
class Point:
    x: int


def search(
    query: str,
    filter: Filter | None = None,
    limit: Annotated[int, Field(ge=1, description="From Field")] = 10,
    colours: list[Colour] = Field(default_factory=list),  # noqa: B008
    either: str | list[int] = "",
):
    """Find things.

    Args:
        query: From the docstring.
        limit: Overridden by Field.
    """
    return repr((query, filter and filter.model_dump(exclude_defaults=True), limit, colours, either))


def test_signature_becomes_input_schema():
    tool = serve_tool(search).tools()["tool"]
    schema = tool["inputSchema"]
    assert tool["description"].startswith("Find things.")
    assert (schema["required"], schema["additionalProperties"]) == (["query"], False)
    assert schema["properties"]["query"]["description"] == "From the docstring."
    assert schema["properties"]["limit"].items() >= {"description": "From Field", "default": 10}.items()
    assert schema["properties"]["colours"]["items"]["enum"] == ["red"]
    assert "outputSchema" not in tool


@pytest.mark.parametrize(
    ("sent", "canonical"),
    [
        ({"filter": '{"open": true}'}, {"filter": {"open": True}}),
        ({"filter": '{"tags": "[\\"a\\"]", "since": ""}'}, {"filter": {"tags": ["a"]}}),
        ({"colours": ' ["red"] '}, {"colours": ["red"]}),
        ({"limit": "5"}, {"limit": 5}),
        ({"limit": 5.0}, {"limit": 5}),
        ({"limit": "", "colours": None, "filter": "", "either": None}, {}),
        ({"filter": "null"}, {}),
    ],
)
def test_coerced_arguments_equal_canonical_arguments(sent, canonical):
    client = serve_tool(search)
    assert (
        client.call("tool", {"query": "", **sent}).text
        == client.call("tool", {"query": "", **canonical}).text
    )


def test_string_parameter_keeps_json_text():
    arguments = {"query": '{"a": 1}', "either": "[1]", "limit": ""}
    assert serve_tool(search).call("tool", arguments).text == repr(('{"a": 1}', None, 10, [], "[1]"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "query: Field required"),
        ({"query": None}, "query: Input should be a valid string"),
        ({"query": "", "limt": 1}, "limt: Unknown field"),
        ({"query": "", "limt": None}, "limt: Unknown field"),
        ({"query": "", "filter": {"opne": True}}, "filter.opne: Unknown field"),
        ({"query": "", "filter": "{broken"}, "filter: Input should be an object"),
        ({"query": "", "limit": 0}, "limit: Input should be greater than or equal to 1"),
        ({"query": "", "limit": 1.5}, "limit: Input should be a valid integer"),
        ({"query": "", "colours": ["pink"] * 50}, "and 40 more"),
    ],
)
def test_invalid_argument_error_names_the_field(arguments, message):
    assert message in serve_tool(search).call("tool", arguments).tool_error


def test_null_takes_default_only_where_invalid():
    def tool(filter: Filter, open: bool | None = True):
        return repr((filter.open, open))

    assert serve_tool(tool).call("tool", {"filter": {"open": None}, "open": None}).text == "(False, None)"


@pytest.mark.parametrize("number", ["1e999", '"NaN"', '"-inf"', '"1e999"'])
def test_non_finite_argument_is_rejected(number):
    def tool(rates: dict[str, float]):
        return "ran"

    params = '{"name":"tool","arguments":{"rates":{"a":%s}}}'
    call = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":' + params + "}"
    assert "rates: Numbers must be finite" in serve_tool(tool).post(call % number).tool_error


class OpenOptions(BaseModel, extra="allow"):
    pass


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, "1e999"),
        (list, "[1e999]"),
        (list[int | float], "[1e999]"),
        (OpenOptions, '{"rate":1e999}'),
        (tuple[str, float], '["a","NaN"]'),
        (float, "1e999"),
        (float | None, '"NaN"'),
        (list[float], '[1.5,"-inf"]'),
        (list[float], f"[{10**400}]"),
        (Annotated[float, Field(allow_inf_nan=True)], "1e999"),
        (list[OnErrorOmit[float]], "[1e999]"),
    ],
)
def test_non_finite_argument_is_rejected_in_any_type(annotation, value):
    def tool(value: annotation):
        return "ran"

    params = f'{{"name":"tool","arguments":{{"value":{value}}}}}'
    call = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":' + params + "}"
    assert "value: Numbers must be finite" in serve_tool(tool).post(call).tool_error


@pytest.mark.parametrize(
    "annotation",
    [
        str,
        int,
        bool | None,
        StrictInt,
        float,
        Annotated[float, Field(strict=True, gt=0)],
        list[int],
        list[float],
        Literal["yes", 1],
        Annotated[str, Field(coerce_numbers_to_str=True)],
    ],
)
def test_flat_argument_is_validated_the_same_beside_an_object(annotation):
    def with_object(value: annotation, options: dict | None = None):
        return repr(value)

    clients = [serve_tool(create_echo_tool(annotation)), serve_tool(with_object)]
    for value in [None, True, 1, 1.0, 1.5, 10**30, "", "1", "1_0", " 1.5", "yes", [1], {"a": 1}]:
        flat_reply, object_reply = (client.call("tool", {"value": value}) for client in clients)
        assert flat_reply.result == object_reply.result


def test_infinite_default_is_not_rejected():
    def tool(query: str, max_price: float = float("inf")):
        return f"{query} {max_price}"

    assert serve_tool(tool).call("tool", {"query": "financial info"}).text == "financial info inf"


def test_non_finite_result_is_an_error():
    def tool(text: str) -> list[float | None]:
        return [None, float(text)]

    assert serve_tool(tool).call("tool", {"text": "1"}).text == "[null,1.0]"
    assert "NaN or an infinity" in serve_tool(tool).call("tool", {"text": "nan"}).tool_error


def test_parameter_with_reserved_pydantic_name_is_accepted():
    def tool(
        schema: str, _id: int, model_config: bool, source: Annotated[str, Field(alias="from")], ctx: Context
    ):
        return f"{schema} {_id} {model_config} {source} {ctx.request_id} {ctx.headers['MCP-METHOD']}"

    arguments = {"schema": "s", "_id": 1, "model_config": True, "from": "f"}
    assert serve_tool(tool).call("tool", arguments).text == "s 1 True f 7 tools/call"


def test_mutable_default_is_not_shared_between_calls():
    def collect(item: str, items: list[str] = []):  # noqa: B006
        items.append(item)
        return " ".join(items)

    client = serve_tool(collect)
    assert [client.call("tool", {"item": item}).text for item in "ab"] == ["a", "b"]


def test_model_with_extra_allow_receives_unknown_fields():
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")

    def echo(value: Open):
        return value.model_extra

    assert serve_tool(echo).call("tool", {"value": {"any": 1}}).text == '{"any":1}'


@pytest.mark.parametrize(
    ("annotation", "value", "structured", "text"),
    [
        (str, "hi", {"result": "hi"}, "hi"),
        (int, 5, {"result": 5}, "5"),
        (Row, Row(rowId=1), {"rowId": 1, "note": None}, '{"rowId":1,"note":null}'),
        (Row, {"row_id": "1"}, {"rowId": 1, "note": None}, '{"rowId":1,"note":null}'),
        (Row | None, None, {"result": None}, "null"),
        (list[Point], [Point(1)], {"result": [{"x": 1}]}, '[{"x":1}]'),
        (list[str], [], {"result": []}, "[]"),
        (Tree, Tree(), {"children": []}, '{"children":[]}'),
        (dict[str, Any], {"day": date(2027, 1, 5)}, {"day": "2027-01-05"}, '{"day":"2027-01-05"}'),
    ],
)
def test_return_annotation_produces_structured_result(annotation, value, structured, text):
    def tool() -> annotation:
        return value

    client = serve_tool(tool)
    reply = client.call("tool")
    schema = client.tools()["tool"]["outputSchema"]
    assert (reply.result["structuredContent"], reply.text, schema["type"]) == (structured, text, "object")
    jsonschema.validate(structured, schema)


@pytest.mark.parametrize("value", [{"rowId": "secret"}, Row.model_construct(rowId="secret"), None])
def test_result_violating_output_schema_is_not_sent(value):
    def tool() -> Row:
        return value

    error = serve_tool(tool).call("tool").tool_error
    assert error.startswith("Tool 'tool' ran, but its result violates its output schema: ")
    assert "secret" not in error


def test_each_content_type_becomes_a_block(tmp_path):
    (picture := tmp_path / "a.JPG").write_bytes(b"jpg")
    embedded = EmbeddedResource(resource=TextResourceContents(uri="x://a", text="t"))

    def tool() -> list[str | Image | Audio | ResourceLink | EmbeddedResource]:
        return ["text", Image(picture), Audio(data=b"wav"), ResourceLink(uri="x://a", name="a"), embedded]

    assert serve_tool(tool).call("tool").result["content"] == [
        {"type": "text", "text": "text"},
        {"type": "image", "data": "anBn", "mimeType": "image/jpeg"},
        {"type": "audio", "data": "d2F2", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "x://a", "name": "a"},
        {"type": "resource", "resource": {"uri": "x://a", "text": "t"}},
    ]


def test_tool_metadata_appears_in_listing():
    options = {
        "title": "T",
        "description": "D",
        "meta": {"k": 1},
        "icons": [Icon(src="https://example.com/i")],
    }
    tool = serve_tool(lambda: None, annotations=ToolAnnotations(readOnlyHint=True), **options).tools()["tool"]
    del tool["inputSchema"]
    assert tool == {
        "name": "tool",
        "title": "T",
        "description": "D",
        "_meta": {"k": 1},
        "icons": [{"src": "https://example.com/i"}],
        "annotations": {"readOnlyHint": True},
    }


def test_tool_error_in_task_group_reaches_the_model():
    async def fail():
        raise ToolError("Out of stock")

    async def tool():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    assert serve_tool(tool).call("tool").tool_error == "Out of stock"


@pytest.mark.parametrize(
    "error", [KeyError("secret"), SystemExit("secret"), asyncio.CancelledError("secret")]
)
def test_unhandled_exception_is_logged_with_returned_error_id(error, capsys):
    def tool():
        raise error

    text = serve_tool(tool).call("tool").tool_error
    logged = json.loads(capsys.readouterr().out)
    assert text == f"Internal error (error id {logged['error_id']})"
    assert "secret" in logged["exception"]


def test_asyncio_run_in_plain_tool_fails_with_the_fix():
    coroutine = asyncio.sleep(0)
    client = serve_tool(lambda: asyncio.run(coroutine))
    assert "Declare it with `async def` and await" in client.call("tool").tool_error
    coroutine.close()


HANDWRITTEN_SCHEMA = {
    "type": "object",
    "properties": {"kind": {"enum": ["a", "b"]}, "size": {"$ref": "#/$defs/size"}},
    "$defs": {"size": {"type": "integer", "minimum": 1}},
    "if": {"properties": {"kind": {"const": "a"}}},
    "then": {"required": ["size"]},
}


def test_handwritten_schemas_are_published_and_enforced():
    output = {"type": "array", "maxItems": 1}
    client = serve_tool(
        lambda **arguments: list(arguments), input_schema=HANDWRITTEN_SCHEMA, output_schema=output
    )
    assert (client.tools()["tool"]["inputSchema"], client.tools()["tool"]["outputSchema"]) == (
        HANDWRITTEN_SCHEMA,
        output,
    )
    assert client.call("tool", {"kind": "b", "size": ""}).result["structuredContent"] == ["kind"]
    assert "'size' is a required property" in client.call("tool", {"kind": "a"}).tool_error
    assert "size: 0 is less than" in client.call("tool", {"kind": "b", "size": 0}).tool_error
    assert "satisfy maxItems: 1" in client.call("tool", {"kind": "a", "size": 1}).tool_error


def takes_a_class(value: asyncio.Lock): ...
def returns_a_class() -> asyncio.Lock: ...
def takes_varargs(*values: int): ...
def takes_resume(resume: str): ...
def takes_undefined_type(value: Missing): ...  # noqa: F821


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        (takes_a_class, {}, "Tool 'takes_a_class', parameter 'value'"),
        (returns_a_class, {}, "Tool 'returns_a_class': return type"),
        (takes_varargs, {}, "parameter 'values'"),
        (takes_undefined_type, {}, "'Missing' is not defined"),
        (takes_resume, {"relay": True}, "parameter 'resume'"),
        (takes_resume, {"name": "two words"}, "a name is 1 to 128"),
        (takes_resume, {"scopes": ['a"b']}, "a scope is"),
        (takes_resume, {"task": "maybe"}, "task must be"),
        (takes_resume, {"input_schema": {"type": "object", "required": 1}}, "invalid schema"),
        (takes_resume, {"input_schema": {"type": "object", "$schema": "urn:mine"}}, "dialect"),
    ],
)
def test_invalid_definition_error_names_the_cause(fn, options, message):
    mcp = MCPServer("test")
    with pytest.raises(DefinitionError, match=message):
        mcp.tool(**options)(fn)
        mcp.check()


def test_duplicate_tool_name_is_rejected():
    mcp = MCPServer("test")
    assert mcp.tool(search) is search
    with pytest.raises(DefinitionError, match="'search' is defined twice"):
        mcp.tool(search)
