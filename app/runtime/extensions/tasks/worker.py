"""Processes one queue message: acquires the task's lease, runs a round and stores its outcome."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from app.runtime.extensions.tasks.lease import Lease, repeat_in_thread
from app.runtime.extensions.tasks.round import Continued, Ended, Outcome, Stopped, TaskRound
from app.runtime.extensions.tasks.service import EnqueueError, TaskService, UnknownTaskError, parse_message
from app.runtime.extensions.tasks.task import Task
from app.runtime.protocol.dispatch import Dispatcher
from app.runtime.protocol.error_mapping import map_exception
from app.runtime.protocol.timeout import DeadlineExceeded
from app.runtime.wire.errors import ServiceUnavailableError
from app.runtime.wire.log_entry import RequestLogEntry, WriteLogEntry
from app.runtime.wire.request import get_remaining_seconds
from app.runtime.wire.revisions import CURRENT

_MAX_RESERVED_SECONDS = 10

logger = logging.getLogger(__name__)


class RoundHost(Protocol):
    """Where a round runs: on a Lambda invocation's event loop, or beside local mode's endpoint."""

    @property
    def timeout(self) -> AbstractContextManager[None]:
        """Raises `DeadlineExceeded` in its block, unless `run` does that."""

    def run[T](self, coroutine: Coroutine[Any, Any, T]) -> T: ...

    def cancel_task(self, task: asyncio.Task[Any]) -> None:
        """Called on the event loop."""

    def wait_until_stopped(self) -> None:
        """Wait for the asyncio tasks and threads that the round has left. Raises `DeadlineExceeded`."""


@dataclass(frozen=True)
class Worker:
    """What every delivery in a process shares."""

    service: TaskService
    get_dispatcher: Callable[[], Dispatcher]
    write_log_entry: WriteLogEntry
    #: Once it is set, each round stops and releases its lease.
    is_closing: threading.Event


def get_reserved_seconds(lambda_context: Any) -> float:
    """Return the time at the end of an invocation that is reserved for storing the outcome."""
    return min(_MAX_RESERVED_SECONDS, get_remaining_seconds(lambda_context) / 10)


class Delivery:
    """One delivery of `message`. Only its first outcome is stored: that of `process`, or of `abandon`."""

    def __init__(self, worker: Worker, message: str, lambda_context: Any, reserved_seconds: float) -> None:
        self._worker = worker
        self._service = worker.service
        self._message = message
        self._lambda_context = lambda_context
        self._reserved_seconds = reserved_seconds
        self._log_entry = RequestLogEntry()
        self._log_entry.method = "tasks/run"
        self._log_entry.version = CURRENT
        self._round: TaskRound | None = None
        self._finish_lock = threading.Lock()
        self._is_finished = False
        #: False if the queue must deliver the message again.
        self.is_acknowledged = False

    def process(self, host: RoundHost) -> None:
        try:
            if self._acquire_lease():
                self._run_round(host)
        except Exception as error:
            self._finish(partial(self._log_error, error))

    def abandon(self) -> None:
        """Store a timeout for a round that cannot be interrupted. The watchdog thread calls this."""
        self._finish(self._store_timeout)

    def _acquire_lease(self) -> bool:
        task_id, round_number = parse_message(self._message)
        self._lease = Lease(self._service, task_id)
        task = self._lease.task
        self._log_entry.flow_id = task.flow_id
        self._log_entry.round = task.round
        self._log_entry.principal = task.owner
        if self._lease.is_held:
            return True
        self._log_entry.outcome = "accepted"
        self._log_entry.cause = "nothing to run"
        # If the worker that is running this round dies, this may be the only copy of its message.
        self._finish(lambda: not (task.holder and task.round == round_number))
        return False

    def _run_round(self, host: RoundHost) -> None:
        task_round = TaskRound(
            self._service, self._lease.task, self._log_entry, self._lambda_context, self._reserved_seconds
        )
        self._round = task_round
        self._cancel_if_required(task_round, host)
        with repeat_in_thread(lambda: self._send_heartbeat(task_round, host), self._service.poll_seconds):
            try:
                outcome = host.run(task_round.run(self._worker.get_dispatcher(), host.timeout))
                if isinstance(outcome, Stopped):
                    # Releasing the lease cancels or requeues the task, so its threads must finish first.
                    host.wait_until_stopped()
            except DeadlineExceeded:
                self.abandon()
                return
            self._finish(lambda: self._store_outcome(task_round, outcome))

    def _send_heartbeat(self, task_round: TaskRound, host: RoundHost) -> None:
        try:
            if self._lease.send_heartbeat(task_round.request.status_message):
                self._store_new_steps(task_round)
        except Exception as error:
            logger.error("Could not renew a task's lease: %s", type(error).__name__)
        self._cancel_if_required(task_round, host)

    def _cancel_if_required(self, task_round: TaskRound, host: RoundHost) -> None:
        if self._worker.is_closing.is_set() or not self._lease.allows_running():
            task_round.cancel(host.cancel_task)

    def _finish(self, finish: Callable[[], bool]) -> None:
        """Call `finish`, which returns whether to acknowledge the message, and write the log entry. Once."""
        with self._finish_lock:
            if self._is_finished:
                return
            self._is_finished = True
            try:
                self.is_acknowledged = finish()
            except Exception as error:
                self.is_acknowledged = self._log_error(error)
            self._worker.write_log_entry(self._log_entry, self._lambda_context)

    def _log_error(self, error: BaseException) -> bool:
        if isinstance(error, UnknownTaskError):
            self._log_entry.outcome = "accepted"
            self._log_entry.cause = "no such task"
            return True
        map_exception(error, None).copy_to(self._log_entry)
        return False

    def _store_timeout(self) -> bool:
        if self._round is None:  # No tool has run, so another attempt is safe.
            return self._log_error(DeadlineExceeded())
        return self._store_outcome(self._round, self._round.build_failure(DeadlineExceeded()))

    def _store_outcome(self, task_round: TaskRound, outcome: Outcome) -> bool:
        """Retry through a short outage, because a lost outcome means that the tool runs again."""
        retry_seconds = min(self._service.lease_seconds, get_remaining_seconds(self._lambda_context))
        retry_deadline = time.monotonic() + retry_seconds - self._service.poll_seconds
        while True:
            try:
                self._write_outcome(task_round, outcome)
                return True
            except EnqueueError:
                raise  # The outcome is stored.
            except ServiceUnavailableError:
                if time.monotonic() > retry_deadline or self._worker.is_closing.wait(
                    self._service.poll_seconds
                ):
                    raise

    def _write_outcome(self, task_round: TaskRound, outcome: Outcome) -> None:
        match outcome:
            case Ended(status, message, detail):
                detail_blob = self._lease.write_blob(detail)
                self._lease.update_task(lambda task: task.end(status, message, detail_blob))
            case Continued(payload, questions, question_keys):
                questions_blob = self._lease.write_blob(questions) if questions else None

                def start_next_round(task: Task, payload_blob: str) -> None:
                    task.set_status_message(task_round.request.status_message)
                    task.start_next_round(payload_blob, questions_blob, question_keys)

                self._lease.replace_payload(payload, start_next_round)
            case Stopped():
                self._store_new_steps(task_round)
                self._lease.release()

    def _store_new_steps(self, task_round: TaskRound) -> None:
        """So that an attempt which replaces this one replays them."""
        if encoded := task_round.encode_new_steps():
            payload, step_count = encoded
            self._lease.replace_payload(payload, lambda task, blob: setattr(task, "work", blob))
            task_round.stored_step_count = step_count
