"""The legacy bridge: questions in the client's own dialogs, for revisions before 2026-07-28.

Those revisions expect a question in mid-call. The bridge sends it as a server-sent event and ends the
response. The client posts its answer to any instance, which runs the next round and leaves the next message
in a mailbox. The client collects that by resuming the stream. docs/legacy-bridge.md has the details.
"""

import os
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from app.runtime.extensions.bridge.mailbox import Mailbox
from app.runtime.extensions.bridge.session import SESSION_HEADER, Session, SessionCodec, can_resume_streams
from app.runtime.extensions.bridge.stream import BridgedStream
from app.runtime.extensions.store import Clock, Store
from app.runtime.protocol.jsonrpc import VERSION_HEADER, build_rejection, get_request_id
from app.runtime.rounds.cipher import Cipher
from app.runtime.server.call import InputChannel
from app.runtime.server.component import Component
from app.runtime.server.extension import Extension
from app.runtime.wire.encoding import Json, parse
from app.runtime.wire.errors import InvalidStateError, MCPError
from app.runtime.wire.http import HandleHttp, HttpRequest, HttpResponse
from app.runtime.wire.request import Request
from app.runtime.wire.revisions import CURRENT


class BridgeChannel(InputChannel):
    """Returns questions as 2026-07-28 would. `BridgedStream` converts that result for the client."""

    def supports_revision(self, request: Request) -> bool:
        return True


class LegacyBridge(Extension):
    """Routes an older client's HTTP requests. It never touches a 2026-07-28 client's."""

    def __init__(
        self, cipher: Cipher, audience: tuple[str, str], store: Store, ttl_seconds: int, clock: Clock
    ):
        """`audience` is the server's name and its stack. A question expires after `ttl_seconds`."""
        self._sessions = SessionCodec(cipher, audience)
        self._store = store
        self._ttl_seconds = ttl_seconds
        self._clock = clock

    def select_input_channel(self, request: Request, component: Component) -> InputChannel | None:
        return None if request.invocation.session_capabilities is None else BridgeChannel()

    async def intercept_http(self, request: HttpRequest, call_next: HandleHttp) -> HttpResponse:
        if request.invocation.headers.get(VERSION_HEADER) == CURRENT:
            return await call_next(request)
        try:
            if request.method == "POST":
                return await self._handle_post(request, call_next)
            if request.method == "GET" and "last-event-id" in request.invocation.headers:
                return await self._open_stream(request).resume()
        except InvalidStateError as error:
            request.log_entry.outcome = "invalid_state"
            request.log_entry.cause = error.cause
            return build_rejection(404, "The session, event id or request id is invalid. Connect again")
        return await call_next(request)

    async def _handle_post(self, request: HttpRequest, call_next: HandleHttp) -> HttpResponse:
        message = _parse_object(request.body)
        if message.get("method") == "initialize":
            return await self._initialize(request, message, call_next)
        if not message or SESSION_HEADER not in request.invocation.headers:
            return await call_next(request)
        if "method" not in message and ("result" in message or "error" in message):
            return await self._open_stream(request).accept_answer(message, call_next)
        try:
            stream = self._open_stream(request)
        except InvalidStateError:
            # Its key was withdrawn. Clients do not reconnect on 404, so serve what needs no session.
            return await call_next(request)
        if message.get("method") == "notifications/cancelled":
            stream.cancel(_get_object(message, "params").get("requestId"))
        if get_request_id(message) is None:
            return await call_next(request)
        return await stream.start(message, call_next)

    async def _initialize(self, request: HttpRequest, message: Json, call_next: HandleHttp) -> HttpResponse:
        response = await call_next(request)
        if response.is_error or not response.body:
            return response
        params = _get_object(message, "params")
        version = from_json(response.body)["result"]["protocolVersion"]
        if can_resume_streams(version, _get_object(params, "clientInfo"), request.invocation.headers):
            session = Session.create(os.urandom(16).hex(), version, _get_object(params, "capabilities"))
            response.headers[SESSION_HEADER] = self._sessions.seal(session, request.invocation.principal)
        return response

    def _open_stream(self, request: HttpRequest) -> BridgedStream:
        invocation = request.invocation
        session, cipher = self._sessions.open(
            invocation.headers.get(SESSION_HEADER, ""), invocation.principal
        )
        invocation.session_capabilities = session.capabilities
        mailbox = Mailbox(self._store, cipher, session.id, self._ttl_seconds, self._clock)
        return BridgedStream(request, session, cipher, mailbox, self._ttl_seconds, self._clock)


def _parse_object(body: bytes) -> Json:
    """Empty unless `body` is a JSON object. The endpoint reports what is wrong with it."""
    with suppress(MCPError):
        if isinstance(message := parse(body), dict):
            return message
    return {}


def _get_object(parent: Json, name: str) -> Json:
    value: Any = parent.get(name)
    return value if isinstance(value, dict) else {}
