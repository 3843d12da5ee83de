"""What a new run starts from: the prior, another run, or nothing."""

from dataclasses import replace

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import obs_as_tensor

from sb3_semioffline.baselines.boosted import Boosted
from sb3_semioffline.common.agents import ModelAgent, has_memory, make_agent
from sb3_semioffline.common.env_access import changing_wrappers, market_envs
from sb3_semioffline.common.market_view import prior_trust_of
from sb3_semioffline.common.portfolio_algorithm import PortfolioAlgorithm
from sb3_semioffline.common.seen import mark_seen
from sb3_semioffline.common.starting import start_from_prior
from sb3_semioffline.envs.portfolio import PortfolioEnv
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.market import build_market
from sb3_semioffline.market.spec import MarketSpec
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSettings, PortfolioSimulator
from sb3_semioffline.zoo.checkpoints import read_zip
from sb3_semioffline.zoo.config import NO_INIT, Config
from sb3_semioffline.zoo.runs import Run

IMITATED_ROWS = 50_000  # asset-days
IMITATION_STEPS = 400
IMITATION_DAYS = 32  # in each step
IMITATION_RATE = 1e-2


def start(model: BaseAlgorithm, config: Config) -> str:
    """Set a new model's first weights as ``config.init`` says. Returns a sentence about them, or none."""
    if config.init == NO_INIT:
        return ""
    if config.init is not None:
        return _start_from_run(model, config, Run(config.init))
    can_hold_prior = isinstance(model, PortfolioAlgorithm) and model.policy.market_view is not None
    return start_from_prior(model) if can_hold_prior else ""


def _start_from_run(model: BaseAlgorithm, config: Config, source: Run) -> str:
    if isinstance(model, Boosted):
        raise UserError("boosted grows its trees from nothing, so it cannot start from a run; leave out --init")
    if not source.model_path.exists():
        raise UserError(f"{source.path} has no model yet; continue it with train --resume {source.path}")

    # A refitted model has trained on its validation days, and would pass the new run's validation unfairly.
    weights = read_zip(source.validated_path, model.device).state_dicts.get("policy", {})
    own_weights = model.policy.state_dict()
    is_same_network = source.config.algo == config.algo and _shapes(weights) == _shapes(own_weights)
    if is_same_network and _sees_alike(model, config, source):
        model.policy.load_state_dict(weights)
        if prior_trust_of(model.policy):  # whether the prior suits this market and mandate is weighed again
            start_from_prior(model)
        sentence = f"Starts from the weights of {source.path}"
    else:
        share = _imitate(model, source)
        sentence = f"Starts by imitating {share:.0%} of the actions of {source.path}, as its network or inputs differ"
    if not source.has_market:
        return f"{sentence}."
    mark_seen(model, source.data["last_seen"])
    return f"{sentence}. That run has seen the days up to {source.data['last_seen']}."


def _shapes(weights: dict[str, th.Tensor]) -> dict[str, th.Size]:
    """Without the trust, which a policy has or not by its validation."""
    return {name: values.shape for name, values in weights.items() if not name.endswith("trust")}


def _sees_alike(model: BaseAlgorithm, config: Config, source: Run) -> bool:
    """Whether each input and each action means the same to both."""
    envs = market_envs(model.get_env())
    if not envs or not source.has_market:
        return config.env == source.config.env
    own = envs[0].settings()
    return all(own.get(name) == source.config.env_kwargs.get(name) for name in ("indicators", "features", "action"))


def _teacher(source: Run, env: PortfolioEnv) -> ModelAgent:
    """The run's agent on this env's prices and mandate, with its own inputs. A feature that is not there is 0."""
    settings = source.config.env_kwargs
    prices = env.market.prices
    features = {name: prices.extras.get(name, prices.close * np.nan) for name in settings["features"]}
    spec = MarketSpec.among(source.config.env, settings)
    market = build_market(replace(prices, extras=features), spec.indicator_names(), spec.clip_features)
    simulator = PortfolioSimulator(market, env.simulator.mandate, PortfolioSettings.among(settings))
    agent = make_agent(source.model(simulator, validated=True), source.acting_env(simulator), env.days[-1])
    if not isinstance(agent, ModelAgent):
        raise UserError(f"{source.path} acts through wrappers or a memory, so only the same network can start from it")
    return agent


def _imitate(model: BaseAlgorithm, source: Run) -> float:
    """Fit the policy to the run's actions on the training days. Returns the share of their size that it explains."""
    model_env = model.get_env()
    assert model_env is not None
    env = next(iter(market_envs(model_env)), None)
    is_plain = not changing_wrappers(model_env) and not has_memory(model)
    if not (isinstance(env, PortfolioEnv) and is_plain and "covariance" in source.config.env_kwargs):
        raise UserError(
            f"the weights of {source.path} do not fit this model. Only portfolio agents without wrappers or a memory "
            "can start from another kind; otherwise give the same algorithm, network and inputs"
        )
    if env.settings()["action"] != source.config.env_kwargs["action"]:
        raise UserError(f"{source.path} has action:{source.config.env_kwargs['action']}; give this run the same")
    teacher = _teacher(source, env)
    if isinstance(model, PortfolioAlgorithm):
        model.weigh_inputs()
        if prior_trust_of(teacher.decider.policy):  # type: ignore[attr-defined]
            start_from_prior(model)

    # The accounts are those that the teacher has built up after a day.
    n_days = min(max(IMITATED_ROWS // len(env.market.tickers), IMITATION_DAYS), len(env.days) - 1)
    empty = env.simulator.start(np.linspace(env.days.start, env.days[-2], n_days).astype(int))
    state, _ = env.simulator.step(empty, teacher.output(empty))
    actions = th.as_tensor(teacher.output(state), dtype=th.float32, device=model.device)
    observations = obs_as_tensor(env.simulator.observe(state), model.device)
    assert isinstance(observations, dict)

    def error_on(days: th.Tensor) -> th.Tensor:
        own = model.policy._predict({key: part[days] for key, part in observations.items()}, deterministic=True)
        return (own - actions[days]).square().mean()

    optimizer = th.optim.Adam(model.policy.parameters(), IMITATION_RATE)
    slowing = th.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, IMITATION_STEPS)
    for _ in range(IMITATION_STEPS):
        optimizer.zero_grad()
        error_on(th.randint(n_days, (IMITATION_DAYS,))).backward()
        optimizer.step()
        slowing.step()
    optimizer.zero_grad()
    with th.no_grad():
        size = actions.square().mean()
        return max(1 - (error_on(th.arange(n_days)) / size).item(), 0.0) if size > 0 else 1.0
