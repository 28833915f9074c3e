"""The names that logs hold. Renaming one would keep stored sessions from opening.

A new record, field or value is added to `names.json`. Nothing is ever removed from it.
"""

import json
import pkgutil
from importlib import import_module
from pathlib import Path

from pydantic import TypeAdapter

import bot
from bot.chat.commands.buttons import BUTTONS
from bot.sessions.entries import Entry, Record

STORED = json.loads(Path(__file__).with_name("names.json").read_text())


def record_classes():
    for module in pkgutil.walk_packages(bot.__path__, "bot."):
        if ".inside" not in module.name:
            import_module(module.name)
    classes = Record.__subclasses__()
    for each in classes:
        classes.extend(each.__subclasses__())
    return [each for each in classes if each.__module__.startswith("bot.") and "kind" in vars(each)]


def names_in(stored_type):
    """Every field and fixed value of a type, as dotted paths without class names."""
    schema = TypeAdapter(stored_type).json_schema()

    def walk(node, path, visiting):
        if (reference := node.get("$ref")) and reference not in visiting:
            yield from walk(schema["$defs"][reference.split("/")[-1]], path, {*visiting, reference})
        fields = node.get("properties", {})
        if tag := fields.get("type", {}).get("const"):
            path = f"{path}({tag})"
        for name, field in fields.items():
            yield f"{path}.{name}"
            yield from walk(field, f"{path}.{name}", visiting)
        yield from (f"{path}={value}" for value in node.get("enum", ()))
        if "const" in node:
            yield f"{path}={node['const']}"
        parts = [node.get("items"), node.get("additionalProperties")]
        parts += [part for key in ("anyOf", "oneOf", "prefixItems") for part in node.get(key, ())]
        for part in parts:
            if isinstance(part, dict):
                yield from walk(part, path, visiting)

    return sorted({name.removeprefix(".") for name in walk(schema, "", set())})


def test_entries_keep_their_types_and_fields():
    assert names_in(Entry) == STORED["entries"]


def test_records_keep_their_kinds_and_fields():
    classes = record_classes()
    assert sorted(each.kind for each in classes) == sorted(STORED["records"])
    assert {each.kind: names_in(each) for each in classes} == STORED["records"]


def test_buttons_keep_their_actions():
    assert sorted(BUTTONS) == STORED["buttons"]
