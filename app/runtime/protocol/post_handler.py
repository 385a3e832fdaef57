"""One POST: from its body, through the dispatcher, to its response. No exception escapes."""

from typing import Any

from pydantic_core import to_json

from app.runtime.protocol.dispatch import Dispatcher
from app.runtime.protocol.error_mapping import map_exception
from app.runtime.protocol.jsonrpc import VERSION_HEADER, encode_error, get_request_id, parse_request
from app.runtime.protocol.response_size import ResponseSizeBudget
from app.runtime.protocol.timeout import DeadlineExceeded, InvocationTimeout
from app.runtime.wire.encoding import Json, encode_result, parse
from app.runtime.wire.errors import INVALID_REQUEST, MCPError, ToolError
from app.runtime.wire.http import HttpResponse, encode_event
from app.runtime.wire.limits import get_limits
from app.runtime.wire.log_entry import RequestLogEntry
from app.runtime.wire.request import InvocationContext, Request
from app.runtime.wire.revisions import OLDEST

# Kept back for the headers, and for the errors that replace results which do not fit.
_RESERVED_BYTES = 32 * 1024
_SSE_FRAMING_BYTES = 30


class PostHandler:
    """Serves the message or batch of one POST, within the invocation's time and response size."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        invocation: InvocationContext,
        timeout: InvocationTimeout,
        log_entries: list[RequestLogEntry],
        max_response_bytes: int,
    ) -> None:
        """`log_entries` holds the first message's entry. Each later message of a batch adds one."""
        self._dispatcher = dispatcher
        self._invocation = invocation
        self._timeout = timeout
        self._log_entries = log_entries
        self._max_response_bytes = max_response_bytes
        self._budget = ResponseSizeBudget(max_response_bytes - _RESERVED_BYTES)
        self._notifications: list[bytes] = []
        self._batch: list[Any] | None = None
        self._responses: list[HttpResponse] = []
        self._current_request: Request | None = None

    async def handle_body(self, body: bytes) -> HttpResponse:
        try:
            messages = parse(body)
            if isinstance(messages, list):
                self._check_batch(messages)
                self._batch = messages
        except MCPError as error:
            return self._build_error_response(error, None, None)
        for message in self._batch or [messages]:
            if self._responses:
                self._log_entries.append(RequestLogEntry())
            self._responses.append(await self._handle_message(message))
        return self._combine_responses(self._responses)

    def build_timeout_response(self) -> HttpResponse:
        """The response if the running message never returns. The watchdog thread calls this."""
        request = self._current_request
        responses = list(self._responses)
        request_id = request.id if request else None
        responses.append(self._build_error_response(DeadlineExceeded(), request_id, request))
        for message in (self._batch or [])[len(responses) :]:
            if (request_id := get_request_id(message)) is not None:
                self._log_entries.append(RequestLogEntry())
                responses.append(self._build_error_response(DeadlineExceeded(), request_id, None))
        return self._combine_responses(responses)

    def _check_batch(self, messages: list[Any]) -> None:
        if (self._invocation.headers.get(VERSION_HEADER) or OLDEST) != OLDEST:
            raise MCPError(INVALID_REQUEST, f"Only revision {OLDEST} has batches: send one message a request")
        max_length = get_limits().max_batch_length
        if not 0 < len(messages) <= max_length:
            raise MCPError(INVALID_REQUEST, f"The batch length must be from 1 to the limit of {max_length}")

    async def _handle_message(self, message: Any) -> HttpResponse:
        log_entry = self._log_entries[-1]
        request = None
        try:
            request = parse_request(message, self._invocation, log_entry)
            if request is None:
                log_entry.method = "notification"
                log_entry.outcome = "accepted"
                log_entry.status = 202
                return HttpResponse(202)
            response = await self._handle_request(request)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            response = self._build_error_response(error, get_request_id(message), request)
        if request and request.notifications:
            self._keep_notifications(request)
        return response

    async def _handle_request(self, request: Request) -> HttpResponse:
        self._current_request = request
        with self._timeout:
            result = await self._dispatcher.dispatch(request)
        if result.get("isError"):
            request.log_entry.outcome = "tool_error"
        body = self._encode_result(request, result)
        if not self._budget.try_reserve(body):
            raise ToolError(
                f"The result is {len(body)} bytes, and once escaped it is over Lambda's response size "
                f"limit of {self._max_response_bytes}. The request did run. Ask for less at a time."
            )
        return HttpResponse(200, body)

    def _build_error_response(
        self, error: BaseException, request_id: str | int | None, request: Request | None
    ) -> HttpResponse:
        mapped = map_exception(error, request)
        if isinstance(mapped.payload, MCPError):
            try:
                body = encode_error(request_id, mapped.payload)
            except ValueError as encoding_error:  # An author's `MCPError` whose data is not JSON.
                return self._build_error_response(encoding_error, request_id, request)
            response = HttpResponse.from_error(mapped.status, body, mapped.payload)
        else:
            assert request
            response = HttpResponse(mapped.status, self._encode_result(request, mapped.payload))
        mapped.copy_to(self._log_entries[-1])
        fits_reserve = len(response.body) < _RESERVED_BYTES // get_limits().max_batch_length
        if not self._budget.try_reserve(response.body) and not fits_reserve:
            too_large = MCPError(INVALID_REQUEST, "The reply is over Lambda's response size limit")
            response.body = encode_error(request_id, too_large)
        return response

    def _encode_result(self, request: Request, result: Json) -> bytes:
        prefix = b'{"jsonrpc":"2.0","id":%b,"result":' % to_json(request.id)
        return encode_result(self._dispatcher.format_result(request, result), prefix, b"}")

    def _keep_notifications(self, request: Request) -> None:
        if "text/event-stream" not in self._invocation.headers.get("accept", "").lower():
            return
        for notification in request.notifications:
            if self._budget.try_reserve(notification, framing_bytes=_SSE_FRAMING_BYTES):
                self._notifications.append(notification)

    def _combine_responses(self, responses: list[HttpResponse]) -> HttpResponse:
        response = responses[0]
        if self._batch:
            bodies = [member.body for member in responses if member.body]
            response = HttpResponse(200, b"[%b]" % b",".join(bodies)) if bodies else HttpResponse(202)
        if response.status == 200:
            response.events = [encode_event(notification) for notification in self._notifications]
        return response
