"""One round of a tool, prompt or resource, and the channel that carries its questions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from app.runtime.rounds.context import Round
from app.runtime.rounds.flow import Flow
from app.runtime.rounds.questions import find_missing_capabilities
from app.runtime.server.component import Component
from app.runtime.wire.encoding import Json
from app.runtime.wire.request import Request


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Call(Round):
    """A round whose scopes and arguments have been checked."""

    component: Component
    #: The tool's or prompt's name, or the URI that is read.
    name: str
    #: The arguments as the client sent them.
    arguments: Json
    #: The arguments as the function takes them.
    keywords: Json

    @property
    def handler(self) -> Callable[..., Any]:
        return self.component.function.fn


#: Runs the rest of a round. Returns its result, or raises `InputRequired` or the function's error.
type CallTool = Callable[[Call], Awaitable[Json]]
#: Opens a token, given the arguments that it is bound to. A token of `None` starts a new flow.
type OpenToken = Callable[[Any, Json], Flow]


@dataclass(slots=True, eq=False, repr=False)
class RoundInput:
    """What a request contributes to a round."""

    arguments: Json
    flow: Flow
    responses: Json


class InputChannel:
    """Carries questions and answers as the specification does. An extension may select a subclass."""

    def read_round(self, request: Request, arguments: Json, open_token: OpenToken) -> RoundInput:
        responses = request.get_param("inputResponses", dict) or {}
        flow = open_token(request.params.get("requestState"), arguments)
        return RoundInput(arguments, flow, responses)

    def supports_revision(self, request: Request) -> bool:
        return request.modern

    def build_questions(
        self, request: Request, input_requests: dict[str, Json], seal_token: Callable[[], str]
    ) -> Json | None:
        """The result that asks `input_requests`, or `None` if this client cannot answer them."""
        if find_missing_capabilities(input_requests, request.capabilities):
            return None
        if not self.supports_revision(request):
            return None
        return build_input_required_result(input_requests) | {"requestState": seal_token()}


def build_input_required_result(input_requests: dict[str, Json]) -> Json:
    if not input_requests:
        return {"resultType": "input_required"}
    return {"resultType": "input_required", "inputRequests": input_requests}
