"""The fields of one request's log line and metrics."""

import time
from collections.abc import Callable
from typing import Any, Literal

type Outcome = Literal[
    "complete",
    "input_required",
    "task",
    "accepted",
    "cancelled",
    "tool_error",
    "rejected",
    "invalid_state",
    "unauthenticated",
    "forbidden",
    "timeout",
    "unavailable",
    "crash",
]


class RequestLogEntry:
    """Filled in while a request is served, and read only by telemetry, which writes it once.

    It never holds a token, an answer, an argument or a credential.
    """

    # Only methods and names that the server declares, so that a caller cannot write into the log.
    # A resource's name is its template.
    method: str = "unknown"
    name: str | None = None
    outcome: Outcome = "complete"
    status: int = 200
    code: int | None = None
    cause: str | None = None
    error_id: str | None = None
    error: BaseException | None = None
    version: str | None = None
    principal: str | None = None
    flow_id: str | None = None
    round: int = 1
    traceparent: str | None = None
    #: The request waited on purpose, so its duration is not a latency.
    is_long_poll: bool = False

    def __init__(self) -> None:
        self.started_at = time.perf_counter()


#: Writes an entry, given Lambda's context object.
type WriteLogEntry = Callable[[RequestLogEntry, Any], None]
