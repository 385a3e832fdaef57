"""A tool: a function that the model calls."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, from_json

from app.runtime.server.component import Component, Options
from app.runtime.server.content import build_content_blocks, build_text_block, get_protocol_result
from app.runtime.server.headers import HeaderParameters, find_header_parameters, may_have_headers
from app.runtime.server.output import StructuredOutput, build_declared_schema, is_structured
from app.runtime.server.serialization import serialize_untyped
from app.runtime.wire.encoding import Json, omit_none
from app.runtime.wire.validation import validate_with_coercion

if TYPE_CHECKING:
    from app.runtime.server.json_schema import JsonSchemaValidator

RELAY_ARGUMENTS = ("resume", "answers")
TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")

TaskMode = Literal["optional", "required", "background"]


class ToolOptions(Options, total=False):
    """The keyword arguments of `@mcp.tool`."""

    annotations: Any
    #: False returns content only, whatever the return annotation.
    structured_output: bool | None
    #: JSON Schemas to publish and enforce, in place of those made from the signature.
    input_schema: Json
    output_schema: Json
    #: For a client that cannot elicit, pass questions through the model.
    relay: bool
    #: Run a flow's last round once, however often it is sent.
    once: bool
    task: TaskMode
    #: With `task`, start as an ordinary call and become a task at `ctx.start_task()`.
    ask_first: bool


class Tool(Component):
    """A registered tool, with its options and its input and output schemas."""

    kind = "Tool"

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str | None = None,
        *,
        structured_output: bool | None = None,
        input_schema: Json | None = None,
        output_schema: Json | None = None,
        relay: bool = False,
        once: bool = False,
        task: TaskMode | None = None,
        ask_first: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(fn, name, **options)
        if not TOOL_NAME.fullmatch(self.name):
            raise self.function.build_definition_error("a name is 1 to 128 letters, digits, '_', '-' or '.'")
        if task not in (None, *get_args(TaskMode)):
            raise self.function.build_definition_error('task must be "optional", "required" or "background"')
        if input_schema is not None and input_schema.get("type") != "object":
            raise self.function.build_definition_error('input_schema must have "type": "object"')
        if ask_first and not task:
            raise self.function.build_definition_error("ask_first needs task=")
        self.relay = relay
        self.once = once
        self.task = task
        self.ask_first = ask_first
        self.allows_structured_output = structured_output is not False
        self._input_schema = input_schema
        self._output_schema = output_schema
        self.has_declared_schema = input_schema is not None or output_schema is not None

    @cached_property
    def header_parameters(self) -> HeaderParameters:
        if not self._input_schema and not may_have_headers(self.function):
            return {}
        return self._find_header_parameters()

    def _find_header_parameters(self) -> HeaderParameters:
        allow_nested = self._input_schema is not None
        return find_header_parameters(self._published_input_schema, self.function, allow_nested=allow_nested)

    @cached_property
    def _published_input_schema(self) -> Json:
        return self._input_schema or self.function.build_published_schema()

    @cached_property
    def _declared_output_schema(self) -> Json | None:
        return self._output_schema or build_declared_schema(self.function.hints.get("return"), self.function)

    @cached_property
    def _structured_output(self) -> StructuredOutput | None:
        if not self.allows_structured_output or self._declared_output_schema is not None:
            return None
        annotation = self.function.hints.get("return", Any)
        return StructuredOutput(annotation, self.function) if is_structured(annotation) else None

    @cached_property
    def _input_validator(self) -> JsonSchemaValidator | None:
        return self._create_validator(self._input_schema, check_formats=False)

    @cached_property
    def _output_validator(self) -> JsonSchemaValidator | None:
        return self._create_validator(self._declared_output_schema, check_formats=True)

    def _create_validator(self, schema: Json | None, *, check_formats: bool) -> JsonSchemaValidator | None:
        if schema is None:
            return None
        from app.runtime.server.json_schema import JsonSchemaValidator

        return JsonSchemaValidator(schema, self.function, check_formats=check_formats)

    def build_listing(self) -> Json:
        # Building these raises any definition error in them.
        _ = (self._input_validator, self._output_validator, self.function.schema)
        self._find_header_parameters()
        input_schema = self._published_input_schema
        for name in RELAY_ARGUMENTS if self.relay else ():
            if name in input_schema.get("properties", ()):
                raise self.function.build_definition_error("relay=True reserves this name", name)
        output = self._structured_output
        output_schema = output.schema if output else self._declared_output_schema
        return super().build_listing() | omit_none(inputSchema=input_schema, outputSchema=output_schema)

    def bind(self, arguments: Json) -> Json:
        validator = self._input_validator
        if validator is None:
            return self.function.bind(arguments)

        def validate(value: Json) -> Json:
            validator.validate(value)
            return self.function.validate_arguments(value)

        return validate_with_coercion(
            validate, arguments, lambda: self._input_schema or {}, is_handwritten=True
        )

    def build_result(self, value: Any, name: str) -> Json:
        output = self._structured_output
        if output is None:
            return self._build_untyped_result(value)
        try:
            return output.build_result(value)
        except (ValidationError, PydanticSerializationError) as error:
            from app.runtime.server.result_errors import build_result_error, iter_field_errors

            raise build_result_error(self.function, output.schema, iter_field_errors(error)) from error

    def _build_untyped_result(self, value: Any) -> Json:
        result = get_protocol_result(value, "structured_content")
        if self._output_validator is None:
            return result or {"content": build_content_blocks(value)}
        if result is None:
            data = serialize_untyped(value)
            result = {"content": [build_text_block(data.decode())], "structuredContent": from_json(data)}
        if not result.get("isError"):
            self._output_validator.validate_result(result.get("structuredContent"))
        return result
