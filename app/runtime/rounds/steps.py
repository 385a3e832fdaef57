"""A flow's steps: how a call is matched to its record, and what is recorded.

A step id is `name#<digest of the inputs>.<occurrence>`. Format 1 had no dot, and its digest covered only
the arguments' values. A record is the encoded result, or `{"$type": "failed" | "cancelled", ...}`.
"""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pydantic_core import to_json

from app.runtime.rounds.failures import decode_exception, encode_exception
from app.runtime.rounds.fingerprint import Fingerprint
from app.runtime.rounds.flow import CANCELLED, FAILED, TYPE_KEY, Flow, get_step_name, get_step_status
from app.runtime.rounds.shared_state import SharedState
from app.runtime.rounds.token import compute_digest
from app.runtime.rounds.values import CODEC_ERRORS, decode_value, encode_value, get_class_path
from app.runtime.wire.encoding import Json
from app.runtime.wire.errors import (
    DefinitionError,
    MCPError,
    ResourceError,
    ServiceUnavailableError,
    ToolError,
)

_FORMAT = 2
_MAX_LISTED_STEPS = 50


class DivergenceError(Exception):
    """The handler no longer does what its flow recorded. The text is the cause, for `RestartError`."""


class RestartError(ToolError):
    """Ends a flow that cannot be replayed. It lists the steps that have run."""

    def __init__(self, cause: str, summary: str) -> None:
        super().__init__(
            f"This request cannot continue: {cause}. {summary} "
            "Check their effects, then start the request again."
        )


@dataclass(slots=True, eq=False, repr=False)
class StepCall:
    """One call of `ctx.step`."""

    name: str
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Json

    def get_inputs(self) -> dict[str, Any]:
        inputs: dict[str, Any] = {"its function": self.fn}
        inputs |= {f"argument {number}": value for number, value in enumerate(self.args, start=1)}
        return inputs | {f"argument {name!r}": self.kwargs[name] for name in sorted(self.kwargs)}

    def describe_input(self, label: str) -> str:
        """Return `label`, with a positional argument's number replaced by its parameter's name."""
        with suppress(TypeError, ValueError):  # some built-in functions have no signature
            names = inspect.signature(self.fn).bind_partial(*self.args).arguments
            labels = {f"argument {number}": f"argument {name!r}" for number, name in enumerate(names, 1)}
            return labels.get(label, label)
        return label


