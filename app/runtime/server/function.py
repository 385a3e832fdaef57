"""An author's callable: its parameters as a schema, and a caller's arguments as keyword arguments.

Everything is computed on first use, so a cold start pays only for the function that it calls.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from inspect import Parameter, Signature, isasyncgenfunction, isgeneratorfunction
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic_core import SchemaError, SchemaValidator

from app.runtime.rounds.context import Context
from app.runtime.server.annotations import iter_nested, split_annotated
from app.runtime.server.core_schemas import find_recursive_refs
from app.runtime.server.flat_arguments import create_flat_validator
from app.runtime.server.markers import (
    UnsupportedMarkerError,
    find_injection_source,
    is_depends_marker,
    is_resolve_marker,
    reject_field_marker,
)
from app.runtime.server.nested_fields import iter_nested_fields
from app.runtime.server.published_schemas import InputSchemaGenerator, simplify_input_schema
from app.runtime.server.signature import (
    ResolvedCallable,
    UnsupportedCallableError,
    get_docstring,
    resolve_callable,
)
from app.runtime.wire.encoding import Json
from app.runtime.wire.errors import DefinitionError
from app.runtime.wire.types import has_wire_field
from app.runtime.wire.validation import (
    FieldError,
    InputValidationError,
    validate_model,
    validate_with_coercion,
)

if TYPE_CHECKING:
    from app.runtime.server.recursive_types import RecursiveType

#: What pydantic raises for a type that it cannot validate or describe.
SCHEMA_ERRORS = (PydanticUserError, SchemaError, NameError, RecursionError)
# Lets a parameter be called `schema`, `copy` or `_id`, which a pydantic field cannot.
_FIELD_PREFIX = "arg_"


class InjectedParameter(NamedTuple):
    """A parameter that the server supplies. It is never published, and never accepted from a caller."""

    name: str
    #: What supplies the value: a `Context` class, a `Depends` or a `Resolve`.
    source: Any


class FunctionMetadata:
    """The signature, input schema and argument validation of the callable `fn`."""

    allows_generator = False

    def __init__(self, fn: Callable[..., Any], label: str) -> None:
        """`label` names the function in errors, as in "Tool 'close_ticket'"."""
        self.fn = fn
        self.label = label

    def build_definition_error(self, problem: object, parameter: str | None = None) -> DefinitionError:
        location = f"{self.label}, parameter {parameter!r}" if parameter else self.label
        first_line = str(problem).partition("\n")[0]
        return DefinitionError(f"{location}: {first_line}")

    @cached_property
    def _resolved(self) -> ResolvedCallable:
        try:
            resolved = resolve_callable(self.fn)
        except UnsupportedCallableError as error:
            raise self.build_definition_error(error) from error
        if is_generator_function(resolved.target) and not self.allows_generator:
            problem = "a generator is not supported; return a list instead of using yield"
            raise self.build_definition_error(problem)
        return resolved

    @property
    def signature(self) -> Signature:
        """The parameters that `fn` can be given. Those that a partial or a method binds are absent."""
        return self._resolved.signature

    @cached_property
    def hints(self) -> dict[str, Any]:
        """The evaluated annotations of `signature`, with aliases expanded."""
        try:
            hints = self._resolved.evaluate_annotations()
            for hint in hints.values():
                list(iter_nested(hint))  # evaluates nested aliases, which are lazy
        except (NameError, AttributeError, TypeError, SyntaxError, RecursionError) as error:
            raise self.build_definition_error(f"cannot evaluate an annotation: {error}") from error
        if "return" in hints:
            hints["return"] = _omit_input_required(hints["return"])
        return hints

    @cached_property
    def description(self) -> str | None:
        return get_docstring(self.fn)

    @cached_property
    def injected_parameters(self) -> list[InjectedParameter]:
        """Every parameter that the server supplies. All the others are the caller's arguments."""
        return [
            InjectedParameter(name, source)
            for name, parameter in self.signature.parameters.items()
            if (source := self._find_injection_source(parameter)) is not None
        ]

    def _find_injection_source(self, parameter: Parameter) -> Any:
        hint = self.hints.get(parameter.name, Any)
        try:
            return find_injection_source(parameter, hint)
        except UnsupportedMarkerError as error:
            raise self.build_definition_error(error, parameter.name) from None

    @cached_property
    def dependency_names(self) -> list[str]:
        """The parameters that FastAPI's `Depends` supplies."""
        return [name for name, source in self.injected_parameters if is_depends_marker(source)]

    @cached_property
    def resolved_names(self) -> list[str]:
        """The parameters that `Resolve` supplies, which may ask a question."""
        return [name for name, source in self.injected_parameters if is_resolve_marker(source)]

    @cached_property
    def context(self) -> tuple[str, type[Context]] | None:
        """The name and the class of the parameter that takes a `Context` or a `Dialog`."""
        contexts = [injected for injected in self.injected_parameters if isinstance(injected.source, type)]
        if len(contexts) > 1:
            raise self.build_definition_error("only one parameter can take the context", contexts[1].name)
        return contexts[0] if contexts else None

    @cached_property
    def _reserved_names(self) -> frozenset[str]:
        """Names that a caller must not set, not even through `**kwargs`."""
        return self._resolved.bound_names.union(injected.name for injected in self.injected_parameters)

    @cached_property
    def _argument_parameters(self) -> list[Parameter]:
        _ = self.context  # rejects a second context parameter
        parameters = self.signature.parameters.values()
        for parameter in parameters:
            if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.POSITIONAL_ONLY):
                problem = "arguments are passed by name (a decorator needs functools.wraps and **kwargs)"
                raise self.build_definition_error(problem, parameter.name)
        injected_names = {injected.name for injected in self.injected_parameters}
        return [parameter for parameter in parameters if parameter.name not in injected_names]

    @property
    def argument_names(self) -> list[str]:
        """The named parameters that a caller supplies."""
        parameters = self._argument_parameters
        return [parameter.name for parameter in parameters if parameter.kind is not Parameter.VAR_KEYWORD]

    def _create_model(self, parameters: list[Parameter]) -> type[BaseModel]:
        fields: Json = {}
        config = ConfigDict(extra="forbid")
        for parameter in parameters:
            if parameter.kind is Parameter.VAR_KEYWORD:
                config["extra"] = "allow"
            else:
                hint = self.hints.get(parameter.name, Any)
                fields[_FIELD_PREFIX + parameter.name] = _build_field(parameter, hint)
        return create_model("Arguments", __config__=config, **fields)

    @contextmanager
    def _translate_schema_errors(self) -> Iterator[None]:
        try:
            yield
        except SCHEMA_ERRORS as error:
            parameter = self._find_unsupported_parameter()
            raise self.build_definition_error(describe_schema_error(error), parameter) from error

    def _find_unsupported_parameter(self) -> str | None:
        """Find the parameter whose type has no schema, which pydantic's error omits."""
        for parameter in self._argument_parameters:
            try:
                self._create_model([parameter]).model_json_schema()
            except SCHEMA_ERRORS:
                return parameter.name
        return None

    @cached_property
    def _model(self) -> type[BaseModel]:
        with self._translate_schema_errors():
            model = self._create_model(self._argument_parameters)
            try:
                for field, item in iter_nested_fields(model):
                    reject_field_marker(item, field)
            except UnsupportedMarkerError as error:
                raise self.build_definition_error(error) from None
        return model

    @cached_property
    def _recursive_type(self) -> RecursiveType | None:
        with self._translate_schema_errors():
            return create_recursive_type(TypeAdapter(self._model))

    @cached_property
    def _flat_validator(self) -> SchemaValidator | None:
        with self._translate_schema_errors():
            return create_flat_validator(TypeAdapter(self._model).core_schema, self._parameter_names)

    @cached_property
    def _parameter_names(self) -> dict[str, str]:
        return {field: field.removeprefix(_FIELD_PREFIX) for field in self._model.model_fields}

    @cached_property
    def schema(self) -> Json:
        """The JSON Schema of everything that validation accepts. Clients get `build_published_schema`."""
        with self._translate_schema_errors():
            schema = self._model.model_json_schema(schema_generator=InputSchemaGenerator)
        del schema["title"]
        return schema

    def build_published_schema(self) -> Json:
        """Simplify `schema`, and describe from the docstring each parameter that `Field` does not."""
        descriptions = _parse_parameter_descriptions(self.description or "")
        properties = {
            name: {"description": descriptions[name], **field} if name in descriptions else field
            for name, field in self.schema["properties"].items()
        }
        return simplify_input_schema({**self.schema, "properties": properties})

    @cached_property
    def _accepts_unknown_fields(self) -> bool:
        models = (self.schema, *self.schema.get("$defs", {}).values())
        return any("properties" in model and model.get("additionalProperties") for model in models)

    def bind(self, arguments: Json) -> Json:
        """Coerce and validate `arguments` into keyword arguments. Raises `InputValidationError`."""
        if self._flat_validator:
            try:
                keywords: Json = self._flat_validator.validate_python(arguments)
            except ValidationError:
                pass  # JSON mode, below, names the types as the caller knows them.
            else:
                return keywords
        return validate_with_coercion(self.validate_arguments, arguments, lambda: self.schema)

    def validate_arguments(self, arguments: Json) -> Json:
        """Like `bind`, without coercion."""
        model = self._recursive_type.select_model(arguments) if self._recursive_type else self._model
        # A misspelt field of a nested model is an error too: dropping it could silently disable a filter.
        has_nested_values = not {dict, list}.isdisjoint(map(type, arguments.values()))
        forbid_extra = has_nested_values and not self._accepts_unknown_fields
        validated = validate_model(model, arguments, "forbid" if forbid_extra else None)
        keywords = {name: getattr(validated, field) for field, name in self._parameter_names.items()}
        extra = validated.model_extra
        if not extra:
            return keywords
        if reserved := sorted(self._reserved_names.intersection(extra)):
            raise InputValidationError([FieldError([name], "Unknown field") for name in reserved])
        return extra | keywords


