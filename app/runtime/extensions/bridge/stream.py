"""One bridged call: the numbered messages that the client gets for it, and its answers.

Message 0 is in the response to the call. The answer to message n claims the mailbox slot n + 1, and then
fills it. A slot is one of:

    {"running_until": time}    the answer has arrived, and its round is running
    {"events": [text, ...]}    the message, ready for delivery
    {"delivered": true}        the message has been answered
"""

import asyncio
import os
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import from_json

from app.runtime.extensions.bridge.mailbox import Mailbox
from app.runtime.extensions.bridge.session import BoundCipher, Session
from app.runtime.extensions.store import Clock
from app.runtime.rounds.questions import ELICIT
from app.runtime.server.content import build_error_result
from app.runtime.wire.encoding import Json, encode
from app.runtime.wire.errors import INTERNAL_ERROR, InvalidStateError, truncate_repr
from app.runtime.wire.http import HandleHttp, HttpRequest, HttpResponse, encode_event
from app.runtime.wire.revisions import NEWEST_LEGACY

# Larger arguments, questions and answers wait in the mailbox, not in the question's request id.
_MAX_INLINE_BYTES = 1024
# Waiting is billed, so a GET waits only while a round is running, and briefly.
_MAX_WAIT_SECONDS = 1.0
_POLL_SECONDS = 0.1
# The client waits a fifth of the question's age before its next GET, within these bounds.
_MIN_RETRY_SECONDS = 0.1
_MAX_RETRY_SECONDS = 3.0
_MAX_INVOCATION_SECONDS = 900
# A checkpoint has no question. The client's answer to a ping starts the next invocation.
_CHECKPOINT_QUESTIONS = {"": {"method": "ping"}}
_INTERRUPTED_TEXT = (
    "The server stopped while it ran this request. Its effects may have happened: check first."
)


@dataclass(frozen=True, slots=True)
class Position:
    """The last message sent on a stream. It is sealed into event ids and request ids."""

    stream_id: str
    index: int
    sent_at: float
    #: Of the client's original request.
    request_id: str | int
    method: str

    def get_slot_name(self, offset: int = 0) -> str:
        return f"{self.stream_id}/{self.index + offset}"


@dataclass(slots=True)
class PendingRound:
    """A round's questions, which the client gets one at a time."""

    params: Json
    questions: dict[str, Json] = field(default_factory=dict)
    answers: Json = field(default_factory=dict)


