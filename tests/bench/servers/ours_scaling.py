"""This template, with inputs of any size.

A request sets the size of the tools' work. BENCH_FEATURE selects one more feature, and BENCH_SIZE its size.
"""

import os
from typing import Annotated

from fastapi import Depends

from app.runtime import Dialog, MCPServer, get_secret
from app.runtime.aws import create_handler

from . import components

FEATURE = os.environ.get("BENCH_FEATURE")
SIZE = int(os.environ.get("BENCH_SIZE", "1"))


async def count_characters(text: str) -> str:
    return str(len(text))


async def run_steps(count: int, ctx: Dialog) -> str:
    orders = [await ctx.step("load", components.get_order, f"A-{index}") for index in range(count)]
    answer = await ctx.elicit("Why?", components.Reason)
    return f"{len(orders)} {answer.data.reason}"


async def run_large_step(count: int, ctx: Dialog) -> str:
    orders = await ctx.step("load", components.list_orders, count)
    answer = await ctx.elicit("Why?", components.Reason)
    return f"{len(orders)} {answer.data.reason}"


async def ask_questions(count: int, ctx: Dialog) -> str:
    answers = [await ctx.elicit(f"Why {index}?", components.Reason) for index in range(count)]
    return f"{len(answers)} {answers[-1].data.reason}"


async def read_secrets(count: int) -> str:
    return str(sum(len(get_secret("BENCH_SECRET")) for _ in range(count)))


async def forward_request(request, call_next):
    return await call_next(request)


async def get_zero():
    return 0


def create_dependency(previous):
    async def increment(value: Annotated[int, Depends(previous)]):
        yield value + 1

    return increment


def create_server_with_dependencies():
    dependency = get_zero
    for _ in range(SIZE):
        dependency = create_dependency(dependency)
    server = MCPServer("bench")

    @server.tool
    async def count_dependencies(count: Annotated[int, Depends(dependency)]) -> str:
        return str(count)

    return server


def create_mounted_servers():
    server = MCPServer("root")
    for index in range(SIZE):
        child = MCPServer(f"child-{index}", middleware=[forward_request])
        child.tool(components.get_order)
        server.mount(child, prefix=f"child{index}")
    return server


def create_server_with_visibility_rules():
    server = MCPServer("bench", page_size=SIZE)
    for index in range(SIZE):
        server.tool(f"shown_{index}", visible=lambda principal: True)(components.get_order)
        server.tool(f"hidden_{index}", visible=lambda principal: False)(components.get_order)
    return server


def create_server_with_skills():
    from app.runtime.extensions.skills import Skills

    return MCPServer("bench", extensions=[Skills(os.environ["BENCH_SKILLS_DIRECTORY"])])


def create_default_server():
    server = MCPServer("bench")
    server.tool(components.get_order)
    server.tool(components.list_orders)
    server.tool(components.count_items)
    for tool in (count_characters, run_steps, run_large_step, ask_questions, read_secrets):
        server.tool(tool)
    return server


SERVER_FACTORIES = {
    "depends": create_server_with_dependencies,
    "mount": create_mounted_servers,
    "visible": create_server_with_visibility_rules,
    "skills": create_server_with_skills,
}
handler = create_handler(SERVER_FACTORIES.get(FEATURE, create_default_server)())
