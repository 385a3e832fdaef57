"""Runs the handler in a child process, which is replaced when Lambda would replace it."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
import uuid
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NoReturn

from app.devtools.lambda_events import Event, LambdaContext
from app.devtools.terminal import CommandError, ExitCode, print_stderr

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from app.runtime.aws import Handler

_SHUTDOWN_TIMEOUT_SECONDS = 5
# The handler answers before its deadline. This margin is for a process that cannot run Python code.
_KILL_DELAY_SECONDS = 1


@dataclass(frozen=True)
class ProcessOptions:
    """How the child process loads and invokes the handler."""

    log_requests: bool = False
    placeholder_secrets: bool = False
    show_tokens: bool = False
    #: None is the timeout in template.yaml.
    timeout_seconds: float | None = None


@dataclass(frozen=True)
class _Reply:
    """A message from the child. The first has no `request_id`, and its `value` is the timeout in seconds."""

    request_id: str | None
    value: Any = None
    error: str | None = None
    #: The invocation has started, and so has its timeout.
    is_acknowledgement: bool = False
    #: The process missed a deadline, and exits after this reply.
    is_last: bool = False


class _NotStartedError(Exception):
    """The process exited before it started the invocation."""


class FunctionProcess:
    """An `invoke(event, context)` for this project's handler. Loading starts at once, in the background."""

    def __init__(self, options: ProcessOptions) -> None:
        self._options = options
        self._child = _ChildProcess(options)
        self._child_lock = threading.Lock()
        self._is_closed = False

    @property
    def pid(self) -> int | None:
        return self._child.process.pid

    def __call__(self, event: Event, context: object) -> Any:
        """Raises `CommandError` if the handler does not load, raises, or exits without a reply."""
        while True:
            # A request that was queued behind the one that ended the process goes to the next process.
            with suppress(_NotStartedError):
                return self._get_child().invoke(event)

    def wait_until_ready(self) -> None:
        """Raises `CommandError` if the handler does not load."""
        self._child.wait_until_ready()

    def restart(self) -> None:
        with self._child_lock:
            self._child.stop()
            self._child = _ChildProcess(self._options)

    def close(self) -> None:
        """Let the running invocation finish and the lifespan exit."""
        with self._child_lock:
            self._is_closed = True
            self._child.stop()

    def kill(self) -> None:
        self._child.process.kill()

    def _get_child(self) -> _ChildProcess:
        with self._child_lock:
            if self._is_closed:
                raise CommandError(ExitCode.FAILED, "The server has stopped.")
            if self._child.has_exited:
                self._child = _ChildProcess(self._options)
            return self._child


class _ChildProcess:
    """The parent's side of one process."""

    def __init__(self, options: ProcessOptions) -> None:
        # Not `fork`: the parent has threads, and a reload must import every module again.
        spawn = multiprocessing.get_context("spawn")
        self._connection, child_connection = spawn.Pipe()
        self.process = spawn.Process(target=_run_child, args=(child_connection, options))
        self.process.start()
        child_connection.close()

        self.has_exited = False
        self._lock = threading.Lock()
        self._startup: Future[_Reply | None] = Future()
        self._pending: dict[str, SimpleQueue[_Reply | None]] = {}
        self._reader = threading.Thread(target=self._read_replies, daemon=True)
        self._reader.start()

    def wait_until_ready(self) -> float:
        """Return the function's timeout in seconds."""
        reply = self._startup.result()
        if reply is None:
            message = f"The server does not start: its process exited with code {self.process.exitcode}."
            raise CommandError(ExitCode.BROKEN_APP, message)
        if reply.error:
            raise CommandError(ExitCode.BROKEN_APP, reply.error)
        return float(reply.value)

    def invoke(self, event: Event) -> Any:
        timeout_seconds = self.wait_until_ready()
        replies = self._send_event(event)
        if replies.get() is None:
            raise _NotStartedError
        try:
            reply = replies.get(timeout=timeout_seconds + _KILL_DELAY_SECONDS)
        except Empty:
            self.process.kill()
            self._reader.join()
            message = f"The invocation timed out after {timeout_seconds:g} seconds. Its process was killed."
            raise CommandError(ExitCode.FAILED, message) from None
        if reply is None:
            message = f"The server's process exited with code {self.process.exitcode} before it replied."
            raise CommandError(ExitCode.FAILED, message)
        if reply.error:
            raise CommandError(ExitCode.FAILED, reply.error)
        return reply.value

    def stop(self) -> None:
        with self._lock, suppress(OSError):
            self._connection.send(None)
        self._reader.join(_SHUTDOWN_TIMEOUT_SECONDS)
        self.process.kill()
        self._reader.join()

    def _send_event(self, event: Event) -> SimpleQueue[_Reply | None]:
        """The queue gets an acknowledgement and then the reply, or None when the process exits."""
        request_id = str(uuid.uuid4())
        replies: SimpleQueue[_Reply | None] = SimpleQueue()
        with self._lock, suppress(OSError):
            if self.has_exited:
                replies.put(None)
            else:
                self._pending[request_id] = replies
                self._connection.send((request_id, event))
        return replies

    def _read_replies(self) -> None:
        last_reply = None
        with suppress(EOFError, OSError):
            self._startup.set_result(self._connection.recv())
            while not (reply := self._connection.recv()).is_last:
                self._pending[reply.request_id].put(reply)
                if not reply.is_acknowledgement:
                    del self._pending[reply.request_id]
            last_reply = reply
        # The last reply is delivered after the exit, so that its caller's next request gets a new process.
        self.process.join()
        with self._lock:
            self.has_exited = True
            self._connection.close()
        if not self._startup.done():
            self._startup.set_result(None)
        for request_id, replies in self._pending.items():
            is_answered = last_reply is not None and last_reply.request_id == request_id
            replies.put(last_reply if is_answered else None)


