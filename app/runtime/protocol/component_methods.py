"""`tools/call`, `prompts/get` and `resources/read`: open the token, run a round, seal the next token."""

from collections.abc import Awaitable, Sequence
from functools import partial

from app.runtime.protocol.executor import Executor
from app.runtime.protocol.header_validation import check_parameter_headers
from app.runtime.protocol.listings import build_cache_fields
from app.runtime.rounds.flow import Flow
from app.runtime.rounds.questions import InputRequired, find_missing_capabilities
from app.runtime.rounds.token import Binding, RequestStateCodec
from app.runtime.server.call import InputChannel, RoundInput
from app.runtime.server.component import Component
from app.runtime.server.extension import Extension
from app.runtime.server.server import MCPServer
from app.runtime.wire.encoding import Json, has_non_finite
from app.runtime.wire.errors import (
    INVALID_PARAMS,
    LEGACY_RESOURCE_NOT_FOUND,
    MISSING_CAPABILITY,
    MCPError,
    ResourceNotFoundError,
    ToolError,
)
from app.runtime.wire.limits import get_limits
from app.runtime.wire.request import Request
from app.runtime.wire.revisions import CURRENT

_DEFAULT_CHANNEL = InputChannel()
_OLDER_CLIENT_ADVICE = (
    "For older clients, the server's author can set MCPServer(legacy_bridge=True). Some clients have a "
    "switch of their own: `[features] mcp_2026_07_28 = true` in Codex, and "
    '`versionNegotiation: {mode: "auto"}` in the TypeScript SDK 2.'
)


class ComponentMethods:
    """The three methods that run an author's function."""

    def __init__(
        self, server: MCPServer, extensions: Sequence[Extension], executor: Executor, codec: RequestStateCodec
    ) -> None:
        self._server = server
        self._extensions = extensions
        self._executor = executor
        self._codec = codec

    def call_tool(self, request: Request) -> Awaitable[Json]:
        name = request.get_param("name", str, required=True)
        arguments = request.get_param("arguments", dict) or {}
        tool = self._server.find_tool(name, request.principal)
        request.log_entry.name = name
        check_parameter_headers(request, tool, arguments)
        return self._serve_round(request, tool, name, arguments)

    def get_prompt(self, request: Request) -> Awaitable[Json]:
        name = request.get_param("name", str, required=True)
        arguments = request.get_param("arguments", dict) or {}
        prompt = self._server.find_prompt(name, request.principal)
        request.log_entry.name = name
        return self._serve_round(request, prompt, name, arguments)

    async def read_resource(self, request: Request) -> Json:
        uri = request.get_param("uri", str, required=True)
        max_uri_chars = get_limits().max_uri_chars
        if len(uri) > max_uri_chars:
            raise MCPError(INVALID_PARAMS, f"The URI is over the limit of {max_uri_chars} characters")
        try:
            resource, variables = self._server.find_resource(uri, request.principal)
            request.log_entry.name = resource.uri
            result = await self._serve_round(request, resource, uri, variables)
        except ResourceNotFoundError as error:
            code = INVALID_PARAMS if request.modern else LEGACY_RESOURCE_NOT_FOUND
            raise MCPError(code, str(error) or "Resource not found", {"uri": uri}) from None
        if "contents" not in result:
            return result
        # Contents that depend on answers must not be cached under the URI alone.
        if request.params.get("requestState") or request.params.get("inputResponses"):
            return result | build_cache_fields(None)
        hint = resource.cache or self._server.cache_hints.get(request.method)
        return result | build_cache_fields(hint, is_private=resource.visible is not None)

    async def _serve_round(self, request: Request, component: Component, name: str, arguments: Json) -> Json:
        # Before the token is opened, so that a caller who lacks a scope is told to step up.
        request.principal.require(component.scopes)
        channel = self._select_channel(request, component)
        inputs = channel.read_round(request, arguments, partial(self._open_token, request, name))
        if component.takes_dialog:
            # A step must not run in a round whose token cannot be sealed afterwards.
            self._codec.cipher.keys.get_sealing_key()
        try:
            return await self._executor.run_round(
                request,
                component,
                name,
                _drop_unasked(inputs),
                uses_extension_channel=channel is not _DEFAULT_CHANNEL,
            )
        except InputRequired as required:
            input_requests = required.input_requests
        request.log_entry.flow_id = inputs.flow.id
        binding = Binding(request.method, name, inputs.arguments, request.principal)
        result = channel.build_questions(
            request, input_requests, partial(self._codec.seal, inputs.flow, binding)
        )
        if result is None:
            raise build_capability_error(request, component, input_requests)
        request.log_entry.outcome = "input_required"
        return result

    def _select_channel(self, request: Request, component: Component) -> InputChannel:
        for extension in self._extensions:
            if channel := extension.select_input_channel(request, component):
                return channel
        return _DEFAULT_CHANNEL

    def _open_token(self, request: Request, name: str, token: object, arguments: Json) -> Flow:
        if token is None:
            return Flow()
        flow = self._codec.open(token, Binding(request.method, name, arguments, request.principal))
        request.log_entry.flow_id = flow.id
        request.log_entry.round = flow.round
        return flow


def build_capability_error(
    request: Request, component: Component, input_requests: dict[str, Json]
) -> Exception:
    """Names what the client lacks, and the form fields that it can pass as arguments instead."""
    missing = find_missing_capabilities(input_requests, request.capabilities)
    needs = ", ".join(f"{name} ({', '.join(modes)})" if modes else name for name, modes in missing.items())
    declares_capabilities = request.modern or request.invocation.session_capabilities is not None
    if declares_capabilities:
        lines = [f"{component.name} needs the client capability {needs}."]
    elif needs:
        lines = [f"{component.name} needs a client that speaks MCP {CURRENT}, with {needs}."]
    else:
        lines = [f"{component.name} needs a client that speaks MCP {CURRENT}."]
    fields: list[str] = []
    for input_request in input_requests.values():
        params = input_request.get("params", {})
        fields += params.get("requestedSchema", {}).get("properties", ())
        if "message" in params:
            lines.append(f"It has to ask: {params['message']}")
    parameters = component.function.schema["properties"]
    if arguments := [f"`{field}`" for field in fields if field in parameters]:
        lines.append(f"Or ask the user yourself, and call it again with {', '.join(arguments)}.")
    if request.modern:
        return MCPError(MISSING_CAPABILITY, "\n".join(lines), {"requiredCapabilities": missing})
    if not declares_capabilities:
        lines.append(_OLDER_CLIENT_ADVICE)
    return ToolError("\n".join(lines))


def _is_valid_response(response: object) -> bool:
    # The parser reads a number such as 1e999 as infinity.
    return isinstance(response, dict) and not has_non_finite(response)


def _drop_unasked(inputs: RoundInput) -> RoundInput:
    """Keep only responses to pending questions. A first round has no token, so any key may be one."""
    if not inputs.responses:
        return inputs
    flow = inputs.flow
    responses = {
        key: response
        for key, response in inputs.responses.items()
        if (flow.round == 1 or key in flow.pending) and _is_valid_response(response)
    }
    return RoundInput(inputs.arguments, flow, responses)
