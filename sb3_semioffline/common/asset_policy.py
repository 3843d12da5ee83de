"""The policies of the learners that have an actor: on its own, with critics, and with SB3's own networks."""

import warnings
from copy import deepcopy
from typing import Annotated, Any, ClassVar

import torch as th
from gymnasium import spaces
from pydantic import Field
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, get_actor_critic_arch
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_semioffline.common.extractors import AssetExtractor, SingleRow
from sb3_semioffline.common.inputs import N_ACCOUNT, Inputs
from sb3_semioffline.common.market_view import MarketActor, MarketView
from sb3_semioffline.common.networks import (
    AssetActor,
    AssetCritic,
    GaussianActor,
    OrdinaryActor,
    OrdinaryCritic,
    RowActor,
    RowCritic,
    as_action,
)
from sb3_semioffline.common.portfolio_policy import OptimizerClass, PortfolioPolicy, takes
from sb3_semioffline.common.state_learners import Activation, StateLearners
from sb3_semioffline.common.trust import Trusted
from sb3_semioffline.errors import UserError
from sb3_semioffline.settings import Count, NonNegative, Whole, checked

NetArch = list[Count] | dict[str, list[Count]]

LATENT_DIM = 4
SB3_NET_ARCH = (256, 256)


class AssetPolicy(Trusted, PortfolioPolicy):
    """
    A features extractor and an actor, whose weights all assets share.

    :param width: The width of the state learners' hidden layers, and by default of the actor's and the critics'
    :param weight_decay: The optimiser's, unless ``optimizer_kwargs`` has one
    :param latent_dim: The size of each state learner's latent
    :param non_stationary: Whether to use this state learner, or else its raw input
    :param stationary: Likewise
    :param whole_market: Whether it also sees the market as a whole and each asset's beta, weighs its inputs by their
        relevance, times the market and can hold the prior. ``SCMDPSAC`` and ``Hindsight`` turn this on by default
    :param net_arch: The hidden layers of the actor and the critics, or ``dict(pi=[...], qf=[...])``
    :param activation_fn: The hidden layers' activation, in the default extractor too
    :param features_extractor_class: Replaces the state learners. An ``AssetExtractor`` describes each asset. The
        features of any other extractor are appended to each asset's raw inputs, and tie the model to its assets
    :param features_extractor_kwargs: The extractor's arguments; by default, further ones for ``StateLearners``
    :param optimizer_class: The class of every optimiser but that of SAC's entropy coefficient
    :param optimizer_kwargs: Its arguments, without the learning rate
    """

    # What a subclass's constructor gives `non_stationary` and `stationary` by default.
    has_learners_by_default: ClassVar[bool] = True
    centres_indicators: ClassVar[bool] = True
    can_see_whole_market: ClassVar[bool] = True
    reads_account: ClassVar[bool] = True
    explores: ClassVar[bool] = True
    has_critics: ClassVar[bool] = False

    @checked
    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        width: Annotated[Whole, Field(ge=2)] = 16,
        weight_decay: NonNegative = 0.0,
        latent_dim: Count = LATENT_DIM,
        non_stationary: bool = True,
        stationary: bool = True,
        net_arch: NetArch | None = None,
        activation_fn: Activation = nn.SiLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        optimizer_class: OptimizerClass = th.optim.AdamW,
        optimizer_kwargs: dict[str, Any] | None = None,
        whole_market: bool | None = None,
    ):
        learners = {"latent_dim": latent_dim, "non_stationary": non_stationary, "stationary": stationary}
        settings = learners | {
            "width": width,
            "weight_decay": weight_decay,
            "net_arch": net_arch,
            "activation_fn": activation_fn,
            "features_extractor_class": features_extractor_class,
            "features_extractor_kwargs": features_extractor_kwargs,
            "optimizer_class": optimizer_class,
            "optimizer_kwargs": optimizer_kwargs,
            "whole_market": whole_market,
        }
        # A decay of 0 is passed on too, as AdamW's own default is not 0.
        decay = {"weight_decay": weight_decay} if weight_decay or takes(optimizer_class, "weight_decay") else {}
        super().__init__(observation_space, action_space, optimizer_class, decay | (optimizer_kwargs or {}), settings)

        if latent_dim != LATENT_DIM and not (non_stationary or stationary):
            warnings.warn("latent_dim will have no effect: this policy has no state learners", stacklevel=2)
        if features_extractor_class is None:
            defaults = learners | {"width": width, "centred": self.centres_indicators, "activation_fn": activation_fn}
            self.features_extractor = self.make_extractor(StateLearners, defaults | (features_extractor_kwargs or {}))
        else:
            self._refuse_learner_settings(learners)
            self.features_extractor = self.make_extractor(features_extractor_class, features_extractor_kwargs or {})

        self.activation_fn = activation_fn
        self.actor_arch, self.critic_arch = self._split_arch(self.default_arch(width) if net_arch is None else net_arch)
        if isinstance(net_arch, dict) and self.critic_arch and not self.has_critics:
            warnings.warn("net_arch's qf will have no effect: this policy has no critics", stacklevel=2)
        self.market_view = MarketView(self.features_extractor.n_indicators) if whole_market else None
        self.actor: RowActor = self.make_actor(self.state_dim)
        if whole_market:
            self._add_prior_and_timing()
        self._build(lr_schedule(1))

    def _add_prior_and_timing(self) -> None:
        if not (self.can_see_whole_market and isinstance(self.actor, GaussianActor)):
            raise UserError(f"{type(self).__name__} cannot have whole_market, which needs the shared Gaussian actor")
        n_indicators = self.features_extractor.n_indicators
        self.actor = MarketActor(self.actor, n_indicators, self.n_shared, hides_holdings=self.reads_account)
        self.timing_trust = th.ones(())

    def _refuse_learner_settings(self, given: dict[str, int]) -> None:
        for name, value in given.items():
            default = LATENT_DIM if name == "latent_dim" else self.has_learners_by_default
            if value != default:
                raise UserError(
                    f"{name} is a setting of the default extractor; with a features_extractor_class, "
                    "give that class's settings in features_extractor_kwargs"
                )

    @staticmethod
    def _split_arch(net_arch: NetArch) -> tuple[list[int], list[int]]:
        if isinstance(net_arch, dict) and net_arch.keys() != {"pi", "qf"}:
            raise UserError(f"net_arch must be a list of widths, or a mapping of pi and qf to one each, not {net_arch}")
        return get_actor_critic_arch(net_arch)

    def _build(self, learning_rate: float) -> None:
        """Make whatever follows the actor: any further networks, and the optimisers."""
        self.optimizer = self.make_optimizer(self.parameters(), learning_rate)

    def default_arch(self, width: int) -> list[int]:
        return [width]

    @property
    def state_dim(self) -> int:
        """The length of a row of the state."""
        return self.features_extractor.state_dim + (self.market_view.n_columns if self.market_view else 0)

    def make_actor(self, state_dim: int) -> RowActor:
        return AssetActor(state_dim, self.n_shared, self.actor_arch, self.activation_fn)

    def encode(self, inputs: Inputs) -> th.Tensor:
        """The state, as batch x rows x ``state_dim``."""
        if self.market_view is None:
            return self.features_extractor.encode(inputs)
        state = self.features_extractor.encode(self.market_view.weighed(inputs))
        return th.cat([state[..., :-N_ACCOUNT], self.market_view.columns(inputs), state[..., -N_ACCOUNT:]], -1)

    @property
    def sees_market_apart(self) -> bool:
        """Whether it is known that only a state's last columns depend on the account, and that it acts on the state."""
        methods = ("predict", "_predict", "act", "encode", "present")
        is_unchanged = all(getattr(type(self), name) is getattr(AssetPolicy, name) for name in methods)
        return is_unchanged and type(self.features_extractor) is StateLearners

    def present(self, inputs: Inputs) -> th.Tensor:
        """Batch x rows x 1: which rows of the state count."""
        return inputs.present

    def set_layers_mode(self, training: bool) -> None:
        # Visiting every layer would slow each step, and none of the default ones depends on the mode.
        if type(self.features_extractor) is StateLearners and self.activation_fn in (nn.SiLU, nn.ReLU):
            self.training = training
        else:
            self.train(training)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        assert isinstance(observation, dict)
        if not self.reads_account:
            observation = observation | {"account": th.zeros_like(observation["account"])}
        return self.act(self.features_extractor.prepare(observation), deterministic)

    def act(self, inputs: Inputs, deterministic: bool) -> th.Tensor:
        state = self.encode(inputs)
        if deterministic or not self.explores:
            return self.best_action(state, self.present(inputs))
        rows, _ = self.actor.action_log_prob(state, self.present(inputs))
        if self.market_view is None:
            return as_action(rows)
        return self.best_action(state, self.present(inputs)).lerp(as_action(rows), self.trust)

    def best_action(self, state: th.Tensor, present: th.Tensor) -> th.Tensor:
        """The deterministic action, as the env takes it."""
        if not isinstance(self.actor, MarketActor):
            return self.actor(state, present)
        assert self.timing_trust is not None
        mu, _ = self.actor.gaussian(state, present, self.trust, self.timing_trust)
        return (self.actor.centre(state) + mu).tanh()

    def action_scale(self) -> th.Tensor:
        return self.trust if self.market_view is None else th.ones_like(self.trust)


