"""Rewrites the schema of a reply into the subset that providers can hold a model to."""

from contextlib import suppress

from roundsman.core.values import Json
from roundsman_worker.models.schemas.nodes import Schema, map_schemas, types_of

_SHAPES = ("type", "enum", "const", "$ref", "anyOf", "oneOf")
_KEPT = ("type", "enum", "const", "$ref", "required", "title", "description")
_INEXPRESSIBLE = ("allOf", "patternProperties", "prefixItems", "definitions")


class _Inexpressible(Exception):
    pass


def closed(schema: Schema, *, all_required: bool = False) -> Schema | None:
    """The schema with closed objects and no bounds, or None if that would shut out real answers.

    With `all_required` it is also None if a field is optional, as OpenAI's strict mode asks.
    """
    with suppress(_Inexpressible):
        return _closed(schema, all_required)
    return None


def _closed(node: Json, all_required: bool) -> Schema:
    if not (isinstance(node, dict) and node.keys() & _SHAPES) or node.keys() & _INEXPRESSIBLE:
        raise _Inexpressible

    def close(child: Json) -> Schema:
        return _closed(child, all_required)

    kept = ("$ref",) if "$ref" in node else _KEPT  # a reference may have no siblings
    result = {keyword: value for keyword, value in node.items() if keyword in kept}
    if defs := node.get("$defs"):
        result["$defs"] = map_schemas("properties", defs, close)
    if union := node.get("anyOf") or node.get("oneOf"):
        result["anyOf"] = map_schemas("anyOf", union, close)
    types = types_of(node) if "type" in node else []
    if "array" in types:
        result["items"] = close(node.get("items"))
    if "object" in types:
        fields, others = node.get("properties", {}), node.get("additionalProperties")
        is_open = others is not False and (others is not None or not fields)
        if is_open or (all_required and fields.keys() - node.get("required", ())):
            raise _Inexpressible
        result["properties"] = map_schemas("properties", fields, close)
        result["additionalProperties"] = False
    return result
