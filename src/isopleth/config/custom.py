"""How a config names a user's own code."""

from typing import Any, Literal

from pydantic import Field, PositiveFloat, model_validator

from isopleth.config.base import Section

_PATH = r"^[A-Za-z_][\w.]*:[A-Za-z_]\w*$"


class Own(Section):
    """Code of your own. `module:name` alone will do where there are no other settings."""

    path: str = Field(pattern=_PATH, description="`module:name`, in the working folder or the environment.")
    options: dict[str, Any] = Field({}, description="Keyword arguments for it.")

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: Any) -> Any:
        schema = handler(core)
        handler.resolve_ref_schema(schema).update(type=["object", "string"], pattern=_PATH)
        return schema


class CustomMethod(Own):
    """A way of learning of your own: a subclass of `isopleth.Method`. `module:Class` alone will do."""

    name: Literal["custom"] = Field("custom", description="As for a network of your own. It may be left out.")


def shipped_or_own(choice: Any) -> str:
    """Which side of a union a setting is on."""
    return "shipped" if isinstance(choice, str) and ":" not in choice else "own"


class LossTerm(Own):
    """A function of the prediction and the target, which is added to the loss."""

    weight: PositiveFloat = Field(1.0, description="Its factor in the loss.")
    physical: bool = Field(False, description="Give it physical units, in place of those of the loss.")
