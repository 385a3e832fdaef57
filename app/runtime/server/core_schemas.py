"""Traversing, rewriting and compiling pydantic core schemas, without changing the author's classes."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel

#: A pydantic core schema, or a field or a serializer in one.
type Node = Any

# Keys that hold one node, or a list of nodes. Other keys, such as `default` and `metadata`, hold data.
_CHILD_KEYS = frozenset(
    {"schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "return_schema"}
    | {"lax_schema", "strict_schema", "json_schema", "python_schema", "arguments_schema"}
    | {"definitions", "steps", "computed_fields", "serialization"}
)
# Keys that hold a list or a mapping of nodes.
_COLLECTION_KEYS = frozenset({"fields", "choices"})


def _list_child_keys(node: Node) -> list[str]:
    if node["type"] == "dataclass":  # its `fields` are only names
        return [key for key in node if key in _CHILD_KEYS]
    return [key for key in node if key in _CHILD_KEYS or key in _COLLECTION_KEYS]


def list_children(node: Node, key: str) -> list[Node]:
    """List the nodes under `key`, without the labels that a union's choices may have."""
    value = node.get(key, [])
    if isinstance(value, dict):
        return list(value.values()) if key in _COLLECTION_KEYS else [value]
    return [item[0] if isinstance(item, tuple) else item for item in value]


def iter_nodes(root: Node) -> Iterator[Node]:
    """Yield `root` and every node in it. References are not followed."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        for key in _list_child_keys(node):
            pending.extend(list_children(node, key))


def map_children(node: Node, transform: Callable[[Node], Node]) -> Node:
    """Copy `node`, with `transform` applied to each of its direct children."""
    copy = dict(node)
    for key in _list_child_keys(node):
        value = node[key]
        if isinstance(value, list):
            copy[key] = [
                (transform(item[0]), item[1]) if isinstance(item, tuple) else transform(item)
                for item in value
            ]
        elif key in _COLLECTION_KEYS:
            copy[key] = {name: transform(child) for name, child in value.items()}
        else:
            copy[key] = transform(value)
    return copy


def index_definitions(schema: Node) -> dict[str, Node]:
    return {definition["ref"]: definition for definition in schema.get("definitions", ())}


def find_refs(root: Node) -> set[str]:
    return {node["schema_ref"] for node in iter_nodes(root) if "schema_ref" in node}


def find_recursive_refs(schema: Node) -> set[str]:
    """Find the definitions that lead to a cycle, by removing those that do not."""
    remaining = {ref: find_refs(definition) for ref, definition in index_definitions(schema).items()}
    while leaves := [ref for ref, targets in remaining.items() if targets.isdisjoint(remaining)]:
        for ref in leaves:
            del remaining[ref]
    return set(remaining)


def compile_schema(schema: Node) -> type[BaseModel]:
    """Return a class that validates and serializes by `schema`. It is never itself instantiated."""

    class Compiled(BaseModel, defer_build=True, ser_json_inf_nan="constants"):
        @classmethod
        def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
            return schema

    # Only a forced rebuild compiles nested models from `schema`. Otherwise pydantic reuses the validator
    # and the serializer of each model's class, and a rewrite inside a model has no effect.
    Compiled.model_rebuild(force=True)
    return Compiled
