"""Finds the threads that a request or a task has left running."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from types import FrameType
from typing import Any

from app.runtime.protocol.lifespan import in_lifespan

#: A thread with this name prefix is the runtime's own, and never counts as a request's.
RUNTIME_THREAD_PREFIX = "mcp-"

_POLL_SECONDS = 0.01
_APP_PACKAGE = f"{__name__.partition('.')[0]}."
_TEMPLATE_PACKAGES = (f"{_APP_PACKAGE}runtime.", f"{_APP_PACKAGE}devtools.")


class WorkScope:
    """The unfinished thread pool work of the current invocation, or of one local task."""

    def __init__(self) -> None:
        self._futures: set[Future[Any]] = set()

    def add_future(self, future: Future[Any]) -> None:
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)

    def wait_until_idle(self, timeout_seconds: float) -> bool:
        """False if work is still running after `timeout_seconds`."""
        return not self._futures or not wait(self._futures.copy(), timeout_seconds).not_done


#: Set in a local task and in the asyncio tasks that it starts. `None` in an invocation.
current_scope: ContextVar[WorkScope | None] = ContextVar("work_scope", default=None)


class TrackingExecutor(ThreadPoolExecutor):
    """The event loop's default executor, which `asyncio.to_thread` uses."""

    def __init__(self) -> None:
        super().__init__(thread_name_prefix=f"{RUNTIME_THREAD_PREFIX}executor")
        self.invocation_scope = WorkScope()

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = super().submit(fn, *args, **kwargs)
        if not in_lifespan.get():
            (current_scope.get() or self.invocation_scope).add_future(future)
        return future


class ThreadMonitor:
    """Watches the threads and pools that the author's code creates itself.

    Libraries start daemon threads on first use, for connection pools and exporters. Those do not count, or
    every process would be replaced after its first request.
    """

    def __init__(self) -> None:
        self._exempt = {threading.main_thread()}

    def exempt_running_threads(self) -> None:
        """Call this after import and after the lifespan: their threads outlive requests on purpose."""
        self._exempt.update(self._find_running_threads())

    def wait_until_idle(self, timeout_seconds: float) -> bool:
        """False if a thread is still running after `timeout_seconds`."""
        if self._exempt.issuperset(threading.enumerate()):
            return True
        deadline = time.monotonic() + timeout_seconds
        while self._find_running_threads():
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _find_running_threads(self) -> list[threading.Thread]:
        threads = set(threading.enumerate())
        self._exempt -= {thread for thread in self._exempt - threads if not thread.is_alive()}
        self._exempt |= {thread for thread in threads if thread.name.startswith(RUNTIME_THREAD_PREFIX)}
        candidates = threads - self._exempt - {threading.current_thread()}
        frames = sys._current_frames()  # Documented, despite its name.
        return [
            thread for thread in candidates if _is_running_request_work(thread, frames.get(thread.ident or 0))
        ]


def _is_running_request_work(thread: threading.Thread, frame: FrameType | None) -> bool:
    if frame is None:
        return False
    modules = [str(caller.f_globals.get("__name__")) for caller, _ in traceback.walk_stack(frame)]
    app_modules = [module for module in modules if module.startswith(_APP_PACKAGE)]
    if app_modules:
        # A development server's threads start in the template's code, and serve other requests.
        return not app_modules[-1].startswith(_TEMPLATE_PACKAGES)
    if pool_frame_count := modules.count(ThreadPoolExecutor.__module__):
        return pool_frame_count > 1  # An idle worker has only the frame of its loop.
    return not thread.daemon
