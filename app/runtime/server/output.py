"""A tool's return annotation as its output schema, and its return value as a structured result."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, get_origin

from pydantic import BaseModel, PydanticSchemaGenerationError, TypeAdapter

from app.runtime.server.annotations import iter_nested, split_annotated
from app.runtime.server.content import build_content_blocks, build_text_block
from app.runtime.server.core_schemas import Node, iter_nodes
from app.runtime.server.function import (
    SCHEMA_ERRORS,
    FunctionMetadata,
    create_recursive_type,
    describe_schema_error,
)
from app.runtime.server.published_schemas import OutputSchemaGenerator, simplify_output_schema
from app.runtime.server.serialization import TypedSerializer
from app.runtime.wire.encoding import Json, RawJson
from app.runtime.wire.schemas import resolve_ref
from app.runtime.wire.types import has_wire_field, is_content

if TYPE_CHECKING:
    from app.runtime.server.constraints import ConstraintValidator
    from app.runtime.server.recursive_types import RecursiveType

# Constraints as named in a core schema, in a model's configuration and in JSON Schema.
_CONSTRAINT_NAMES = frozenset(
    {"ge", "gt", "le", "lt", "multiple_of", "min_length", "max_length", "pattern"}
    | {"str_min_length", "str_max_length"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
)


class StructuredOutput:
    """Publishes the schema of the return type `annotation`, and builds results that fit it."""

    def __init__(self, annotation: Any, function: FunctionMetadata) -> None:
        self._annotation = annotation
        self._function = function
        # Older revisions allow only an object, so anything else goes under "result", as in the SDK.
        self._is_wrapped = not _is_object(annotation)
        with self._translate_schema_errors():
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)

    @contextmanager
    def _translate_schema_errors(self) -> Iterator[None]:
        try:
            yield
        except PydanticSchemaGenerationError as error:
            advice = "use a model, a dataclass or a TypedDict, or pass structured_output=False"
            problem = f"return type {self._annotation} has no schema: {advice}"
            raise self._function.build_definition_error(problem) from error
        except SCHEMA_ERRORS as error:
            problem = f"return type: {describe_schema_error(error)}"
            raise self._function.build_definition_error(problem) from error

    @cached_property
    def schema(self) -> Json:
        with self._translate_schema_errors():
            if isinstance(self._annotation, type):
                schema = dict(_generate_class_schema(self._annotation))
            else:
                schema = _generate_schema(self._adapter)
        if not self._is_wrapped:
            return resolve_ref(schema, schema)
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        return {"type": "object", "properties": {"result": schema}, "required": ["result"], **definitions}

    @cached_property
    def _constraint_validator(self) -> ConstraintValidator | None:
        if not any(map(_has_constraint, iter_nodes(self._adapter.core_schema))):
            return None
        from app.runtime.server.constraints import ConstraintValidator

        return ConstraintValidator(self.schema)

    @cached_property
    def _recursive_type(self) -> RecursiveType | None:
        with self._translate_schema_errors():
            return create_recursive_type(self._adapter)

    @cached_property
    def _serializer(self) -> TypedSerializer:
        with self._translate_schema_errors():
            return TypedSerializer(self._adapter.core_schema)

    def build_result(self, value: Any) -> Json:
        if self._recursive_type:
            model = self._recursive_type.select_model(value)
            value = model.model_validate(value, by_alias=True, by_name=True)
        else:
            value = self._adapter.validator.validate_python(value, by_alias=True, by_name=True)
        # pydantic does not validate a model twice. Serializing catches a field whose type has since changed.
        data = self._serializer.serialize(value)
        structured = RawJson(b'{"result":%b}' % data if self._is_wrapped else data)
        if self._constraint_validator:
            self._constraint_validator.validate(structured)
        is_text = isinstance(value, str) or (isinstance(value, list) and all(type(v) is str for v in value))
        content = build_content_blocks(value) if is_text else [build_text_block(data.decode())]
        return {"content": content, "structuredContent": structured}


def build_declared_schema(annotation: Any, function: FunctionMetadata) -> Json | None:
    """Return the schema of `Model` for the SDK's `Annotated[CallToolResult, Model]`, and otherwise None."""
    base, metadata = split_annotated(annotation)
    if not metadata or not has_wire_field(base, "structured_content"):
        return None
    return StructuredOutput(metadata[0], function).schema


def is_structured(annotation: Any) -> bool:
    if annotation in (Any, None, type(None)):
        return False
    return not any(
        is_content(item) or has_wire_field(item, "structured_content", "input_requests")
        for item in iter_nested(annotation)
    )


@lru_cache(maxsize=256)
def _generate_class_schema(cls: type) -> Json:
    """Cached, because many tools return the same class. The result is shared."""
    return _generate_schema(TypeAdapter(cls))


def _generate_schema(adapter: TypeAdapter[Any]) -> Json:
    generated = adapter.json_schema(mode="serialization", schema_generator=OutputSchemaGenerator)
    return simplify_output_schema(generated)


def _has_constraint(node: Node) -> bool:
    """A constraint that follows a validator is in the node's metadata, as a JSON Schema keyword."""
    sources = (node, node.get("config"), *node.get("metadata", {}).values())
    return any(isinstance(source, dict) and not _CONSTRAINT_NAMES.isdisjoint(source) for source in sources)


def _is_object(annotation: Any) -> bool:
    base, _ = split_annotated(annotation)
    cls = get_origin(base) or base
    if not isinstance(cls, type):
        return False
    if issubclass(cls, BaseModel):
        return not cls.__pydantic_root_model__  # documented, and importing RootModel takes milliseconds
    return issubclass(cls, Mapping) or dataclasses.is_dataclass(cls)
