"""
Trust: the share of its action that a policy really takes.

The zero action holds the benchmark. So a policy with a trust of 0 holds that, or its prior if it has one, and a
policy with 1 does all that it has learned. ``KeepBest`` sets the trust by the evidence on validation.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy

Policy = TypeVar("Policy", bound=BasePolicy)


class Trusted(BasePolicy):
    """A policy whose ``predict`` is scaled by its ``trust``, which is saved with its weights."""

    trust: th.Tensor
    timing_trust: th.Tensor | None

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.register_buffer("trust", th.ones(()))
        self.register_buffer("timing_trust", None)  # only a policy that times the market apart has one

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        actions, state = super().predict(*args, **kwargs)
        return actions * self.action_scale().item(), state

    def action_scale(self) -> th.Tensor:
        """What the trust makes of the whole action. It is 1 for a policy that applies its trust part by part."""
        return self.trust

    def set_training_mode(self, mode: bool) -> None:
        if mode:  # the weights are about to change, and the evidence was about the old ones
            set_trust(self, 1.0)
        self.set_layers_mode(mode)

    def set_layers_mode(self, training: bool) -> None:
        """Switch layers such as dropout. A policy that has none can override this to save the time."""
        super().set_training_mode(training)

    def _load_from_state_dict(self, state_dict: dict[str, th.Tensor], prefix: str, *args: Any) -> None:
        # Release 0.1.0 stored the trust on the actor, or not at all.
        state_dict.setdefault(f"{prefix}trust", state_dict.pop(f"{prefix}actor.trust", th.ones(())))
        super()._load_from_state_dict(state_dict, prefix, *args)


@cache
def with_trust(policy_class: type[Policy]) -> type[Policy]:
    """
    Any policy class with continuous actions, given a trust for ``KeepBest`` to set.

    >>> PPO(with_trust(MultiInputActorCriticPolicy), env)
    """
    if issubclass(policy_class, Trusted):
        return policy_class
    return type(f"Trusted{policy_class.__name__}", (Trusted, policy_class), {})


def without_trust(policy_class: type[BasePolicy]) -> type[BasePolicy]:
    """The class that ``with_trust`` was given."""
    first, *others = policy_class.__bases__
    return others[0] if first is Trusted and others else policy_class


def has_trust(weights: Mapping[str, th.Tensor]) -> bool:
    """Whether stored weights are those of a policy with a trust."""
    return "trust" in weights


def trust_of(policy: object) -> float | None:
    """None for a policy that has no trust, and so always acts in full."""
    return policy.trust.item() if isinstance(policy, Trusted) else None


def timing_trust_of(policy: object) -> float | None:
    """None for a policy whose timing has no trust of its own."""
    return policy.timing_trust.item() if isinstance(policy, Trusted) and policy.timing_trust is not None else None


def set_trust(policy: BasePolicy, trust: float, timing_trust: float | None = None) -> None:
    """Set the trusts that a policy has. That in its timing is by default the same."""
    if isinstance(policy, Trusted):
        policy.trust.fill_(trust)
        if policy.timing_trust is not None:
            policy.timing_trust.fill_(trust if timing_trust is None else timing_trust)
