"""What an SB3 user types works for every algorithm, or is refused by name."""

from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common import env_util
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from sb3_semioffline import UserError, backtest, make_vec_env, synthetic_prices
from sb3_semioffline.baselines import BCQSAC, CQLSAC, Imitation, OfflineSAC
from sb3_semioffline.common.market_buffer import MarketReplayBuffer
from sb3_semioffline.common.seen import last_seen
from sb3_semioffline.common.trust import set_trust
from sb3_semioffline.dqn import KaimingDQN
from sb3_semioffline.hindsight import Hindsight
from sb3_semioffline.scmdp import SCMDPSAC, AssetExtractor, StateLearners


class Case(NamedTuple):
    cls: type
    steps: int
    settings: dict
    policy: str = "MultiInputPolicy"
    env_id: str = "Portfolio-v0"

    def make(self, env, **settings):
        return self.cls(self.policy, env, **{"seed": 0, "learning_rate": 0.01} | self.settings | settings)


SMALL = {"buffer_size": 1500, "batch_size": 8}
ONLINE = SMALL | {"learning_starts": 4}
SHARED = {
    "scmdp": Case(SCMDPSAC, 16, ONLINE),
    "hindsight": Case(Hindsight, 48, {"batch_size": 4, "horizon": 4}),
    "offline": Case(OfflineSAC, 4, SMALL),
    "bcq": Case(BCQSAC, 4, SMALL),
    "cql": Case(CQLSAC, 4, SMALL),
    "imitation": Case(Imitation, 24, {"batch_size": 8}),
}
PAPER = {f"paper_{name}": SHARED[name]._replace(policy="PaperPolicy") for name in ("scmdp", "offline", "bcq", "cql")}
CASES = SHARED | PAPER | {"dqn": Case(KaimingDQN, 40, ONLINE, "MlpPolicy", "Trading-v0")}
HAVE_EXPERT = {name: case for name, case in SHARED.items() if name != "scmdp"} | {
    "expert": Case(SCMDPSAC, 16, ONLINE | {"expert": True, "credit": "portfolio", "relative": False})
}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


class Flat(BaseFeaturesExtractor):
    """An ordinary extractor, with layers that depend on the training mode."""

    def __init__(self, observation_space, size):
        super().__init__(observation_space, size)
        self.own = nn.Sequential(nn.Linear(get_flattened_obs_dim(observation_space), size), nn.Dropout(0.2))

    def forward(self, observations):
        parts = (
            [observations[key] for key in sorted(observations)] if isinstance(observations, dict) else [observations]
        )
        return self.own(th.cat([part.flatten(1) for part in parts], 1))


class EachAsset(AssetExtractor):
    def __init__(self, observation_space, size=5):
        super().__init__(observation_space, asset_dim=size)
        self.own = nn.Linear(self.n_indicators, size)

    def describe(self, inputs):
        return self.own(inputs.tech).tanh()


def optimizers(model):
    names = [name for name in model._get_torch_save_params()[0] if name.endswith("optimizer") and "ent_" not in name]
    return [state["param_groups"] for name, state in model.get_parameters().items() if name in names]


def own_weights(model):
    """Those of the extractors above. A target network's are left out."""
    weights = model.policy.state_dict()
    return [weights[name].clone() for name in weights if ".own." in name and "target" not in name]


def act(model, observation):
    return model.predict(observation, deterministic=True)[0]


