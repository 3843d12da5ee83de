"""The explanation of a stored run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from sb3_semioffline.errors import UserError
from sb3_semioffline.evaluation.explain.explanation import Explanation, explain
from sb3_semioffline.evaluation.explain.novelty import novelty
from sb3_semioffline.evaluation.result import describe_span
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.spans import Date, days_up_to, first_day
from sb3_semioffline.market.spec import PriceSource, as_list
from sb3_semioffline.zoo.inference.ensemble import Ensemble, RunPath
from sb3_semioffline.zoo.inference.run_orders import prices_for, up_to
from sb3_semioffline.zoo.inference.run_prices import Tickers, input_paths, option_paths
from sb3_semioffline.zoo.runs import Run


@threadpool_limits.wrap(limits=1)
def explain_run(
    path: RunPath,
    *,
    as_of: Date | None = None,
    start: Date | None = None,
    data: PriceSource | None = None,
    tickers: Tickers = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    **reading: Any,
) -> Explanation:
    """
    Say what drives a run, why it holds its positions, whether its inputs are familiar, and where its gain came from.

    :param path: The run, or its folder
    :param as_of: The day to explain, and the last of the backtest; by default the latest
    :param start: The backtest's first day. By default it is the first unseen one, or a year back if all are seen
    :param data: The prices, as for ``orders_for``, as are ``tickers`` and ``reading``
    :param groups: By name, the tickers to sum the gain over; by default the mandate's groups
    """
    run = Run(path)
    (prices,) = prices_for([run], data, tickers, as_of, reading)
    ensemble = Ensemble.assemble([run], [up_to(as_of, prices, run.warm_up)], tickers)
    simulator = ensemble.simulator
    market = simulator.market
    n_days = len(market.dates)
    if start is None and n_days - ensemble.first_unseen < 2:
        days = range(max(n_days - market.calendar.history, min(run.warm_up, n_days - 2)), n_days)
    else:
        days = ensemble.days(start)
    if not market.active[days[-1]].any():
        raise UserError(f"no asset can be held on {market.prices.label(days[-1])}, so there is nothing to explain")

    trained = run.simulator(run.prices).market
    last_trained = run.data["validation"] if run.result.get("refitted") else None
    first, last = run.data["train"][0], (last_trained or run.data["train"])[1]
    trained_days = range(first_day(run.prices, "train", first), days_up_to(run.prices, last))

    ((name, agent),) = ensemble.agents.items()
    track = Track.follow(simulator, agent, days)
    heading = f"{name}: {describe_span(track, np.array(days) < ensemble.first_unseen)}"
    named_groups = groups and {group: [str(ticker) for ticker in as_list(names)] for group, names in groups.items()}
    result = explain(agent, track, heading, novelty(trained, trained_days, market, days[-1]), named_groups or None)
    result.notes += [*ensemble.notes, *market.prices.notes]
    result.inputs = input_paths([run], data) + option_paths(reading)
    return result