class AssetSACPolicy(AssetPolicy):
    """
    Adds critics, whose loss trains the one extractor. Other arguments are ``AssetPolicy``'s.

    :param n_critics: The number of critics, of which the lowest is believed
    """

    has_critics = True
    # Whether each asset has Q-values of its own, and so can have its own reward.
    values_each_asset: ClassVar[bool] = True

    @checked
    def __init__(self, *args: Any, n_critics: Count = 2, **kwargs: Any):
        self.n_critics = n_critics  # set first, as the parent's constructor builds the networks
        super().__init__(*args, **kwargs)
        self.settings["n_critics"] = n_critics

    def _build(self, learning_rate: float) -> None:
        self.critic = self.make_critic()
        self.critic_target = deepcopy(self.critic).requires_grad_(False)
        self.actor.optimizer = self.make_optimizer(self.actor.parameters(), learning_rate)
        critic_parameters = [*self.critic.parameters(), *self.features_extractor.plain_parameters()]
        self.critic.optimizer = self.make_optimizer(critic_parameters, learning_rate)

    @property
    def n_rows(self) -> int:
        """The number of rows in a state or an action."""
        return self.n_assets if self.values_each_asset else 1

    @property
    def row_size(self) -> int:
        """The number of entries in a row of the action."""
        return 1 + self.n_shared if self.values_each_asset else self.n_assets + self.n_shared

    def make_critic(self) -> RowCritic:
        direct = self.market_view is not None
        return AssetCritic(self.state_dim, self.n_shared, self.critic_arch, self.activation_fn, self.n_critics, direct)

    def target_state(self, inputs: Inputs, state: th.Tensor) -> th.Tensor:
        """What the target critics read, where the actor reads ``state``."""
        return state

    def update_targets(self, tau: float) -> None:
        """Move the target networks a share ``tau`` of the way to the live ones."""
        follow(self.critic_target, self.critic, tau)