def _run_child(connection: Connection, options: ProcessOptions) -> None:
    from app.devtools.local_app import open_local_handler

    # Ctrl-C reaches the whole process group, and the parent decides when this process stops.
    signal.signal(signal.SIGINT, lambda *_: None)
    # multiprocessing replaces standard input, which `breakpoint()` needs.
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    try:
        with open_local_handler(
            log_requests=options.log_requests, placeholder_secrets=options.placeholder_secrets
        ) as handler:
            _InvocationLoop(handler, connection, options).run()
    except CommandError as error:
        connection.send(_Reply(None, error=str(error)))


class _InvocationLoop:
    """The child's side. As on Lambda, the thread that imported the application invokes the handler."""

    def __init__(self, handler: Handler, connection: Connection, options: ProcessOptions) -> None:
        from app.devtools.project import get_function_timeout

        self._handler = handler
        self._connection = connection
        self._options = options
        self._timeout_seconds = options.timeout_seconds or get_function_timeout()
        self._send_lock = threading.Lock()
        self._requests: SimpleQueue[tuple[str, Event] | None] = SimpleQueue()

    def run(self) -> None:
        self._handler.replace_process = self._reply_and_exit
        self._send(_Reply(None, self._timeout_seconds))
        threading.Thread(target=self._read_requests, daemon=True).start()
        while request := self._requests.get():
            self._invoke(*request)

    def _read_requests(self) -> None:
        with suppress(EOFError, OSError):
            while request := self._connection.recv():
                _, event = request
                # `wait_for_task` can take 20 seconds, and must not block other requests.
                if self._handler.is_task_control_request(event):
                    threading.Thread(target=self._invoke, args=request, daemon=True).start()
                else:
                    self._requests.put(request)
        self._requests.put(None)

    def _invoke(self, request_id: str, event: Event) -> None:
        self._send(_Reply(request_id, is_acknowledgement=True))
        context = LambdaContext(self._timeout_seconds)
        context.aws_request_id = request_id
        try:
            response = self._handler(event, context)
        except Exception:
            self._send(_Reply(request_id, error=f"The invocation failed.\n{traceback.format_exc()}"))
            return
        if self._options.show_tokens:
            from app.devtools.tokens import print_issued_token

            print_issued_token(self._handler, event, response)
        self._send(_Reply(request_id, response))

    def _reply_and_exit(self, response: Any, context: Any) -> NoReturn:
        from app.runtime.aws.child_processes import kill_child_processes

        print_stderr("Replacing the process: it missed a deadline or left a thread running.", fg="yellow")
        request_id = None if response is None else context.aws_request_id
        self._send(_Reply(request_id, response, is_last=True))
        kill_child_processes()
        os._exit(0)

    def _send(self, reply: _Reply) -> None:
        with self._send_lock, suppress(OSError):  # The parent may have exited.
            self._connection.send(reply)
