"""Hindsight's objective. What it learns on planted edges is in ``test_learning.py``."""

import numpy as np
import pytest

from sb3_semioffline import UserError, make_vec_env
from sb3_semioffline.hindsight import Hindsight


class Cautious(Hindsight):
    def utility(self, outcome):
        return -outcome.returns.abs().mean()


class Reckless(Hindsight):
    def utility(self, outcome):
        return outcome.returns.abs().mean()


def test_a_subclass_trains_for_its_own_utility(prices):
    def reserve(cls):
        env = make_vec_env("Portfolio-v0", 50, data=prices, seed=0)
        return cls("MultiInputPolicy", env, 0.05, horizon=8, seed=0).learn(3000).predict(env.reset())[0][:, -2].mean()

    assert reserve(Cautious) > 0.9 and reserve(Reckless) < 0


def test_utility_is_given_days_by_accounts_of_returns(prices):
    seen = []

    class Watching(Hindsight):
        def utility(self, outcome):
            seen.extend([outcome.returns.detach().numpy(), outcome.benchmark_returns.numpy()])
            return super().utility(outcome)

    steady = (0 * prices).add(1.01 ** np.arange(len(prices)), axis=0)
    env = make_vec_env("Portfolio-v0", data=steady, commission=0, fill="same_close")
    Watching("MultiInputPolicy", env, horizon=5, batch_size=3).learn(1)
    returns, benchmark_returns = seen
    np.testing.assert_allclose(benchmark_returns, np.full((5, 3), 0.01), strict=True)
    np.testing.assert_allclose(returns, np.full((5, 3), 0.01), strict=True)  # the zero action invests all cash at once


def test_a_gradient_that_is_not_finite_stops_it_before_the_weights_break(prices):
    class Broken(Hindsight):
        def utility(self, outcome):
            return (-1 - outcome.returns).sqrt().mean()

    model = Broken("MultiInputPolicy", make_vec_env("Portfolio-v0", data=prices), batch_size=16, horizon=2)
    with pytest.raises(UserError, match="diverged by step 32"):
        model.learn(100)
    assert np.isfinite(model.policy.parameters_to_vector()).all()


def test_share_actions_are_refused(prices):
    with pytest.raises(UserError, match="action='weights'"):
        Hindsight("MultiInputPolicy", make_vec_env("Portfolio-v0", data=prices, action="shares")).learn(1)
