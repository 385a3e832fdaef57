"""Mangum's event handlers, with fixes for valid requests that it rejects or routes wrongly."""

from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from mangum.handlers import ALB, APIGateway, HTTPGateway
from mangum.types import LambdaConfig, LambdaEvent, Response, Scope

from app.runtime.web.context import SCOPE_KEY, HttpContext

_MangumHandler = HTTPGateway if TYPE_CHECKING else object
# Mangum cannot parse some valid values of these, such as the host `[::1]:3000`.
_RENAMED_HEADERS = {"host": "x-original-host", "x-forwarded-port": "x-original-port"}


class _HandlerFixesMixin(_MangumHandler):  # type: ignore[misc,valid-type]
    """Takes the request's `HttpContext` as its context, and builds the ASGI scope once."""

    max_response_bytes = HttpContext.max_response_bytes
    scope: Any = None  # Replaces Mangum's read-only property.

    def __init__(self, event: LambdaEvent, context: HttpContext, config: LambdaConfig) -> None:
        self.event = event
        self.context = context.lambda_context
        self.config = config
        try:
            scope: Scope = super().scope
        except ValueError, AttributeError, KeyError:
            self.event = _sanitize_event(self.event)
            scope = super().scope
        scope["path"] = self.strip_path_prefix(scope["path"])
        scope[SCOPE_KEY] = context
        self.scope = scope
        context.max_response_bytes = self.max_response_bytes

    @property
    def body(self) -> bytes:
        try:
            body: bytes = super().body
        except ValueError:  # Broken Base64 or a lone surrogate, which the JSON parser then rejects.
            body = self.event["body"].encode(errors="surrogatepass")
        return body

    def strip_path_prefix(self, path: str) -> str:
        """A named stage stays in the event's path."""
        stage = f"/{self.event['requestContext'].get('stage')}"
        if path.startswith(f"{stage}/") and path != f"{stage}/":
            return path.removeprefix(stage)
        return path

    def __call__(self, response: Response) -> dict[str, Any]:
        if self.scope["method"] == "HEAD":
            response["body"] = b""
        reply: dict[str, Any] = super().__call__(response)
        if response["status"] == 202 and not response["body"]:
            reply.get("headers", {}).pop("content-type", None)  # Mangum labels even an empty body as JSON.
        return reply


class HttpApi(_HandlerFixesMixin, HTTPGateway):
    """An HTTP API's or a function URL's event."""


class RestApi(_HandlerFixesMixin, APIGateway):
    """A REST API's event."""

    def strip_path_prefix(self, path: str) -> str:
        """A custom domain's base path stays in `path`, but not in the resource that the API matched."""
        matched = str(self.event["resource"])
        for name, value in (self.event.get("pathParameters") or {}).items():
            matched = matched.replace(f"{{{name}+}}", unquote(value)).replace(f"{{{name}}}", unquote(value))
        matched = matched.rstrip("/")
        if not matched or not path.rstrip("/").endswith(matched):
            return path
        return path[len(path.rstrip("/")) - len(matched) :]


class LoadBalancer(_HandlerFixesMixin, ALB):
    """An Application Load Balancer's event."""

    max_response_bytes = 1024 * 1024


def _sanitize_event(event: LambdaEvent) -> LambdaEvent:
    """Replace the `null` headers, lone surrogates and hosts that Mangum cannot take."""
    sanitized = event | {
        "cookies": _sanitize_text(event.get("cookies") or []),
        "headers": _sanitize_headers(event.get("headers")),
    }
    if "multiValueHeaders" in event:
        sanitized["multiValueHeaders"] = _sanitize_headers(event["multiValueHeaders"])
    return sanitized


def _sanitize_headers(headers: dict[str, Any] | None) -> dict[str, Any]:
    return {
        _sanitize_text(_RENAMED_HEADERS.get(name.lower(), name)): _sanitize_text(value)
        for name, value in (headers or {}).items()
    }


def _sanitize_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_sanitize_text(item) for item in value]
    return str(value).encode(errors="surrogatepass").decode(errors="replace")
