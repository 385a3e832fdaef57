"""Runs one round of an author's function, for the endpoint and for the task worker."""

import base64
from collections.abc import Awaitable, Coroutine, Sequence
from functools import partial
from http import HTTPStatus
from typing import Any

from app.runtime.protocol.lifespan import LifespanManager
from app.runtime.rounds.context import Contents, Context
from app.runtime.rounds.dialog import Dialog
from app.runtime.rounds.flow import Flow
from app.runtime.rounds.invoke import invoke
from app.runtime.rounds.questions import InputRequired
from app.runtime.server.call import Call, CallTool, RoundInput
from app.runtime.server.component import Component
from app.runtime.server.content import get_protocol_result, to_text
from app.runtime.server.extension import Extension
from app.runtime.server.markers import find_base_class
from app.runtime.server.resource import Resource
from app.runtime.server.server import MCPServer
from app.runtime.server.tool import Tool
from app.runtime.wire.encoding import Json
from app.runtime.wire.errors import (
    INVALID_PARAMS,
    DefinitionError,
    MCPError,
    ResourceError,
    ResourceNotFoundError,
    ToolError,
)
from app.runtime.wire.request import Request
from app.runtime.wire.validation import InputValidationError

# These already say what the caller is told, so no exception handler sees them.
_CALLER_FACING_ERRORS = (ToolError, ResourceError, MCPError, DefinitionError)


class _ResultError(Exception):
    """Carries a failure to build the result past the exception handlers, which are for the author's code."""

    def __init__(self, error: Exception) -> None:
        super().__init__(str(error))
        self.error = error


class Executor:
    """Checks scopes, validates arguments, then calls the function through the extensions' interceptors."""

    def __init__(self, server: MCPServer, extensions: Sequence[Extension], lifespan: LifespanManager) -> None:
        self._server = server
        self._lifespan = lifespan
        self._call_tool: CallTool = self._call_function
        for extension in reversed(extensions):
            self._call_tool = partial(extension.intercept_tool_call, call_next=self._call_tool)

    @property
    def lifespan_context(self) -> Any:
        return self._lifespan.context

    def run_round(
        self,
        request: Request,
        component: Component,
        name: str,
        inputs: RoundInput,
        *,
        uses_extension_channel: bool = False,
    ) -> Awaitable[Json]:
        """The round's result. If it raises `InputRequired`, `inputs.flow` is ready for the next round."""
        request.principal.require(component.scopes)
        component.check_replay_safety()
        call = Call(
            request=request,
            flow=inputs.flow,
            responses=inputs.responses,
            uses_extension_channel=uses_extension_channel,
            component=component,
            name=name,
            arguments=inputs.arguments,
            keywords=_bind_arguments(component, inputs.arguments),
        )
        if isinstance(component, Tool):
            return self._call_tool(call)
        return self._call_function(call)

    async def contents(self, request: Request, uri: str) -> list[Contents]:
        """Implements `ctx.read_resource`."""
        resource, variables = self._server.find_resource(uri, request.principal)
        try:
            result = await self.run_round(request, resource, uri, RoundInput(variables, Flow(), {}))
        except InputRequired:
            message = f"ctx.read_resource cannot read {resource.uri}, which asks questions"
            raise DefinitionError(message) from None
        return [_decode_contents(part) for part in result["contents"]]

    async def _call_function(self, call: Call) -> Json:
        function = call.component.function
        try:
            if function.dependency_names or function.resolved_names:
                return await self._call_with_injection(call)
            context = self._create_context(call, function.context[1]) if function.context else None
            value = await _run_handler(_invoke_function(call, context, {}), context)
        except InputRequired as required:
            call.flow.pending = required.pending
            call.flow.state = required.request_state
            raise
        except _ResultError as wrapper:
            raise wrapper.error from wrapper.error.__cause__
        except _CALLER_FACING_ERRORS:
            raise
        except Exception as error:
            if replacement := await self._handle_exception(call.component, error):
                raise replacement from error
            raise
        return call.component.build_result(value, call.name)

    async def _call_with_injection(self, call: Call) -> Json:
        """Dependencies enclose the journal, so they see how the round ended whatever the handler caught."""
        from app.runtime.protocol.injection import Injector
        from app.runtime.protocol.resolution import ResolverRunner
        from app.runtime.server.dependencies import get_sources

        function = call.component.function
        sources = get_sources(self._server, call.component)
        create_context = partial(self._create_context, call)
        async with Injector(call, create_context) as injector:
            await injector.set_up(sources)
            call.dependency_values = {
                name: injector.get_value(sources[name]) for name in function.dependency_names
            }
            context = create_context(function.context[1]) if function.context else None
            if function.resolved_names:
                dialog = context if isinstance(context, Dialog) else self._create_context(call, Dialog)

                async def resolve_and_invoke() -> Any:
                    values = await ResolverRunner(injector, dialog).resolve(sources)
                    return await _invoke_function(call, context, values)

                value = await _run_handler(resolve_and_invoke(), dialog)
            else:
                value = await _run_handler(_invoke_function(call, context, call.dependency_values), context)
            # Before teardown: a result may load attributes lazily from a database session.
            try:
                return call.component.build_result(value, call.name)
            except Exception as error:
                raise _ResultError(error) from error

    def _create_context[C: Context](self, call: Call, context_class: type[C]) -> C:
        context = context_class(call, self)
        if call.component.mounts:
            context.lifespan_context = call.component.mounts[0].lifespan_context
        return context

    async def _handle_exception(self, component: Component, error: Exception) -> Exception | None:
        """What the closest `exception_handler` returns. The defining server's handlers come first."""
        classes = type(error).__mro__
        http_class = find_base_class(type(error), "starlette.exceptions", "HTTPException")
        if http_class:
            # As in FastAPI, a handler for `Exception` does not see an `HTTPException`.
            classes = classes[: classes.index(http_class) + 1]
        for server in (*(mount.child for mount in component.mounts), self._server):
            for exception_class in classes:
                if handler := server.exception_handlers.get(exception_class):
                    return _require_exception(await invoke(handler, error))
        return _translate_http_exception(component, error) if http_class else None


