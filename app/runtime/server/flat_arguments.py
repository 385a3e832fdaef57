"""Validates arguments that are only scalars and lists of them, straight into keyword arguments.

Other arguments need pydantic's JSON mode and a separate check for NaN, which each copy them.
"""

from collections.abc import Mapping

from pydantic_core import SchemaValidator, core_schema

from app.runtime.server.core_schemas import Node, iter_nodes

_FLAT_TYPES = frozenset({"default", "nullable", "list", "str", "int", "float", "bool", "literal"})
_UNSUPPORTED_OPTIONS = (
    "allow_inf_nan",  # It would override the setting that rejects NaN.
    "coerce_numbers_to_str",  # It gives "1.0" for a Python float, but "1" for the same number in JSON.
    "default_factory_takes_data",  # The factory expects the model's field names.
    "on_error",  # It would drop a NaN, instead of rejecting it.
)


def create_flat_validator(model_schema: Node, parameter_names: Mapping[str, str]) -> SchemaValidator | None:
    """Return None unless the model is flat. `parameter_names` has the parameter of each of its fields."""
    if model_schema["type"] != "model" or model_schema["config"].get("extra_fields_behavior") == "allow":
        return None
    model_fields = model_schema["schema"]["fields"]
    if not all(_is_flat(node) for field in model_fields.values() for node in iter_nodes(field["schema"])):
        return None
    fields = {
        parameter_names[name]: core_schema.typed_dict_field(
            field["schema"], validation_alias=field.get("validation_alias", name)
        )
        for name, field in model_fields.items()
    }
    config = core_schema.CoreConfig(extra_fields_behavior="forbid", allow_inf_nan=False)
    return SchemaValidator(core_schema.typed_dict_schema(fields, config=config))


def _is_flat(node: Node) -> bool:
    return node["type"] in _FLAT_TYPES and not any(map(node.get, _UNSUPPORTED_OPTIONS))
