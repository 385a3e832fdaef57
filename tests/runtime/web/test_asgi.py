"""`handler.app` as an ordinary ASGI app, and the lifespan as routes see it under each ASGI server."""

import asyncio
import socket
import threading
import time
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager

import httpx2
import pytest
import uvicorn
from fastapi import APIRouter, Request
from fastapi.testclient import TestClient

from app.devtools.transport import LambdaTransport
from app.runtime import Context, MCPServer
from tests.support.jsonrpc import create_local_handler

AUTHORIZATION = {"Authorization": "Bearer key"}
TOOL_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_pool"}}


class Lifespan:
    """Records each entry and exit, and raises on entry while `is_failing` is true."""

    def __init__(self):
        self.events = []
        self.is_failing = False

    @asynccontextmanager
    async def __call__(self, server):
        if self.is_failing:
            raise ConnectionError("The database is down")
        self.events.append("enter")
        try:
            yield "pool"
        except asyncio.CancelledError:
            self.events.append("cancel")
            raise
        self.events.append("exit")


@pytest.fixture
def lifespan():
    return Lifespan()


@pytest.fixture
def handler(lifespan):
    server = MCPServer("test", lifespan=lifespan)
    private_router = APIRouter()
    public_router = APIRouter()

    @server.tool
    def get_pool(ctx: Context):
        return ctx.lifespan_context

    @private_router.get("/pool")
    def get_pool_route(request: Request):
        return request.state.lifespan_context

    @public_router.get("/health")
    def get_health():
        return "ok"

    handler = create_local_handler(
        server, routers=[private_router], public_routers=[public_router], MCP_API_KEYS="key"
    )
    with closing(handler):
        yield handler


@contextmanager
def serve_with_mangum(handler):
    transport = LambdaTransport(handler)
    with closing(handler), httpx2.Client(transport=transport, base_url="http://localhost") as http:
        yield http


def serve_with_test_client(handler):
    return TestClient(handler.app, raise_server_exceptions=False)


@contextmanager
def serve_with_uvicorn(handler):
    server = uvicorn.Server(uvicorn.Config(handler.app, lifespan="on", log_config=None))
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        while not server.started:
            assert thread.is_alive(), "uvicorn did not start"
            time.sleep(0.01)
        # uvicorn closes the connection after a route raises, so no connection is reused.
        yield stack.enter_context(
            httpx2.Client(base_url=url, headers={"Connection": "close"}, trust_env=False)
        )


each_asgi_server = pytest.mark.parametrize(
    "serve", [serve_with_mangum, serve_with_test_client, serve_with_uvicorn]
)


def call_tool(http):
    response = http.post("/mcp", json=TOOL_CALL, headers=AUTHORIZATION)
    assert response.status_code == 200
    return response.json()["result"]["content"][0]["text"]


def test_endpoint_is_served_under_a_root_path(handler):
    with TestClient(handler.app, root_path="/api") as http:
        assert http.post("/api/mcp", json=TOOL_CALL, headers=AUTHORIZATION).status_code == 200
        assert http.post("/api/mcp/other", json=TOOL_CALL, headers=AUTHORIZATION).status_code == 404


@each_asgi_server
def test_lifespan_is_entered_once_and_exited_at_shutdown(serve, handler, lifespan):
    with serve(handler) as http:
        for _ in range(2):
            assert call_tool(http) == "pool"
            assert http.get("/pool", headers=AUTHORIZATION).json() == "pool"
        assert lifespan.events == ["enter"]
    assert lifespan.events == ["enter", "exit"]


@each_asgi_server
def test_private_route_enters_lifespan_only_after_authentication(serve, handler, lifespan):
    with serve(handler) as http:
        assert http.get("/pool").status_code == 401
        assert http.post("/mcp", json=TOOL_CALL).status_code == 401
        assert lifespan.events == []
        assert http.get("/pool", headers=AUTHORIZATION).json() == "pool"


@each_asgi_server
def test_public_route_answers_while_lifespan_fails(serve, handler, lifespan):
    lifespan.is_failing = True
    with serve(handler) as http:
        assert http.get("/pool", headers=AUTHORIZATION).status_code == 500
        assert "Internal error" in call_tool(http)
        assert http.get("/health").json() == "ok"
        assert http.get("/health", headers=AUTHORIZATION).json() == "ok"
        lifespan.is_failing = False
        assert http.get("/pool", headers=AUTHORIZATION).json() == "pool"


def test_test_client_without_with_block_enters_lifespan_for_each_request(handler, lifespan):
    """Such a client runs each request on a new event loop, and cancels that loop's tasks afterwards."""
    http = TestClient(handler.app)
    assert call_tool(http) == "pool"
    assert call_tool(http) == "pool"
    assert http.get("/pool", headers=AUTHORIZATION).json() == "pool"
    assert http.get("/health").json() == "ok"
    assert http.post("/mcp", json=TOOL_CALL).status_code == 401
    assert lifespan.events == ["enter", "cancel"] * 3
