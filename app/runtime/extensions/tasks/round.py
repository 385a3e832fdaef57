"""Runs one round of a task's tool, and converts how it ended to an `Outcome`."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic_core import from_json

from app.runtime.extensions.tasks.service import TaskService
from app.runtime.extensions.tasks.task import Status, Task
from app.runtime.protocol.component_methods import build_capability_error
from app.runtime.protocol.dispatch import Dispatcher
from app.runtime.protocol.error_mapping import map_exception
from app.runtime.protocol.response_size import measure_escaped_size
from app.runtime.rounds.flow import CANCELLED, Flow, get_step_status
from app.runtime.rounds.questions import ELICIT, InputRequired, find_missing_capabilities, has_capability
from app.runtime.server.call import RoundInput, build_input_required_result
from app.runtime.server.tool import Tool
from app.runtime.wire import revisions
from app.runtime.wire.encoding import Json, encode, encode_result
from app.runtime.wire.errors import MCPError, ServiceUnavailableError, ToolError
from app.runtime.wire.limits import current_limits
from app.runtime.wire.log_entry import RequestLogEntry
from app.runtime.wire.request import Request


@dataclass(frozen=True)
class Ended:
    """The task is over. `detail` is its result or its JSON-RPC error."""

    status: Status
    message: str | None
    detail: bytes


@dataclass(frozen=True)
class Continued:
    """The task needs another round, after the client has answered any `questions`."""

    payload: bytes
    questions: bytes | None = None
    question_keys: list[str] = field(default_factory=list)


class Stopped:
    """The worker cancelled the round."""


type Outcome = Ended | Continued | Stopped


class TaskRound:
    """The stored state of `task`, loaded so that its tool can run."""

    def __init__(
        self,
        service: TaskService,
        task: Task,
        log_entry: RequestLogEntry,
        lambda_context: Any,
        reserved_seconds: float,
    ) -> None:
        self._limits = service.limits
        self._log_entry = log_entry
        self._payload = service.read_payload(task)
        self._flow = Flow(task.flow_id, task.round, task.deadline, **self._payload.flow)
        # The round changes `_flow` in place, so the state at its start needs a copy.
        self._initial_flow = from_json(encode(self._payload.flow))
        self._responses = dict(self._payload.responses)
        for key, blob in task.answers.items():
            if blob:
                self._responses[self._payload.keys[key]] = from_json(service.repository.read_blob(blob))
        self._asyncio_task: asyncio.Task[Any] | None = None
        #: The number of steps in the stored payload.
        self.stored_step_count = len(self._flow.steps)
        self.request = self._payload.build_request(lambda_context, reserved_seconds, log_entry)
        self.request.status_message = task.message
        log_entry.name = self._payload.tool
        log_entry.traceparent = self._payload.traceparent

    async def run(self, dispatcher: Dispatcher, timeout: AbstractContextManager[None]) -> Outcome:
        """Raises only if the round should be attempted again: the lifespan or a service failed."""
        current_limits.set(self._limits)
        self._asyncio_task = asyncio.current_task()
        try:
            with timeout:
                await dispatcher.lifespan.enter()
                self.request.raise_if_cancelled()
                result = await dispatcher.call_method(partial(self._call_tool, dispatcher), self.request)
            if result.get("resultType") == "input_required":
                return self._build_next_round(result.get("inputRequests", {}))
            if result.get("isError"):
                self._log_entry.outcome = "tool_error"
            return self._build_completion(result)
        except KeyboardInterrupt, ServiceUnavailableError:
            raise
        except BaseException as error:
            if self.request.is_cancelled and isinstance(error, asyncio.CancelledError):
                self._log_entry.outcome = "cancelled"
                return Stopped()
            if isinstance(error, Exception) and not dispatcher.lifespan.is_entered:
                raise
            return self.build_failure(error)
        finally:
            self._asyncio_task = None

    def cancel(self, cancel_task: Callable[[asyncio.Task[Any]], None]) -> None:
        """Stop the tool at its next `await`, step, checkpoint or progress report. It is thread-safe."""
        self.request.is_cancelled = True
        if task := self._asyncio_task:
            task.get_loop().call_soon_threadsafe(cancel_task, task)

    def build_failure(self, error: BaseException) -> Ended:
        response = map_exception(error, self.request)
        response.copy_to(self._log_entry)
        if not isinstance(response.payload, MCPError):
            return Ended("completed", None, _encode_result(response.payload))
        try:
            detail = self._check_size(encode(response.payload.to_wire()))
        except (ValueError, ToolError) as encoding_error:  # The `data` is not JSON, or is too large.
            return self.build_failure(encoding_error)
        return Ended("failed", response.payload.message, detail)

    def encode_new_steps(self) -> tuple[bytes, int] | None:
        """Return the round's initial payload plus its finished steps, and their count, if any is new."""
        if self.request.has_open_dependencies:
            return None  # The next attempt would replay steps whose writes were rolled back.
        steps = self._flow.steps.copy()
        # The worker's own cancellation is not part of the flow. The next attempt runs those steps again.
        while steps and get_step_status(next(reversed(steps.values()))) == CANCELLED:
            steps.popitem()
        if len(steps) <= self.stored_step_count:
            return None
        step_fields = Flow(steps=steps, format=self._flow.format, key_step=self._flow.key_step).to_dict()
        payload = replace(self._payload, flow=self._initial_flow | step_fields)
        with suppress(ToolError):  # It is too large, which matters only if the tool needs another round.
            return payload.encode(self._limits.max_task_state_bytes), len(steps)
        return None

    async def _call_tool(self, dispatcher: Dispatcher, request: Request) -> Json:
        # A deploy may have changed or removed the tool since the task began.
        tool = dispatcher.server.find_tool(self._payload.tool, request.principal)
        inputs = RoundInput(self._payload.arguments, self._flow, self._responses)
        try:
            return await dispatcher.executor.run_round(request, tool, tool.name, inputs)
        except InputRequired as required:
            input_requests = required.input_requests
        if _can_ask(tool, input_requests, request.capabilities):
            return build_input_required_result(input_requests)
        if revisions.META_VERSION not in request.meta:
            # The call came from an older client, whose error has another form.
            invocation = replace(request.invocation, session_capabilities=request.capabilities or None)
            request = replace(request, version=revisions.OLDEST, invocation=invocation)
        raise build_capability_error(request, tool, input_requests)

    def _build_next_round(self, input_requests: dict[str, Json]) -> Continued:
        max_rounds = self._limits.max_task_rounds
        if self._flow.round >= max_rounds:
            raise ToolError(f"The task was not finished within the limit of {max_rounds} rounds.")
        payload = replace(
            self._payload, flow=self._flow.to_dict(), responses={}, keys=dict(self._payload.keys)
        )
        questions = {payload.allocate_key(key): question for key, question in input_requests.items()}
        encoded_payload = payload.encode(self._limits.max_task_state_bytes)
        if not questions:
            self._log_entry.outcome = "task"
            return Continued(encoded_payload)
        self._log_entry.outcome = "input_required"
        return Continued(encoded_payload, self._check_size(encode(questions)), list(questions))

    def _build_completion(self, result: Json) -> Ended:
        return Ended("completed", None, self._check_size(_encode_result(result)))

    def _check_size(self, detail: bytes) -> bytes:
        max_bytes = self._limits.max_task_result_bytes
        if measure_escaped_size(detail) > max_bytes:
            raise ToolError(
                f"The result is {len(detail)} bytes, and once escaped it is over a task's size limit of "
                f"{max_bytes}. The task did run. Ask for less at a time."
            )
        return detail


def _encode_result(result: Json) -> bytes:
    return encode_result({"resultType": "complete", **result})


def _can_ask(tool: Tool, input_requests: dict[str, Json], capabilities: Json) -> bool:
    if not find_missing_capabilities(input_requests, capabilities):
        return True
    if tool.task != "background" or not tool.relay or has_capability(capabilities, "elicitation", "form"):
        return False
    # The background tools relay the questions.
    return all(request["method"] == ELICIT for request in input_requests.values())
