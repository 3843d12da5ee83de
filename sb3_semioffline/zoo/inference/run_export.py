"""A run's policy and limits as one ONNX graph: observation in, target weights out."""

import json
import logging
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch as th
from stable_baselines3.common.policies import BasePolicy
from torch.distributions import Distribution

from sb3_semioffline.common.agents import ModelAgent
from sb3_semioffline.common.portfolio_policy import PortfolioPolicy
from sb3_semioffline.common.trust import Trusted
from sb3_semioffline.errors import UserError, import_extra
from sb3_semioffline.evaluation.track import Track
from sb3_semioffline.files import atomic_write, refuse_overwrite
from sb3_semioffline.market.covariance import N_FACTORS
from sb3_semioffline.simulation.account import Account
from sb3_semioffline.simulation.limits import MOST_PASSES, Limits, Sum
from sb3_semioffline.simulation.portfolio_simulator import PortfolioSimulator
from sb3_semioffline.simulation.simulator import State
from sb3_semioffline.zoo.inference.ensemble import Ensemble, RunPath
from sb3_semioffline.zoo.inference.run_prices import input_paths
from sb3_semioffline.zoo.runs import Run

OUTPUT = "weights"
CHECKED_DAYS = 60
TRACED_DAYS = 2
TOLERANCE = 1e-5


class TargetWeights(th.nn.Module):
    """
    The simulator's own ``targets`` and ``limit``, on a market that is made of nothing but the observations.

    :param names: The inputs of ``forward``, in their order
    """

    def __init__(self, policy: BasePolicy, simulator: PortfolioSimulator, names: list[str]):
        super().__init__()
        self.policy = policy.eval()
        self.simulator = simulator
        self.names = names

    def forward(self, *inputs: th.Tensor) -> th.Tensor:
        given = dict(zip(self.names, inputs, strict=True))
        action = self.policy._predict({key: given[key] for key in self.simulator.observation_space}, deterministic=True)
        action = action.clamp(-1, 1)  # as `predict` does for a policy without tanh
        if isinstance(self.policy, Trusted):
            action = action * self.policy.action_scale()

        # Each observation is a day of its own.
        held = given["account"][:, :-1].double()
        days = th.arange(held.shape[0])
        simulator = self._on_observed_market(given, held, days)
        wealth = th.ones_like(held[:, :1])
        state = State(days, days, Account(given["account"][:, -1:].double(), held, wealth, held))
        return simulator.limit(state, simulator.targets(state, action.double())).float()

    def _on_observed_market(
        self, given: dict[str, th.Tensor], held: th.Tensor, days: th.Tensor
    ) -> PortfolioSimulator[th.Tensor]:
        own = self.simulator
        active = given["indicators"][..., -1] > 0
        unfrozen = active | (given["frozen"] == 0) if "frozen" in given else active
        arrays = {"close": held, "active": active, "unfrozen": unfrozen, "factors": given.get("factors"), "month": days}
        market = replace(own.market, **arrays)  # type: ignore[arg-type]
        simulator = PortfolioSimulator(market, own.mandate, own.settings, smooth=True)

        # What the mandate says of the run's tickers holds for the first places, and its default for any further ones.
        places = th.arange(held.shape[1]).clamp(max=len(own.market.tickers))

        def by_place(values: np.ndarray, others: float) -> th.Tensor:
            return th.tensor(np.append(values, others))[places]

        def widened(each: Sum, others: float) -> Sum[th.Tensor]:
            return Sum(by_place(each.members, others), each.low, each.high)

        lowest, highest = own.mandate.default_range
        limits = Limits(market, own.mandate, fixed_passes=_passes(own.limits))
        # Seeding the cached properties keeps them from reading the tickers.
        vars(simulator)["limits"] = limits
        vars(limits).update(
            lowest=by_place(own.limits.lowest, lowest),
            highest=by_place(own.limits.highest, highest),
            groups={name: widened(group, 0.0) for name, group in own.limits.groups.items()},
            net=widened(own.limits.net, 1.0),
            are_none=own.limits.are_none,
        )
        fixed = own.benchmark.fixed_weights
        vars(simulator.benchmark)["fixed_weights"] = None if fixed is None else by_place(fixed, 0.0)
        return simulator  # type: ignore[return-value]


def _passes(limits: Limits) -> int:
    """A graph cannot stop once the groups fit, so it always makes all the passes that they can need."""
    overlap = np.any(sum(group.members for group in limits.groups.values()) > 1)
    return MOST_PASSES if overlap else 1


def _inputs(simulator: PortfolioSimulator, states: State) -> dict[str, np.ndarray]:
    """The observation, and whatever else the limits read."""
    market = simulator.market
    mandate = simulator.mandate
    observation = simulator.observe(states)
    inputs: dict[str, np.ndarray] = {
        key: observation[key] for key in ("indicators", "factors", "covariance", "account") if key in observation
    }
    if mandate.max_positions or mandate.max_volatility:
        inputs["factors"] = market.observe(states.day, "factors")["factors"]
    if mandate.members:
        inputs["frozen"] = (~market.unfrozen[states.day]).astype(np.float32)
    return inputs


