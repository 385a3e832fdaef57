"""The ASGI middleware that every HTTP request passes, outermost first."""

from collections.abc import Awaitable, Sequence

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.runtime.protocol.jsonrpc import build_rejection
from app.runtime.settings import Settings
from app.runtime.web.auth import AuthenticationError, Authenticator
from app.runtime.web.context import (
    MCP_PATHS,
    SCOPE_KEY,
    HttpContext,
    read_headers,
    send_response,
)
from app.runtime.wire.errors import MCPError
from app.runtime.wire.http import HttpResponse
from app.runtime.wire.log_entry import WriteLogEntry

_LOOPBACK_ORIGINS = r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"


def get_authenticator(scope: Scope) -> Authenticator:
    """It is kept in the app's state, so that a test client can replace it."""
    authenticator: Authenticator = scope["app"].state["authenticator"]
    return authenticator


def add_scope_challenge(response: HttpResponse, scope: Scope) -> None:
    """Tell a client that lacks a scope which ones to request."""
    if response.required_scopes is not None:
        challenge = get_authenticator(scope).challenge("insufficient_scope", response.required_scopes)
        response.headers["www-authenticate"] = challenge


class AccessLogMiddleware:
    """Sets up the request's `HttpContext`, and writes its log entries when the request ends."""

    def __init__(self, app: ASGIApp, write_log_entry: WriteLogEntry) -> None:
        self._app = app
        self._write_log_entry = write_log_entry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        context = scope.get(SCOPE_KEY) or HttpContext()
        scope[SCOPE_KEY] = context
        context.headers = read_headers(scope)
        log_entry = context.log_entries[0]
        if scope["path"] not in MCP_PATHS:
            log_entry.method = "http"

        def send_and_record_status(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                log_entry.status = message["status"]
            return send(message)

        try:
            await self._app(scope, receive, send_and_record_status)
        except Exception as error:
            context.record_crash(error)
            raise
        finally:
            context.flush_log(self._write_log_entry)


class OriginMiddleware:
    """Rejects a browser's request from an origin that is not allowed, and applies CORS to the others."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._cors = CORSMiddleware(
            app,
            allow_origins=settings.allowed_origins,
            allow_origin_regex=_LOOPBACK_ORIGINS if settings.local else None,
            allow_methods=["*"],
            allow_headers=["*"],  # Echoes the requested names, since `Mcp-Param-*` has no fixed ones.
            expose_headers=["WWW-Authenticate", "Mcp-Session-Id"],
        )

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        context: HttpContext | None = scope.get(SCOPE_KEY)
        if context is None or "origin" not in context.headers:
            return self._app(scope, receive, send)
        log_entry = context.log_entries[0]
        # A preflight response would repeat this header.
        if not context.headers.get("access-control-request-headers", "").replace("\t", " ").isprintable():
            log_entry.outcome = "rejected"
            message = "Access-Control-Request-Headers has a control character"
            return send_response(build_rejection(400, message), send)
        if not self._cors.is_allowed_origin(context.headers["origin"]):
            log_entry.outcome = "forbidden"
            log_entry.cause = "origin not allowed"
            return send_response(build_rejection(403, "This Origin is not in MCP_ALLOWED_ORIGINS"), send)
        context.allowed_origin = context.headers["origin"]
        return self._cors(scope, receive, send)


class AuthenticationMiddleware:
    """Authenticates every request that matches no route in `public_routes`, before its body is read."""

    def __init__(self, app: ASGIApp, public_routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._public_routes = public_routes

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] == "lifespan" or self._is_public(scope):
            return self._app(scope, receive, send)
        context: HttpContext = scope[SCOPE_KEY]
        scheme, _, credential = context.headers.get("authorization", "").partition(" ")
        bearer = credential.strip() if scheme.lower() == "bearer" else ""
        try:
            # If this blocks past the deadline, the watchdog replies and replaces the process.
            principal = get_authenticator(scope).authenticate(bearer)
        except AuthenticationError as error:
            return send_response(_build_unauthorized(scope, error, bearer), send)
        except MCPError as error:
            response = context.build_error_response(error)
            add_scope_challenge(response, scope)
            return send_response(response, send)
        context.log_entries[0].principal = principal.id
        scope.setdefault("state", {})["principal"] = principal
        return self._app(scope, receive, send)

    def _is_public(self, scope: Scope) -> bool:
        if scope["path"] in MCP_PATHS:
            return False
        return any(route.matches(scope)[0] is Match.FULL for route in self._public_routes)


def _build_unauthorized(scope: Scope, error: AuthenticationError, bearer: str) -> HttpResponse:
    log_entry = scope[SCOPE_KEY].log_entries[0]
    log_entry.outcome = "unauthenticated"
    log_entry.cause = str(error)
    response = build_rejection(401, "Unauthorized: send a valid `Authorization: Bearer` credential")
    response.headers["www-authenticate"] = get_authenticator(scope).challenge(
        "invalid_token" if bearer else None
    )
    return response
