"""A request to `/mcp` and its buffered response, independent of the web framework."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

from app.runtime.wire.errors import InsufficientScopeError, MCPError
from app.runtime.wire.log_entry import RequestLogEntry
from app.runtime.wire.request import InvocationContext


@dataclass(slots=True, eq=False, repr=False)
class HttpRequest:
    """An authenticated request."""

    method: str
    body: bytes
    invocation: InvocationContext
    log_entry: RequestLogEntry


@dataclass(slots=True, eq=False, repr=False)
class HttpResponse:
    """A JSON body, or server-sent events."""

    status: int
    #: The JSON-RPC response.
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    #: Events from `encode_event` to send first. With any, `body` is sent as the last event.
    events: list[bytes] = field(default_factory=list)
    #: Whether `body` is a JSON-RPC error.
    is_error: bool = False
    #: The scopes that the request needs, if it was rejected for lack of one.
    required_scopes: Sequence[str] | None = None

    @classmethod
    def from_error(cls, status: int, body: bytes, error: MCPError) -> Self:
        """It does not keep `error`, whose traceback would hold the whole request in a reference cycle."""
        scopes = error.scopes if isinstance(error, InsufficientScopeError) else None
        return cls(status, body, is_error=True, required_scopes=scopes)

    def render(self) -> tuple[bytes, bytes]:
        """The media type and the content."""
        if not self.events:
            return b"application/json", self.body
        last_event = encode_event(self.body) if self.body else b""
        return b"text/event-stream", b"".join([*self.events, last_event])


type HandleHttp = Callable[[HttpRequest], Awaitable[HttpResponse]]


def encode_event(data: bytes, fields: bytes = b"") -> bytes:
    """A server-sent event. `data` is one line of JSON, and `fields` is whole lines, such as `id: 1`."""
    return b"event: message\n%bdata: %b\n\n" % (fields, data)
