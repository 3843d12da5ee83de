"""The audit of a stored run."""

import torch as th

from sb3_semioffline.common.agents import Agent, make_agent
from sb3_semioffline.common.trust import set_trust
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.evaluation.audit import Check, check_decisions, check_features, check_fills, check_limits
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.market.lookahead import change_future
from sb3_semioffline.market.spans import days_up_to
from sb3_semioffline.simulation.simulator import Simulator
from sb3_semioffline.zoo.inference.ensemble import RunPath
from sb3_semioffline.zoo.models import add_other_markets, make_keep_best, make_model
from sb3_semioffline.zoo.runs import HASH_DIGITS, Run
from sb3_semioffline.zoo.start import start

BRIEF_STEPS = 32  # for each env
BRIEF_BARS = 500  # of each span
# A run with fewer unseen days than this is audited on its last so many.
MIN_AUDITED_DAYS = 60


def audit_run(path: RunPath) -> list[Check]:
    """
    Check a run for look-ahead from the prices to the weights, and reconcile its fills with its wealth.

    :param path: The run, or its folder
    """
    run = Run(path)
    prices = run.prices
    simulator = run.simulator(prices)  # a market that is in use is not built again
    model = run.model(simulator)
    set_trust(model.policy, 1.0)  # an agent held at the benchmark would pass whatever it saw
    n_days = len(prices.dates)
    first_unseen = days_up_to(prices, run.data["last_seen"])
    days = range(min(first_unseen, n_days - MIN_AUDITED_DAYS), n_days)

    def make(given: Prices) -> tuple[Simulator, Agent]:
        own = simulator if given is prices else run.simulator(given)
        return own, make_agent(model, run.acting_env(own), len(given.dates) - 1)

    checks = [Check(True, f"the stored prices match the hash in config.yml, {run.data['sha256'][:HASH_DIGITS]}")]
    checks += check_features(prices)
    # The second date lies among the days that are judged. A stretch around it serves, where the history is long.
    later_day = days[2 * len(days) // 3]
    first = max(later_day - BRIEF_BARS, 0)
    stretch = prices.map(lambda table: table.iloc[first : later_day + BRIEF_BARS])
    checks += check_decisions(make, stretch, change_future(stretch, later_day - first), later_day - first)
    last_before_test = int(prices.dates.searchsorted(run.data["test"][0])) - 1 if run.data["test"] else days.start
    other = run.simulator(change_future(prices, last_before_test)).market
    checks += check_decisions(make, prices, other.prices, last_before_test)
    if run.data["test"]:
        weights = _train_briefly(run, prices)
        other_weights = _train_briefly(run, other.prices)
        same = all(th.equal(weights[name], other_weights[name]) for name in weights)
        checks.append(Check(same, "changing the test span changes no weight of a briefly retrained model"))
        if others := run.other_prices:
            end_in_time = all(other.dates[-1] < prices.dates[last_before_test + 1] for other in others)
            checks.append(Check(end_in_time, f"the {len(others)} other markets end before the test span"))
        if first_unseen > last_before_test + 1:
            checks.append(Check(False, f"the model has seen the test span up to {run.data['last_seen']}"))
    track = Track.follow(*make(prices), days)
    return checks + check_fills(track) + check_limits(track)


def _latest_spans(run: Run, prices: Prices) -> dict[str, str]:
    """Spans that end where the run's do, cut short where they are long. It is their ends that lie next to the test."""
    starts = {}
    stop = days_up_to(prices, (run.data["validation"] or run.data["train"])[1])
    for name, span in (("validation_start", run.data["validation"]), ("train_start", run.data["train"])):
        if span:
            stop = max(int(prices.dates.searchsorted(span[0])), stop - BRIEF_BARS)
            starts[name] = prices.label(stop)
    return starts


def _train_briefly(run: Run, prices: Prices) -> dict[str, th.Tensor]:
    """The weights after a few hundred steps of the run's training: those that it keeps, and the last."""
    config = run.config.changed(n_threads=1)
    if "learning_starts" in config.hyperparams:
        config = config.changed(hyperparams=config.hyperparams | {"learning_starts": 0})
    if config.validation is not None:
        config = config.changed(validation=config.validation | {"n_evaluations": 1})
    env_kwargs = run.env_kwargs() | {"data": prices} | _latest_spans(run, prices)
    model = make_model(config, env_kwargs)
    add_other_markets(model, config, run.other_prices)
    if config.init is None:  # another run's weights do not depend on these prices, and `last_seen` covers its days
        start(model, config)
    keep_best = make_keep_best(config, env_kwargs, model)
    model.learn(min(config.n_timesteps, BRIEF_STEPS * config.n_envs), keep_best)
    last_weights = {} if keep_best is None else keep_best.last_weights
    return model.policy.state_dict() | {f"last {name}": values for name, values in last_weights.items()}
