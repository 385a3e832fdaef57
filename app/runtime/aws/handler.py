"""The Lambda entry point: reads the settings and assembles everything else."""

import logging
import os
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from mangum import Mangum
from mangum.types import LambdaHandler

from app.runtime.aws.backends import Backends
from app.runtime.aws.gateways import HttpApi, LoadBalancer, RestApi
from app.runtime.aws.process import ProcessGuard, ReplaceProcess
from app.runtime.aws.runner import EventLoopRunner
from app.runtime.aws.secrets import SecretKeyRing, secret_api_keys
from app.runtime.aws.telemetry import Telemetry
from app.runtime.aws.threads import ThreadMonitor
from app.runtime.protocol.dispatch import Dispatcher
from app.runtime.rounds.keys import DEVELOPMENT_KEY, KeyRing, StaticKeyRing
from app.runtime.rounds.token import RequestStateCodec
from app.runtime.server.extension import Extension
from app.runtime.server.server import MCPServer
from app.runtime.settings import Settings, SettingsError
from app.runtime.web.app import APIRouter, create_app
from app.runtime.web.auth import ApiKeys, Authenticator
from app.runtime.web.context import HttpContext, encode_response

if TYPE_CHECKING:
    from app.runtime.aws.tasks import Tasks

type Event = dict[str, Any]

_GATEWAYS: list[type[LambdaHandler]] = [HttpApi, LoadBalancer, RestApi]

# At INFO it logs each path as sent, so an unauthenticated client could write lines into the log.
logging.getLogger("mangum.http").setLevel(logging.WARNING)


def create_handler(
    server: MCPServer,
    *,
    settings: Settings | None = None,
    authenticator: Authenticator | None = None,
    routers: Sequence[APIRouter] = (),
    public_routers: Sequence[APIRouter] = (),
    backends: Backends | None = None,
) -> Handler:
    """Call it once everything is registered. Only `public_routers` skip authentication."""
    settings = settings or Settings.from_env()
    settings.require_complete()
    authenticator = authenticator or _create_authenticator(server, settings)
    return Handler(server, settings, authenticator, routers, public_routers, backends or Backends())


