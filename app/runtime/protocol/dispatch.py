"""Routes a request to its method. Revisions differ only in `jsonrpc` and `legacy`."""

from collections.abc import Awaitable, Sequence
from functools import partial

from app.runtime.protocol import legacy
from app.runtime.protocol.component_methods import ComponentMethods
from app.runtime.protocol.executor import Executor
from app.runtime.protocol.header_validation import check_standard_headers
from app.runtime.protocol.lifespan import LifespanManager
from app.runtime.protocol.listings import Listings, build_cache_fields
from app.runtime.rounds.token import RequestStateCodec
from app.runtime.server.extension import CallNext, Extension, compose_middleware
from app.runtime.server.server import MCPServer
from app.runtime.wire import revisions
from app.runtime.wire.encoding import Json, decode_raw_values, omit_none
from app.runtime.wire.errors import METHOD_NOT_FOUND, MCPError, truncate_repr
from app.runtime.wire.request import Request


class Dispatcher:
    """Holds the method tables, and calls a method through the author's middleware."""

    def __init__(self, server: MCPServer, codec: RequestStateCodec, extensions: Sequence[Extension]) -> None:
        """The first of `extensions` is the outermost."""
        for extension in extensions:
            extension.check_definitions(server)
        self.server = server
        self.extensions = extensions
        self.lifespan = LifespanManager(server)
        self.executor = Executor(server, extensions, self.lifespan)
        common_methods = self._build_common_methods(codec)
        self._legacy_methods = common_methods | {
            "initialize": self._initialize,
            "ping": legacy.ping,
            "logging/setLevel": legacy.set_log_level,
        }
        self._methods = common_methods | {
            "server/discover": self._discover,
            "subscriptions/listen": acknowledge_subscription,
        }
        for extension in extensions:
            self._methods.update(extension.get_methods())

    def dispatch(self, request: Request) -> Awaitable[Json]:
        methods = self._methods if request.modern else self._legacy_methods
        method = methods.get(request.method)
        if method:
            request.log_entry.method = request.method
        check_standard_headers(request)
        if not method:
            raise MCPError(METHOD_NOT_FOUND, f"Method not found: {truncate_repr(request.method)}")
        return self.call_method(method, request)

    async def call_method(self, method: CallNext, request: Request) -> Json:
        """Call `method` inside the server's lifespan and middleware."""
        if not self.lifespan.is_entered:
            await self.lifespan.enter()
        middlewares = self.server.get_middlewares()
        if not middlewares:
            return await method(request)
        return await compose_middleware(middlewares, partial(_call_and_decode, method))(request)

    def format_result(self, request: Request, result: Json) -> Json:
        """`result` in the shape of the client's revision."""
        if not request.modern:
            return legacy.downgrade_result(request.version, result)
        meta = {revisions.META_SERVER_INFO: self.server.info, **result.get("_meta", {})}
        return {"resultType": "complete", **result, "_meta": meta}

    def _build_common_methods(self, codec: RequestStateCodec) -> dict[str, CallNext]:
        components = ComponentMethods(self.server, self.extensions, self.executor, codec)
        listings = Listings(self.server, self.extensions)
        methods: dict[str, CallNext] = {
            "tools/list": listings.list_tools,
            "tools/call": components.call_tool,
            "resources/list": listings.list_resources,
            "resources/templates/list": listings.list_templates,
            "resources/read": components.read_resource,
            "prompts/list": listings.list_prompts,
            "prompts/get": components.get_prompt,
        }
        if self.server.has_completions:
            from app.runtime.protocol.completions import Completions

            methods["completion/complete"] = Completions(self.server).complete
        return methods

    def _describe_server(self) -> Json:
        # No `listChanged` and no `subscribe`: an idle stream would hold an invocation open, and be billed.
        capabilities: Json = {"tools": {}, "logging": {}}
        if self.server.resources:
            capabilities["resources"] = {}
        if self.server.prompts:
            capabilities["prompts"] = {}
        if self.server.has_completions:
            capabilities["completions"] = {}
        return omit_none(capabilities=capabilities, instructions=self.server.instructions)

    async def _discover(self, request: Request) -> Json:
        description = self._describe_server()
        for extension in self.extensions:
            if capabilities := extension.get_capabilities():
                description["capabilities"].setdefault("extensions", {}).update(capabilities)
        cache_fields = build_cache_fields(self.server.cache_hints.get(request.method))
        return {"supportedVersions": revisions.SUPPORTED, **description, **cache_fields}

    async def _initialize(self, request: Request) -> Json:
        return legacy.build_initialize_result(request, self.server.info, self._describe_server())


async def acknowledge_subscription(request: Request) -> Json:
    """Agree to none of the notifications, and close the subscription at once."""
    result = {"_meta": {revisions.META_SUBSCRIPTION: request.id}}
    request.notify("notifications/subscriptions/acknowledged", {**result, "notifications": {}})
    return result


async def _call_and_decode(method: CallNext, request: Request) -> Json:
    """Middleware reads results, so it gets no pre-encoded values."""
    return decode_raw_values(await method(request))
