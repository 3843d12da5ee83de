"""
Checking what users set, with pydantic.

A setting's limits are part of its annotation. ``@checked`` enforces a function's annotations, and
``Settings`` a class's. Both raise a ``UserError`` that names the setting.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Annotated, Any, ParamSpec, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, validate_call
from pydantic_core import ErrorDetails

from sb3_semioffline.errors import UserError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Schemas are built on first use, so that importing a module does not wait for them.
CONFIG = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True)
# What a value must be, by pydantic's name for the kind of error.
REQUIREMENTS = {
    "greater_than": "a number above {gt:g}",
    "greater_than_equal": "a number of at least {ge:g}",
    "less_than": "a number below {lt:g}",
    "less_than_equal": "a number of at most {le:,.15g}",
    "finite_number": "a finite number",
    "float_parsing": "a number",
    "float_type": "a number",
    "int_parsing": "a number",
    "int_type": "a number",
    "int_from_float": "a whole number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a mapping of names to values",
    "model_type": "a mapping of names to values",
    "list_type": "a list",
    "string_type": "text",
}


def _refuse_truth_value(value: object) -> object:
    """Pydantic would read ``true`` as the number 1."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


Number = Annotated[float, BeforeValidator(_refuse_truth_value)]
Whole = Annotated[int, BeforeValidator(_refuse_truth_value)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[Whole, Field(ge=1)]


def _explain(error: ErrorDetails, name: str, known: Collection[str]) -> str:
    value = error["input"]
    context = error.get("ctx", {})
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"unknown setting {name!r}" + (f"; choose from: {', '.join(known)}" if known else "")
    if error["type"] in ("missing", "missing_argument"):
        return f"{name} must be given"
    if error["type"] == "literal_error":
        choices = context["expected"].replace("'", "").replace(" or ", ", ")
        return f"unknown {name} {value!r}; choose from: {choices}"
    if error["type"] in REQUIREMENTS:
        return f"{name} must be {REQUIREMENTS[error['type']].format(**context)}, not {value!r}"
    if error["type"] == "value_error":
        cause = context["error"]
        return str(cause) if isinstance(cause, UserError) else f"{name} {cause}, not {value!r}"
    return f"{name} cannot be {value!r:.60}: {error['msg'].lower()}"


def _is_about_another_form(error: ErrorDetails) -> bool:
    if len(error["loc"]) > 2:  # the setting, its form, and a place inside the value: so that form was meant
        return False
    return error["type"].endswith("_type") or (error["type"] == "literal_error" and not isinstance(error["input"], str))


@contextmanager
def user_errors(names: Collection[str] = (), positional: tuple[str, ...] = ()) -> Iterator[None]:
    """
    Turn pydantic's report into one line about its first finding.

    :param names: The settings that exist, to offer in place of an unknown one
    :param positional: The names of a function's arguments, which pydantic reports by position
    """
    try:
        yield
    except ValidationError as report:
        # A setting with several forms has a finding for each. The one that matters is about the form that was meant.
        error = min(report.errors(), key=_is_about_another_form)
        place = error["loc"][0] if error["loc"] else "a setting"
        name = positional[place] if isinstance(place, int) and place < len(positional) else str(place)
        raise UserError(_explain(error, name, names)) from None


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Check and convert a function's arguments by their annotations."""
    validated = validate_call(config=CONFIG)(function)
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    names = [name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if name != "self"]

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with user_errors(names, positional):
            return validated(*args, **kwargs)

    return call


class Settings(BaseModel):
    """A frozen group of settings, which refuses names that it does not have."""

    model_config = CONFIG | ConfigDict(frozen=True, extra="forbid")

    def __init__(self, **settings: Any):
        with user_errors(type(self).model_fields):
            super().__init__(**settings)

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> Self:
        """This group, from settings of which some belong to other groups."""
        return cls(**{name: value for name, value in settings.items() if name in cls.model_fields})

    def changed(self, **changes: Any) -> Self:
        """A copy with some other values, which are checked."""
        return type(self)(**dict(self) | changes)
