import pickle
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.sac.policies import Actor

from sb3_semioffline import (
    SCMDPSAC,
    Hindsight,
    UserError,
    backtest,
    backtest_runs,
    make_vec_env,
    start_from_prior,
    synthetic_prices,
    train,
)
from sb3_semioffline.common.expert import expert_picks
from sb3_semioffline.common.inputs import covariance, make_inputs, sub_universe
from sb3_semioffline.common.state_learners import StateLearners, kl_divergence, sample

PAPER = {"action": "shares", "covariance": "full", "fill": "same_close"}


def trained(data, steps=160, env=None, n_envs=4, **settings):
    env = make_vec_env("Portfolio-v0", n_envs, data=data, **env or {})
    return SCMDPSAC("MultiInputPolicy", env, **{"seed": 0, "learning_rate": 0.01} | settings).learn(steps)


@pytest.fixture(scope="module")
def model(bars):
    return trained(bars)


def reached(model, loss):
    loss.backward(retain_graph=True)
    names = {name for name, p in model.policy.named_parameters() if p.grad is not None and p.grad.any()}
    model.policy.zero_grad()
    return {".".join(name.split(".")[1:3]) if name.startswith("features") else name.split(".")[0] for name in names}


def test_each_loss_reaches_the_parameters_that_the_paper_says(model):
    model.policy.zero_grad()
    learners, batch = model.policy.features_extractor, model.sample(32)
    state = model.policy.encode(batch.inputs)
    losses = learners.losses(state, batch.inputs, batch.next_inputs.observation["indicators"])
    for name in ("ns", "stnr"):
        assert reached(model, losses[f"{name}_l2"]) == {f"{name}.posterior", f"{name}.decoder"}
        assert reached(model, losses[f"{name}_kl"]) == {f"{name}.posterior", f"{name}.prior"}
    assert reached(model, model.critic_loss(batch, state)) == {"critic", "ns.prior", "stnr.prior"}


def test_in_an_update_the_actors_loss_moves_the_actor_alone(prices, monkeypatch):
    def update(actor_weight):
        model = trained(prices, steps=96, policy_delay=1)  # still warming up
        loss = model.actor_loss
        monkeypatch.setattr(model, "actor_loss", lambda *args: tuple(actor_weight * part for part in loss(*args)))
        model.train(1)
        return model.policy.state_dict()

    with_loss, without = update(1), update(0)
    assert {name.split(".")[0] for name in without if not th.equal(with_loss[name], without[name])} == {"actor"}


def test_each_learner_has_its_own_rate(prices):
    before = trained(prices, steps=4).policy.features_extractor.state_dict()
    after = trained(prices, ns_learning_rate=0.0).policy.features_extractor.state_dict()
    assert {name.split(".")[0] for name in before if not th.equal(before[name], after[name])} == {"stnr"}


def test_densities_match_torch(model):
    normal = th.distributions.Normal
    q, p = th.rand(2, 5, 8) + 0.1
    expected = th.distributions.kl_divergence(normal(*q.chunk(2, -1)), normal(*p.chunk(2, -1))).sum(-1, keepdim=True)
    assert th.allclose(kl_divergence(q, p), expected, atol=1e-5)

    inputs = model.sample(4).inputs
    state = model.policy.encode(inputs)
    mu, log_sigma = model.actor.selection.gaussian(state, inputs.present)
    rows, log_prob = model.actor.selection.action_log_prob(state, inputs.present)
    squashed = th.distributions.TransformedDistribution(normal(mu, log_sigma.exp()), th.distributions.TanhTransform())
    each = squashed.log_prob(th.cat([rows[..., 0], rows[:, 0, 1:]], 1))
    assert th.allclose(log_prob[..., 0], each[:, :6] + each[:, 6:].sum(1, keepdim=True), atol=1e-2)


def test_the_learners_are_alive():
    close = synthetic_prices(assets=8, days=800)
    close = (1 + close.pct_change().fillna(0) * np.linspace(0.4, 1.6, 8)).cumprod()  # unequal volatilities
    model = trained(close, 1000, learner_delay=1, learning_rate=1e-3, ns_learning_rate=0.01, stnr_learning_rate=0.01)
    learners, batch = model.policy.features_extractor, model.sample(256)
    inputs, offset = batch.inputs, batch.next_inputs.observation["indicators"] - batch.inputs.observation["indicators"]
    cases = [
        (learners.ns, learners.ns.infer(inputs), covariance(inputs.observation) / inputs.mean_variance),
        (learners.stnr, learners.stnr.infer(inputs, offset), offset),
    ]
    for learner, posterior, target in cases:
        z = sample(posterior)
        shuffled = z.flatten(0, 1)[th.randperm(256 * 8)].view_as(z)
        assert learner.error(z, inputs, target).mean() < 0.7 * learner.error(shuffled, inputs, target).mean()
    for prior in learners.encode(inputs)[..., :16].chunk(2, -1):
        assert prior[..., :4].std((0, 1)).max() > 0.05


