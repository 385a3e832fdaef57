"""The `client` fixture: your server, driven by the official client through the Lambda handler."""

import os
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import httpx2
import mcp_types as types
import pytest
from mcp import Client
from mcp.client import MCPMessage, SendNext, advertise

from app.devtools.lambda_events import Event
from app.devtools.local_app import load_handler
from app.devtools.messages import ACCEPT, CANCEL, DECLINE, AnyResult, Part, Question, get_parts, get_text
from app.devtools.project import get_function_timeout, get_local_environment
from app.devtools.session import InputHandler, Session, Task, connect
from app.devtools.transport import LOCAL_URL, LambdaTransport
from app.runtime.web.auth import Authenticator
from app.runtime.wire.principal import ANONYMOUS, Principal

if TYPE_CHECKING:
    from app.runtime.aws import Handler

__all__ = ["ACCEPT", "CANCEL", "DECLINE", "McpClient", "Question", "Result", "ToolFailed"]

Answers = Mapping[str, Any]


class ToolFailed(AssertionError):
    """The tool returned an error. The message is the text that the model would see."""


@dataclass(frozen=True)
class Result:
    """The result of a call, a read or a prompt, with the questions that were asked on the way."""

    raw: AnyResult
    questions: list[Question]
    rounds: int

    @property
    def content(self) -> list[Part]:
        return get_parts(self.raw)

    @property
    def text(self) -> str:
        return get_text(self.raw)

    @property
    def data(self) -> Any:
        """A tool's structured content."""
        return getattr(self.raw, "structured_content", None)

    @property
    def is_error(self) -> bool:
        return getattr(self.raw, "is_error", False)


class _ScriptedInputHandler(InputHandler):
    def __init__(self, answers: Answers, task_timeout_seconds: float) -> None:
        self.answers = answers
        self.questions: list[Question] = []
        self._deadline = time.monotonic() + task_timeout_seconds

    def get_answer(self, question: Question) -> Any:
        __tracebackhide__ = True
        label = f"{question.key!r} ({question.message})"
        if question.key not in self.answers:
            fields = f" Its fields: {', '.join(question.fields)}." if question.fields else ""
            raise AssertionError(f"No answer for the question {label}.{fields} Answers: {list(self.answers)}")
        answer = self.answers[question.key]
        if not callable(answer) and any(earlier.key == question.key for earlier in self.questions):
            raise AssertionError(f"The server rejected the answer, and asks again: {label}")
        self.questions.append(question)
        return answer(question) if callable(answer) else answer

    def wait_for_poll(self, task: Task) -> None:
        if time.monotonic() > self._deadline:
            raise AssertionError(f"The task is still {task.status}: {task.status_message or 'no message'}")
        time.sleep(0.01)


class _StubAuthenticator(Authenticator):
    """Accepts the bearer credentials that it issued, and leaves other requests to `original`."""

    def __init__(self, original: Authenticator) -> None:
        self._original = original
        self._principals: dict[str, Principal] = {}

    def issue_bearer(self, principal: Principal) -> str:
        bearer = uuid.uuid4().hex
        self._principals[bearer] = principal
        return bearer

    def authenticate(self, bearer: str) -> Principal:
        return self._principals.get(bearer) or self._original.authenticate(bearer)

    def challenge(self, error: str | None = None, scopes: Sequence[str] = ()) -> str:
        return self._original.challenge(error, scopes)


class _ReplacementHandlers:
    """Loads a new handler after a missed deadline, where Lambda would start a new process."""

    def __init__(self) -> None:
        self._handlers: list[Handler] = []

    def get_active(self, original: Handler) -> Handler:
        handler = self._handlers[-1] if self._handlers else original
        if handler.is_retired:
            handler = load_handler()
            handler.app.state.authenticator = original.app.state.authenticator
            self._handlers.append(handler)
        return handler

    def close(self) -> None:
        for handler in self._handlers:
            handler.close()