class Handler:
    """The function that Lambda calls, for the endpoint and for the task worker."""

    def __init__(
        self,
        server: MCPServer,
        settings: Settings,
        authenticator: Authenticator,
        routers: Sequence[APIRouter],
        public_routers: Sequence[APIRouter],
        backends: Backends,
    ) -> None:
        self.server = server
        self.settings = settings
        self._backends = backends
        self._telemetry = Telemetry(settings, server.name)
        self._guard = ProcessGuard()
        self._thread_monitor = ThreadMonitor()
        self._thread_monitor.exempt_running_threads()
        self._runner = EventLoopRunner(self._guard, self._thread_monitor)
        self.codec = RequestStateCodec(
            _create_key_ring(settings),
            (server.name, settings.stack_id),
            settings.state_ttl_seconds,
            settings.flow_ttl_seconds,
        )
        self._tasks: Tasks | None = None
        self._dispatcher = Dispatcher(server, self.codec, self._create_extensions())
        self._dispatcher.lifespan.on_entered = self._thread_monitor.exempt_running_threads
        self.app = create_app(
            self._dispatcher, settings, authenticator, self._telemetry.write, routers, public_routers
        )
        if os.environ.get("AWS_LAMBDA_INITIALIZATION_TYPE") == "snap-start":
            from app.runtime.aws import snapstart

            snapstart.register(self.warm)

    def __call__(self, event: Event, context: Any) -> Event:
        if isinstance(event, dict) and isinstance(event.get("requestContext"), dict):
            if self._tasks and self._tasks.needs_auxiliary_runner(event):
                with self._runner.create_auxiliary() as runner:
                    return self._serve_http(runner, event, context)
            return self._serve_http(self._runner, event, context)
        if self._tasks and isinstance(event, dict) and "Records" in event:
            return self._tasks.handle_sqs_event(event, context)
        raise ValueError("Not an event from API Gateway, a function URL or a load balancer: see events/")

    @property
    def is_retired(self) -> bool:
        """True once a request has missed its deadline or left a thread running."""
        return self._guard.is_retired

    @property
    def replace_process(self) -> ReplaceProcess | None:
        """How a retired process replies and ends. A development server sets its own."""
        return self._guard.replace_process

    @replace_process.setter
    def replace_process(self, function: ReplaceProcess) -> None:
        self._thread_monitor.exempt_running_threads()
        self._guard.replace_process = function

    def is_task_control_request(self, event: Event) -> bool:
        """True if `event` only starts or follows a local task. A development server need not queue it."""
        return self._tasks is not None and self._tasks.is_control_request(event)

    def warm(self) -> None:
        """Do now what is otherwise left for first use, without touching the network."""
        self.server.check()
        import_module("cryptography.hazmat.primitives.ciphers.aead")
        if self.settings.auth_mode == "oidc":
            import_module("jwt")

    def close(self) -> None:
        """For development servers and tests, which outlive their handlers."""
        if self._tasks:
            self._tasks.close()
        self._runner.close(self._dispatcher.lifespan.exit)

    def _serve_http(self, runner: EventLoopRunner, event: Event, lambda_context: Any) -> Event:
        # Mangum only passes its context on to the handlers in `_GATEWAYS`.
        context: Any = HttpContext(lambda_context)
        return runner.invoke(
            lambda: self._mangum(event, context),
            context.timeout,
            lambda_context,
            lambda: self._build_timeout_reply(event, context),
        )

    @cached_property
    def _mangum(self) -> Mangum:
        """Created inside an invocation, because Mangum makes an event loop if the thread has none."""
        return Mangum(self.app, lifespan="off", custom_handlers=_GATEWAYS)

    def _build_timeout_reply(self, event: Event, context: HttpContext) -> Event:
        response = context.build_timeout_response()
        context.flush_log(self._telemetry.write)
        gateway = self._mangum.infer(event, cast("Any", context))
        headers, content = encode_response(response)
        return gateway({"status": response.status, "headers": list(map(list, headers)), "body": content})

    def _create_extensions(self) -> list[Extension]:
        """Outermost first. Each is imported only by a server that uses it."""
        extensions = list(self.server.extensions)
        tools = self.server.tools.values()
        if any(tool.relay for tool in tools):
            from app.runtime.extensions.relay import RelayExtension

            extensions.append(RelayExtension())
        if self.server.legacy_bridge:
            extensions.append(self._create_bridge())
        if any(tool.task for tool in tools):
            from app.runtime.aws.tasks import Tasks

            self._tasks = Tasks(
                self.server,
                self.settings,
                self._backends,
                self._runner,
                lambda: self._dispatcher,
                self._telemetry.write,
            )
            extensions += self._tasks.extensions
        if any(tool.once for tool in tools):
            from app.runtime.aws.once import create_once_extension

            extensions.append(create_once_extension(self.server, self.settings, self._backends))
        return extensions

    def _create_bridge(self) -> Extension:
        from app.runtime.aws.stores import create_store
        from app.runtime.extensions.bridge import LegacyBridge

        settings = self.settings
        store = self._backends.bridge_store
        clock = self._backends.clock
        if not (store or settings.local or settings.bridge_table):
            raise SettingsError(
                "legacy_bridge=True needs MCP_BRIDGE_TABLE: "
                "deploy with the stack parameter EnableLegacyBridge=true"
            )
        store = store or create_store(settings, settings.bridge_table, "bridge.sqlite3", clock)
        audience = (self.server.name, settings.stack_id)
        return LegacyBridge(self.codec.cipher, audience, store, settings.state_ttl_seconds, clock)


def _create_key_ring(settings: Settings) -> KeyRing:
    if settings.state_secret_arn:
        return SecretKeyRing(settings.state_secret_arn)
    return StaticKeyRing(settings.state_keys or [DEVELOPMENT_KEY])


def _create_authenticator(server: MCPServer, settings: Settings) -> Authenticator:
    if settings.auth_mode == "none":
        return Authenticator()
    if settings.auth_mode == "oidc":
        from app.runtime.web.oidc import OidcAuthenticator

        scopes = {scope for component in server.iter_components() for scope in component.scopes}
        return OidcAuthenticator(settings, sorted(scopes))
    if settings.api_key_secret_arn:
        return ApiKeys(secret_api_keys(settings.api_key_secret_arn))
    return ApiKeys(lambda: settings.api_keys)
