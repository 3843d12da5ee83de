"""
Trust: the share of its action that a policy really takes.

The zero action holds the benchmark. So a policy with a trust of 0 does nothing, and one with 1 does all that it
has learned. ``KeepBest`` sets it by the evidence on validation.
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

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.register_buffer("trust", th.ones(()))

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        actions, state = super().predict(*args, **kwargs)
        return actions * self.trust.item(), state

    def set_training_mode(self, mode: bool) -> None:
        if mode:  # the weights are about to change, and the evidence was about the old ones
            self.trust.fill_(1)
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


def set_trust(policy: BasePolicy, trust: float) -> None:
    """Set the trust of a policy that has one."""
    if isinstance(policy, Trusted):
        policy.trust.fill_(trust)
