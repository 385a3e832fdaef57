"""Interrupts an invocation's code shortly before Lambda would, while there is time to reply."""

import asyncio
import math
import signal
import threading
import time
from types import FrameType

# Time to reply, and for a new interpreter to start, before Lambda ends the invocation.
_MARGIN_SECONDS = 2.0
_UNWIND_SECONDS = 0.25
_REPEAT_SECONDS = 0.1
# Python delivers signals only to the main thread, which is where Lambda calls a handler.
_SIGNAL_THREAD_ID = threading.main_thread().ident if hasattr(signal, "SIGALRM") else None
# Not a class attribute, because each write to one discards Python's caches for the class.
_signal_receivers: list[InvocationTimeout] = []


class DeadlineExceeded(BaseException):
    """Not an `Exception`, so that an author's `except Exception` lets it through."""


class InvocationTimeout:
    """Raises `DeadlineExceeded` from a `with` block in a running task. It can guard one block after another.

    On the main thread, a timer signal interrupts blocking code too. Elsewhere, it cancels at an `await`.
    Code that outlasts either is left to `aws.process.ProcessGuard`.
    """

    def __init__(self, remaining_seconds: float) -> None:
        self.margin_seconds = min(_MARGIN_SECONDS, remaining_seconds / 5)
        self._interrupt_at = time.monotonic() + remaining_seconds - self.margin_seconds
        #: When to stop waiting for interrupted code, on the `time.monotonic` clock.
        self.abandon_at = self._interrupt_at + min(_UNWIND_SECONDS, self.margin_seconds / 2)
        #: Once true, the process is in an unknown state.
        self.is_expired = False
        self._task: asyncio.Task[object] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        seconds = self._interrupt_at - time.monotonic()
        if seconds <= 0 or self.is_expired:
            self.is_expired = True
            raise DeadlineExceeded
        if seconds == math.inf:
            return
        self._task = asyncio.current_task()
        if threading.get_ident() != _SIGNAL_THREAD_ID:
            self._timer = asyncio.get_running_loop().call_later(seconds, self._cancel_task)
            return
        _signal_receivers.append(self)
        if signal.getsignal(signal.SIGALRM) is not _handle_signal:
            signal.signal(signal.SIGALRM, _handle_signal)
        signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)

    def __exit__(self, *exception_info: object) -> None:
        task = self._task
        if task is None:
            return
        self._task = None
        if self._timer:
            self._timer.cancel()
        else:
            signal.setitimer(signal.ITIMER_REAL, 0)
            _signal_receivers.remove(self)
        if self.is_expired:
            while task.cancelling():
                task.uncancel()
            raise DeadlineExceeded

    def expire(self, frame: FrameType | None) -> None:
        """Interrupt the block, in which the timer's signal arrived at `frame`."""
        if self._task is None:
            return
        self.is_expired = True
        loop = self._task.get_loop()
        loop.call_soon_threadsafe(self._cancel_task)
        # An exception raised while no task runs would break the loop. One raised here would skip `__exit__`.
        if asyncio.current_task(loop) and frame and frame.f_code.co_filename != _THIS_FILE:
            raise DeadlineExceeded

    def _cancel_task(self) -> None:
        if self._task:
            self.is_expired = True
            self._task.cancel()


def _handle_signal(signal_number: int, frame: FrameType | None) -> None:
    if _signal_receivers:
        _signal_receivers[-1].expire(frame)


_THIS_FILE = _handle_signal.__code__.co_filename
