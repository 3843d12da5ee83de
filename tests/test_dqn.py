import math
from functools import partial

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_semioffline import KaimingDQN, UserError, make_vec_env, train
from sb3_semioffline.dqn import KaimingPolicy, PrioritizedReplayBuffer, RowCNN
from sb3_semioffline.dqn.policies import QuickDropout
from sb3_semioffline.zoo.config import make_config
from sb3_semioffline.zoo.play import play


def make(n_envs=4, policy="MlpPolicy", observation="full", **settings):
    env = make_vec_env("FlappyBird-v0", n_envs, observation=observation, crash_penalty=1)
    return KaimingDQN(policy, env, **{"buffer_size": 1000, "train_freq": 1, "seed": 0, "device": "cpu"} | settings)


def make_buffer(size, n_envs, **settings):
    space = spaces.Box(0, 1000, (1,))
    return PrioritizedReplayBuffer(size, space, spaces.Discrete(2), "cpu", n_envs=n_envs, **settings)


@pytest.mark.parametrize(("kaiming", "variance"), [(True, 2 / 256), (False, 1 / (3 * 256))])
def test_the_weights_variance(kaiming, variance):
    network = make(policy_kwargs={"net_arch": [256, 256], "kaiming": kaiming}).q_net.q_net
    assert [type(layer) for layer in network] == [nn.Linear, nn.ReLU, QuickDropout] * 2 + [nn.Linear]
    assert network[3].weight.var().item() == pytest.approx(variance, rel=0.03)
    assert bool(network[3].bias.any()) != kaiming


@pytest.mark.parametrize("prioritized", [False, True])
def test_dropout_is_on_in_updates_alone(prioritized):
    model, seen = make(learning_starts=8, batch_size=16, prioritized_replay=prioritized), set()
    for name in ("q_net", "q_net_target"):
        getattr(model, name).q_net[2].register_forward_hook(
            lambda _, x, y, name=name: seen.add((name, len(y), not th.equal(x[0], y)))
        )
    model.learn(80)
    assert seen == {("q_net", 4, False), ("q_net", 16, True), ("q_net_target", 16, False)}


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_of_each_unit_independently_and_keeps_the_mean(share):
    th.manual_seed(0)
    units = th.ones(40_001, 7, requires_grad=True)  # Their number is no multiple of 4
    after = QuickDropout(share)(units)
    dropped = (after == 0).numpy()
    assert dropped.mean(axis=0) == pytest.approx([share] * 7, abs=0.01)
    assert np.corrcoef(dropped.T) == pytest.approx(np.eye(7), abs=0.02)
    assert after.unique().tolist() == pytest.approx([0, 1 / (1 - share)], rel=1e-3)
    after.sum().backward()
    assert th.equal(units.grad, after)


def test_epsilon_follows_the_papers_curve_across_a_reload(tmp_path):
    model = make(learning_starts=10_000, exploration_initial_eps=0.99, exploration_final_eps=0.01).learn(500)
    assert model.exploration_rate == pytest.approx(0.01 + 0.98 * math.exp(-0.5))
    model.save(tmp_path / "model")
    model = KaimingDQN.load(tmp_path / "model", model.env).learn(1500, reset_num_timesteps=False)
    assert model.exploration_rate == pytest.approx(0.01 + 0.98 * math.exp(-2))


@pytest.mark.parametrize(("weights", "share_of_flaps"), [(None, 0.5), ([15, 1], 1 / 16), ([1, 3], 0.75)])
def test_random_actions_follow_their_weights_across_a_reload(weights, share_of_flaps, tmp_path):
    make(exploration_weights=weights).save(tmp_path / "model")
    model = KaimingDQN.load(tmp_path / "model")
    model.exploration_rate = 1
    actions, _ = model.predict(np.zeros((20_000, 9), np.float32))
    assert actions.mean() == pytest.approx(share_of_flaps, abs=0.015)


