"""The exceptions that Isopleth raises on purpose."""

import difflib
from collections.abc import Iterable


class IsoplethError(Exception):
    """Raised for bad input. Its message names the cause and the remedy, and is all that the command line prints."""


class MissingSettingError(IsoplethError):
    """Files leave unsaid what a setting of their source must say.

    `key` names the setting, such as `stamp` or `units.t2m`. With the `example` of an answer, `isopleth init` reads on
    to find its other questions. It is never taken for the user's answer.
    """

    def __init__(self, message: str, key: str = "", example: object = None) -> None:
        super().__init__(message)
        self.key = key
        self.example = example


class EmptyFieldError(IsoplethError):
    """Every value of a field is missing. `names` are the variables of such fields."""

    def __init__(self, message: str, names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.names = list(names)


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def check_format(number: object, newest: int, what: object) -> None:
    """Refuse a stored file whose format number this release cannot read."""
    if not isinstance(number, int):
        raise IsoplethError(f"{what} has no format number, so Isopleth did not write it, or did not finish.")
    if number > newest:
        raise IsoplethError(
            f"{what} has format {number}, and this release reads up to {newest}. Upgrade Isopleth."
        )
