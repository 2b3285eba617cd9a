"""What every section of the config shares."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints


class Section(BaseModel):
    """A part of the config. Unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, validate_default=True
    )


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


# Names become file names, so they hold nothing that a shell or a path would read.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=64)]

# A list of strings, of which a single one may be written without brackets.
Strings = Annotated[
    list[str], BeforeValidator(_listed, json_schema_input_type=list[str | float] | str | float)
]
