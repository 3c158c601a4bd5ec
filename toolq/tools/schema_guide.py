"""Reads arguments alongside their JSON Schema, to prepare them for validation."""

from collections.abc import Iterable
from typing import Any, Self
from urllib.parse import unquote

DECIMAL_MARK = "x-toolq-decimal"

Node = dict[str, Any]


class WrittenFloat(float):
    """A JSON number that remembers its digits."""

    digits: str

    def __new__(cls, digits: str) -> Self:
        number = super().__new__(cls, digits)
        number.digits = digits
        return number


class SchemaGuide:
    def __init__(self, root: Node) -> None:
        self._root = root

    def prepare(self, arguments: Node, *, drop_nulls: bool) -> Node:
        """Put a WrittenFloat's digits where a Decimal is due, and drop the nulls that mean "left out"."""
        return self._prepare_object(arguments, self.branches([self._root]), drop_nulls)

    def branches(self, schemas: Iterable[Any], *, conditional: bool = True) -> list[Node]:
        """These schemas, and every other that they bring to bear on the same value, nearest first."""
        found: dict[int, Node] = {}
        pending = list(schemas)
        while pending:
            node = pending.pop()
            if isinstance(node, dict) and id(node) not in found:
                found[id(node)] = node
                pending += [self.target(node), *node.get("allOf", ())]
                if conditional:
                    pending += [*node.get("anyOf", ()), *node.get("oneOf", ())]
                    pending += [
                        node.get("then"),
                        node.get("else"),
                        *node.get("dependentSchemas", {}).values(),
                    ]
        return list(found.values())

    def target(self, node: Node) -> Any:
        """What the node's `$ref` points to, if it is a pointer into this schema; otherwise None."""
        start, *steps = unquote(node.get("$ref", "")).split("/")
        if start != "#":
            return None
        found: Any = self._root
        try:
            for step in steps:
                found = found[
                    int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")
                ]
        except (LookupError, TypeError, ValueError):
            return None
        return found

    def _prepare(self, value: Any, schemas: list[Any], drop_nulls: bool) -> Any:
        if not schemas or not isinstance(value, dict | list | WrittenFloat):
            return value
        branches = self.branches(schemas)
        if isinstance(value, dict):
            return self._prepare_object(value, branches, drop_nulls)
        if isinstance(value, list):
            return [
                self._prepare(item, [_item_schema(branch, index) for branch in branches], drop_nulls)
                for index, item in enumerate(value)
            ]
        # In a union with text, quoted digits would arrive as that text.
        takes_text = any(branch.get("type") == "string" for branch in branches)
        return (
            value.digits if not takes_text and any(DECIMAL_MARK in branch for branch in branches) else value
        )

    def _prepare_object(self, value: Node, branches: list[Node], drop_nulls: bool) -> Node:
        if len(branches) > 1:
            branches = [branch for branch in branches if _could_describe(branch, value)]
        prepared = {}
        for key, item in value.items():
            declaring = [branch for branch in branches if key in branch.get("properties", ())]
            schemas = [branch["properties"][key] for branch in declaring]
            if item is None and drop_nulls:
                optional = any(key not in branch.get("required", ()) for branch in declaring)
                if optional and not any(self._takes_null(schema) for schema in schemas):
                    continue
            if not declaring:
                for branch in branches:
                    schemas += [
                        branch.get("additionalProperties"),
                        *branch.get("patternProperties", {}).values(),
                    ]
            prepared[key] = self._prepare(item, schemas, drop_nulls)
        return prepared

    def _takes_null(self, node: Any, visiting: tuple[int, ...] = ()) -> bool:
        if not isinstance(node, dict):
            return node is not False
        if id(node) in visiting:
            return False
        visiting = (*visiting, id(node))
        return (
            "null" in node.get("type", "null")
            and None in node.get("enum", [None])
            and node.get("const") is None
            and all(self._takes_null(part, visiting) for part in [self.target(node), *node.get("allOf", ())])
            and any(self._takes_null(part, visiting) for part in node.get("anyOf", [True]))
            and any(self._takes_null(part, visiting) for part in node.get("oneOf", [True]))
        )


def _item_schema(node: Node, index: int) -> Any:
    items = node.get("items")
    # Drafts before 2020-12 wrote a tuple's schemas as a list under `items`.
    leading, rest = (items, None) if isinstance(items, list) else (node.get("prefixItems", ()), items)
    return leading[index] if index < len(leading) else rest


def _could_describe(node: Node, value: Node) -> bool:
    """Tells the members of a union apart, by their field names and their tags."""
    properties = node.get("properties", {})
    closed = node.get("additionalProperties") is False and "patternProperties" not in node
    if closed and not value.keys() <= properties.keys():
        return False
    return all(
        value[key] == schema.get("const", value[key]) and value[key] in schema.get("enum", [value[key]])
        for key, schema in properties.items()
        if isinstance(schema, dict) and value.get(key) is not None
    )