@pytest.mark.parametrize("weights", [[], [1, 1, 1], [0, 0], [2, -1]])
def test_weights_that_do_not_fit_the_actions_are_refused(weights):
    with pytest.raises(UserError, match="exploration_weights"):
        make(exploration_weights=weights)


def test_the_linear_schedule_is_still_there():
    model = make(learning_starts=10_000, exploration_decay_steps=None, exploration_fraction=2).learn(100)
    assert model.exploration_rate == pytest.approx((1 + 0.05) / 2)


@pytest.mark.parametrize("random_warm_up", [False, True])
def test_without_a_random_warm_up_acting_is_epsilon_greedy_from_the_first_step(random_warm_up):
    epsilon = {"exploration_initial_eps": 0.8, "exploration_final_eps": 0, "exploration_decay_steps": 2000}
    model = make(2000, buffer_size=6000, learning_starts=50_000, random_warm_up=random_warm_up, **epsilon)
    buffer = model.learn(6000).replay_buffer
    for step in range(3):
        greedy = model.predict(buffer.observations[step], deterministic=True)[0]
        explored = 1 if random_warm_up else 0.8 * math.exp(-step)
        # Half of the random actions are the greedy one.
        assert np.mean(buffer.actions[step, :, 0] != greedy) == pytest.approx(explored / 2, abs=0.035)


@pytest.mark.parametrize("env", ["FlappyBird-v0", "Trading-v0"])
def test_the_paper_preset_has_no_random_warm_up(env):
    assert make_config("dqn", env, preset="paper").hyperparams["random_warm_up"] is False


def test_each_env_explores_for_itself():
    model, observations = make(), np.ones((4000, 9), np.float32)
    model.exploration_rate = 0.4
    greedy = model.predict(observations, deterministic=True)[0]
    assert len(set(greedy)) == 1
    assert np.mean(model.predict(observations)[0] != greedy) == pytest.approx(0.2, abs=0.025)
    assert model.predict(observations[0])[0].shape == ()


def test_transitions_are_drawn_by_priority_and_weighted_against_it():
    np.random.seed(0)
    buffer = make_buffer(400, 50, alpha=0.5, n_steps=1)
    for _ in range(3):
        buffer.add(np.zeros((50, 1)), np.zeros((50, 1)), *np.zeros((3, 50)), [{}] * 50)
    buffer.set_errors(np.array([7, 140]), np.array([52.0**2, 100.0**2]))
    indices, weights = buffer.draw(30_000, beta=1)
    assert set(indices) == set(range(150))
    assert (np.mean(indices == 7), np.mean(indices == 140)) == pytest.approx((52 / 300, 1 / 3), abs=0.01)
    assert weights[indices == 140] == pytest.approx(0.01, rel=1e-3)
    buffer.add(np.zeros((50, 1)), np.zeros((50, 1)), *np.zeros((3, 50)), [{}] * 50)
    assert np.mean(buffer.draw(5000, beta=1)[0] >= 150) == pytest.approx(5000 / 5300, abs=0.015)


def test_n_step_transitions_match_sb3s():
    rng, buffer = np.random.default_rng(0), make_buffer(60, 3, n_steps=4, gamma=0.9)
    for step in range(27):  # The ring wraps
        names, dones = 3 * step + np.arange(3.0)[:, None], rng.random(3) < 0.2
        infos = [{"TimeLimit.truncated": done and rng.random() < 0.5} for done in dones]
        buffer.add(names, names + 500, rng.integers(2, size=3), rng.normal(size=3), dones, infos)
    expected = buffer.sample(600)  # SB3's own uniform sampling
    indices = expected.observations.flatten().long().numpy() % 60
    for ours, theirs in zip(buffer.transitions(indices), expected, strict=True):
        th.testing.assert_close(ours, theirs)


