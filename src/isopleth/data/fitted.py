"""Things that are fitted once and then loaded: climatologies, error statistics and classical methods."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from isopleth.data.tensors import read_tensors, write_tensors


class Fitted(BaseModel):
    """A subclass declares its fields: arrays, JSON values, and dataclasses or lists of these."""

    model_config = ConfigDict(arbitrary_types_allowed=True, frozen=True)

    def refit(self, data: Any) -> Self:
        """With the same settings, fitted again to `data`, whose training split has the times of validation too."""
        return self

    def save(self, path: Path, **card: Any) -> None:
        arrays: dict[str, np.ndarray] = {}

        def split(value: Any, key: str) -> Any:
            if isinstance(value, np.ndarray):
                if value.dtype == object:
                    return {"$texts": value.tolist()}
                arrays[key] = value
                return {"$array": key}
            if isinstance(value, dict):
                return {name: split(inner, f"{key}/{name}") for name, inner in value.items()}
            if isinstance(value, list | tuple):
                return [split(inner, f"{key}/{k}") for k, inner in enumerate(value)]
            return value

        write_tensors(path, card | {"fitted": split(self.model_dump(), "")}, arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.restored(*read_tensors(path))

    @classmethod
    def restored(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """From what `save` wrote."""

        def join(value: Any) -> Any:
            match value:
                case {"$array": key}:
                    return arrays[key]
                case {"$texts": texts}:
                    return np.array(texts, object)
                case dict():
                    return {name: join(inner) for name, inner in value.items()}
            return list(map(join, value)) if isinstance(value, list) else value

        return cls.model_validate(join(header["fitted"]))
