"""The FastAPI app: `/mcp`, the authenticator's public documents and the author's own routes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from app.runtime.protocol.dispatch import Dispatcher
from app.runtime.settings import Settings
from app.runtime.web.auth import Authenticator
from app.runtime.web.context import SCOPE_KEY
from app.runtime.web.mcp_route import McpRoute
from app.runtime.web.middleware import (
    AccessLogMiddleware,
    AuthenticationMiddleware,
    OriginMiddleware,
)
from app.runtime.wire.errors import ServiceUnavailableError
from app.runtime.wire.log_entry import WriteLogEntry

__all__ = ["APIRouter", "FastAPI", "create_app"]


def create_app(
    dispatcher: Dispatcher,
    settings: Settings,
    authenticator: Authenticator,
    write_log_entry: WriteLogEntry,
    routers: Sequence[APIRouter],
    public_routers: Sequence[APIRouter],
) -> FastAPI:
    @asynccontextmanager
    async def exit_lifespan_at_shutdown(app: FastAPI) -> AsyncIterator[None]:
        dispatcher.lifespan.loop = asyncio.get_running_loop()
        yield
        await dispatcher.lifespan.exit()

    async def enter_lifespan(connection: HTTPConnection) -> None:
        # A public route, such as a health check, must answer even if the lifespan fails.
        if hasattr(connection.state, "principal"):
            connection.state.lifespan_context = await dispatcher.lifespan.enter()

    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        lifespan=exit_lifespan_at_shutdown,
        dependencies=[Depends(enter_lifespan)],
        # Otherwise FastAPI looks for an OpenTelemetry provider at every request.
        telemetry=None if settings.tracing else {"tracing": False, "metrics": False, "logs": False},
    )
    app.state.authenticator = authenticator
    app.state.enter_lifespan = dispatcher.lifespan.enter
    app.router.routes.append(McpRoute(dispatcher, settings))
    document_routes = [
        Route(path, partial(_serve_document, get_document))
        for path, get_document in authenticator.public_documents().items()
    ]
    app.router.routes += document_routes
    # Public routes come first, so that an unauthenticated request cannot match a private one.
    for router in (*public_routers, *routers):
        app.include_router(router)
    public_routes = [*document_routes, *(route for router in public_routers for route in router.routes)]
    # The last added is the outermost.
    app.add_middleware(AuthenticationMiddleware, public_routes=public_routes)
    app.add_middleware(OriginMiddleware, settings=settings)
    app.add_middleware(AccessLogMiddleware, write_log_entry=write_log_entry)
    return app


async def _serve_document(get_document: Callable[[], Mapping[str, Any]], request: Request) -> Response:
    try:
        return JSONResponse(get_document())
    except ServiceUnavailableError as error:
        response = request.scope[SCOPE_KEY].build_error_response(error)
        return Response(response.body, response.status, media_type="application/json")