def _describe(simulator: PortfolioSimulator, names: list[str], assets: str) -> pd.DataFrame:
    market = simulator.market
    loadings = [*(f"loading_{number + 1}" for number in range(N_FACTORS)), "own_variance"]
    layouts = {
        "indicators": (f"{assets}, {len(market.names)}", list(market.names)),
        "factors": (f"{assets}, {len(loadings)}", loadings),
        "covariance": (f"{assets}, {assets}", market.tickers),
        "account": (f"{assets} + 1", [*market.tickers, "cash"]),
        "frozen": (assets, market.tickers),
        OUTPUT: (assets, market.tickers),
    }
    rows = {name: (f"batch, {layouts[name][0]}", layouts[name][1]) for name in [*names, OUTPUT]}
    return pd.DataFrame.from_dict(rows, "index", columns=["shape", "last_axis"]).rename_axis("name")


def _stable_sort(values: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """Torch's exporter has no translation of a stable sort. ONNX's ``TopK`` is stable by its specification."""
    op = import_extra("onnxscript", "onnx").opset18
    length = op.Reshape(op.Gather(op.Shape(values), dim, axis=0), [1])
    return op.TopK(values, length, axis=dim, largest=descending, sorted=True)


def export_run(path: RunPath, out: str | Path) -> pd.DataFrame:
    """
    Write a portfolio run as ONNX, and check it against the run's latest targets. It needs the extra ``onnx``.

    The graph takes a batch of observations in float32, and gives the target weights within the mandate's limits.

    :param path: The run, or its folder
    :param out: The file to write. Its metadata holds the table too, and the run's tickers
    :return: A row for each input in order, and one for the output: its ``shape``, and the names along its ``last_axis``
    """
    import_extra("onnxscript", "onnx")
    runtime = import_extra("onnxruntime", "onnx")
    run = Run(path)
    ensemble = Ensemble.assemble([run], [run.prices])
    refuse_overwrite([Path(out)], input_paths([run]))
    (agent,) = ensemble.agents.values()
    simulator = ensemble.simulator
    if not (isinstance(simulator, PortfolioSimulator) and simulator.zero_is_benchmark):
        raise UserError(f"export takes a portfolio run with action:weights, and {run.path} trades shares or cash")
    if not isinstance(agent, ModelAgent):
        raise UserError(f"{run.path} acts through wrappers or a memory, which a graph of one observation cannot hold")
    policy = agent.decider.policy  # type: ignore[attr-defined]

    n_days = len(simulator.market.dates)
    track = Track.follow(simulator, agent, range(n_days - CHECKED_DAYS, n_days))
    states = track.states(np.arange(CHECKED_DAYS))
    inputs = _inputs(simulator, states)
    fits_any = isinstance(policy, PortfolioPolicy) and policy.fits_any_universe and len(simulator.market.tickers) > 1
    table = _describe(simulator, list(inputs), "assets" if fits_any else str(len(simulator.market.tickers)))

    program = _trace(TargetWeights(policy, simulator, list(inputs)), inputs, fits_any)
    about = {"inputs": table.to_dict("index"), "tickers": simulator.market.tickers}
    program.model.metadata_props.update({name: json.dumps(value) for name, value in about.items()})
    content = program.model_proto.SerializeToString()

    (weights,) = runtime.InferenceSession(content).run(None, inputs)
    error = abs(weights - simulator.limit(states, agent(states))).max()
    if not error <= TOLERANCE:  # which NaN is not either
        raise UserError(f"the graph's weights differ from those of {run.path} by {error:.1e}, so it was not written")
    with atomic_write(out) as file:
        file.write(content)
    return table


def _trace(module: TargetWeights, inputs: dict[str, np.ndarray], fits_any: bool) -> "th.onnx.ONNXProgram":
    batch = th.export.Dim("batch")
    assets = th.export.Dim("assets")
    per_asset = {"covariance": {1: assets, 2: assets}, "account": {1: assets + 1}}
    shapes = tuple({0: batch} | (per_asset.get(name, {1: assets}) if fits_any else {}) for name in inputs)
    # The exporter reports on its own progress and on libraries that it does not need.
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), ExitStack() as restore:
        # SB3's policies build distributions, whose checks of their arguments cannot be traced.
        restore.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        Distribution.set_default_validate_args(False)
        try:
            program = th.onnx.export(
                module.eval(),
                tuple(th.as_tensor(values[:TRACED_DAYS]) for values in inputs.values()),
                input_names=list(inputs),
                output_names=[OUTPUT],
                dynamic_shapes=(shapes,),
                custom_translation_table={th.ops.aten.sort.stable: _stable_sort},
                optimize=False,  # it would take the tiny numbers that guard divisions for 0
                verbose=False,
            )
        except th.onnx.OnnxExporterError as error:
            raise UserError(f"torch cannot export this policy to ONNX: {error.__cause__ or error}") from error
    assert program is not None
    optimizer = import_extra("onnxscript.optimizer", "onnx")
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    return program