class OrdinarySACPolicy(AssetSACPolicy):
    """
    SB3's own actor and critics, randomly initialised, on all assets' states and the account concatenated.

    The arguments are ``AssetSACPolicy``'s, with SB3's defaults for ``net_arch`` and ``activation_fn``. The
    indicators are not centred, and the model is tied to its assets and their order.
    """

    values_each_asset = False
    centres_indicators = False
    can_see_whole_market = False

    def __init__(self, *args: Any, activation_fn: Activation = nn.ReLU, **kwargs: Any):
        super().__init__(*args, activation_fn=activation_fn, **kwargs)

    def _build(self, learning_rate: float) -> None:
        super()._build(learning_rate)
        self.extractor_target = deepcopy(self.features_extractor).requires_grad_(False)

    @property
    def fits_any_universe(self) -> bool:
        return False

    @property
    def state_dim(self) -> int:
        return self.features_extractor.features_dim

    def default_arch(self, width: int) -> list[int]:
        return list(SB3_NET_ARCH)

    def adapt(self, extractor: BaseFeaturesExtractor) -> AssetExtractor:
        return SingleRow(self.observation_space, extractor)

    def make_actor(self, state_dim: int) -> RowActor:
        return OrdinaryActor(state_dim, self.action_space, self.actor_arch, self.activation_fn)

    def make_critic(self) -> RowCritic:
        return OrdinaryCritic(self.state_dim, self.action_space, self.critic_arch, self.activation_fn, self.n_critics)

    def encode(self, inputs: Inputs) -> th.Tensor:
        return concatenated(self.features_extractor.encode(inputs))

    def present(self, inputs: Inputs) -> th.Tensor:
        return th.ones_like(inputs.present[:, :1])

    def target_state(self, inputs: Inputs, state: th.Tensor) -> th.Tensor:
        # The critics' loss trains the extractor. If the targets read the live one, each step towards a target
        # would move that target too.
        return concatenated(self.extractor_target.eval().encode(inputs))

    def update_targets(self, tau: float) -> None:
        super().update_targets(tau)
        follow(self.extractor_target, self.features_extractor, tau)
        for live, target in zip(self.features_extractor.buffers(), self.extractor_target.buffers(), strict=True):
            target.copy_(live)  # such as batch normalisation's statistics


def with_whole_market(policy_class: type, policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """A new model's ``policy_kwargs``. A stored model keeps its own, in which a missing ``whole_market`` is off."""
    is_able = issubclass(policy_class, AssetPolicy) and policy_class.can_see_whole_market
    is_open = policy_kwargs.get("whole_market") is None
    passes_it_on = takes(policy_class, "whole_market") or takes(policy_class, "kwargs")
    return policy_kwargs | {"whole_market": True} if is_able and is_open and passes_it_on else policy_kwargs


@th.no_grad()
def follow(target: nn.Module, live: nn.Module, tau: float) -> None:
    """Move each of a target network's weights a share ``tau`` of the way to the live one, all in one call."""
    if weights := tuple(target.parameters()):
        th._foreach_lerp_(weights, tuple(live.parameters()), tau)


def concatenated(rows: th.Tensor) -> th.Tensor:
    """Batch x rows x features, as a single row."""
    return rows.flatten(1)[:, None]
