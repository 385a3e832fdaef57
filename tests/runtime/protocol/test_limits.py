import asyncio
import json
import time

import pytest
from pydantic_core import to_json

from app.devtools.lambda_events import LambdaContext, build_http_event
from app.runtime import Context, Dialog, MCPServer
from app.runtime.protocol.response_size import estimate_escaped_size, measure_escaped_size
from tests.support.jsonrpc import create_client, create_local_handler

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
mcp = MCPServer("test")
background_events = []


@mcp.tool
def repeat(text: str, times: int):
    return text * times


@mcp.tool
def sleep_blocking():
    time.sleep(60)


@mcp.tool
async def loop_forever(ctx: Dialog):
    while True:
        try:
            sum(range(1000))
        except Exception:
            continue


@mcp.tool
async def sleep_in_step(ctx: Dialog):
    await ctx.step("wait", asyncio.sleep, 60)


@mcp.tool
async def suppress_cancellation():
    try:
        await asyncio.sleep(60)
    except BaseException:
        return "cancellation suppressed"


@mcp.tool
async def start_background_task(ctx: Context):
    async def run_in_background():
        try:
            await asyncio.sleep(0.01)
            background_events.append("ran")
        finally:
            await asyncio.sleep(0)
            background_events.append("cleaned up")

    ctx.task = asyncio.create_task(run_in_background())
    await asyncio.sleep(0)


def build_nested_ping(depth):
    return json.dumps(PING)[:-1] + ', "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (" " * (4 * 1024 * 1024 + 1), "size limit of 4194304 bytes"),
        (build_nested_ping(65), "depth limit of 64"),
        (build_nested_ping(100_000), "depth limit of 64"),
        (PING | {"x": [0] * 100_001}, "limit of 100000 values"),
        (PING | {"k" * 1025: 0}, "key is over the limit of 1024"),
        ([PING] * 51, "batch length must be from 1 to the limit of 50"),
    ],
    ids=["size", "depth", "extreme depth", "values", "key", "batch"],
)
def test_request_over_limit_returns_400_naming_limit(body, expected_message):
    reply = create_client(mcp).post(body)
    assert (reply.status, expected_message in reply.error["message"]) == (400, True)


@pytest.mark.parametrize(
    "body", [build_nested_ping(64), [PING] * 50, PING | {"x": "[," * 300_000}], ids=["depth", "batch", "text"]
)
def test_request_at_limit_is_served(body):
    assert create_client(mcp).post(body).result == {}


def test_credentials_are_checked_before_body_is_parsed():
    assert create_client(mcp, MCP_API_KEYS="key").post("{broken").status == 401


@pytest.mark.parametrize(
    ("text", "times", "kind", "fits"),
    [
        ("a", 6_000_000, "http-api", True),
        ("a", 6_300_000, "http-api", False),
        ('"', 1_600_000, "http-api", False),
        ("a", 1_100_000, "alb", False),
    ],
)
def test_response_size_limit_applies_to_escaped_result(text, times, kind, fits):
    reply = create_client(mcp, kind=kind).call("repeat", {"text": text, "times": times})
    if fits:
        assert len(reply.text) == times
    else:
        assert "response size limit" in reply.tool_error


@pytest.mark.parametrize(
    "text", ["", "plain", 'a "b" \\ \n\t\x00', "\x7f", "é\u07ff", "\u0800東\uffff", "😀\U0010ffff"]
)
def test_escaped_size_equals_that_of_json_dumps(text):
    body = to_json({"text": text})
    assert measure_escaped_size(body) == len(json.dumps(body.decode()))


@pytest.mark.parametrize("character", ["a", '"', "\x00", "\x7f", "é", "東", "😀"])
def test_estimated_size_is_an_upper_bound(character):
    body = to_json(character * 1000)
    assert estimate_escaped_size(body) >= len(json.dumps(body.decode()))


def test_batch_shares_one_response_size_limit():
    call = PING | {
        "method": "tools/call",
        "params": {"name": "repeat", "arguments": {"text": "a", "times": 2_500_000}},
    }
    response = create_local_handler(mcp)(
        build_http_event("POST", "/mcp", {}, json.dumps([call] * 4)), LambdaContext()
    )
    assert len(json.dumps(response)) < 6 * 1024 * 1024
    error_flags = [message["result"].get("isError") for message in json.loads(response["body"])]
    assert error_flags == [None, None, True, True]


@pytest.mark.parametrize("tool", ["sleep_blocking", "loop_forever", "sleep_in_step", "suppress_cancellation"])
def test_timeout_stops_tool_and_retires_handler(tool):
    client = create_client(mcp, timeout_seconds=0.3)
    assert "effects may have happened" in client.call(tool).tool_error
    assert client.handler.is_retired
    with pytest.raises(RuntimeError, match="serves no further request"):
        client.call("repeat", {"text": "a", "times": 2})


@pytest.mark.parametrize("tool", ["sleep_blocking", "sleep_in_step"])
def test_timeout_in_batch_keeps_earlier_results_and_skips_later_requests(tool):
    server = MCPServer("test")
    numbers = []
    server.tool("record")(lambda number: numbers.append(number))
    server.tool(sleep_blocking)
    server.tool(sleep_in_step)
    calls = [
        {"name": "record", "arguments": {"number": 1}},
        {"name": tool},
        {"name": "record", "arguments": {"number": 3}},
    ]
    batch = [PING | {"id": index, "method": "tools/call", "params": call} for index, call in enumerate(calls)]
    client = create_client(server, timeout_seconds=1)
    finished, interrupted, skipped = client.post(batch).messages
    assert [finished["id"], interrupted["id"], skipped["id"]] == [0, 1, 2]
    assert not finished["result"].get("isError")
    for message in (interrupted, skipped):
        assert message["result"]["isError"]
        assert "time limit" in message["result"]["content"][0]["text"]
    assert numbers == [1]
    assert client.handler.is_retired


def test_timeout_stops_tool_outside_main_thread():
    reply = asyncio.run(asyncio.to_thread(create_client(mcp, timeout_seconds=0.1).call, "sleep_in_step"))
    assert "time limit" in reply.tool_error


def test_background_task_is_cancelled_and_awaited_after_request():
    create_client(mcp).call("start_background_task")
    assert background_events == ["cleaned up"]