def test_both_forms_of_covariance_give_the_same_inputs(model):
    obs = model.replay_buffer.sample(8).observations
    full = {"indicators": obs["indicators"], "account": obs["account"], "covariance": covariance(obs)}
    for ours, theirs in zip(make_inputs(obs)[1:-1], make_inputs(full)[1:-1], strict=True):
        assert th.allclose(ours, theirs, atol=1e-4)
    assets = th.tensor([4, 0, 3])
    assert th.allclose(covariance(sub_universe(obs, assets)), sub_universe(full, assets)["covariance"], atol=1e-6)
    assert th.allclose(make_inputs(sub_universe(obs, assets)).account, make_inputs(obs).account[:, assets], atol=1e-5)


def test_masking_zeroes_half_of_the_assets_in_updates_only(prices):
    model = trained(prices, mask_ratio=0.5)
    batch = model.sample(16)
    for inputs in (batch.inputs, batch.next_inputs):  # values diverge if only today is masked
        masked = ~inputs.tech.any(-1)
        assert (masked.sum(1) == 3).all() and len(masked.unique(dim=0)) > 1
        assert inputs.observation["indicators"].any(-1).all()
    obs = model.env.reset()
    assert np.array_equal(*(model.predict(obs, deterministic=True)[0] for _ in range(2)))


@pytest.mark.parametrize("env", [{}, PAPER])
def test_reordering_tickers_only_reorders_the_weights(bars, env):
    model, tickers = trained(bars, env=env), sorted(set(bars["ticker"]))
    model.actor.selection.head.bias.data[0] = 0.5  # so that it buys
    envs = (gym.make("Portfolio-v0", data=bars, span="test", tickers=t, **env) for t in (tickers, tickers[::-1]))
    first, second = (backtest(model, env, classical=False).targets for env in envs)
    assert first.iloc[-1, :-1].std() > 1e-3
    np.testing.assert_allclose(first, second[first.columns], atol=1e-5)


def test_the_same_seed_gives_the_same_run(bars, model):
    same, other = (trained(bars, seed=seed).policy.parameters_to_vector() for seed in (0, 1))
    assert np.array_equal(model.policy.parameters_to_vector(), same) and not np.array_equal(same, other)


def test_save_load_and_go_on(bars, tmp_path):
    model = trained(bars, ent_coef="auto", tensorboard_log=str(tmp_path), env={"episode_length": 30})
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    model.policy.save(tmp_path / "policy")
    obs = model.env.reset()
    for loaded in (SCMDPSAC.load(tmp_path / "model"), type(model.policy).load(tmp_path / "policy")):
        assert np.array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])
    loaded = SCMDPSAC.load(tmp_path / "model", model.env)
    loaded.load_replay_buffer(tmp_path / "replay")
    assert loaded.learner_optimizer.state and loaded.log_ent_coef == model.log_ent_coef
    assert loaded.learn(40, reset_num_timesteps=False).replay_buffer.size() == 200
    assert any(b"train/stnr_kl" in path.read_bytes() for path in tmp_path.rglob("events.*"))


def test_replay_gives_back_what_sb3s_own_buffer_does(bars):
    settings = {"steps": 96, "env": {"episode_length": 10}}
    ours = trained(bars, credit="portfolio", relative=False, reward_scale=1, **settings).replay_buffer.sample(64)
    theirs = trained(bars, replay_buffer_class=DictReplayBuffer, **settings).replay_buffer
    for i, action in enumerate(ours.actions.numpy()):
        place = tuple(np.argwhere((theirs.actions == action).all(-1))[0])
        assert ours.rewards[i] == pytest.approx(theirs.rewards[place], abs=1e-7) and not ours.dones[i]
        for key in theirs.observations:
            assert np.array_equal(ours.observations[key][i], theirs.observations[key][place])
            assert np.array_equal(ours.next_observations[key][i], theirs.next_observations[key][place])


