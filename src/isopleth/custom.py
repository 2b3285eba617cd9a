"""Users' own code, which a config or a command names as `module:name`."""

import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from isopleth.errors import IsoplethError


def load_own(path: str, what: str) -> Any:
    """From the environment, or else from the working folder, which so shadows nothing."""
    sys.path.append("")
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise IsoplethError(f"The {what} {path} cannot be imported: {error}.") from None
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index("")]


@contextmanager
def blaming_own(path: str, what: str) -> Iterator[None]:
    """Turn a failure of that code into one message, with the last line that it reached in its own module."""
    try:
        yield
    except (IsoplethError, MemoryError):
        raise
    except Exception as error:
        file = getattr(sys.modules.get(path.partition(":")[0]), "__file__", None)
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        place = f" at line {lines[-1]} of {Path(str(file)).name}" if lines else ""
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise IsoplethError(f"The {what} {path} failed{place}: {type(error).__name__}: {cause}.") from error
