"""Holds requests and responses to GitHub's published OpenAPI description, where it is at hand.

`make github-description` fetches it. It is not ours to keep in the repository.
"""

import json
import os
from functools import cache
from pathlib import Path

PATH = Path(os.environ.get("FORKBOT_GITHUB_DESCRIPTION", ""))
AT_HAND = PATH.is_file()


class Description:
    def __init__(self, operations):
        """Only the (method, path) pairs given are kept, as the whole takes some 60 MB."""
        from openapi_schema_validator import OAS30Validator, oas30_format_checker

        self._validator = lambda schema: OAS30Validator(schema, format_checker=oas30_format_checker)
        whole = json.loads(PATH.read_bytes())
        resolved = _resolver(whole)
        self._operations = {
            (method, path): resolved(whole["paths"][path][method.lower()])
            for method, path in operations
        }
        self._error = resolved(whole["components"]["schemas"]["basic-error"])
        self._invalid = resolved(whole["components"]["schemas"]["validation-error"])
        # GitHub sends `status` with every error, but describes it only for the basic kind.
        self._invalid["properties"]["status"] = self._error["properties"]["status"]
        self._simple = resolved(whole["components"]["schemas"]["validation-error-simple"])
        self._simple["properties"]["status"] = self._error["properties"]["status"]
        self._with_simple_errors = {
            (method, path, 422)
            for method, path in operations
            if "_simple" in str(whole["paths"][path][method.lower()]["responses"].get("422"))
        }

    def request_faults(self, method, path, variables, query, body):
        operation, faults = self._operations[method, path], []
        for place, given in (("path", variables), ("query", query)):
            described = {
                p["name"]: p["schema"] for p in operation.get("parameters", ()) if p["in"] == place
            }
            for name, text in given.items():
                if name not in described:
                    faults.append(f"unknown {place} parameter {name}")
                else:
                    faults += self._faults(described[name], _typed(text, described[name]))
        if "requestBody" in operation:
            return faults + self._faults(_schema(operation["requestBody"]), body)
        return faults if body is None else [*faults, "this request takes no body"]

    def response_faults(self, method, path, status, body):
        # Errors and redirects that any address may give are described once, in prose.
        if (method, path, status) in self._with_simple_errors:
            return self._faults(self._simple, body)
        if status >= 400 or status in (301, 307):
            return self._faults(self._invalid if status == 422 else self._error, body)
        described = self._operations[method, path]["responses"].get(str(status))
        if described is None:
            return [f"status {status} is not described"]
        return self._faults(_schema(described), body) if "content" in described else []

    def _faults(self, schema, value):
        errors = self._validator(schema).iter_errors(value)
        return [f"{error.json_path}: {error.message[:200]}" for error in errors]


@cache
def description(operations):
    return Description(operations) if AT_HAND else None


def _schema(message):
    return message["content"]["application/json"]["schema"]


def _typed(text, schema):
    return int(text) if schema.get("type") == "integer" and text.isdecimal() else text


def _resolver(whole):
    """Follows references, and closes objects, so that an invented field is a fault too."""

    @cache
    def target(reference):
        _, section, kind, name = reference.split("/")
        return resolved(whole[section][kind][name])

    def resolved(node):
        match node:
            case {"$ref": reference}:
                return target(reference)
            case {"nullable": True, **rest} if "enum" in rest or "allOf" in rest:
                # GitHub means that null is allowed, which OpenAPI 3.0.3 does not read into these.
                return {"anyOf": [resolved(rest), {"enum": [None], "nullable": True}]}
            case {"allOf": [first, {"additionalProperties": True, "properties": more} as second]}:
                # Two closed objects would each refuse the fields of the other.
                base = resolved(first)
                required = base["required"] + second.get("required", [])
                properties = base["properties"] | resolved(more)
                return base | {"properties": properties, "required": required}
            case {"properties": {**known}, "required": [*needed]} if set(needed) - set(known):
                # A pull request's labels must have `archived_at`, which is not described.
                return resolved(node | {"properties": {name: {} for name in needed} | known})
            case dict():
                closed = {"additionalProperties": False} if node.get("properties") else {}
                # A discriminator names schemas by reference. `oneOf` tells them apart without it.
                unused = ("examples", "discriminator")
                return closed | {k: resolved(v) for k, v in node.items() if k not in unused}
            case list():
                return [resolved(item) for item in node]
        return node

    return resolved