def test_asset_rewards_average_to_the_gain_over_equal_weights(prices):
    day, before, after, _, rewards, _ = trained(prices, 96).replay_buffer.columns(slice(96))
    plain = trained(prices, 96, credit="portfolio", relative=False).replay_buffer.table[:96, -2]
    returns = prices.pct_change().mean(axis=1)
    aversion = 0.5 / 252**0.5 / returns.rolling(252, min_periods=21).std().shift()
    passive = 100 * (returns - aversion / 2 * returns**2).to_numpy()[day[:, 0].long() + 1]

    # An order fills at the next close, so a step is credited with the day after, in place of its own.
    def gain_over_equal_weights(account, day):
        return 100 * ((account[:, :-1].numpy() - 1 / 6) * prices.pct_change().to_numpy()[day + 1]).sum(1)

    day = day[:, 0].long().numpy()
    shift = gain_over_equal_weights(after, day + 1) - gain_over_equal_weights(before, day)
    assert rewards.mean(1).numpy() == pytest.approx(plain.numpy() - passive + shift, abs=1e-4)


def test_replay_is_small():
    buffer = trained(synthetic_prices(assets=86, days=300), 4, buffer_size=1000).replay_buffer
    assert len(pickle.dumps(buffer)) / 1000 < 1500


def test_the_expert_buys_the_best_stock_on_training_days_and_stays(prices):
    model = trained(prices, 600, expert=True, buffer_size=500, learning_starts=1000)
    buffer, span = model.replay_buffer, model.env.env.spans.train
    day, _, _, action, *_ = buffer.table[: buffer.protected].split(buffer.widths, 1)
    day = day[:, 0].long().numpy()
    assert buffer.full and set(day) == set(span[:-2])
    # Close-only prices fill at the next close, so the gain is that of the day after.
    best = prices.pct_change().to_numpy()[day + 2].argmax(1)
    assert np.array_equal(action[:, :6].argmax(1), best)
    same_close = make_vec_env("Portfolio-v0", data=prices, **PAPER).simulator
    assert np.array_equal(expert_picks(same_close, day), prices.pct_change().to_numpy()[day + 1].argmax(1))
    with pytest.raises(UserError, match="training span"):
        trained(prices, env={"span": "test"}, expert=True)


@pytest.mark.parametrize(("switch", "gone"), [("non_stationary", "ns"), ("stationary", "stnr")])
def test_an_ablation_passes_the_raw_input(prices, switch, gone):
    model = trained(prices, env=PAPER, credit="portfolio", policy_kwargs={switch: False})
    inputs, learners = model.sample(4).inputs, model.policy.features_extractor
    raw, start = (inputs.tech, 0) if gone == "ns" else (inputs.risk, 8)
    assert getattr(learners, gone) is None
    assert th.equal(learners.encode(inputs)[..., start : start + raw.shape[-1]], raw)


def test_the_extractor_serves_other_algorithms(prices):
    policy_kwargs = {"features_extractor_class": StateLearners}
    model = PPO(
        "MultiInputPolicy", make_vec_env("Portfolio-v0", 2, data=prices), n_steps=32, policy_kwargs=policy_kwargs
    )
    assert model.learn(64).predict(model.env.reset())[0].shape == (2, 8)


def test_with_share_actions_the_expert_sells_only_what_it_bought(prices):
    buffer = trained(prices, 1, PAPER, n_envs=1, expert=True).replay_buffer
    action = buffer.table[: buffer.protected].split(buffer.widths, 1)[3].numpy()
    picks = np.eye(6)[action.argmax(1)]
    assert np.array_equal(action[0], picks[0]) and ((action == 1).sum(1) == 1).all()
    assert np.array_equal(action[1:] == -1, (picks[:-1] > picks[1:]) | ((action[:-1] == -1) & (action[1:] == -1)))


def paper_model(prices, **settings):
    env = make_vec_env("Portfolio-v0", data=prices, **PAPER)
    return SCMDPSAC("PaperPolicy", env, seed=0, learning_starts=0, policy_kwargs={"net_arch": [32]}, **settings)


def test_the_papers_policy_is_sb3s_networks_on_the_concatenated_state(prices):
    model = paper_model(prices).learn(10)
    assert type(model.actor.net) is Actor and type(model.critic.net) is ContinuousCritic
    assert model.target_entropy == -6

    observation, _ = model.policy.obs_to_tensor(model.env.reset())
    learners = model.policy.features_extractor
    assert th.equal(learners.prepare(observation).tech, observation["indicators"])  # not centred
    action = model.policy(observation, deterministic=True)
    assert th.equal(action, model.actor.net(learners(observation), deterministic=True))

    model.policy.zero_grad()
    batch = model.sample(8)
    assert reached(model, model.critic_loss(batch, model.policy.encode(batch.inputs))) == {
        "critic",
        "ns.prior",
        "stnr.prior",
    }


