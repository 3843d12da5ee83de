"""The supervised baseline: boosted trees forecast returns, and the forecasts are traded as a learner's scores are."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from pydantic import Field
from scipy.signal import lfilter
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from threadpoolctl import threadpool_limits

from sb3_semioffline.common.asset_policy import AssetPolicy
from sb3_semioffline.common.day_table import in_turn
from sb3_semioffline.common.env_access import TrainingMarket, training_market
from sb3_semioffline.common.inputs import N_ACCOUNT, asset_mean
from sb3_semioffline.common.market_algorithm import MarketAlgorithm, Update
from sb3_semioffline.common.market_view import LEAST_RELEVANCE
from sb3_semioffline.common.networks import GaussianActor
from sb3_semioffline.common.portfolio_algorithm import EnvArgument
from sb3_semioffline.common.portfolio_policy import OptimizerClass
from sb3_semioffline.common.relevance import decision_days, earnable_returns, surprises
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, Number, Positive, Whole, checked

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingRegressor

MOST_ROWS = 400_000  # asset-days of each market; beyond them, only every so many days are used
LEAF_SHARE = 0.01  # of the rows; returns are too noisy for a smaller leaf to mean anything
LEAST_FORECAST = 1e-9
# A threshold can be one of the training values itself. Rounding must not send that value the other way.
TIE = 1e-6


class Forest(GaussianActor):
    """
    Regression trees as tensors, so that they are stored and exported as any other weights are.

    Each tree is complete. Its nodes are numbered level by level, so the children of node i are 2i + 1 and 2i + 2.
    """

    features: th.Tensor
    thresholds: th.Tensor
    leaves: th.Tensor

    def __init__(self, n_trees: int, depth: int, pace: float):
        super().__init__()
        self.depth = depth
        self.pace = pace
        self.register_buffer("features", th.zeros(n_trees, 2**depth - 1, dtype=th.long))
        self.register_buffer("thresholds", th.zeros(n_trees, 2**depth - 1))
        self.register_buffer("leaves", th.zeros(n_trees, 2**depth))

    def forecast(self, rows: th.Tensor) -> th.Tensor:
        """The sum of the trees' leaves, for each row along the last axis."""
        n_trees, n_splits = self.features.shape
        trees = th.arange(n_trees, device=rows.device)
        node = th.zeros_like(rows[..., :1], dtype=th.long) + 0 * trees
        for _ in range(self.depth):
            goes_right = rows.gather(-1, self.features[trees, node]) > self.thresholds[trees, node]
            node = 2 * node + 1 + goes_right
        return self.leaves[trees, node - n_splits].sum(-1, keepdim=True)

    def gaussian(self, state: th.Tensor, present: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        forecast = self.forecast(state)
        scores = (forecast - asset_mean(forecast, present))[..., 0]
        reserve = th.zeros_like(scores[:, :1])
        mu = th.cat([scores, reserve, reserve + self.pace], 1)
        return mu, th.full_like(mu, -th.inf)

    def take_splits(self, fitted: "HistGradientBoostingRegressor") -> th.Tensor:
        """Copy the splits of scikit-learn's trees, and return their leaves."""
        leaves = th.zeros_like(self.leaves)
        n_splits = self.features.shape[1]
        # Scikit-learn has no public form of these trees. A test compares this copy with its own forecasts.
        for tree, (predictor,) in enumerate(fitted._predictors):
            sources = [predictor.nodes[0]]
            for place in range(n_splits):
                node = sources[place]
                self.features[tree, place] = int(node["feature_idx"])
                self.thresholds[tree, place] = float(node["num_threshold"]) + TIE
                # A branch that ends early gives both of its children its own value.
                sources += [node, node] if node["is_leaf"] else list(predictor.nodes[[node["left"], node["right"]]])
            leaves[tree] = th.tensor([node["value"] for node in sources[n_splits:]])
        return leaves


class BoostedPolicy(AssetPolicy):
    """
    Trees on the inputs that ``Hindsight`` has, whose forecasts are the scores. It never holds cash by choice.

    :param max_trees: The most trees that it can hold
    :param depth: The depth of each
    :param pace: The action's pace, before tanh
    :param optimizer_class: Not used: trees take no gradient steps
    """

    reads_account = False
    explores = False

    @checked
    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        max_trees: Annotated[Count, Field(le=10_000)] = 60,
        depth: Annotated[Whole, Field(ge=1, le=8)] = 3,
        pace: Number = 0.2,
        optimizer_class: OptimizerClass = th.optim.SGD,
    ):
        self.forest_settings = (max_trees, depth, pace)  # set first, as the parent's constructor builds the actor
        raw_inputs: dict[str, Any] = {"non_stationary": False, "stationary": False, "whole_market": True}
        super().__init__(observation_space, action_space, lr_schedule, optimizer_class=optimizer_class, **raw_inputs)
        self.settings = {"max_trees": max_trees, "depth": depth, "pace": pace}

    def make_actor(self, state_dim: int) -> Forest:
        if not self.n_shared:
            raise UserError("boosted needs action='weights'")
        return Forest(*self.forest_settings)

    @property
    def forest(self) -> Forest:
        assert isinstance(self.actor.selection, Forest)
        return self.actor.selection


