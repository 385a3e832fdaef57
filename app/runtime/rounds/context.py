"""`Context`: a handler's access to its request, and to notifications for the client."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self
from warnings import deprecated

from app.runtime.rounds.flow import Flow
from app.runtime.rounds.questions import has_capability
from app.runtime.rounds.replay_logs import current_log_history
from app.runtime.rounds.sdk_responses import convert_responses
from app.runtime.wire.encoding import Json
from app.runtime.wire.errors import DefinitionError
from app.runtime.wire.principal import Principal
from app.runtime.wire.request import LogLevel, Request


class Contents(NamedTuple):
    """One part of a resource, as `ctx.read_resource` returns it."""

    content: str | bytes
    mime_type: str | None


class Host(Protocol):
    """The part of the server that a `Context` uses."""

    @property
    def lifespan_context(self) -> Any: ...

    async def contents(self, request: Request, uri: str) -> list[Contents]: ...


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Round:
    """One round of a request: the input of a `Context`."""

    request: Request
    flow: Flow
    #: The client's responses to the questions that were pending, by key.
    responses: Json
    #: An input channel other than the default, such as the relay, can resume this round.
    uses_extension_channel: bool = False
    may_become_task: bool = False
    #: What `Depends` supplied to the handler, by parameter name.
    dependency_values: Json = field(default_factory=dict)

    @property
    def handler(self) -> Callable[..., Any]:
        """The function of the tool, prompt or resource."""
        raise NotImplementedError


class _CaseInsensitiveHeaders(Mapping[str, str]):
    def __init__(self, lowercase_headers: Mapping[str, str]) -> None:
        self._headers = lowercase_headers

    def __getitem__(self, name: str) -> str:
        return self._headers[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._headers)

    def __len__(self) -> int:
        return len(self._headers)


def _describe_dialog_requirement(name: str) -> str:
    return f"ctx.{name} needs `ctx: Dialog`, whose handler runs again in each round"


class Context[LifespanT = Any, RequestT = Any]:
    """Passed to a handler's parameter of this type. `RequestT` is accepted for the official SDK's code."""

    def __init__(self, this_round: Round, host: Host) -> None:
        self._host = host
        self._round = this_round
        self._request = this_round.request
        self._flow = this_round.flow
        #: What the server's `lifespan` yielded.
        self.lifespan_context: LifespanT = host.lifespan_context

    if not TYPE_CHECKING:  # so that a type checker still reports unknown attributes

        def __getattr__(self, name):
            if hasattr(type(self), name):  # a property raised AttributeError: report that one
                return object.__getattribute__(self, name)
            from app.runtime.rounds.dialog import Dialog
            from app.runtime.wire.replacements import UnsupportedAttributeError, build_attribute_error

            if hasattr(Dialog, name):
                raise UnsupportedAttributeError(_describe_dialog_requirement(name))
            raise build_attribute_error(self, "ctx", name)

    @cached_property
    def input_responses(self) -> Json:
        """The client's responses to the last `InputRequired`, by key."""
        return convert_responses(self._round.handler, self._round.responses)  # type: ignore[no-any-return]

    @property
    def request_state(self) -> Any:
        """The `request_state` argument of the last `InputRequired`."""
        return self._flow.state

    @property
    def principal(self) -> Principal:
        return self._request.principal

    @property
    def headers(self) -> Mapping[str, str]:
        return _CaseInsensitiveHeaders(self._request.invocation.headers)

    @property
    def request_id(self) -> str:
        return str(self._request.id)

    @property
    def meta(self) -> Json:
        """The request's `_meta`."""
        return self._request.meta

    @property
    def protocol_version(self) -> str:
        return self._request.version

    @property
    def client_capabilities(self) -> Json:
        """Empty for a client before 2026-07-28, which declares them in a handshake, unless it is bridged."""
        return self._request.capabilities

    @property
    def can_elicit(self) -> bool:
        """Whether the client can show its user a form."""
        return has_capability(self._request.capabilities, "elicitation", "form")

    @property
    def lambda_context(self) -> Any:
        return self._request.invocation.lambda_context

    @property
    def request_context(self) -> Self:
        """Where the official SDK keeps `lifespan_context` and `meta`."""
        return self

    async def read_resource(self, uri: object) -> list[Contents]:
        """One of this server's resources, read with the caller's scopes."""
        return await self._host.contents(self._request, str(uri))

    async def report_progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        self._request.progress(progress, total, message)

    async def log(self, level: LogLevel, data: Any, *, logger_name: str | None = None) -> None:
        """A message for the client, not for the server's own log."""
        log_level = self._request.log_level
        history = current_log_history.get()
        if log_level and history and history.should_mute((log_level, level, logger_name, data)):
            return
        self._request.log(level, data, logger_name)

    async def debug(self, data: Any, *, logger_name: str | None = None) -> None:
        await self.log("debug", data, logger_name=logger_name)

    async def info(self, data: Any, *, logger_name: str | None = None) -> None:
        await self.log("info", data, logger_name=logger_name)

    async def warning(self, data: Any, *, logger_name: str | None = None) -> None:
        await self.log("warning", data, logger_name=logger_name)

    async def error(self, data: Any, *, logger_name: str | None = None) -> None:
        await self.log("error", data, logger_name=logger_name)

    @deprecated("A plain Context cannot ask questions: take `ctx: Dialog`", category=None)
    async def elicit(self, *args: Any, **kwargs: Any) -> Any:
        raise DefinitionError(_describe_dialog_requirement("elicit"))

    @deprecated("A plain Context cannot ask questions: take `ctx: Dialog`", category=None)
    async def elicit_url(self, *args: Any, **kwargs: Any) -> Any:
        raise DefinitionError(_describe_dialog_requirement("elicit_url"))

    @deprecated("A plain Context cannot ask questions: take `ctx: Dialog`", category=None)
    async def sample(self, *args: Any, **kwargs: Any) -> Any:
        raise DefinitionError(_describe_dialog_requirement("sample"))

    @deprecated("A plain Context cannot ask questions: take `ctx: Dialog`", category=None)
    async def list_roots(self, *args: Any, **kwargs: Any) -> Any:
        raise DefinitionError(_describe_dialog_requirement("list_roots"))