def test_the_papers_targets_read_a_slow_copy_of_the_learners(prices):
    model = paper_model(prices, tau=0.25).learn(10)
    live = model.policy.features_extractor.stnr.prior.net[0].weight
    target = model.policy.extractor_target.stnr.prior.net[0].weight
    before = target.clone()
    model.train(1)
    assert th.allclose(target, 0.75 * before + 0.25 * live) and not th.allclose(target, live)

    inputs = model.sample(4).next_inputs
    state = model.policy.encode(inputs)
    assert not th.allclose(model.policy.target_state(inputs, state), state)


def test_the_paper_preset_trades_and_tells_assets_apart(prices, tmp_path):
    hyperparams = {"train_freq": 20, "buffer_size": 1000}
    settings = {"n_timesteps": 20, "env_kwargs": {"data": prices}, "hyperparams": hyperparams}
    run = train("scmdp_sac", "Portfolio-v0", preset="paper", seed=0, folder=tmp_path, **settings)
    result = backtest_runs(run, classical=False)
    assert len(result.trades) > 20 and result.weights.iloc[-1, :-1].std() > 0.05


def test_values_beyond_what_the_rewards_allow_stop_the_run_while_still_finite(prices):
    model = trained(prices, 200, learning_rate=1e-4)
    limit = model.value_limit()
    largest_reward = model.replay_buffer.columns(slice(200)).rewards.abs().max().item()
    assert 0.5 * largest_reward < limit * (1 - model.gamma) < largest_reward + 1
    model.train(100)

    for critic in (model.critic, model.critic_target):
        critic.position.b2.data[..., 0] += 5 * limit
    with pytest.raises(UserError, match=r"diverged by step 200: its critics give values of about .* allow at most"):
        model.train(100)
    assert model._losses["critic_loss"].isfinite()


def test_the_code_in_the_manual_runs():
    manual = (Path(__file__).parents[1] / "docs" / "algorithms.md").read_text(encoding="utf-8")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(code.replace("16_000", "160"), names)
    assert isinstance(names["model"].policy.features_extractor, names["OneLayer"])


def test_inputs_that_are_looked_up_are_those_that_are_worked_out(bars):
    env = make_vec_env("Portfolio-v0", 4, 0, data=bars)
    model = SCMDPSAC("MultiInputPolicy", env, learning_rate=0.02, seed=0)
    start_from_prior(model)
    model.learn(400)
    th.manual_seed(0)
    looked_up = model.sample(64)
    model._input_table = None
    th.manual_seed(0)
    worked_out = model.sample(64)
    for day in ("inputs", "next_inputs"):
        th.testing.assert_close(*(model.policy.encode(getattr(batch, day)) for batch in (looked_up, worked_out)))
    th.testing.assert_close(looked_up[2:], worked_out[2:])


@pytest.mark.parametrize("cls", [SCMDPSAC, Hindsight])
def test_a_backtest_acts_as_predict_does(cls, bars):
    model = cls("MultiInputPolicy", make_vec_env("Portfolio-v0", 4, 0, data=bars), learning_rate=0.02, seed=0).learn(
        400
    )
    track = backtest(model, make_vec_env("Portfolio-v0", data=bars, span="test"), baselines="none").agent
    states = track.states(np.arange(len(track.days)))
    actions, _ = model.predict(track.simulator.observe(states), deterministic=True)
    assert actions[:, :-2].std() > 1e-3
    np.testing.assert_allclose(track.targets, track.simulator.targets(states, actions), atol=1e-6)


def test_the_entropy_bonus_fades_if_it_is_asked_to(prices):
    def halfway(fade_entropy):
        model = SCMDPSAC("MultiInputPolicy", make_vec_env("Portfolio-v0", data=prices), fade_entropy=fade_entropy)
        model._update_current_progress_remaining(50, 100)
        return model.alpha.item()

    assert (halfway(True), halfway(False)) == pytest.approx((0.025, 0.05))


@pytest.mark.parametrize("whole_market", [True, False])
def test_the_default_scores_cannot_feed_on_their_own_holdings(prices, whole_market):
    env = make_vec_env("Portfolio-v0", data=prices)
    model = SCMDPSAC("MultiInputPolicy", env, policy_kwargs={"whole_market": whole_market}, seed=0)
    for weights in model.policy.actor.parameters():
        th.nn.init.normal_(weights, std=0.3)
    observation = env.reset()
    all_in_one = np.eye(7, dtype=np.float32)
    first, second = (model.predict(observation | {"account": all_in_one[[i]]}, deterministic=True)[0] for i in (0, 1))
    assert np.array_equal(first, second) == whole_market
