"""The `/mcp` route: from an authenticated ASGI request to the protocol layer, and back."""

from functools import partial
from typing import Any

from starlette.datastructures import URLPath
from starlette.routing import BaseRoute, Match, NoMatchFound
from starlette.types import Receive, Scope, Send

from app.runtime.protocol.dispatch import Dispatcher
from app.runtime.protocol.jsonrpc import build_rejection
from app.runtime.protocol.post_handler import PostHandler
from app.runtime.web.context import MCP_PATHS, SCOPE_KEY, HttpContext, send_response
from app.runtime.web.middleware import add_scope_challenge
from app.runtime.wire.errors import MCPError
from app.runtime.wire.http import HandleHttp, HttpRequest, HttpResponse
from app.runtime.wire.limits import Limits, current_limits
from app.runtime.wire.request import InvocationContext


class McpRoute(BaseRoute):
    """Serves each of `MCP_PATHS`. It is plain ASGI, because JSON-RPC needs none of FastAPI's parameters."""

    # Tracing libraries name a span by one of these.
    path = MCP_PATHS[0]
    path_format = path

    def __init__(self, dispatcher: Dispatcher, limits: Limits) -> None:
        self._dispatcher = dispatcher
        self._limits = limits

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        return Match.FULL if scope["type"] == "http" and path in MCP_PATHS else Match.NONE, {}

    def url_path_for(self, name: str, /, **path_params: Any) -> URLPath:
        raise NoMatchFound(name, path_params)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        current_limits.set(self._limits)
        context: HttpContext = scope[SCOPE_KEY]
        invocation = InvocationContext(
            scope["state"]["principal"],
            context.headers,
            context.lambda_context,
            context.timeout.margin_seconds,
        )
        request = HttpRequest(scope["method"], await _read_body(receive), invocation, context.log_entries[0])
        handle: HandleHttp = partial(self._handle_request, context)
        for extension in reversed(self._dispatcher.extensions):
            handle = partial(extension.intercept_http, call_next=handle)
        try:
            response = await handle(request)
        except MCPError as error:  # From an extension. `PostHandler` raises nothing.
            response = context.build_error_response(error)
        add_scope_challenge(response, scope)
        await send_response(response, send)

    async def _handle_request(self, context: HttpContext, request: HttpRequest) -> HttpResponse:
        if request.method != "POST":
            request.log_entry.outcome = "rejected"
            response = build_rejection(405, "This endpoint takes only POST: it keeps no stream open")
            response.headers["allow"] = "POST"
            return response
        context.post_handler = PostHandler(
            self._dispatcher,
            request.invocation,
            context.timeout,
            context.log_entries,
            context.max_response_bytes,
        )
        return await context.post_handler.handle_body(request.body)


async def _read_body(receive: Receive) -> bytes:
    chunks = []
    while True:
        message = await receive()
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)