@pytest.mark.parametrize("optimizer_class", [th.optim.SGD, th.optim.RMSprop])
@each(CASES)
def test_sb3s_settings_are_used_and_saved(case, optimizer_class, prices, tmp_path):
    env = env_util.make_vec_env(partial(gym.make, case.env_id), 2, env_kwargs={"data": prices})
    policy_kwargs = {
        "net_arch": [13, 11],
        "activation_fn": nn.Tanh,
        "features_extractor_class": Flat,
        "features_extractor_kwargs": {"size": 7},
        "optimizer_class": optimizer_class,
        "optimizer_kwargs": {"momentum": 0.25},
    }
    model = case.make(env, policy_kwargs=policy_kwargs, learning_rate=1e-3)
    before = own_weights(model)
    model.learn(case.steps)

    assert before[0].shape[0] == 7 and not th.equal(before[0], own_weights(model)[0])
    assert any(weights.shape == (11, 13) for weights in model.policy.parameters())
    layers = {type(layer) for layer in model.policy.modules()}
    assert nn.Tanh in layers and not layers & {nn.ReLU, nn.SiLU}
    groups = [group for groups in optimizers(model) for group in groups]
    assert {(group["momentum"], "nesterov" in group) for group in groups} == {(0.25, optimizer_class is th.optim.SGD)}

    observation = env.reset()
    set_trust(model.policy, 0.5)
    action = act(model, observation)
    called = model.policy(model.policy.obs_to_tensor(observation)[0], deterministic=True)
    np.testing.assert_allclose(called.detach(), action, atol=1e-6)

    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    for loaded in (case.cls.load(tmp_path / "model"), type(model.policy).load(tmp_path / "policy")):
        assert np.array_equal(act(loaded, observation), action)

    loaded = case.cls.load(tmp_path / "model", env, learning_rate=0.002)
    if hasattr(model, "replay_buffer"):
        model.save_replay_buffer(tmp_path / "replay")
        loaded.load_replay_buffer(tmp_path / "replay")
        if case.cls is KaimingDQN:  # as with SB3's own DQN, only `learn` sets up a logger
            loaded.set_logger(Logger(None, []))
        loaded.train(2, batch_size=8)
        assert loaded._n_updates == model._n_updates + 2
    loaded.learn(case.steps, reset_num_timesteps=False)
    assert optimizers(loaded)[0][0]["lr"] == 0.002
    assert not th.equal(own_weights(loaded)[0], own_weights(model)[0])


@pytest.mark.filterwarnings("ignore:the replay buffer does not fit")
@pytest.mark.parametrize(("n_assets", "env_kwargs"), [(3, {}), (20, {"covariance": "full"})])
@each(SHARED)
def test_a_loaded_model_takes_another_universe(case, n_assets, env_kwargs, prices, tmp_path):
    model = case.make(make_vec_env("Portfolio-v0", data=prices, **env_kwargs)).learn(case.steps)
    model.save(tmp_path / "model")
    other = partial(gym.make, "Portfolio-v0", data=synthetic_prices(assets=n_assets, days=400, seed=1), **env_kwargs)
    observation, _ = other().reset(seed=0)

    bare = case.cls.load(tmp_path / "model")
    action = act(bare, observation)
    assert action.shape == (n_assets + 2,) and action.std() > 0
    assert backtest(bare, other(span="test"), classical=False).targets.shape[1] == n_assets + 1

    model.set_env(other())
    for moved in (model, case.cls.load(tmp_path / "model", env=DummyVecEnv([other] * 2))):
        assert np.array_equal(act(moved, observation), action)
        weights = moved.policy.parameters_to_vector()
        assert not np.array_equal(moved.learn(case.steps).policy.parameters_to_vector(), weights)


@each(SHARED | PAPER)
def test_an_asset_extractor_learns(case, prices):
    model = case.make(make_vec_env("Portfolio-v0", data=prices), policy_kwargs={"features_extractor_class": EachAsset})
    before = own_weights(model)
    assert not th.equal(before[0], own_weights(model.learn(case.steps))[0])
    assert model.policy.fits_any_universe == (case.policy != "PaperPolicy")


def test_a_model_that_is_tied_to_its_assets_refuses_others(prices):
    env = make_vec_env("Portfolio-v0", data=prices)
    fewer = make_vec_env("Portfolio-v0", data=prices.iloc[:, :3])
    flat = {"features_extractor_class": Flat, "features_extractor_kwargs": {"size": 2}}
    for model in (SCMDPSAC("PaperPolicy", env), Hindsight("MultiInputPolicy", env, policy_kwargs=flat)):
        with pytest.raises(UserError, match="tied to the 6 assets"):
            model.predict(fewer.reset())
        with pytest.raises(UserError, match="tied to the 6 assets"):
            model.set_env(fewer)


@each(SHARED)
def test_a_saved_model_remembers_its_training_days(case, prices, tmp_path):
    env = make_vec_env("Portfolio-v0", data=prices)
    case.make(env).learn(case.steps).save(tmp_path / "model")
    assert last_seen(case.cls.load(tmp_path / "model")) == f"{env.env.market.dates[env.env.days[-1]]:%Y-%m-%d}"


