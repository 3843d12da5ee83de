"""Each of the paper's baselines shows its own mechanism."""

import numpy as np
import pytest
import torch as th

from sb3_semioffline import BCQSAC, CQLSAC, Imitation, OfflineSAC, make_vec_env, synthetic_prices
from sb3_semioffline.evaluation.value_curves import value_and_return


def trained(cls, prices, steps, **settings):
    env = make_vec_env("Portfolio-v0", data=prices)
    return cls("MultiInputPolicy", env, learning_rate=0.01, seed=0, **settings).learn(steps)


def test_offline_sac_never_steps_its_env(prices, monkeypatch):
    monkeypatch.setattr("sb3_semioffline.envs.market_env.MarketVecEnv.advance", None)
    model = trained(OfflineSAC, prices, 20, random_passes=1)
    assert model._n_updates == 20 and model.actor.head.weight.any()
    assert model.replay_buffer.size() == 2 * (len(model.env.env.spans.train) - 2)


def test_cql_lowers_the_values_of_actions_absent_from_the_data(prices):
    def gap(model):
        batch = model.sample(256)
        state = model.policy.features_extractor.encode(batch.inputs)
        # The expert's scores are all -1 or 1.
        return (model.critic(state, batch.action) - model.critic(state, 0 * batch.action)).mean()

    assert gap(trained(CQLSAC, prices, 150, cql_weight=5.0)) > gap(trained(CQLSAC, prices, 150, cql_weight=0.0)) + 1


def test_bcq_stays_near_the_datas_actions(prices):
    def near_the_data(model):
        inputs = model.sample(256).inputs
        action, _ = model.actor.action_log_prob(model.policy.features_extractor.encode(inputs), inputs.present)
        return (action[..., 0].abs() > 0.7).float().mean()

    model = trained(BCQSAC, prices, 300, ent_coef=5.0, policy_delay=1, n_candidates=2)
    assert near_the_data(model) > 0.75 > 0.5 > near_the_data(trained(OfflineSAC, prices, 100, ent_coef=5.0))
    inputs = model.sample(8).inputs
    state, z = model.policy.features_extractor.encode(inputs), th.randn(8, 6, 2)
    shift = model.actor.perturb(state, inputs.present, z) - model.actor.propose(state, inputs.present, z)
    assert 0 < shift.abs().max() <= 0.05 + 1e-6


def test_imitation_names_tomorrows_best_stock_when_it_can_be_known():
    leader = np.random.default_rng(0).integers(6, size=23).repeat(40)[:900]  # gains 8% a day for 40 days
    prices = synthetic_prices(assets=6, days=900) * (1 + 0.08 * np.eye(6)[leader]).cumprod(0)
    env = make_vec_env("Portfolio-v0", data=prices)
    model = Imitation("MultiInputPolicy", env, 0.005, seed=0).learn(6400)
    days = np.array(env.env.spans.test[:-2])
    action, _ = model.predict(env.simulator.observe(env.simulator.start(days)))
    assert (action[:, :6].argmax(1) == prices.pct_change().to_numpy()[days + 2].argmax(1)).mean() > 0.75


def test_monte_carlo_returns_on_a_market_that_gains_one_percent_a_day(prices):
    steady = (0 * prices).add(1.01 ** np.arange(len(prices)), axis=0)
    env = make_vec_env("Portfolio-v0", data=steady, commission=0, objective="active")
    model = OfflineSAC("MultiInputPolicy", env, gamma=0.5, ent_coef=0.0, relative=False, credit="portfolio").learn(1)
    model.actor.head.bias.data[1::2] = -5  # no noise: fully invested
    assert value_and_return(model, env.env.spans.train)[1] == pytest.approx(1 / (1 - 0.5), rel=0.03)


@pytest.mark.parametrize(("mask_ratio", "sees_indicators"), [(0.0, True), (1.0, False)])
def test_values_are_measured_on_states_masked_as_in_training(mask_ratio, sees_indicators, prices):
    model = trained(OfflineSAC, prices, 20, mask_ratio=mask_ratio)
    seen = []
    model.policy.encode = lambda inputs, encode=model.policy.encode: seen.append(inputs.tech) or encode(inputs)
    value_and_return(model, model.env.env.spans.test)
    assert th.cat(seen).any() == sees_indicators
