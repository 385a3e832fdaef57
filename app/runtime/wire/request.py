"""One JSON-RPC request, and what the transport knows about its sender."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from app.runtime.wire.encoding import Json, encode, omit_none
from app.runtime.wire.errors import INVALID_PARAMS, MCPError
from app.runtime.wire.limits import get_limits
from app.runtime.wire.log_entry import RequestLogEntry
from app.runtime.wire.principal import Principal
from app.runtime.wire.revisions import CURRENT

LogLevel = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
LOG_LEVELS: tuple[str, ...] = get_args(LogLevel)


_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


def get_remaining_seconds(lambda_context: Any) -> float:
    """Until Lambda ends the invocation. Infinite without a context, as under uvicorn."""
    get_milliseconds = getattr(lambda_context, "get_remaining_time_in_millis", None)
    return get_milliseconds() / 1000 if get_milliseconds else math.inf


@dataclass(slots=True, eq=False, repr=False)
class InvocationContext:
    """What the transport knows about a request."""

    principal: Principal
    #: By lower-case name.
    headers: Mapping[str, str]
    lambda_context: Any = None
    #: The end of the invocation that the runtime keeps for itself.
    margin_seconds: float = 0
    #: What an older client declared in `initialize`, if an extension has kept it.
    session_capabilities: Json | None = None

    def get_remaining_seconds(self) -> float:
        return get_remaining_seconds(self.lambda_context) - self.margin_seconds


@dataclass
class Request:
    """One JSON-RPC request, and the notifications to send with its response."""

    id: str | int
    method: str
    params: Json
    meta: Json
    version: str
    capabilities: Json
    invocation: InvocationContext
    log_entry: RequestLogEntry
    log_level: str | None = None
    notifications: list[bytes] = field(default_factory=list)
    last_progress: float = -math.inf
    #: A `yield` dependency was set up, so a step's writes may be uncommitted until the round ends.
    has_open_dependencies: bool = False

    @property
    def modern(self) -> bool:
        return self.version == CURRENT

    @property
    def principal(self) -> Principal:
        return self.invocation.principal

    @property
    def traceparent(self) -> str | None:
        """The W3C trace context in `_meta`, if it is well formed."""
        value = self.meta.get("traceparent")
        return value if isinstance(value, str) and _TRACEPARENT.fullmatch(value) else None

    @property
    def max_state_bytes(self) -> int:
        """The most flow state, as JSON, that the next round can receive. A token holds it in Base64."""
        return get_limits().max_token_chars * 3 // 4

    def get_param(self, name: str, cls: type[str] | type[Json], *, required: bool = False) -> Any:
        """The member `name` of `params`, which must be a `cls`. `null` counts as absent."""
        value = self.params.get(name)
        if isinstance(value, cls) or (value is None and not required):
            return value
        expected = "a string" if cls is str else "an object"
        raise MCPError(INVALID_PARAMS, f"params.{name} must be {expected}")

    def has_extension(self, name: str) -> bool:
        extensions = self.capabilities.get("extensions")
        return isinstance(extensions, dict) and isinstance(extensions.get(name), dict)

    def raise_if_cancelled(self) -> None:
        """Only a task can be cancelled. Code that never yields to the event loop finds out here."""

    def notify(self, method: str, params: Json) -> None:
        if len(self.notifications) < get_limits().max_notifications:
            self.notifications.append(encode({"jsonrpc": "2.0", "method": method, "params": params}))

    def progress(self, progress: float, total: float | None, message: str | None) -> None:
        token = self.meta.get("progressToken")
        if type(token) not in (str, int) or len(str(token)) > get_limits().max_id_chars:
            return
        if not self.last_progress < progress < math.inf:
            return
        self.last_progress = progress
        if total is not None and not math.isfinite(total):
            total = None
        params = omit_none(progressToken=token, progress=progress, total=total, message=message)
        self.notify("notifications/progress", params)

    def log(self, level: LogLevel, data: Any, logger: str | None) -> None:
        if self.log_level and LOG_LEVELS.index(level) >= LOG_LEVELS.index(self.log_level):
            self.notify("notifications/message", {**omit_none(level=level, logger=logger), "data": data})
