"""The state that the middleware and the endpoint share for one HTTP request."""

from typing import Any

from starlette.types import Scope, Send

from app.runtime.protocol.error_mapping import map_exception
from app.runtime.protocol.jsonrpc import encode_error
from app.runtime.protocol.post_handler import PostHandler
from app.runtime.protocol.timeout import DeadlineExceeded, InvocationTimeout
from app.runtime.wire.errors import MCPError
from app.runtime.wire.http import HttpResponse
from app.runtime.wire.log_entry import RequestLogEntry, WriteLogEntry
from app.runtime.wire.request import get_remaining_seconds

MCP_PATHS = ("/mcp", "/mcp/")
SCOPE_KEY = "mcp.context"


class HttpContext:
    """Kept in the ASGI scope under `SCOPE_KEY`. The Lambda handler shares it with its watchdog."""

    max_response_bytes = 6 * 1024 * 1024

    def __init__(self, lambda_context: Any = None) -> None:
        self.lambda_context = lambda_context
        self.timeout = InvocationTimeout(get_remaining_seconds(lambda_context))
        self.log_entries = [RequestLogEntry()]
        #: By lower-case name.
        self.headers: dict[str, str] = {}
        self.allowed_origin: str | None = None
        self.post_handler: PostHandler | None = None
        self._is_logged = False

    def build_error_response(self, error: BaseException) -> HttpResponse:
        """The response to a failure outside any JSON-RPC request."""
        mapped = map_exception(error, None)
        mapped.copy_to(self.log_entries[0])
        assert isinstance(mapped.payload, MCPError)
        return HttpResponse.from_error(mapped.status, encode_error(None, mapped.payload), mapped.payload)

    def record_crash(self, error: Exception) -> None:
        """For an exception that escapes the app, which Starlette answers with a plain 500."""
        map_exception(error, None).copy_to(self.log_entries[0])
        self.log_entries[0].status = 500

    def build_timeout_response(self) -> HttpResponse:
        """The response if the app never returns. It bypasses the middleware, which is still waiting."""
        if self.post_handler:
            response = self.post_handler.build_timeout_response()
        else:
            response = self.build_error_response(DeadlineExceeded())
        if self.allowed_origin:
            response.headers["access-control-allow-origin"] = self.allowed_origin
        return response

    def flush_log(self, write_log_entry: WriteLogEntry) -> None:
        """Write each entry once, even if the app returns after the watchdog has called this."""
        if self._is_logged:
            return
        self._is_logged = True
        for log_entry in self.log_entries:
            log_entry.principal = self.log_entries[0].principal
            write_log_entry(log_entry, self.lambda_context)


def read_headers(scope: Scope) -> dict[str, str]:
    """Repeats are joined as API Gateway joins them, so that a second value cannot hide behind the first."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name = raw_name.decode("latin-1")
        value = raw_value.decode("latin-1").strip(" \t")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def encode_response(response: HttpResponse) -> tuple[list[tuple[bytes, bytes]], bytes]:
    """The ASGI headers and the content."""
    media_type, content = response.render()
    headers = [(b"content-length", b"%d" % len(content))]
    if content:
        headers.append((b"content-type", media_type))
    for name, value in response.headers.items():
        headers.append((name.encode("latin-1"), value.encode("latin-1")))
    return headers, content


async def send_response(response: HttpResponse, send: Send) -> None:
    headers, content = encode_response(response)
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": content})