def test_rates_given_to_load_reach_the_optimisers(prices, tmp_path):
    env = make_vec_env("Portfolio-v0", data=prices)
    SHARED["scmdp"].make(env).learn(8).save(tmp_path / "model")
    model = SCMDPSAC.load(tmp_path / "model", env, learning_rate=0.1, ns_learning_rate=0.2, stnr_learning_rate=0.3)
    assert [group["lr"] for groups in optimizers(model) for group in groups] == [0.1, 0.1, 0.2, 0.3]


def test_a_loaded_buffer_takes_the_models_reward_settings(prices, tmp_path):
    def filled(data=prices, test_start=None, **settings):
        env = make_vec_env("Portfolio-v0", 2, data=data, test_start=test_start)
        return SCMDPSAC("MultiInputPolicy", env, seed=0, **settings).learn(60)

    filled().save_replay_buffer(tmp_path / "replay")
    model = filled(relative=False, reward_scale=7)
    expected = model.replay_buffer.columns(slice(60)).rewards
    model.load_replay_buffer(tmp_path / "replay")
    np.testing.assert_allclose(model.replay_buffer.columns(slice(60)).rewards, expected, atol=1e-6)

    model = filled(credit="portfolio")
    with pytest.raises(UserError, match="credit='asset'"):
        model.load_replay_buffer(tmp_path / "replay")
    assert not model.replay_buffer.per_asset
    with pytest.raises(UserError, match="on days after this env's"):
        filled(test_start=prices.index[150]).load_replay_buffer(tmp_path / "replay")
    with pytest.raises(UserError, match="another market"):
        filled(synthetic_prices(assets=6, days=700, seed=1)).load_replay_buffer(tmp_path / "replay")


