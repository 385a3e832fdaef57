"""A process that missed a deadline serves no further request.

Its connections, locks and transactions are in an unknown state, so it replies and is then replaced.
"""

import json
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any, NoReturn

from app.runtime.aws.child_processes import kill_child_processes
from app.runtime.aws.threads import RUNTIME_THREAD_PREFIX

#: Delivers a Lambda reply to the caller of the invocation with this context, then ends the process.
type ReplaceProcess = Callable[[Any, Any], None]

_POST_TIMEOUT_SECONDS = 2

logger = logging.getLogger(__name__)


@dataclass(slots=True, eq=False, repr=False)
class WatchedInvocation:
    """An invocation that the watchdog answers if it is still running at `abandon_at`."""

    abandon_at: float
    lambda_context: Any
    build_reply: Callable[[], Any]


class ProcessGuard:
    """Retires the process, and answers for an invocation whose code cannot be interrupted."""

    def __init__(self) -> None:
        on_lambda = "AWS_LAMBDA_RUNTIME_API" in os.environ
        #: `None` where the process belongs to someone else, as in a test.
        self.replace_process: ReplaceProcess | None = replace_lambda_process if on_lambda else None
        self.is_retired = False
        self._invocations: set[WatchedInvocation] = set()
        self._lock = threading.Lock()
        self._wake_at_changed = threading.Condition(self._lock)
        self._wake_at = math.inf
        self._watchdog: threading.Thread | None = None

    def require_usable(self) -> None:
        if self.is_retired:
            raise RuntimeError(
                "This handler missed a deadline or has a request's threads still running, so it serves no "
                "further request. Start a new process, or in a test create a new handler"
            )

    def retire(self, reply: Any, lambda_context: Any) -> None:
        """Returns only if the process cannot be replaced."""
        self.is_retired = True
        if self.replace_process:
            self.replace_process(reply, lambda_context)

    def start_watching(self, invocation: WatchedInvocation) -> None:
        if self.replace_process is None:
            return
        with self._lock:
            self._invocations.add(invocation)
            # The watchdog usually sleeps until an earlier invocation's deadline, and is not woken.
            if invocation.abandon_at >= self._wake_at:
                return
            self._wake_at = invocation.abandon_at
            self._wake_at_changed.notify()
            if self._watchdog is None:
                name = f"{RUNTIME_THREAD_PREFIX}watchdog"
                self._watchdog = threading.Thread(target=self._run_watchdog, name=name, daemon=True)
                self._watchdog.start()

    def stop_watching(self, invocation: WatchedInvocation) -> None:
        """Blocks for ever if the watchdog is already answering, so that there is one reply."""
        with self._lock:
            self._invocations.discard(invocation)

    def _run_watchdog(self) -> None:
        with self._lock:
            while True:
                while (seconds := self._wake_at - time.monotonic()) > 0:
                    self._wake_at_changed.wait(min(seconds, threading.TIMEOUT_MAX))
                first = min(self._invocations, key=lambda invocation: invocation.abandon_at, default=None)
                self._wake_at = first.abandon_at if first else math.inf
                if first and first.abandon_at <= time.monotonic():
                    self._invocations.remove(first)
                    self._abandon(first)

    def _abandon(self, invocation: WatchedInvocation) -> None:
        self.is_retired = True
        try:
            reply = invocation.build_reply()
        except Exception:
            logger.exception("Could not build the reply of an invocation that timed out")
            os._exit(1)
        self.retire(reply, invocation.lambda_context)


def replace_lambda_process(reply: Any, lambda_context: Any) -> NoReturn:
    """Reply through the Runtime API, then start a new interpreter in this process's place."""
    try:
        if reply is not None:  # A local task has no invocation to answer.
            _post_reply(reply, lambda_context.aws_request_id)
        # Lambda does not let a restored snapshot initialise again.
        if os.environ.get("AWS_LAMBDA_INITIALIZATION_TYPE") != "snap-start":
            _restart_interpreter()
    except Exception:
        logger.exception("Could not restart the process in place")
    finally:
        os._exit(1)  # Lambda then resets the execution environment itself.


def _post_reply(reply: Any, request_id: str) -> None:
    # The context omits `Lambda-Runtime-Invocation-Id`. The Runtime API checks it only if it is sent.
    connection = HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"], timeout=_POST_TIMEOUT_SECONDS)
    path = f"/2018-06-01/runtime/invocation/{request_id}/response"
    connection.request("POST", path, json.dumps(reply), {"Content-Type": "application/json"})
    status = connection.getresponse().status
    if status != 202:
        raise ConnectionError(f"The Runtime API answered the reply with status {status}")


def _restart_interpreter() -> None:
    # A timer survives `exec`, and its signal would end the new interpreter.
    signal.setitimer(signal.ITIMER_REAL, 0)
    # A C library's connection could otherwise stay open, with its transaction and its locks.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with suppress(OSError):
                os.set_inheritable(descriptor, False)
    # Last, so that a thread which waits for a child has no time to continue.
    kill_child_processes()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