def test_with_equal_priorities_the_update_is_sb3s(monkeypatch):
    settings = {"prioritized_replay": True, "priority_alpha": 0, "n_steps": 3, "learning_starts": 1000}
    ours, stock = (make(policy_kwargs={"dropout": 0}, **settings).learn(240) for _ in range(2))
    indices = np.arange(0, 240, 3)
    before = ours.replay_buffer.max_error
    monkeypatch.setattr(ours.replay_buffer, "draw", lambda *_: (indices, np.ones(80, np.float32)))
    monkeypatch.setattr(stock.replay_buffer, "sample", lambda *_, **__: ours.replay_buffer.transitions(indices))
    ours.train(5, 80)
    DQN.train(stock, 5, 80)
    th.testing.assert_close(ours.q_net.state_dict(), stock.q_net.state_dict())
    assert ours.replay_buffer.max_error > before


@pytest.mark.filterwarnings("error")
def test_a_prioritised_model_reloads_and_trains_on(tmp_path):
    model = make(prioritized_replay=True, n_steps=3, learning_starts=8).learn(40)
    model.save(tmp_path / "model")
    model = KaimingDQN.load(tmp_path / "model", model.env).learn(40, reset_num_timesteps=False)
    assert model.replay_buffer.n_steps == 3
    assert len(np.unique(model.replay_buffer.priorities)) > 10


@pytest.mark.filterwarnings("error")
def test_loading_can_change_and_checks_the_priority_settings(tmp_path):
    make(prioritized_replay=True, n_steps=3).save(tmp_path / "model")
    assert KaimingDQN.load(tmp_path / "model", priority_alpha=0.2).replay_buffer.alpha == 0.2
    uniform = KaimingDQN.load(tmp_path / "model", prioritized_replay=False).replay_buffer
    assert uniform.n_steps == 3 and not isinstance(uniform, PrioritizedReplayBuffer)
    with pytest.raises(UserError, match="alpha must be a number of at most 1"):
        KaimingDQN.load(tmp_path / "model", priority_alpha=2)


@pytest.mark.parametrize(
    ("saved_with", "priorities_kept"),
    [({"prioritized_replay": True}, True), ({"prioritized_replay": True, "priority_alpha": 1}, False), ({}, False)],
)
def test_a_prioritised_model_trains_on_any_saved_buffer(saved_with, priorities_kept, tmp_path):
    saved = make(learning_starts=8, buffer_size=100, **saved_with).learn(40)
    saved.save_replay_buffer(tmp_path / "buffer")
    model = make(prioritized_replay=True, learning_starts=0)
    model.load_replay_buffer(tmp_path / "buffer")
    buffer = model.replay_buffer
    assert np.array_equal(buffer.observations, saved.replay_buffer.observations)
    assert (buffer.alpha, np.count_nonzero(buffer.priorities)) == (0.6, 40)
    assert (len(np.unique(buffer.priorities.flat[:40])) > 1) == priorities_kept
    model.learn(20)
    assert np.count_nonzero(buffer.priorities) == 60


def test_a_uniform_model_stays_uniform_on_a_prioritised_buffer(tmp_path):
    make(prioritized_replay=True).learn(40).save_replay_buffer(tmp_path / "buffer")
    model = make(learning_starts=0)
    model.load_replay_buffer(tmp_path / "buffer")
    model.learn(20)
    assert len(np.unique(model.replay_buffer.priorities.flat[:60])) == 1


class OwnBuffer(PrioritizedReplayBuffer):
    def __init__(self, *args, note, **kwargs):
        super().__init__(*args, **kwargs)
        self.note = note


@pytest.mark.filterwarnings("error")
def test_a_buffer_class_is_honoured_or_refused_by_name(tmp_path):
    own = {"replay_buffer_class": OwnBuffer, "replay_buffer_kwargs": {"note": "mine"}}
    make(prioritized_replay=True, n_steps=2, **own).save(tmp_path / "model")
    buffer = KaimingDQN.load(tmp_path / "model").replay_buffer
    assert (buffer.note, buffer.n_steps) == ("mine", 2)
    with pytest.raises(UserError, match="prioritized_replay cannot use the replay_buffer_class ReplayBuffer"):
        make(prioritized_replay=True, replay_buffer_class=ReplayBuffer)


