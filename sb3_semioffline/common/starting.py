"""Giving a new model something better to start from than the benchmark."""

from copy import deepcopy

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_semioffline.common.env_access import market_envs, reads_market
from sb3_semioffline.common.portfolio_algorithm import PortfolioAlgorithm
from sb3_semioffline.common.threads import torch_threads
from sb3_semioffline.common.trust import set_trust
from sb3_semioffline.common.validation import PooledValidation, t_statistic
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator

# The prior is tried at these strengths. A weaker one suits a mandate that caps weights, or makes trading dear.
STRENGTHS = (1.0, 0.5, 0.25)
EVIDENCE = 2.0  # the t-statistic of its gain, below which the benchmark is kept


def why_no_prior(model: BaseAlgorithm) -> str | None:
    """What keeps this model from holding the prior, if anything does."""
    if not isinstance(model, PortfolioAlgorithm) or model.policy.market_view is None:
        return "only a policy with whole_market can hold it"
    if not model.envs or not all(map(reads_market, model.envs)):
        return "it needs the training span of a portfolio env without wrappers"
    simulator = market_envs(model.env)[0].simulator
    assert isinstance(simulator, PortfolioSimulator)
    if simulator.mandate.objective != "sharpe":
        return "it is for the objective sharpe"
    if not (simulator.zero_is_benchmark and simulator.shares_out):
        return "it is for long-only weights against equal weight"
    if not simulator.market.calendar.is_daily:
        return "it has been shown to help only on daily bars"
    if "volatility" not in simulator.market.names:
        return "it needs the indicator volatility"
    return None


@torch_threads(1)
def start_from_prior(model: BaseAlgorithm) -> str:
    """
    Let a model start from the low-risk prior, as far as that lowers the risk on its training days.

    Only risk and costs are weighed. Which assets happened to earn more on those days plays no part.

    :param model: A new ``SCMDPSAC``, ``Hindsight`` or ``Boosted``, with its env
    :return: A sentence that says what it starts from, and why
    """
    if reason := why_no_prior(model):
        if isinstance(model, PortfolioAlgorithm) and model.policy.market_view is not None:
            model.policy.market_view.prior_trust.zero_()
        return f"Starts from the benchmark, and not from the low-risk prior: {reason}."
    assert isinstance(model, PortfolioAlgorithm) and model.policy.market_view is not None
    view = model.policy.market_view
    view.volatility_column[market_envs(model.env)[0].market.names.index("volatility")] = 1

    alone = deepcopy(model.policy)
    assert alone.market_view is not None
    set_trust(alone, 0.0)
    training_days = PooledValidation(model.envs)
    best_strength = 0.0
    best_gain = 0.0
    for strength in STRENGTHS:
        alone.market_view.prior_trust.fill_(strength)
        gains = training_days.excess_at_equal_means(alone).daily
        if gains.mean() < best_gain and best_strength:  # weaker still would be worse again
            break
        if t_statistic(gains) > EVIDENCE:
            best_strength = strength
            best_gain = gains.mean()

    view.prior_trust.fill_(best_strength)
    if not best_strength:
        return "Starts from the benchmark, as the low-risk prior would not have lowered the risk on the training days."
    return (
        f"Starts from the low-risk prior, at {best_strength:.0%} of its strength. It is a rule, with no fitted weights."
    )