class BridgedStream:
    """Serves one HTTP request of a bridged call."""

    def __init__(
        self,
        request: HttpRequest,
        session: Session,
        cipher: BoundCipher,
        mailbox: Mailbox,
        ttl_seconds: int,
        clock: Clock,
    ) -> None:
        self._request = request
        self._session = session
        self._cipher = cipher
        self._mailbox = mailbox
        self._ttl_seconds = ttl_seconds
        self._clock = clock

    async def start(self, message: Json, call_next: HandleHttp) -> HttpResponse:
        """Run a request's first round. Only if it asks a question does it become a stream."""
        response = await call_next(self._request)
        position = Position(os.urandom(16).hex(), 0, self._clock(), message["id"], message.get("method", ""))
        return self._convert_response(response, position, message.get("params") or {})

    def cancel(self, request_id: object) -> None:
        self._mailbox.put(_get_cancellation_name(request_id), True)

    async def accept_answer(self, message: Json, call_next: HandleHttp) -> HttpResponse:
        """Take the client's response to a question, and leave the next message in the mailbox."""
        log_entry = self._request.log_entry
        log_entry.method = "bridge/answer"
        sealed, _, token = str(message.get("id")).partition(".")
        position_fields, inline_round = self._cipher.open(sealed, f"question {token}")
        position = Position(**position_fields)
        if self._is_expired(position) or self._is_cancelled(position) or not self._claim_next_slot(position):
            log_entry.outcome = "accepted"
            log_entry.cause = "duplicate, expired or cancelled answer"
            return HttpResponse(202)
        pending = PendingRound(**(inline_round or self._mailbox.get(f"{position.get_slot_name()}/round")))
        next_position = replace(position, index=position.index + 1)
        response = await self._advance(next_position, pending, token, message, call_next)
        events = [*response.events, encode_event(response.body)] if response.body else response.events
        self._mailbox.put(next_position.get_slot_name(), {"events": [event.decode() for event in events]})
        if position.index:
            self._mailbox.put(position.get_slot_name(), {"delivered": True})
        return HttpResponse(202)

    async def resume(self) -> HttpResponse:
        """Answer a GET with the message after `Last-Event-ID`, or tell the client when to come back."""
        self._request.log_entry.method = "bridge/resume"
        self._request.log_entry.is_long_poll = True
        position = Position(**self._cipher.open(self._request.invocation.headers["last-event-id"], "event"))
        slot = await self._wait_for_slot(position.get_slot_name(1))
        if "events" in slot:
            return HttpResponse(200, events=[event.encode() for event in slot["events"]])
        if "delivered" in slot:
            position = replace(position, index=position.index + 1, sent_at=self._clock())
        elif "running_until" in slot:
            if self._clock() > slot["running_until"]:
                return _build_final_event(position, _INTERRUPTED_TEXT)
        elif self._is_cancelled(position):
            raise InvalidStateError("the request was cancelled")
        elif self._is_expired(position):
            text = (
                f"The question was not answered within {self._ttl_seconds} seconds. Start the request again."
            )
            return _build_final_event(position, text)
        return HttpResponse(200, events=[self._encode_resumable_event(position, b"")])

    async def _advance(
        self, position: Position, pending: PendingRound, token: str, answer: Json, call_next: HandleHttp
    ) -> HttpResponse:
        """Ask the round's next question or, after the last, run the next round."""
        key = next(iter(pending.questions))
        del pending.questions[key]
        if "result" not in answer:
            error = truncate_repr(answer["error"], 500)
            return _build_final_event(position, f"The client could not answer question {key!r}: {error}")
        pending.answers[key] = answer["result"]
        if pending.questions:
            return HttpResponse(200, events=[self._encode_question(position, pending, token)])
        params = pending.params | {"requestState": token, "inputResponses": pending.answers}
        message = {"jsonrpc": "2.0", "id": position.request_id, "method": position.method, "params": params}
        response = await call_next(replace(self._request, body=encode(message)))
        return self._convert_response(response, position, pending.params)

    def _convert_response(self, response: HttpResponse, position: Position, params: Json) -> HttpResponse:
        """Replace an `input_required` result with its first question."""
        if b'"requestState"' not in response.body:  # Spares parsing a large result.
            return response
        result = from_json(response.body).get("result", {})
        if "requestState" not in result:
            return response
        pending = PendingRound(params, dict(result.get("inputRequests") or _CHECKPOINT_QUESTIONS))
        question = self._encode_question(position, pending, result["requestState"])
        return HttpResponse(200, events=[*response.events, question])

    def _encode_question(self, position: Position, pending: PendingRound, token: str) -> bytes:
        position = replace(position, sent_at=self._clock())
        is_inline = len(encode(pending)) <= _MAX_INLINE_BYTES
        if not is_inline:
            self._mailbox.put(f"{position.get_slot_name()}/round", pending)
        sealed = self._cipher.seal([position, pending if is_inline else None], f"question {token}")
        question = _downgrade_question(next(iter(pending.questions.values())), self._session.version)
        message = {"jsonrpc": "2.0", "id": f"{sealed}.{token}", **question}
        return self._encode_resumable_event(position, encode(message))

    def _encode_resumable_event(self, position: Position, data: bytes) -> bytes:
        age = self._clock() - position.sent_at
        retry_seconds = min(max(age / 5, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)
        event_id = self._cipher.seal(position, "event")
        return encode_event(data, f"id: {event_id}\nretry: {round(retry_seconds * 1000)}\n".encode())

    def _claim_next_slot(self, position: Position) -> bool:
        """False if another copy of this answer came first."""
        seconds = min(self._request.invocation.get_remaining_seconds(), _MAX_INVOCATION_SECONDS)
        return self._mailbox.put_if_absent(
            position.get_slot_name(1), {"running_until": self._clock() + seconds}
        )

    async def _wait_for_slot(self, name: str) -> Json:
        slot: Json = self._mailbox.get(name) or {}
        for _ in range(round(_MAX_WAIT_SECONDS / _POLL_SECONDS)):
            if slot.get("running_until", 0) < self._clock():
                break
            await asyncio.sleep(_POLL_SECONDS)
            slot = self._mailbox.get(name) or {}
        return slot

    def _is_expired(self, position: Position) -> bool:
        return self._clock() > position.sent_at + self._ttl_seconds

    def _is_cancelled(self, position: Position) -> bool:
        return bool(self._mailbox.get(_get_cancellation_name(position.request_id)))


def _get_cancellation_name(request_id: Any) -> str:
    return f"cancelled {request_id!r}"


def _downgrade_question(question: Json, version: str) -> Json:
    if question["method"] != ELICIT:
        return question
    params = dict(question["params"])
    if params.get("mode") == "url":
        params.setdefault("elicitationId", os.urandom(16).hex())
    if version < NEWEST_LEGACY:
        params.pop("mode", None)
    return question | {"params": params}


def _build_final_event(position: Position, text: str) -> HttpResponse:
    """Ends the call with an error. The event has no id, so that the client does not resume after it."""
    message: Json = {"jsonrpc": "2.0", "id": position.request_id}
    if position.method == "tools/call":
        message["result"] = build_error_result(text)
    else:
        message["error"] = {"code": INTERNAL_ERROR, "message": text}
    return HttpResponse(200, events=[encode_event(encode(message))])
