"""What a config may hold that is not for other eyes: secrets, and the paths of this machine."""

from pathlib import PurePath
from typing import Any

from isopleth.remote import public

PRIVATE = ("notify", "storage_options")  # keys whose values are never written or shown


def split(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that may be written, and the secrets, which `merged` lays over them."""
    shown = dict[str, Any]()
    hidden = dict[str, Any]()
    for key, value in settings.items():
        if key in PRIVATE:
            rest = value
        elif isinstance(value, dict):
            shown[key], rest = split(value)
        else:
            addresses = key in ("files", "positions") and isinstance(value, list)
            shown[key] = [public(str(name)) for name in value] if addresses else value
            if key == "url" and "sha256" in settings:  # of a download
                shown[key] = public(value)
            rest = shown[key] != value and value
        if rest:
            hidden[key] = rest
    return shown, hidden


def portable(value: Any) -> Any:
    """Settings for a file that is made to be passed on: without secrets, and with names for absolute paths."""
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items() if key not in PRIVATE}
    if isinstance(value, list):
        return list(map(portable, value))
    if isinstance(value, str):
        return (value.startswith("/") and PurePath(value).name) or public(value)
    return value