class FirstThree(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=3)

    def forward(self, observations):
        return observations[:, :3]


def test_sb3s_policy_settings_work_and_the_policy_acts_without_dropout_saved_or_not(tmp_path):
    policy_kwargs = {
        "net_arch": [7],
        "activation_fn": partial(nn.LeakyReLU, 0.3),
        "features_extractor_class": FirstThree,
        "optimizer_class": th.optim.RMSprop,
        "optimizer_kwargs": {"fused": True, "alpha": 0.9},
        "dropout": 0.5,
    }
    model = make(policy_kwargs=policy_kwargs, learning_starts=8).learn(40)
    model.policy.save(tmp_path / "policy")
    observations = th.randn(500, 9)
    acted = [policy(observations) for policy in (model.policy, KaimingPolicy.load(tmp_path / "policy", "cpu"))]
    greedy = model.predict(observations.numpy(), deterministic=True)[0].tolist()
    assert acted[0].tolist() == acted[1].tolist() == greedy
    linear, activation, dropout, _ = model.q_net.q_net
    assert (linear.weight.shape, activation.negative_slope, dropout.p) == ((7, 3), 0.3, 0.5)
    assert model.policy.optimizer.defaults["alpha"] == 0.9
    assert make(policy_kwargs={"optimizer_kwargs": {"fused": True}}).policy.optimizer.defaults["fused"]


@pytest.mark.parametrize(
    ("game", "shape", "near_miss_penalty"),
    [
        ({"stochastic": True}, (9,), 1),
        ({"observation": "distances"}, (8,), 0),
        ({"observation": "pixels"}, (1, 64, 64), 0),
    ],
)
def test_each_game_trains_with_its_own_config_and_is_validated_on_pipes_alone(game, shape, near_miss_penalty, tmp_path):
    quick = {"learning_starts": 256, "buffer_size": 1024, "validation": {"n_evaluations": 1, "n_envs": 2}}
    run = train("dqn", "FlappyBird-v0", seed=0, n_timesteps=512, env_kwargs=game, hyperparams=quick, folder=tmp_path)
    model = run.model()
    assert model.observation_space.shape == shape
    assert run.env_kwargs().get("near_miss_penalty", 0) == near_miss_penalty
    validation = run.env_kwargs() | run.config.validation["env_kwargs"]
    assert not any(value for name, value in validation.items() if name.endswith(("_penalty", "margin")))
    assert len(play(model, run.env_kwargs(), frame_stack=run.config.frame_stack, max_pipes=1, render=False)) == 1


def test_the_row_cnn_sees_a_scene_alike_at_any_height_but_not_at_any_distance():
    th.manual_seed(0)
    extractor = RowCNN(spaces.Box(0, 255, (2, 64, 48), np.uint8))
    scene = th.zeros(1, 2, 64, 48)
    scene[..., 24:30, 10:20] = th.rand(2, 6, 10)
    features = extractor(scene)
    assert th.allclose(extractor(scene.roll(5, dims=2)), features, atol=1e-4)
    assert not th.allclose(extractor(scene.roll(5, dims=3)), features, atol=1e-2)


@pytest.mark.parametrize("shape", [(9,), (1, 10, 64)])
def test_the_row_cnn_refuses_what_its_filters_do_not_fit(shape):
    with pytest.raises(UserError, match="images of at least kernel_size=20 rows"):
        RowCNN(spaces.Box(0, 255, shape, np.uint8))


def test_pixels_train():
    model = make(policy="CnnPolicy", observation="pixels", buffer_size=100, learning_starts=8, batch_size=4)
    model.set_logger(Logger(None, []))
    first_layer = model.q_net.features_extractor.cnn[0].weight
    before = first_layer.clone()
    model.learn(32)
    assert first_layer.isfinite().all() and not th.equal(first_layer, before)


@pytest.mark.parametrize(
    "settings", [{"exploration_decay_steps": 0}, {"priority_alpha": 2}, {"policy_kwargs": {"dropout": 1}}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(UserError, match="must be a number"):
        make(**settings)