def _invoke_function(call: Call, context: Context | None, injected_values: Json) -> Coroutine[Any, Any, Any]:
    function = call.component.function
    keywords = call.keywords | injected_values
    if function.context:
        keywords[function.context[0]] = context
    return invoke(function.fn, **keywords)


async def _run_handler(coroutine: Coroutine[Any, Any, Any], context: Context | None) -> Any:
    """Return the value of `coroutine`. A question raises `InputRequired`, even if it was returned."""
    try:
        value = await (context.journal.run(coroutine) if isinstance(context, Dialog) else coroutine)
    except BaseExceptionGroup as group:
        raise _get_first_leaf(group) from None
    if returned := get_protocol_result(value, "input_requests"):
        raise InputRequired(returned.get("inputRequests"), returned.get("requestState"))
    return value


def _translate_http_exception(component: Component, error: Any) -> Exception:
    message = f"{to_text(error.detail)} (HTTP {error.status_code})"
    if isinstance(component, Resource) and error.status_code == HTTPStatus.NOT_FOUND:
        return ResourceNotFoundError(message)
    return ToolError(message)


def _bind_arguments(component: Component, arguments: Json) -> Json:
    try:
        return component.bind(arguments)
    except InputValidationError as error:
        message = f"Invalid arguments for {component.name}: {error}"
    if isinstance(component, Tool):
        raise ToolError(message)
    raise MCPError(INVALID_PARAMS, message)


def _require_exception(returned: object) -> Exception:
    if not isinstance(returned, Exception):
        raise DefinitionError(f"An exception handler must return a ToolError, not {type(returned).__name__}")
    return returned


def _decode_contents(part: Json) -> Contents:
    content = part["text"] if "text" in part else base64.b64decode(part["blob"])
    return Contents(content, part.get("mimeType"))


def _get_first_leaf(error: BaseException) -> BaseException:
    """A `TaskGroup` wraps the exceptions of its tasks."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
