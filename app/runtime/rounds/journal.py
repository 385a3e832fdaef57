"""One round of a `Dialog` handler: replay its flow's records, record what is new, suspend at a question.

Invariant: no new step runs, no question is sent and no result is returned until every recorded step has
been replayed. If that cannot happen, the round fails with `RestartError`.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum, IntEnum, auto
from typing import Any, NoReturn

from app.runtime.rounds.answers import AnswerLog, Unanswered
from app.runtime.rounds.barrier import ReplayBarrier, WaitResult
from app.runtime.rounds.context import Round
from app.runtime.rounds.fingerprint import Fingerprint
from app.runtime.rounds.flow import CANCELLED, FAILED, get_step_name, get_step_status
from app.runtime.rounds.idempotency import IdempotencyKeys
from app.runtime.rounds.invoke import invoke
from app.runtime.rounds.questions import Question
from app.runtime.rounds.replay_logs import LogHistory, current_log_history
from app.runtime.rounds.shared_state import SharedState
from app.runtime.rounds.steps import DivergenceError, RestartError, StepCall, StepLog
from app.runtime.rounds.transactions import TransactionGuard
from app.runtime.wire.encoding import Json
from app.runtime.wire.errors import DefinitionError, InsufficientScopeError, ToolError

_current_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)
_current_step_id: ContextVar[str | None] = ContextVar("step_id", default=None)
# Above this count, the handler is in a loop that catches `Suspended`.
_MAX_SUSPEND_COUNT = 1000
# How long a branch waits for the others: when it can continue without them, and when it cannot.
_OPTIONAL_WAIT_SECONDS = 1
_MAX_WAIT_SECONDS = 300


class ReplayStatus(Enum):
    """The state of a round. It only moves down this list."""

    #: The handler is running code that an earlier round ran.
    REPLAYING = auto()
    LIVE = auto()
    #: The round is ending. No step starts, but concurrent questions still join it.
    SUSPENDING = auto()
    #: The round's outcome is fixed. Every journal call raises `Suspended`.
    STOPPED = auto()


class _Event(IntEnum):
    STEPS_REPLAYED = auto()
    ANSWERS_REPLAYED = auto()


class Suspended(BaseException):
    """Unwinds the handler. The journal has already fixed the outcome, so catching this changes nothing."""


def is_replaying() -> bool:
    """Whether a `Dialog` handler is running code that an earlier round ran."""
    journal = _current_journal.get()
    return journal is not None and journal.status is ReplayStatus.REPLAYING


class Journal:
    """Runs a handler for `this_round`."""

    def __init__(self, this_round: Round, lifespan_context: Any) -> None:
        flow = this_round.flow
        shared = SharedState(this_round.handler, lifespan_context, this_round.dependency_values)
        self.status = ReplayStatus.REPLAYING
        self.keys = IdempotencyKeys(flow)
        self._request = this_round.request
        self._flow = flow
        self._answers = AnswerLog(flow, this_round.responses)
        self._steps = StepLog(flow, shared, self._request.max_state_bytes)
        self._logs = LogHistory(flow, is_replaying)
        self._transactions = TransactionGuard(this_round.dependency_values.values())
        self._barrier = ReplayBarrier(_current_journal)
        self._running_steps: set[asyncio.Future[None]] = set()
        self._replayed_failures: list[tuple[Exception, str]] = []
        self._checkpoint_count = 0
        self._suspend_count = 0
        self._is_order_enforced = True
        self._is_replay_complete = True
        self._fatal_error: Exception | None = None
        self._update_status()

    async def run(self, handler: Coroutine[Any, Any, Any]) -> Any:
        """Return the handler's result. If it suspended, raise `InputRequired`, whatever it did afterwards."""
        loop = asyncio.get_running_loop()
        self._done_future = loop.create_future()
        # In its own task, so that a handler which catches every `Suspended` can be abandoned.
        task = loop.create_task(self._run_handler(handler), eager_start=True)
        try:
            await self._done_future
        except asyncio.CancelledError:
            if not task.done() or task.cancelled() or isinstance(task.exception(), KeyboardInterrupt):
                task.cancel()
                raise
            # The handler has already finished, and its caller must receive the outcome.
        try:
            if not self._is_ending():
                return task.result()
            self._raise_outcome()
        finally:
            # An exception's traceback refers to this frame, so these would keep the request in a cycle.
            del task
            self._fatal_error = None
            self._steps.unreplayable_error = None
            self._replayed_failures.clear()

    def _raise_outcome(self) -> NoReturn:
        if isinstance(self._fatal_error, DivergenceError):
            raise RestartError(str(self._fatal_error), self._steps.summarize()) from self._fatal_error
        if self._fatal_error:
            raise self._fatal_error
        if self._steps.unreplayable_error:
            raise self._steps.unreplayable_error
        self._transactions.raise_if_write_is_lost()
        self._steps.commit_deferred_records()
        self._logs.save()
        raise self._answers.build_input_required(is_replay_complete=self._is_replay_complete)

    async def ask(self, question: Question, subject: Any = None) -> Any:
        await self._check_can_suspend()
        try:
            answer = self._answers.read_answer(question, subject)
        except (ToolError, DefinitionError) as error:
            await self._fail(error)
        self._update_status()
        if not isinstance(answer, Unanswered):
            return answer
        # Format 1 asked a changed question again, and kept the later steps as `doubted`.
        if not self._steps.unreplayed_ids.keys() <= set(self._flow.doubted):
            await self._require_steps_replayed(f"question {answer.key!r}")
        if self._answers.unreached_ids and not self._is_ending():
            result = await self._barrier.wait(_Event.ANSWERS_REPLAYED, _OPTIONAL_WAIT_SECONDS)
            self._is_replay_complete &= result is not WaitResult.TIMED_OUT
        self._answers.add_pending(answer)
        return await self._suspend()

    async def step(self, name: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Json) -> Any:
        if _current_step_id.get() is not None:
            return await invoke(fn, *args, **kwargs)  # part of the enclosing step
        call = StepCall(name, fn, args, kwargs)
        if self.status is ReplayStatus.STOPPED:
            await self._suspend()
        try:
            step_id, fingerprint = self._steps.identify(call)
        except DefinitionError as error:
            await self._fail(error)
        if step_id in self._flow.steps:
            with suppress(DefinitionError):  # this write has already happened
                self.keys.claim_keys(step_id, fingerprint.strings)
            return await self._replay_step(step_id, call)
        await self._require_steps_replayed(f"step {call.name!r}", call)
        if self._is_ending():
            await self._suspend()
        self.status = ReplayStatus.LIVE
        try:
            self.keys.claim_keys(step_id, fingerprint.strings)
            self._steps.prepare_to_run(call)
        except (ToolError, DefinitionError) as error:
            await self._fail(error)
        return await self._run_step(step_id, call, fingerprint)

    async def checkpoint(self, stop: bool) -> None:
        """End the round here if `stop` is true, unless an earlier round got further."""
        await self._check_can_suspend()
        if self._is_ending():
            self._is_replay_complete = False
            await self._suspend()
        self._checkpoint_count += 1
        if self._checkpoint_count > self._flow.checkpoints:
            self._flow.checkpoints = self._checkpoint_count
            if stop and not self._steps.unreplayed_ids:
                self._is_replay_complete = False
                await self._suspend()
        self._update_status()

    def claim_key(self, key: str) -> str:
        """Return `key`. If a step is running, it is assigned the key as if it were an argument."""
        if step_id := _current_step_id.get():
            try:
                self.keys.claim_keys(step_id, {key})
            except DefinitionError as error:
                self._set_fatal_error(error)
                raise
        return key

    async def _run_handler(self, handler: Coroutine[Any, Any, Any]) -> Any:
        _current_journal.set(self)
        current_log_history.set(self._logs)
        try:
            result = await handler
            await self._require_steps_replayed("the end of the function")
            return result
        except BaseException as error:
            if not self._is_ending():
                self._detect_divergence(error)
            if self._is_ending():
                await self._wait_for_running_steps()
                return None
            if isinstance(error, SystemExit):  # raised from a task, it would stop the event loop
                raise RuntimeError("The handler called exit()") from error
            raise
        finally:
            self._set_done()

    def _detect_divergence(self, error: BaseException) -> None:
        """Fail the round if the handler raised `error` where an earlier round continued."""
        for failure, name in self._replayed_failures:
            if isinstance(error, AttributeError) and error.obj is failure:
                cause = (
                    f"attribute {error.name!r} of the exception from step {name!r} could not be recorded. "
                    "The tool must catch that exception inside the step, and return the values that it needs"
                )
                self._set_fatal_error(DivergenceError(cause))
            elif error is failure and self.status is ReplayStatus.REPLAYING:
                cause = f"the {type(error).__name__} from step {name!r} is no longer caught"
                self._set_fatal_error(DivergenceError(cause))
        while isinstance(error, BaseExceptionGroup):  # raised by a `TaskGroup`
            error = error.exceptions[0]
        # After an `InsufficientScopeError`, the client sends this round again with more scopes.
        is_failure = isinstance(error, Exception) and not isinstance(error, InsufficientScopeError)
        if is_failure and self._steps.unreplayed_ids:
            self._set_fatal_error(self._steps.build_early_error(error))

    async def _replay_step(self, step_id: str, call: StepCall) -> Any:
        status = get_step_status(self._flow.steps[step_id])
        if status == CANCELLED:
            await self._wait_for_cancellation(call)
        try:
            await self._wait_for_turn(step_id)
        finally:
            del self._steps.unreplayed_ids[step_id]
            self._barrier.release(next(iter(self._steps.unreplayed_ids), _Event.STEPS_REPLAYED))
        if self.status is ReplayStatus.STOPPED:
            await self._suspend()
        self._update_status()
        try:
            outcome = self._steps.decode_record(step_id, call)
        except DivergenceError as error:
            await self._fail(error)
        if status != FAILED:
            return outcome
        self._replayed_failures.append((outcome, call.name))
        try:
            raise outcome
        finally:
            del outcome  # Its traceback refers to this frame.

    async def _wait_for_turn(self, step_id: str) -> None:
        """Replay concurrent steps in their order of completion, on which the handler may depend."""
        if not self._is_order_enforced or step_id == next(iter(self._steps.unreplayed_ids)):
            return
        result = await self._barrier.wait(step_id, _OPTIONAL_WAIT_SECONDS, is_optional=True)
        if result is not WaitResult.RELEASED:
            self._is_order_enforced = False

    async def _wait_for_cancellation(self, call: StepCall) -> NoReturn:
        """The timeout or failed sibling that cancelled the step is expected to cancel it again."""
        await asyncio.wait([self._done_future], timeout=self._get_wait_timeout())
        await self._fail(DivergenceError(f"step {call.name!r} was cancelled before it finished"))

    async def _run_step(self, step_id: str, call: StepCall, fingerprint: Fingerprint) -> Any:
        running = asyncio.get_running_loop().create_future()
        self._running_steps.add(running)
        try:
            with _current_step_id.set(step_id), current_log_history.set(None):
                result = await invoke(call.fn, *call.args, **call.kwargs)
        except asyncio.CancelledError:
            self._steps.record_cancellation(step_id)
            raise
        except Exception as error:
            self._steps.record_failure(step_id, call, fingerprint, error)
            raise
        finally:
            self._running_steps.remove(running)
            running.set_result(None)
        self._transactions.add_step(call.name, call.fn, fingerprint.objects)
        try:
            return self._steps.record_result(step_id, call, fingerprint, result)
        except DefinitionError as error:
            await self._fail(error)

    async def _require_steps_replayed(self, event: str, call: StepCall | None = None) -> None:
        if not self._steps.unreplayed_ids or self._is_ending():
            return
        await self._barrier.wait(_Event.STEPS_REPLAYED, self._get_wait_timeout())
        if self._steps.unreplayed_ids and not self._is_ending():
            await self._fail(DivergenceError(self._steps.describe_divergence(event, call)))

    def _get_wait_timeout(self) -> float:
        return min(self._request.invocation.get_remaining_seconds() / 2, _MAX_WAIT_SECONDS)

    def _update_status(self) -> None:
        if not self._answers.unreached_ids:
            self._barrier.release(_Event.ANSWERS_REPLAYED)
        is_behind = (
            self._steps.unreplayed_ids
            or self._answers.has_unreached_pending()
            or self._checkpoint_count < self._flow.checkpoints
        )
        if self.status is ReplayStatus.REPLAYING and not is_behind:
            self.status = ReplayStatus.LIVE

    def _is_ending(self) -> bool:
        return self.status in (ReplayStatus.SUSPENDING, ReplayStatus.STOPPED)

    async def _check_can_suspend(self) -> None:
        if step_id := _current_step_id.get():
            name = get_step_name(step_id)
            raise DefinitionError(f"Step {name!r} cannot ask or checkpoint: a step runs within one round")
        if self.status is ReplayStatus.STOPPED:
            await self._suspend()

    def _set_fatal_error(self, error: Exception) -> None:
        self._fatal_error = self._fatal_error or error
        self.status = ReplayStatus.STOPPED
        self._barrier.release_all()

    async def _fail(self, error: Exception) -> NoReturn:
        """End the round with `error`, which the handler cannot catch."""
        if self._steps.unreplayed_ids and not isinstance(error, DivergenceError):
            error = self._steps.build_early_error(error)
        self._set_fatal_error(error)
        await self._suspend()

    async def _suspend(self) -> NoReturn:
        if self.status is not ReplayStatus.STOPPED:
            self.status = ReplayStatus.SUSPENDING
            self._barrier.release_all()
        if self._barrier.list_branches(self) != [asyncio.current_task()]:
            await asyncio.sleep(0)  # concurrent questions join this round
        await self._wait_for_running_steps()
        if self.status is ReplayStatus.SUSPENDING:
            self._transactions.find_open_transactions()
        self.status = ReplayStatus.STOPPED
        self._suspend_count += 1
        if self._suspend_count > _MAX_SUSPEND_COUNT:
            self._set_done()
            await asyncio.Event().wait()
        raise Suspended

    async def _wait_for_running_steps(self) -> None:
        if self._running_steps:
            await asyncio.wait(self._running_steps)

    def _set_done(self) -> None:
        if not self._done_future.done():
            self._done_future.set_result(None)
