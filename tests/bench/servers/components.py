"""The functions that the three validating servers share.

All but one are async, because the SDK and FastMCP send a plain function to a thread, which is slower.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from . import data


class Order(BaseModel):
    id: str
    status: Literal["open", "shipped", "refunded"]
    customer: str
    total: float
    items: int


class Page(BaseModel):
    orders: list[Order]


class Reason(BaseModel):
    reason: str


async def get_order(order_id: str, include_items: bool = False) -> Order:
    """Look up one order."""
    return Order(**data.build_order(order_id))


def find_order(order_id: str, include_items: bool = False) -> Order:
    """Look up one order, in a plain function."""
    return Order(**data.build_order(order_id))


async def list_orders(count: int) -> list[Order]:
    """List the newest orders."""
    return [Order(**order) for order in data.build_orders(count)]


async def get_order_page(count: int) -> Page:
    """List the newest orders, as one page."""
    return Page(orders=await list_orders(count))


async def count_items(orders: list[Order]) -> str:
    """Count the items in some orders."""
    return str(sum(order.items for order in orders))


def _create_search_tool():
    async def search(
        query: Annotated[str, Field(description="Words to look for")],
        status: Literal["open", "shipped", "refunded"] | None = None,
        limit: Annotated[int, Field(ge=1, le=100)] = 10,
    ) -> list[Order]:
        """Find orders."""
        return await list_orders(limit)

    return search


def _create_annotate_tool():
    async def annotate(order_id: str, note: str, tags: list[str] | None = None) -> str:
        """Add a note to an order."""
        return note

    return annotate


def _create_replace_tool():
    async def replace(order: Order, notify: bool = False) -> Order:
        """Replace an order."""
        return order

    return replace


async def read_policy() -> str:
    return data.POLICY


async def read_order_status(order_id: str) -> str:
    return f"{order_id} is shipped"


async def triage(order_id: str) -> str:
    """Ask for a triage."""
    return f"Triage {order_id}"


def register_components(mcp, refund):
    """`refund` asks a question, which each library does in its own way."""
    timed_tools = [get_order, find_order, list_orders, get_order_page, count_items, refund]
    for tool in data.pad_tools(
        timed_tools, [_create_search_tool, _create_annotate_tool, _create_replace_tool]
    ):
        mcp.tool()(tool)
    mcp.resource("desk://policy")(read_policy)
    mcp.resource("desk://orders/{order_id}")(read_order_status)
    mcp.prompt()(triage)
