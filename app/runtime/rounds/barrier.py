"""Makes one branch of a handler wait until its concurrent branches have replayed their records."""

import asyncio
import time
from collections.abc import Hashable
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, NamedTuple

_POLL_SECONDS = 0.005


class WaitResult(Enum):
    """Why `ReplayBarrier.wait` returned."""

    RELEASED = auto()
    #: Every branch is waiting at the barrier, so the event cannot happen.
    DEADLOCKED = auto()
    #: Some branch is waiting for something else, such as I/O or a lock.
    TIMED_OUT = auto()


class _Waiter(NamedTuple):
    future: asyncio.Future[WaitResult]
    task: asyncio.Task[Any]
    deadline: float
    is_optional: bool


class ReplayBarrier:
    """The handler's branches are the asyncio tasks that have the same value of `owner_variable`."""

    def __init__(self, owner_variable: ContextVar[Any]) -> None:
        self._owner_variable = owner_variable
        self._waiters: dict[Hashable, list[_Waiter]] = {}
        self._is_poll_scheduled = False

    async def wait(self, event: Hashable, timeout: float, *, is_optional: bool = False) -> WaitResult:
        """Wait for `release(event)`. A deadlock ends the optional waits first, since that may resolve it."""
        task = asyncio.current_task()
        assert task
        future = task.get_loop().create_future()
        waiter = _Waiter(future, task, time.monotonic() + timeout, is_optional)
        self._waiters.setdefault(event, []).append(waiter)
        self._schedule_poll()
        return await waiter.future

    def release(self, event: Hashable) -> None:
        _resolve_waiters(self._waiters.pop(event, []), WaitResult.RELEASED)

    def release_all(self) -> None:
        for event in list(self._waiters):
            self.release(event)

    def list_branches(self, owner: object) -> list[asyncio.Task[Any]]:
        return [task for task in asyncio.all_tasks() if task.get_context().get(self._owner_variable) is owner]

    def _schedule_poll(self) -> None:
        # asyncio has no notification for "all of these tasks are blocked".
        if not self._is_poll_scheduled:
            self._is_poll_scheduled = True
            asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._is_poll_scheduled = False
        waiters = [waiter for group in self._waiters.values() for waiter in group if not waiter.future.done()]
        if not waiters:
            return
        if self._is_deadlocked(waiters):
            optional_waiters = [waiter for waiter in waiters if waiter.is_optional]
            _resolve_waiters(optional_waiters or waiters, WaitResult.DEADLOCKED)
        else:
            now = time.monotonic()
            _resolve_waiters([waiter for waiter in waiters if waiter.deadline <= now], WaitResult.TIMED_OUT)
        if not all(waiter.future.done() for waiter in waiters):
            self._schedule_poll()

    def _is_deadlocked(self, waiters: list[_Waiter]) -> bool:
        """Whether every branch is a waiter, or awaits one through `gather`, a `TaskGroup` or the like."""
        blocked: set[asyncio.Future[Any]] = set()
        graphs = [asyncio.capture_call_graph(waiter.task, limit=0) for waiter in waiters]
        while graphs:
            if graph := graphs.pop():
                blocked.add(graph.future)
                graphs += graph.awaited_by
        owner = waiters[0].task.get_context().get(self._owner_variable)
        return blocked.issuperset(self.list_branches(owner))


def _resolve_waiters(waiters: list[_Waiter], result: WaitResult) -> None:
    for waiter in waiters:
        if not waiter.future.done():
            waiter.future.set_result(result)
