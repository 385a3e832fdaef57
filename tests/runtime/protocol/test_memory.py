"""A request's objects are freed when it ends.

The garbage collector counts objects, not bytes. If each request were left in a reference cycle, some fifty
bodies of up to 4 MiB would accumulate, with their parsed copies, before it ran.
"""

import asyncio
import gc
import weakref
from contextlib import suppress
from itertools import count

import pytest

from app.runtime import Dialog, MCPError, MCPServer, ResourceNotFoundError, ToolError
from tests.support.jsonrpc import JsonRpcClient, accept, create_local_handler

mcp = MCPServer("test")
counter = count()
ERRORS = {
    "tool": lambda: ToolError("Failed"),
    "protocol": lambda: MCPError(-32602, "Rejected"),
    "crash": lambda: KeyError("missing"),
}


@mcp.tool
def fail(error: str = "", number: int = 0) -> int:
    if not error:
        return number
    try:
        raise OSError("the cause")
    except OSError as cause:
        raise ERRORS[error]() from cause


@mcp.tool
async def ask(ctx: Dialog, error: str = "") -> int:
    await ctx.step("read", lambda: 1)
    await asyncio.gather(ctx.confirm("First?", "first"), ctx.confirm("Second?", "second"))
    return fail(error)


@mcp.tool
async def ask_after_failed_step(ctx: Dialog) -> bool:
    with suppress(KeyError):
        await ctx.step("read", fail, "crash")
    return await ctx.confirm("Continue?")


@mcp.tool
async def diverge(ctx: Dialog) -> bool:
    await ctx.step("read", fail, number=next(counter))
    return await ctx.confirm("Continue?")


@mcp.resource("orders://{order_id}")
def read_order(order_id: str) -> str:
    raise ResourceNotFoundError


def finish_dialog(client, error=""):
    token = client.call("ask", {"error": error}).token
    answers = dict.fromkeys(["first", "second"], accept(confirm=True))
    client.call("ask", {"error": error}, token=token, answers=answers)


def call_and_confirm(client, tool):
    return client.call(tool, token=client.call(tool).token, answers={"confirm": accept(confirm=True)})


SCENARIOS = {
    "result": lambda client: client.call("fail"),
    "invalid JSON": lambda client: client.post("{"),
    "invalid message": lambda client: client.post("{}"),
    "unknown method": lambda client: client.request("tools/other"),
    "unknown tool": lambda client: client.call("other"),
    "invalid argument": lambda client: client.call("fail", {"number": "many"}),
    "invalid token": lambda client: client.call("ask", token="invalid"),
    "missing resource": lambda client: client.request("resources/read", {"uri": "orders://1"}),
    "dialog": finish_dialog,
    "failed step": lambda client: call_and_confirm(client, "ask_after_failed_step").text,
    "divergence": lambda client: call_and_confirm(client, "diverge").tool_error,
    **{f"{name} error": lambda client, name=name: client.call("fail", {"error": name}) for name in ERRORS},
    **{f"{name} error in a dialog": lambda client, name=name: finish_dialog(client, name) for name in ERRORS},
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_request_is_freed_without_garbage_collection(scenario):
    handler = create_local_handler(mcp)
    live_contexts = weakref.WeakSet()

    def invoke(event, context):
        live_contexts.add(context)
        return handler(event, context)

    SCENARIOS[scenario](JsonRpcClient(handler))  # Imports and schemas may leave garbage, once.
    gc.disable()
    try:
        SCENARIOS[scenario](JsonRpcClient(invoke))
        assert not live_contexts
    finally:
        gc.enable()