class Boosted(MarketAlgorithm):
    """
    Scikit-learn's boosted trees forecast each asset's return against the others'. No reinforcement learning is used.

    It has the learners' inputs, prior, validation and trust, so it shows what they add to plain forecasting. A timestep
    adds one tree. Other arguments are those of SB3's ``BaseAlgorithm``.

    :param policy: ``MultiInputPolicy``; ``policy_kwargs`` takes ``BoostedPolicy``'s settings
    :param env: A portfolio env with ``weights`` actions
    :param learning_rate: The share of its fit that each tree adds
    :param horizon: The forecast is of returns that fade over about this many bars, or over one decision if longer
    :param strength: The deviation of the scores on the training days, with all trees
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MultiInputPolicy": BoostedPolicy}
    policy: BoostedPolicy
    learns_from_several_markets = True

    @checked
    def __init__(
        self,
        policy: str | type[BoostedPolicy],
        env: EnvArgument,
        learning_rate: Positive = 0.05,
        horizon: Count = 5,
        strength: Positive = 0.4,
        tensorboard_log: str | Path | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ):
        self.horizon = horizon
        self.strength = strength
        self._leaves = th.zeros(0)
        common: dict[str, Any] = {"policy_kwargs": policy_kwargs, "verbose": verbose, "seed": seed, "device": device}
        super().__init__(
            policy, env, learning_rate, tensorboard_log=tensorboard_log, _init_setup_model=_init_setup_model, **common
        )

    def weigh_inputs(self) -> None:
        """Scaling an input down means nothing to a tree. So if some are relevant, the others are left out."""
        super().weigh_inputs()
        assert self.policy.market_view is not None
        relevance = self.policy.market_view.asset_relevance
        is_relevant = relevance > LEAST_RELEVANCE
        if is_relevant.any():
            relevance *= is_relevant

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        n_trees, callback = super()._setup_learn(*args, **kwargs)
        if n_trees > len(self.policy.forest.leaves):
            raise UserError(f"a timestep is a tree, so for {n_trees} of them set policy_kwargs.max_trees as high")
        if n_trees > self.num_timesteps:
            self._fit()
        return n_trees, callback

    def _fit(self) -> None:
        """Grow all trees at once. ``updates`` then adds them one by one, so that validation can choose their number."""
        from sklearn.ensemble import HistGradientBoostingRegressor

        examples = [self.examples(training_market(env, type(self).__name__)) for env in self.envs]
        rows, returns = (np.concatenate(part) for part in zip(*examples, strict=True))
        forest = self.policy.forest
        regressor = HistGradientBoostingRegressor(
            learning_rate=self.learning_rate,
            max_iter=len(forest.leaves),
            max_depth=forest.depth,
            max_leaf_nodes=None,
            min_samples_leaf=max(int(LEAF_SHARE * len(rows)), 1),
            early_stopping=False,
            random_state=self.seed,
        )
        with threadpool_limits(th.get_num_threads()):
            deviation = regressor.fit(rows, returns).predict(rows).std()
        self._leaves = forest.take_splits(regressor) * (self.strength / max(deviation, LEAST_FORECAST))
        forest.leaves.zero_()
        forest.leaves[: self.num_timesteps] = self._leaves[: self.num_timesteps]

    @th.no_grad()
    def examples(self, training: TrainingMarket) -> tuple[np.ndarray, np.ndarray]:
        """For each asset present on a training day: its state without the account, and what it went on to earn."""
        simulator = training.simulator
        days = decision_days(training)
        present = th.tensor(simulator.market.active[days][..., None])
        surprise = surprises(th.as_tensor(earnable_returns(simulator, days)[..., None]), present)[..., 0].numpy()
        # Each day's target is the mean of the later surprises, with weights that fade. None lies past the span.
        fade = 1 - 1 / max(self.horizon, simulator.schedule.usual_bars)
        later = lfilter([1 - fade], [1, -fade], surprise[::-1], axis=0)[::-1]

        rows = []
        returns = []
        for some, observation in in_turn(simulator, days[:: int(present.sum()) // MOST_ROWS + 1], self.device):
            inputs = self.policy.features_extractor.prepare(observation)
            is_present = simulator.market.active[some]
            rows.append(self.policy.encode(inputs)[..., :-N_ACCOUNT].cpu().numpy()[is_present])
            returns.append(later[some - days[0]][is_present])
        return np.concatenate(rows), np.concatenate(returns)

    def updates(self) -> Iterator[Update]:
        while True:
            self.policy.forest.leaves[self.num_timesteps] = self._leaves[self.num_timesteps]
            yield Update(loss=th.zeros(()), timesteps=1, figures={})

    def _descend(self, update: Update) -> None:
        self._n_updates += 1
        self.num_timesteps += update.timesteps

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_leaves"]