class StepLog:
    """Reads and appends `flow.steps` during one round."""

    def __init__(self, flow: Flow, shared: SharedState, max_state_bytes: int) -> None:
        self._flow = flow
        self._shared = shared
        self._max_state_bytes = max_state_bytes
        self._state_bytes: int | None = None
        # A sibling's failure may cancel a branch before it reaches a step that was cancelled last time.
        self.unreplayed_ids = {
            step_id: None for step_id, record in flow.steps.items() if get_step_status(record) != CANCELLED
        }
        self._has_format_1_ids = any("." not in step_id.rpartition("#")[2] for step_id in flow.steps)
        self._occurrences: defaultdict[str, int] = defaultdict(int)
        self._first_fingerprints: dict[str, Fingerprint] = {}
        # Outcomes that a task's retry of this round must not find, unless the handler continued past them.
        self._deferred_records: Json = {}
        self._unrecorded_ids: list[str] = []
        #: Raised if the round suspends: a step ran that the next round could not replay.
        self.unreplayable_error: DefinitionError | None = None

    def identify(self, call: StepCall) -> tuple[str, Fingerprint]:
        """Return the step id of `call`, and the fingerprint of its inputs."""
        fingerprint = self._take_fingerprint(call)
        prefix = f"{call.name}#{fingerprint.digest}."
        if fingerprint.opaque_objects:
            _check_same_objects(call, fingerprint, self._first_fingerprints.setdefault(prefix, fingerprint))
        step_id = self._append_occurrence(prefix)
        if self._has_format_1_ids:
            format_1_id = self._append_occurrence(_get_format_1_prefix(call))
            if format_1_id in self._flow.steps:
                return format_1_id, fingerprint
        return step_id, fingerprint

    def prepare_to_run(self, call: StepCall) -> None:
        """Raises `ToolError` if the state is already too large for the next round to receive."""
        self.commit_deferred_records()
        if self._state_bytes is None:
            self._state_bytes = len(to_json(self._flow.to_dict()))
        if self._state_bytes > self._max_state_bytes:
            raise ToolError(
                f"The request's state is over the size limit of {self._max_state_bytes} bytes, so step "
                f"{call.name!r} did not run. {self._flow.describe_size()} {self.summarize()} "
                "The tool must return less from its steps. After its last question, it can call a "
                "function directly instead of in a step, which records nothing."
            )

    def record_result(self, step_id: str, call: StepCall, fingerprint: Fingerprint, result: Any) -> Any:
        """Return the decoded record, so that the first run gets exactly what a replay will."""
        try:
            record = encode_value(result)
            decoded = decode_value(record, (call.fn,))
            self._append_unless_mutated(step_id, call, fingerprint, record)
        except CODEC_ERRORS as error:
            raise DefinitionError(
                f"Step {call.name!r} ran, but the {type(result).__name__} that it returned cannot be "
                f"recorded: {error}. Return plain data, a dataclass or a model"
            ) from error
        return decoded

    def record_failure(
        self, step_id: str, call: StepCall, fingerprint: Fingerprint, error: Exception
    ) -> None:
        record = {TYPE_KEY: FAILED, **encode_exception(error)}
        if isinstance(error, ServiceUnavailableError):
            self._deferred_records[step_id] = record
        else:
            self._append_unless_mutated(step_id, call, fingerprint, record)

    def record_cancellation(self, step_id: str) -> None:
        self._deferred_records[step_id] = {TYPE_KEY: CANCELLED}

    def commit_deferred_records(self) -> None:
        for step_id, record in self._deferred_records.items():
            self._append(step_id, record)
        self._deferred_records.clear()

    def decode_record(self, step_id: str, call: StepCall) -> Any:
        """Return the recorded result, or the recorded exception if the step failed."""
        record = self._flow.steps[step_id]
        try:
            if get_step_status(record) == FAILED:
                objects = chain([getattr(call.fn, "__self__", None)], call.args, self._shared.iter_values())
                return decode_exception(record, objects)
            return decode_value(record, (call.fn,))
        except CODEC_ERRORS as error:
            # A validation error's later lines quote the recorded values.
            reason = str(error).partition("\n")[0]
            raise DivergenceError(
                f"the record of step {call.name!r} cannot be restored ({reason})"
            ) from error

    def describe_divergence(self, event: str, call: StepCall | None = None) -> str:
        """Explain why `event` cannot happen while `unreplayed_ids` is not empty."""
        names = [get_step_name(step_id) for step_id in self.unreplayed_ids]
        if call and call.name in names:
            labels = ", ".join(map(call.describe_input, call.get_inputs()))
            cause = f"the inputs of step {call.name!r} changed since an earlier round (it takes {labels})"
        else:
            cause = f"step {names[0]!r} ran in an earlier round, but this round reached {event} without it"
        return (
            f"{cause}. Either the code or its data changed. The tool must read a changing list or value, "
            "or get a time or UUID, in a step of its own"
        )

    def build_early_error(self, error: BaseException) -> Exception:
        """Return what ends the round if the handler raises `error` while `unreplayed_ids` is not empty."""
        result: Exception
        if isinstance(error, ServiceUnavailableError):  # the round can be retried
            result = ServiceUnavailableError(f"{error} {self.summarize()}")
        elif isinstance(error, (ToolError, ResourceError, MCPError)) or _is_http_exception(error):
            result = DivergenceError(self.describe_divergence(f"an error ({error})"))
        else:
            # A `DefinitionError` is logged as a crash, with its cause, and the caller sees its text.
            event = f"an error ({error})" if isinstance(error, DefinitionError) else "an internal error"
            result = DefinitionError(str(RestartError(self.describe_divergence(event), self.summarize())))
        result.__cause__ = error
        return result

    def summarize(self) -> str:
        """Return a sentence that lists the steps that have run, in this round and earlier ones."""
        records = self._flow.steps | self._deferred_records | dict.fromkeys(self._unrecorded_ids)
        counts = Counter((get_step_name(key), get_step_status(record)) for key, record in records.items())
        entries = []
        for (name, status), count in list(counts.items())[:_MAX_LISTED_STEPS]:
            entries.append(f"{name!r} ({status})" if count == 1 else f"{name!r} ({status} {count} times)")
        if len(counts) > _MAX_LISTED_STEPS:
            entries.append(f"and {len(counts) - _MAX_LISTED_STEPS} more")
        return f"Steps that already ran: {', '.join(entries)}."

    def _take_fingerprint(self, call: StepCall) -> Fingerprint:
        return Fingerprint(f"Step {call.name!r}", call.get_inputs(), self._shared)

    def _append_occurrence(self, prefix: str) -> str:
        self._occurrences[prefix] += 1
        return f"{prefix}{self._occurrences[prefix]}"

    def _append_unless_mutated(self, step_id: str, call: StepCall, before: Fingerprint, record: Any) -> None:
        after = self._take_fingerprint(call) if before.is_mutable else before
        if after.digest == before.digest:
            self._append(step_id, record)
            return
        label = next(
            label for label, text in before.descriptions.items() if text != after.descriptions[label]
        )
        remedy = "Return the new value from the step instead"
        if label == "its function":
            label = "a variable or object that its function holds"
            remedy += ". If that object is a service, get it inside the step: lambda: get_service().save(...)"
        self._unrecorded_ids.append(step_id)
        self.unreplayable_error = DefinitionError(
            f"Step {call.name!r} ran and modified {call.describe_input(label)}, which a replay cannot "
            f"repeat. {remedy}"
        )

    def _append(self, step_id: str, record: Any) -> None:
        size = len(to_json({step_id: record}))  # fails on a lone surrogate
        self._state_bytes = (self._state_bytes or 0) + size - 1
        self._flow.steps[step_id] = record
        self._flow.format = _FORMAT


def _is_http_exception(error: BaseException) -> bool:
    return "starlette.exceptions:HTTPException" in map(get_class_path, type(error).__mro__)


def _check_same_objects(call: StepCall, fingerprint: Fingerprint, first: Fingerprint) -> None:
    """Calls that differ only in opaque objects could get each other's records in a later round."""
    for (label, value), (_, first_value) in zip(
        fingerprint.opaque_objects, first.opaque_objects, strict=False
    ):
        if value is not first_value:
            raise DefinitionError(
                f"Step {call.name!r} runs several times, and only {call.describe_input(label)} distinguishes "
                f"the calls, but a {type(value).__name__} has no stable identity. "
                "Pass its id too, or put the id in the step's name"
            )


def _get_format_1_prefix(call: StepCall) -> str:
    description = b",".join(map(_describe_format_1, [*call.args, *call.kwargs.values()]))
    return f"{call.name}#{compute_digest(description, 9)}"


def _describe_format_1(argument: Any) -> bytes:
    if isinstance(argument, (set, frozenset)):
        return b",".join(sorted(map(_describe_format_1, argument)))
    if not isinstance(argument, Iterator):
        with suppress(ValueError):
            return to_json(argument, bytes_mode="base64", fallback=lambda other: type(other).__name__)
    return type(argument).__name__.encode()
