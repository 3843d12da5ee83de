"""The one error that users are meant to read."""

from collections.abc import Collection
from importlib import import_module
from types import ModuleType


class UserError(ValueError):
    """Bad input. The message names the cause and the way out; the command line prints it as one line."""


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """For choices that are only known at run time. Fixed ones are ``Literal`` annotations; see ``settings.py``."""
    if value not in list(choices):  # as a list, since the value may not be hashable
        raise UserError(f"unknown {name} {value!r}; choose from: {', '.join(map(str, choices))}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(f'this needs {module}: run pip install ".[{extra}]" in a clone of sb3_semioffline') from error


def one_line(text: object) -> str:
    return " ".join(str(text).split())