@dataclass(frozen=True)
class McpClient:
    """A synchronous client of `handler`. Each response is validated against `mcp-types`."""

    handler: Handler
    era: Literal["modern", "legacy"] = "modern"
    principal: Principal | str = ANONYMOUS
    can_answer: bool = True
    tasks: bool = True
    extensions: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    timeout_seconds: float = field(default_factory=get_function_timeout)
    task_timeout_seconds: float = 60
    max_rounds: int = 10
    # Shared with the clients that `using` returns.
    _tool_rounds: list[Mapping[str, Any]] = field(default_factory=list, repr=False)
    _replacements: _ReplacementHandlers | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.era not in ("modern", "legacy"):
            raise ValueError(f"era is 'modern' or 'legacy', not {self.era!r}")

    def using(self, **changes: Any) -> Self:
        """Return another client of the same server and data. The keywords are this class's fields."""
        return replace(self, **changes)

    def call(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        answers: Answers | None = None,
        *,
        raise_on_error: bool = True,
    ) -> Result:
        __tracebackhide__ = True
        return self._run(lambda client: _call_tool(client, name, arguments), answers, raise_on_error)

    def resend(self, *, raise_on_error: bool = True) -> Result:
        """Send the last round of the latest tool call again, as a client does after a lost response."""
        __tracebackhide__ = True
        assert self._tool_rounds, "No tool has been called yet"
        last_round = types.CallToolRequestParams.model_validate(self._tool_rounds[-1])
        resume_params = {
            "input_responses": last_round.input_responses,
            "request_state": last_round.request_state,
        }
        return self._run(
            lambda client: _call_tool(client, last_round.name, last_round.arguments, **resume_params),
            {},
            raise_on_error,
        )

    def read(self, uri: str, answers: Answers | None = None) -> Result:
        __tracebackhide__ = True
        return self._run(lambda client: client.read_resource(uri), answers)

    def prompt(
        self, name: str, arguments: dict[str, str] | None = None, answers: Answers | None = None
    ) -> Result:
        __tracebackhide__ = True
        return self._run(lambda client: client.get_prompt(name, arguments), answers)

    def complete(
        self, target: str, argument: str, value: str, context: dict[str, str] | None = None
    ) -> list[str]:
        """`target` is a prompt's name or a resource's URI template."""
        ref: types.PromptReference | types.ResourceTemplateReference
        if "{" in target:
            ref = types.ResourceTemplateReference(uri=target)
        else:
            ref = types.PromptReference(name=target)
        with self._connect() as session:
            partial_argument = {"name": argument, "value": value}
            return session.run(
                lambda client: client.complete(ref, partial_argument, context)
            ).completion.values

    def tools(self) -> dict[str, types.Tool]:
        with self._connect() as session:
            return session.list_tools()

    def prompts(self) -> dict[str, types.Prompt]:
        with self._connect() as session:
            return session.list_prompts()

    def resources(self) -> dict[str, types.Resource]:
        with self._connect() as session:
            return session.list_resources()

    def resource_templates(self) -> dict[str, types.ResourceTemplate]:
        with self._connect() as session:
            return session.list_resource_templates()

    @property
    def http(self) -> httpx2.Client:
        """An HTTP client for your own routes."""
        return httpx2.Client(base_url="http://localhost", **self._build_http_options())

    def _invoke(self, event: Event, context: object) -> Event:
        handler = self._replacements.get_active(self.handler) if self._replacements else self.handler
        return handler(event, context)

    def _build_http_options(self) -> dict[str, Any]:
        state = self.handler.app.state
        if not isinstance(state.authenticator, _StubAuthenticator):
            state.authenticator = _StubAuthenticator(state.authenticator)
        principal = Principal(self.principal) if isinstance(self.principal, str) else self.principal
        return {
            "transport": LambdaTransport(self._invoke, timeout_seconds=self.timeout_seconds),
            "headers": {"Authorization": f"Bearer {state.authenticator.issue_bearer(principal)}"},
        }

    @contextmanager
    def _connect(self, input_handler: InputHandler | None = None, **options: Any) -> Iterator[Session]:
        with connect(
            LOCAL_URL,
            httpx2.AsyncClient(**self._build_http_options()),
            input_handler or InputHandler(),
            can_answer=self.can_answer,
            follow_tasks=self.tasks,
            extensions=[advertise(*extension) for extension in self.extensions.items()],
            mode="legacy" if self.era == "legacy" else types.version.LATEST_MODERN_VERSION,
            input_required_max_rounds=self.max_rounds,
            **options,
        ) as session:
            yield session

    def _run(
        self,
        operation: Callable[[Client], Awaitable[AnyResult]],
        answers: Answers | None,
        raise_on_error: bool = True,
    ) -> Result:
        __tracebackhide__ = True
        script = _ScriptedInputHandler(answers or {}, self.task_timeout_seconds)
        methods: list[str] = []

        async def record_request(message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
            if message.method == "tools/call":
                self._tool_rounds.append(message.params)
            reply = await send(message)
            methods.append(message.method)
            return reply

        with self._connect(script, middleware=[record_request]) as session:
            raw = session.run(operation)
        rounds = sum(method in ("tools/call", "resources/read", "prompts/get") for method in methods)
        result = Result(raw, script.questions, rounds)
        if result.is_error and raise_on_error:
            raise ToolFailed(result.text)
        unused_keys = set(script.answers) - {question.key for question in script.questions}
        if unused_keys and not result.is_error:
            raise AssertionError(f"The server never asked {sorted(unused_keys)}. It returned: {result.text}")
        return result


async def _call_tool(client: Client, name: str, arguments: Any, **resume_params: Any) -> AnyResult:
    # The listing tells the client which arguments to mirror in headers.
    await client.list_tools()
    return await client.call_tool(name, arguments, **resume_params)


def pytest_addoption() -> None:
    # The first hook that pytest calls, before a test module or another conftest.py imports the application.
    os.environ.update(get_local_environment())


@pytest.fixture
def handler(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Handler]:
    """A new Lambda handler for app/main.py, in local mode, with its own local data."""
    monkeypatch.setenv("MCP_LOCAL", "true")
    monkeypatch.setenv("MCP_LOCAL_DIR", os.fspath(tmp_path / "local"))
    monkeypatch.setenv("MCP_SECRET_PLACEHOLDERS", "true")
    with closing(load_handler()) as new_handler:
        yield new_handler


@pytest.fixture
def client(handler: Handler) -> Iterator[McpClient]:
    with closing(_ReplacementHandlers()) as replacements:
        yield McpClient(handler, _replacements=replacements)
