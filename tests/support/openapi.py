"""Holds the requests to a fake, and its replies, to the real service's OpenAPI file."""

import json
import re

from jsonschema import Draft7Validator


class Specification:
    """`undeclared` maps "METHOD /path" to the query parameters that the service takes but its file leaves out."""

    def __init__(self, path, prefix="", undeclared=None):
        self._undeclared = undeclared or {}
        self._document = json.loads(path.read_text(), object_hook=_allow_null)
        self._prefix = prefix
        self._validator = Draft7Validator(self._document)

    def check(self, exchange):
        operation = self._operation(exchange.method, exchange.path.removeprefix(self._prefix))
        declared = {self._resolve(each)["name"] for each in operation.get("parameters", [])}
        declared |= self._undeclared.get(f"{exchange.method} {exchange.path.removeprefix(self._prefix)}", set())
        assert set(exchange.query) <= declared, f"{exchange}: unknown query parameter"
        if exchange.body is not None:
            schema = self._schema(operation["requestBody"])
            self._validator.evolve(schema=schema).validate(exchange.body)
            self._refuse_unknown_members(exchange.body, schema)
        responses = operation["responses"]
        described = responses.get(str(exchange.status))
        assert described or exchange.status >= 400, f"{exchange}: no such reply"
        if schema := self._schema(described or responses.get("default", {})):
            self._validator.evolve(schema=schema).validate(exchange.reply)

    def _operation(self, method, path):
        for template, operations in self._document["paths"].items():
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path) and method.lower() in operations:
                return operations[method.lower()]
        raise AssertionError(f"the service has no {method} {path}")

    def _resolve(self, node):
        while reference := node.get("$ref"):
            node = self._document
            for part in reference.split("/")[1:]:
                node = node[part]
        return node

    def _schema(self, described):
        return self._resolve(described).get("content", {}).get("application/json", {}).get("schema")

    def _members(self, schema):
        schema = self._resolve(schema)
        members = dict(schema.get("properties", {}))
        for part in (*schema.get("allOf", []), *schema.get("anyOf", []), *schema.get("oneOf", [])):
            members |= self._members(part)
        return members

    def _refuse_unknown_members(self, value, schema):
        """The schemas allow any extra member, so a misspelt one would otherwise pass."""
        if isinstance(value, list):
            for item in value:
                self._refuse_unknown_members(item, self._resolve(schema).get("items", {}))
        elif isinstance(value, dict) and (members := self._members(schema)):
            for name, member in value.items():
                assert name in members, f"the service knows no member {name!r}"
                self._refuse_unknown_members(member, members[name])


def _allow_null(node):
    """OpenAPI 3.0's `nullable`, in JSON Schema's words."""
    if node.get("nullable") is True and isinstance(node.get("type"), str):
        node["type"] = [node["type"], "null"]
    return node
