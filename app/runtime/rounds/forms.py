"""Converts a pydantic model to the flat JSON schema that elicitation allows."""

import math
from functools import lru_cache
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_snake

from app.runtime.wire.encoding import Json
from app.runtime.wire.errors import DefinitionError
from app.runtime.wire.schemas import list_union_members
from app.runtime.wire.validation import validate_model, validate_with_coercion

# Any other constraint, such as a pattern, is left out of the form and checked on the answer.
_KEYWORDS = {
    "string": ("minLength", "maxLength", "enum", "enumNames", "oneOf"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "boolean": (),
    "array": ("minItems", "maxItems"),
}
_FORMATS = ("email", "uri", "date", "date-time")


class _UnsupportedFieldError(Exception):
    """A field's type has no equivalent in a form."""


class Form[Model: BaseModel]:
    """The `requestedSchema` of `model`, its default wire key, and the parser for submitted content."""

    def __init__(self, model: type[Model]) -> None:
        self._model = model
        self.key = to_snake(model.__name__)[:40]
        model_schema = model.model_json_schema()
        model_schema = list_union_members(model_schema, model_schema)[0] | {
            "$defs": model_schema.get("$defs", {})
        }
        if "properties" not in model_schema:
            raise DefinitionError(f"Form {model.__name__} must be a model with named fields")
        fields: Json = {}
        for name, field in model_schema["properties"].items():
            try:
                fields[name] = _flatten_field(field, model_schema)
            except _UnsupportedFieldError as reason:
                raise DefinitionError(f"Form {model.__name__}, field {name!r}: {reason}") from None
        # A form cannot send null, so `x: str | None` with no default means "may be left out".
        required = model_schema.get("required", [])
        self._null_defaults = {
            name: None
            for name in required
            if {"type": "null"} in model_schema["properties"][name].get("anyOf", ())
        }
        self.schema: Json = {"type": "object", "properties": fields}
        if required := [name for name in required if name not in self._null_defaults]:
            self.schema["required"] = required

    def parse(self, content: Json) -> Model:
        return validate_with_coercion(self._validate, content, lambda: self.schema)

    def _validate(self, content: Json) -> Model:
        return validate_model(self._model, self._null_defaults | content)


@lru_cache(maxsize=256)
def get_form[Model: BaseModel](model: type[Model]) -> Form[Model]:
    return Form(model)


def _flatten_field(field: Json, root: Json) -> Json:
    source = (
        field if "oneOf" in field and field.get("type") == "string" else _resolve_single_type(field, root)
    )
    json_type = source.get("type")
    if json_type not in _KEYWORDS:
        raise _UnsupportedFieldError("a form holds only strings, numbers, booleans, enums and lists of enums")
    if json_type != "string" and "enum" in source and json_type != "boolean":
        raise _UnsupportedFieldError("the choices of an enum must be strings")
    if source.get("format") == "password":
        raise _UnsupportedFieldError("a form must not ask for a secret; use ctx.elicit_url")
    keywords = ("type", "title", "description", "default", *_KEYWORDS[json_type])
    flat = {keyword: source[keyword] for keyword in keywords if source.get(keyword) is not None}
    if source.get("format") in _FORMATS:
        flat["format"] = source["format"]
    if json_type == "array":
        flat["items"] = _build_item_schema(source.get("items", {}), root)
    if json_type == "number" and isinstance(flat.get("default"), str):
        flat["default"] = float(flat["default"])  # a Decimal
    if "exclusiveMinimum" in source:
        bound = source["exclusiveMinimum"]
        flat["minimum"] = math.floor(bound) + 1 if json_type == "integer" else bound
    if "exclusiveMaximum" in source:
        bound = source["exclusiveMaximum"]
        flat["maximum"] = math.ceil(bound) - 1 if json_type == "integer" else bound
    return flat


def _resolve_single_type(field: Json, root: Json) -> Json:
    options = [_convert_const_to_enum(option) for option in list_union_members(field, root)]
    if len(options) == 1:
        return options[0]
    # pydantic describes a Decimal as a number, or a numeric string.
    if [option.get("type") for option in options] == ["number", "string"]:
        return options[0]
    if options and all("enum" in option for option in options):
        choices: list[Any] = [choice for option in options for choice in option["enum"]]
        if all(isinstance(choice, str) for choice in choices):
            return {**options[0], "enum": choices}
    raise _UnsupportedFieldError("a form field has one type")


def _convert_const_to_enum(schema: Json) -> Json:
    return {**schema, "enum": [schema["const"]]} if "const" in schema else schema


def _build_item_schema(items: Json, root: Json) -> Json:
    if "anyOf" in items and all(option.keys() == {"const", "title"} for option in items["anyOf"]):
        return {"anyOf": items["anyOf"]}
    item = _resolve_single_type(items, root)
    if item.get("type") != "string" or "enum" not in item:
        raise _UnsupportedFieldError("a list in a form is a multi-select, so its items must be a string enum")
    return {"type": "string", "enum": item["enum"]}
