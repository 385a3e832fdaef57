"""HTTP methods, paths, credentials, origins and routes, for each type of Lambda event."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from fastapi import APIRouter, Request

from app.devtools.lambda_events import (
    EVENT_KINDS,
    LambdaContext,
    build_http_event,
    exchange,
    parse_http_response,
)
from app.runtime import Context, MCPServer
from tests.support.jsonrpc import JsonRpcClient, create_client, create_local_handler

PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
ORIGIN = "https://app.example.com"
DEPLOYED_ENV = {
    "MCP_LOCAL": "",
    "MCP_STATE_KEYS": "k" * 32,
    "MCP_API_KEYS": "key",
    "MCP_ALLOWED_ORIGINS": f"{ORIGIN}/",
}
AUTHORIZATION = {"Authorization": "Bearer key"}
mcp = MCPServer("test")
mcp.tool("echo")(lambda text: text)


@pytest.fixture(params=EVENT_KINDS)
def send(request):
    handler = create_local_handler(mcp, **DEPLOYED_ENV)

    def send(method="POST", path="/mcp", headers=AUTHORIZATION, body=PING, **options):
        event = build_http_event(method, path, headers, body, kind=request.param, **options)
        return parse_http_response(handler(event, LambdaContext()))

    return send


@pytest.mark.parametrize("method", ["GET", "HEAD", "DELETE"])
@pytest.mark.parametrize("accept", [{}, {"Accept": "text/event-stream"}])
def test_method_other_than_post_returns_405(send, method, accept):
    response = send(method, headers=AUTHORIZATION | accept, body="")
    assert (response.status, response.headers["allow"]) == (405, "POST")
    assert response.headers["content-type"] == "application/json"


@pytest.mark.parametrize(
    "variation",
    [
        {"path": "/mcp/"},
        {"path": "/mcp?x=1"},
        {"stage": "prod"},
        {"stage": "m"},
        {"stage": "mcp", "path": "/mcp/"},
        {"base64_body": True},
        *(
            {"headers": AUTHORIZATION | {"Host": host}}
            for host in ("[::1]:3000", "[::1]", "a.example:", "a.example:8443")
        ),
        {"headers": {"AUTHORIZATION": "bearer  key", "accept": "*/*", "X-Forwarded-Port": "443, 80"}},
        {
            "headers": AUTHORIZATION
            | {"Accept": "application/json", "Content-Type": "application/json; charset=UTF-8"}
        },
        {"body": "\ufeff" + PING},
    ],
    ids=str,
)
def test_valid_request_variation_is_served(send, variation):
    response = send(**variation)
    assert (response.status, response.headers["content-type"]) == (200, "application/json")
    assert response.json()["result"] == {}


def test_notification_returns_empty_202(send):
    response = send(body='{"jsonrpc": "2.0", "method": "notifications/initialized"}')
    assert (response.status, response.body, "content-type" in response.headers) == (202, b"", False)


@pytest.mark.parametrize("credential", [None, "Bearer", "Bearer wrong", "Basic key", "key", "Bearer é"])
def test_invalid_credential_returns_401_with_challenge(send, credential):
    response = send(headers={"Authorization": credential} if credential else {})
    assert (response.status, response.headers["www-authenticate"].split()[0]) == (401, "Bearer")


@pytest.mark.parametrize(
    "origin", ["https://evil.example", f"{ORIGIN}.evil.example", "null", "http://localhost"]
)
def test_unlisted_origin_returns_403(send, origin):
    assert send(headers=AUTHORIZATION | {"Origin": origin}).status == 403


def test_allowed_origin_gets_cors_headers(send):
    requested_headers = "authorization, mcp-method, mcp-param-region"
    preflight_headers = {
        "Origin": ORIGIN,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": requested_headers,
    }
    preflight = send("OPTIONS", headers=preflight_headers, body="")
    assert (preflight.status, preflight.headers["access-control-allow-headers"]) == (200, requested_headers)
    assert "access-control-allow-credentials" not in preflight.headers
    unauthorized = send(headers={"Origin": ORIGIN})
    assert unauthorized.headers["access-control-allow-origin"] == ORIGIN
    assert unauthorized.headers["access-control-expose-headers"] == "WWW-Authenticate, Mcp-Session-Id"


@pytest.mark.parametrize(
    ("origin", "status"), [("http://localhost:6274", 200), ("http://localhost.evil.example", 403)]
)
def test_local_mode_allows_loopback_origins(origin, status):
    assert create_client(mcp).post(PING, {"Origin": origin}).status == status


@pytest.mark.parametrize("kind", EVENT_KINDS)
def test_repeated_header_with_conflicting_value_is_rejected(kind):
    headers = [("Mcp-Method", "tools/call"), ("Mcp-Method", "ping")]
    event = build_http_event("POST", "/mcp", headers, PING, kind=kind)
    if kind == "alb":
        event["multiValueHeaders"] = {"mcp-method": ["tools/call", "ping"]}
    response = parse_http_response(create_local_handler(mcp)(event, LambdaContext()))
    assert response.json()["error"]["code"] == -32020


@pytest.mark.parametrize(
    ("event_fields", "status"),
    [
        ({"headers": None}, 200),
        ({"headers": {"x": "\ud800"}}, 200),
        ({"body": "\ud800"}, 400),
        ({"isBase64Encoded": True, "body": "a"}, 400),
    ],
    ids=range(4),
)
def test_malformed_event_gets_http_response(event_fields, status):
    event = build_http_event("POST", "/mcp", {}, PING) | event_fields
    assert create_local_handler(mcp)(event, None)["statusCode"] == status


def test_non_http_event_raises_value_error():
    with pytest.raises(ValueError, match="Not an event from API Gateway"):
        create_local_handler(mcp)({"source": "aws.events"}, None)


def test_custom_route_requires_authentication_unless_public():
    private = APIRouter()
    public = APIRouter(prefix="/open")

    @private.post("/open/health")
    @private.get("/me")
    def get_subject(request: Request):
        return request.state.principal.subject[:4]

    public.get("/health")(lambda: "ok")
    handler = create_local_handler(mcp, routers=[private], public_routers=[public], **DEPLOYED_ENV)
    handler.app.get("/late")(lambda: "late")
    for method, path in [("GET", "/me"), ("POST", "/open/health"), ("GET", "/late"), ("GET", "/docs")]:
        assert exchange(handler, method, path, {}, "").status == 401
    assert exchange(handler, "GET", "/open/health", {}, "").json() == "ok"
    assert exchange(handler, "GET", "/me", AUTHORIZATION, "").json() == "key-"


def test_lifespan_is_entered_once_and_retried_after_failure():
    attempts = []

    @asynccontextmanager
    async def lifespan(server):
        attempts.append("enter")
        if len(attempts) == 1:
            raise ConnectionError
        background_task = asyncio.create_task(asyncio.Event().wait())
        yield background_task
        attempts.append("exit")

    server = MCPServer("test", lifespan=lifespan)

    @server.tool
    def is_task_running(ctx: Context):
        return not ctx.lifespan_context.done()

    client = JsonRpcClient(create_local_handler(server))
    assert "Internal error" in client.call("is_task_running").tool_error
    assert client.call("is_task_running").text == "true"
    asyncio.run(asyncio.sleep(0))  # This unsets the thread's event loop.
    assert client.call("is_task_running").text == "true"
    client.handler.close()
    assert attempts == ["enter", "enter", "exit"]


def test_lifespan_is_entered_after_authentication_and_before_route():
    entered = []
    router = APIRouter()
    router.get("/entered")(lambda: entered)

    @asynccontextmanager
    async def lifespan(server):
        yield entered.append(True)

    handler = create_local_handler(MCPServer("test", lifespan=lifespan), routers=[router], **DEPLOYED_ENV)
    assert (exchange(handler, "POST", "/mcp", {}, PING).status, entered) == (401, [])
    assert exchange(handler, "GET", "/entered", AUTHORIZATION).json() == [True]
    handler.close()


def test_slow_lifespan_times_out():
    @asynccontextmanager
    async def wait_forever(server):
        yield await asyncio.Event().wait()

    client = create_client(MCPServer("test", lifespan=wait_forever), timeout_seconds=0.1)
    assert "time limit" in client.request("tools/list").error["message"]


def test_fastapi_middleware_wraps_endpoint():
    handler = create_local_handler(mcp)

    @handler.app.middleware("http")
    async def add_header(request, call_next):
        await request.body()
        response = await call_next(request)
        response.headers["x-middleware"] = "yes"
        return response

    reply = JsonRpcClient(handler).call("echo", {"text": "hi"})
    assert (reply.text, reply.headers["x-middleware"]) == ("hi", "yes")


def test_url_path_for_finds_a_custom_route():
    router = APIRouter()
    router.get("/hello", name="hello")(lambda: "hello")
    assert create_local_handler(mcp, routers=[router]).app.url_path_for("hello") == "/hello"


def test_openapi_document_lists_custom_routes():
    router = APIRouter()
    router.get("/hello")(lambda name: name)
    assert list(create_local_handler(mcp, routers=[router]).app.openapi()["paths"]) == ["/hello"]
