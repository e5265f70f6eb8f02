"""Import what an optional feature needs, or say how to install it."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which comes with bptt's `{extra}` extra. "
            f'In the folder of the project, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
