"""The space of hyperparameters that a sweep searches, and drawing from it with Optuna."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field

from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, Number, Positive, Settings

if TYPE_CHECKING:
    from optuna import Trial

# Searching these would change the validation score itself, so that trials could not be compared.
SCORE_SETTINGS = ("validation.risk", "env_kwargs.reward")


class Range(Settings):
    """
    :param log: Draw evenly on a logarithmic scale
    :param step: Draw only multiples of this above ``low``. With 1, a range is one of whole numbers
    """

    low: Number
    high: Number
    log: bool = False
    step: Positive | None = None

    def suggest(self, trial: "Trial", name: str, takes_fractions: bool) -> float:
        has_whole_bounds = self.low.is_integer() and self.high.is_integer()
        has_whole_step = not takes_fractions if self.step is None else self.step.is_integer()
        if has_whole_bounds and has_whole_step:
            return trial.suggest_int(name, int(self.low), int(self.high), step=int(self.step or 1), log=self.log)
        return trial.suggest_float(name, self.low, self.high, step=self.step, log=self.log)


class Search(Settings):
    """:param space: For each hyperparameter, a range or a list of choices"""

    trials: Annotated[Count, Field(le=100_000)]
    space: dict[str, Any]

    @classmethod
    def read(cls, given: object) -> Self:
        if not isinstance(given, dict):
            raise UserError("search takes `trials` and a `space` that maps hyperparameters to their ranges")
        search = cls(**given)
        space: dict[str, Range | list[Any]] = {}
        for name, values in search.space.items():
            if name.startswith(SCORE_SETTINGS):
                raise UserError(f"{name} changes the validation score itself, so trials could not be compared")
            if isinstance(values, dict):
                space[name] = Range(**values)
            elif isinstance(values, list) and values:
                space[name] = values
            else:
                raise UserError(f"search space of {name}: give a list of choices, or {{low: .., high: .., log: true}}")
        return search.changed(space=space)

    def fractional_settings(self, accepts: Callable[[dict[str, Any]], bool]) -> set[str]:
        """
        The ranged settings that take fractions. ``{low: 0, high: 1}`` does not say, so each is tried with one.

        :param accepts: Whether a run can be set up with these hyperparameters
        """
        ranges = {name: values for name, values in self.space.items() if isinstance(values, Range)}
        return {name for name, values in ranges.items() if accepts({name: values.low + 0.5})}

    def suggest(self, trial: "Trial", fractional: set[str]) -> dict[str, Any]:
        suggested = {}
        for name, values in self.space.items():
            if isinstance(values, Range):
                suggested[name] = values.suggest(trial, name, takes_fractions=name in fractional)
            else:  # by position, as a choice may itself be a list
                suggested[name] = values[trial.suggest_categorical(name, range(len(values)))]
        return suggested
