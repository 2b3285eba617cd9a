"""Pydantic's errors as one message that names the key as the user wrote it."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from isopleth.config.private import PRIVATE
from isopleth.errors import IsoplethError, suggest
from isopleth.remote import scrub

Checked = TypeVar("Checked", bound=BaseModel)


def _alternatives(node: dict[str, Any], root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The plain schemas that a reference or a union stands for."""
    if "$ref" in node:
        yield from _alternatives(root["$defs"][node["$ref"].rpartition("/")[2]], root)
    elif "anyOf" in node or "oneOf" in node:
        for option in node.get("anyOf") or node["oneOf"]:
            yield from _alternatives(option, root)
    else:
        yield node


def _follow(location: Sequence[str | int], given: Any, root: dict[str, Any]) -> tuple[list[str], set[str]]:
    """The keys along an error's location, less pydantic's own labels, and the keys allowed beside the last."""
    keys = []
    allowed = set()
    nodes = [root]
    for position, step in enumerate(location):
        tags = [node["discriminator"]["mapping"] for node in nodes if "discriminator" in node]
        if tags and step in tags[0]:
            nodes = [{"$ref": tags[0][step]}]
            continue
        plain = [option for node in nodes for option in _alternatives(node, root)]
        allowed = {key for node in plain for key in node.get("properties", {})}
        given = dict(enumerate(given)) if isinstance(given, list) else given
        if isinstance(given, dict) and step in given:
            given = given[step]
        elif not (position == len(location) - 1 and step in allowed):
            continue
        keys.append(str(step))
        children = [
            child
            for node in plain
            for child in (
                node.get("properties", {}).get(step),
                node.get("additionalProperties"),
                node.get("items"),
                *node.get("patternProperties", {}).values(),
            )
        ]
        nodes = [child for child in children if isinstance(child, dict)]
    return keys, allowed


def flattened(settings: Any, key: str = "") -> dict[str, Any]:
    """By dotted key."""
    if not isinstance(settings, dict):
        return {key: settings}
    inner = (flattened(value, f"{key}.{name}" if key else str(name)) for name, value in settings.items())
    return {name: value for part in inner for name, value in part.items()}


def differences(old: Any, new: Any, key: str = "") -> list[str]:
    """The keys at which two sets of settings differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            changed
            for name in sorted(old.keys() | new.keys())
            for changed in differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
        ]
    return [] if old == new else [key]


def explain(error: ValidationError, given: Any, schema: dict[str, Any], prefix: str = "") -> str:
    """The most telling of the faults: an unknown key comes first, since it is often why another is missing."""
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    keys, allowed = _follow(fault["loc"], given, schema)
    where = ".".join([prefix, *keys]).strip(".")
    context = fault.get("ctx", {})
    match fault["type"]:
        case "extra_forbidden":
            return f"{where} is not a known key. {suggest(keys[-1], allowed)}"
        case "missing":
            return f"{where} is missing."
        case "union_tag_invalid":
            key = context["discriminator"].strip("'")
            known = context["expected_tags"].replace("'", "").split(", ")
            return f"{where}.{key}: '{context['tag']}' is not known. {suggest(context['tag'], known)}"
        case "union_tag_not_found":
            key = context["discriminator"].strip("'")
            typed = suggest(key, map(str, fault["input"])) if isinstance(fault["input"], dict) else ""
            slip = f" Is {typed.split()[-1][:-1]} a slip for it?" if typed.startswith("Did") else ""
            return f"{where}.{key} is missing.{slip}"
        case "value_error":
            cause = str(context["error"])
        case "string_pattern_mismatch" if ":" in context["pattern"]:
            cause = "write `module:name`, such as mine:Sharpen for the class Sharpen in mine.py"
        case "string_pattern_mismatch" if context["pattern"].startswith("^[A-Za-z0-9]"):
            cause = f"'{fault['input']}' is not a name; use letters, digits, _ and -"
        case _:
            cause = fault["msg"].replace("Input should", "it should")
            if not (isinstance(fault["input"], dict | list) or set(PRIVATE) & set(keys)):
                cause += f", but it is {scrub(repr(fault['input'])):.60}"
    return (f"{where}: {cause}" if where else cause) + ("" if cause.endswith(("?", ".")) else ".")


def checked(kind: type[Checked], given: dict[str, Any], prefix: str = "") -> Checked:
    """A section, or one message that names the key at fault."""
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise IsoplethError(explain(error, given, kind.model_json_schema(), prefix)) from None
