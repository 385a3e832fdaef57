"""One line for each request, which is both its log entry and its CloudWatch metrics."""

import json
import logging
import os
import re
import sys
import time
import traceback
from functools import cached_property
from typing import TYPE_CHECKING, Any

from app.runtime.rounds.replay_logs import mute_replayed_logs
from app.runtime.settings import Settings
from app.runtime.wire.encoding import Json, omit_none
from app.runtime.wire.log_entry import RequestLogEntry

if TYPE_CHECKING:
    from aws_lambda_powertools.metrics import EphemeralMetrics

DEFAULT_NAMESPACE = "MCP"
#: The server's own failures. A caller's bad request or a `ToolError` must not trigger an alarm.
FAULTS = frozenset({"crash", "timeout", "unavailable"})
# The values that Powertools reads as true.
_TRUE_VALUES = ("1", "y", "yes", "t", "true", "on")
_COUNT_OF_ONE = {"Unit": "Count", "Value": [1]}
_PYDANTIC_INPUT = re.compile(r"input_value=.*?(?=, input_type=\w+\])", re.DOTALL)
# ASCII output, so that any text can be written, lone surrogates included.
_encode_ascii_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Telemetry:
    """Writes log entries with Powertools' formatter, and adds its embedded metrics to the same line."""

    def __init__(self, settings: Settings, server_name: str) -> None:
        self._settings = settings
        self._service = os.environ.get("POWERTOOLS_SERVICE_NAME") or server_name
        self._is_cold_start = os.environ.get("AWS_LAMBDA_INITIALIZATION_TYPE") != "provisioned-concurrency"
        self._metrics: EphemeralMetrics | None = None
        mute_replayed_logs()
        if (
            settings.telemetry
            and os.environ.get("POWERTOOLS_METRICS_DISABLED", "").lower() not in _TRUE_VALUES
        ):
            from aws_lambda_powertools.metrics import EphemeralMetrics

            namespace = os.environ.get("POWERTOOLS_METRICS_NAMESPACE") or DEFAULT_NAMESPACE
            self._metrics = EphemeralMetrics(service=self._service, namespace=namespace)

    def write(self, entry: RequestLogEntry, lambda_context: Any) -> None:
        is_cold_start = self._is_cold_start
        self._is_cold_start = False
        seconds = time.perf_counter() - entry.started_at
        if self._settings.tracing:
            from app.runtime.aws.tracing import send_spans

            send_spans(entry, self._service, seconds, is_fault=entry.outcome in FAULTS)
        if not self._settings.telemetry and entry.error is None:
            return
        duration_ms = round(seconds * 1000, 2)
        level = logging.ERROR if entry.outcome in FAULTS or entry.error else logging.INFO
        record = logging.LogRecord(__name__, level, "", 0, "%s", (entry.outcome,), None)
        fields = _build_fields(entry, duration_ms, is_cold_start, lambda_context)
        entry.error = None  # Its traceback refers to `entry`, and would keep the request in a cycle.
        if self._metrics:
            fields |= self._metrics.serialize_metric_set(_build_metrics(entry, duration_ms))
        # As one extra attribute, because the formatter spends time on each.
        record.fields = fields
        # Not through a logger: raising the log level must not silence the metrics and their alarms.
        sys.stdout.write(self._formatter.format(record) + "\n")
        sys.stdout.flush()

    @cached_property
    def _formatter(self) -> logging.Formatter:
        from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter

        return LambdaPowertoolsFormatter(
            json_serializer=_serialize_line,
            use_rfc3339=True,
            utc=True,
            location=None,
            serialize_stacktrace=False,
            service=self._service,
        )


def _build_metrics(entry: RequestLogEntry, duration_ms: float) -> Json:
    """CloudWatch bills each metric for each dimension value, so the only dimension is the service."""
    metrics: Json = {"Calls": _COUNT_OF_ONE}
    # Waiting is the purpose of these, so they must not trigger the latency alarm.
    if entry.method != "tasks/run" and not entry.is_long_poll:
        metrics["Latency"] = {"Unit": "Milliseconds", "Value": [duration_ms]}
    if entry.outcome in FAULTS:
        metrics["Errors"] = _COUNT_OF_ONE
    if entry.outcome == "invalid_state":
        metrics["RejectedTokens"] = _COUNT_OF_ONE
    if entry.round > 1 and entry.outcome in ("complete", "tool_error"):
        metrics["Rounds"] = {"Unit": "Count", "Value": [entry.round]}
    return metrics


def _serialize_line(line: Any) -> str:
    fields = line.pop("fields")
    return _encode_ascii_json(line | fields)


def _build_fields(
    entry: RequestLogEntry, duration_ms: float, is_cold_start: bool, lambda_context: Any
) -> Json:
    return omit_none(
        mcp_method=entry.method,
        mcp_name=entry.name,
        outcome=entry.outcome,
        status=entry.status,
        code=entry.code,
        cause=entry.cause,
        protocol_version=entry.version,
        principal=entry.principal,
        flow_id=entry.flow_id,
        round=entry.round,
        duration_ms=duration_ms,
        cold_start=is_cold_start,
        traceparent=entry.traceparent,
        function_request_id=getattr(lambda_context, "aws_request_id", None),
        error_id=entry.error_id,
        exception=entry.error and _format_traceback(entry.error),
    )


def _format_traceback(error: BaseException) -> str:
    # pydantic quotes the value that it rejected, which may be an argument or an answer.
    return _PYDANTIC_INPUT.sub("input_value=<hidden>", "".join(traceback.format_exception(error)))