def create_recursive_type(adapter: TypeAdapter[Any]) -> RecursiveType | None:
    """Return None unless the adapter's type is recursive."""
    if not find_recursive_refs(adapter.core_schema):
        return None
    from app.runtime.server.recursive_types import RecursiveType

    return RecursiveType(adapter.core_schema)


def is_generator_function(fn: object) -> bool:
    return isgeneratorfunction(fn) or isasyncgenfunction(fn)


def describe_schema_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "its models are nested too deeply for pydantic to build a schema"
    return str(error)


def _omit_input_required(annotation: Any) -> Any:
    """The SDK's `InputRequiredResult` ends a round, so the other members of a union describe the result."""
    base, metadata = split_annotated(annotation)
    if get_origin(base) is not Union:
        return annotation
    members = [member for member in get_args(base) if not has_wire_field(member, "input_requests")]
    if len(members) in (0, len(get_args(base))):
        return annotation
    return Annotated[Union[*members], *metadata] if metadata else Union[*members]


def _build_field(parameter: Parameter, hint: Any) -> Any:
    base, metadata = split_annotated(hint)
    # This alias goes first, so that one from the author's own `Field` overrides it.
    annotation = Annotated[base, Field(alias=parameter.name), *metadata]  # type: ignore[valid-type]
    return annotation if parameter.default is Parameter.empty else (annotation, parameter.default)


def _parse_parameter_descriptions(docstring: str) -> dict[str, str]:
    if "\n" not in docstring:
        return {}
    from docstring_parser import parse

    return {item.arg_name: item.description for item in parse(docstring).params if item.description}