def test_the_users_buffer_settings_and_noise_are_honoured(prices):
    def trained(**settings):
        env = make_vec_env("Portfolio-v0", data=prices, episode_length=5)
        return SCMDPSAC("MultiInputPolicy", env, seed=0, **settings).learn(20)

    buffer = trained(replay_buffer_kwargs={"handle_timeout_termination": False}).replay_buffer
    assert buffer.columns(slice(20)).terminated.sum() == 4
    buffer = trained(action_noise=NormalActionNoise(np.full(8, 9.0), np.zeros(8))).replay_buffer
    assert (buffer.columns(slice(20)).action == 1).all()
    model = trained(replay_buffer_class=DictReplayBuffer, reward_scale=3)
    assert np.isin(model.sample(16).reward, 3 * model.replay_buffer.rewards[:20]).all()


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (SCMDPSAC, {"replay_buffer_class": DictReplayBuffer, "credit": "asset"}, "credit='asset' cannot"),
        (SCMDPSAC, {"replay_buffer_class": DictReplayBuffer, "relative": True}, "relative=True cannot"),
        (SCMDPSAC, {"replay_buffer_kwargs": {"per_asset": False}}, "give the model credit="),
        (SCMDPSAC, {"policy": "PaperPolicy", "credit": "asset"}, "needs credit='portfolio'"),
        (SCMDPSAC, {"credit": "stock"}, "choose from: asset, portfolio"),
        (SCMDPSAC, {"mask_ratio": 2}, "mask_ratio must be a number of at most 1"),
        (SCMDPSAC, {"policy_kwargs": {"features_extractor_class": EachAsset, "stationary": False}}, "stationary is"),
        (SCMDPSAC, {"policy_kwargs": {"net_arch": {"pi": [4], "vf": [4]}}}, "pi and qf"),
        (CQLSAC, {"action_noise": NormalActionNoise(np.zeros(8), np.ones(8))}, "action_noise"),
        (BCQSAC, {"beta": 0.1}, "no use for beta"),
        (OfflineSAC, {"policy_kwargs": {"features_extractor_class": StateLearners}}, "cannot train state learners"),
        (Hindsight, {"horizon": 1}, "horizon must be a number of at least 2"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(prices, cls, settings, message):
    with pytest.raises(UserError, match=message):
        cls(**{"policy": "MultiInputPolicy", "env": make_vec_env("Portfolio-v0", data=prices)} | settings).learn(1)


@each(HAVE_EXPERT)
def test_learners_that_read_the_market_refuse_wrappers_and_mixed_envs(case, prices):
    make = partial(gym.make, "Portfolio-v0", data=prices)
    with pytest.raises(UserError, match="cannot honour TransformReward"):
        case.make(gym.wrappers.TransformReward(make(), abs)).learn(case.steps)
    with pytest.raises(UserError, match="envs of this VecEnv differ"):
        case.make(DummyVecEnv([make, partial(make, commission=0.01)])).learn(case.steps)


class Halved(gym.Wrapper):
    """Changes one part of the observation, from the second step on, without being an ``ObservationWrapper``."""

    def __init__(self, env, key):
        super().__init__(env)
        self.key = key
        self.last = None

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.last = observation[self.key] / 2
        return observation | {self.key: self.last}, *rest


@pytest.mark.parametrize("key", ["indicators", "factors", "account"])
def test_changed_observations_are_replayed_as_seen_or_refused(prices, key):
    env = Halved(gym.make("Portfolio-v0", data=prices), key)
    with pytest.warns(UserWarning, match="credit='portfolio' and relative=False"):
        model = SHARED["scmdp"].make(env).learn(8)
    assert np.array_equal(model.replay_buffer.next_observations[key][7, 0], env.last)

    with pytest.raises(UserError, match="cannot honour Halved"):
        SHARED["scmdp"].make(env, replay_buffer_class=MarketReplayBuffer).learn(8)
    insisting = SHARED["scmdp"].make(env, replay_buffer_class=MarketReplayBuffer, relative=False)
    if key == "account":
        assert np.array_equal(insisting.learn(8).replay_buffer.columns(slice(8)).next_account[7], env.last)
    else:
        with pytest.raises(UserError, match=f"Halved changed the {key}"):
            insisting.learn(8)


def test_vec_normalize_gets_sb3s_buffer(prices):
    env = VecNormalize(make_vec_env("Portfolio-v0", 2, data=prices))
    model = SHARED["scmdp"].make(env, credit="portfolio", relative=False).learn(16)
    assert type(model.replay_buffer) is DictReplayBuffer and model.sample(8).reward.abs().max() <= env.clip_reward


def test_action_and_reward_wrappers_are_honoured(prices):
    env = gym.make("Portfolio-v0", data=prices, covariance="full")
    env = gym.wrappers.TransformAction(env, lambda action: -np.ones_like(action), None)  # it never leaves cash
    env = gym.wrappers.TransformReward(env, lambda reward: reward + 0.25)
    stored = SHARED["scmdp"].make(env, relative=False).learn(8).replay_buffer.columns(slice(8))
    assert stored.action.std() > 0.3 and (stored.next_account[:, -1] == 1).all()
    np.testing.assert_allclose(stored.rewards, 25, rtol=1e-6)


def test_settings_that_could_do_nothing_are_named(prices, tmp_path):
    from stable_baselines3.common.callbacks import CheckpointCallback
    from stable_baselines3.common.vec_env import VecFrameStack

    env = make_vec_env("Portfolio-v0", data=prices)
    with pytest.raises(UserError, match="leave out frame_stack"):
        SCMDPSAC("MultiInputPolicy", VecFrameStack(env, 2))
    with pytest.raises(UserError, match="unknown policy 'MlpPolicy'; choose from: MultiInputPolicy"):
        SCMDPSAC("MlpPolicy", env)
    with pytest.warns(UserWarning, match="beta will have no effect"):
        SCMDPSAC("MultiInputPolicy", env, beta=5, policy_kwargs={"non_stationary": False, "stationary": False})
    with pytest.warns(UserWarning, match="qf will have no effect"):
        Hindsight("MultiInputPolicy", env, policy_kwargs={"net_arch": {"pi": [4], "qf": [4]}})
    with pytest.warns(UserWarning, match="save_freq counts updates here, and there are 2"):
        Hindsight("MultiInputPolicy", env).learn(1024, [CheckpointCallback(1000, tmp_path)])


def test_rewards_are_percentages_whatever_the_envs_own_scale(prices):
    def stored_rewards(scale):
        env = make_vec_env("Portfolio-v0", seed=0, data=prices, reward_scale=scale)
        buffer = SCMDPSAC("MultiInputPolicy", env, seed=0).learn(20).replay_buffer
        return buffer.columns(slice(20)).rewards

    assert th.allclose(stored_rewards(100), stored_rewards(1), atol=1e-4) and stored_rewards(1).abs().max() > 0.1
