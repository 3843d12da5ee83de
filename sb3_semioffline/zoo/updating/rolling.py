"""The settings of a run's successor. ``update`` and a sweep's walk-forward share them."""

from sb3_semioffline.baselines.boosted import Boosted
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.spans import days_up_to
from sb3_semioffline.zoo.config import Config
from sb3_semioffline.zoo.registry import algorithm_class
from sb3_semioffline.zoo.runs import Run


def rolled_forward(run: Run, prices: Prices, n_known: int, window: int | None = None) -> Config:
    """
    The run's config for later days. Validation keeps its length, and ends with the last day that is known.

    :param n_known: The rows of ``prices`` that it may learn from. Any later ones are its test
    :param window: The most rows to train and validate on; by default training begins where the run's did
    """
    first_trained = int(prices.dates.searchsorted(run.data["train"][0]))
    if window is not None:
        first_trained = max(first_trained, n_known - window)
    n_validated = 0
    if validation := run.data["validation"]:
        n_validated = days_up_to(prices, validation[1]) - int(prices.dates.searchsorted(validation[0]))
    if n_known - n_validated <= first_trained:
        raise UserError(f"a window of {window} bars leaves none to train on, as validation takes {n_validated}")

    def start_at(day: int) -> str:
        return prices.label(day) if day < len(prices.dates) else "none"

    spans = {
        "train_start": start_at(first_trained),
        "validation_start": start_at(n_known - n_validated) if n_validated else "none",
        "test_start": start_at(n_known),
    }
    whole = {"tickers": None, "start": None, "end": None, "coverage": 0}
    config = run.config.changed(env_kwargs=run.config.env_kwargs | whole | spans)
    # The other markets keep their own assets and first days, unless there is a window.
    inherited = {name: run.config.env_kwargs.get(name) for name in ("tickers", "start", "train_start", "coverage")}
    in_window = {} if window is None else {"train_start": spans["train_start"]}
    config = config.changed(other_markets=[inherited | changes | in_window for changes in config.other_markets])
    if not issubclass(algorithm_class(config.algo), Boosted):  # its trees are grown anew
        config = config.changed(init=str(run.path.resolve()))
    if config.validation is None:
        return config
    # Trust is earned again on the latest days, so that an edge that has died loses it.
    return config.changed(validation=config.validation | {"fall_back": False})
