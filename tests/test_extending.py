"""Users' own algorithms, networks, wrappers and callbacks, in runs and on the command line."""

import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from helpers import held_out
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env as sb3_make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_semioffline import (
    SCMDPSAC,
    Hindsight,
    KeepBest,
    UserError,
    audit_run,
    backtest,
    backtest_runs,
    make_vec_env,
    orders_for,
    register_algorithm,
    resume,
    save_run,
    train,
)
from sb3_semioffline.zoo.config import make_config

MY_PARTS = """
from pathlib import Path
import gymnasium as gym
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback
from sb3_semioffline import register_algorithm

Path("imported").touch()

class Mine(A2C):
    def __init__(self, *args, own_setting: int = 1, **kwargs):
        super().__init__(*args, **kwargs)

class Negated(gym.ObservationWrapper):
    def observation(self, observation):
        return observation | {"indicators": -observation["indicators"]}

class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

class Note(BaseCallback):
    def __init__(self, name):
        super().__init__()
        Path(name).touch()

    def _on_step(self):
        return True

register_algorithm("mine", Mine)
"""


@pytest.fixture
def command(tmp_path):
    """The command line in a process of its own, where nothing has been imported."""
    (tmp_path / "my_parts.py").write_text(MY_PARTS)

    def call(*words):
        (tmp_path / "imported").unlink(missing_ok=True)
        program = "import sys; from sb3_semioffline.zoo.cli import main; sys.exit(main())"
        done = subprocess.run(
            [sys.executable, "-P", "-c", program, *map(str, words)], cwd=tmp_path, capture_output=True
        )
        return done.returncode, (done.stdout + done.stderr).decode(), (tmp_path / "imported").exists()

    return call


def test_what_the_user_types_is_imported_and_what_a_run_names_is_not(command, bars_file, tmp_path):
    (tmp_path / "held.csv").write_text("ticker,shares\ncash,1000\n")
    (tmp_path / "conf.yml").write_text(
        "default:\n  env_wrapper: [my_parts.Doubled, my_parts.Negated]\n  callback: {my_parts.Note: {name: called}}\n"
    )
    training = ["train", "--algo", "a2c", "--env", "Portfolio-v0", "--data", bars_file, "-n", 16]
    assert command(*training, "--conf-file", "conf.yml")[::2] == (0, True) and (tmp_path / "called").exists()
    run = "logs/a2c/Portfolio-v0_1"
    for words in (["orders", run, "--holdings", "held.csv"], [*training, "--conf-file", f"{run}/config.yml"]):
        code, text, imported = command(*words)
        assert code == 1 and "--gym-packages my_parts" in text and not imported
    assert command("orders", run, "--holdings", "held.csv", "--gym-packages", "my_parts")[0] == 0


def test_a_registered_algorithm_runs_in_a_sweeps_workers(command, bars_file, tmp_path):
    (tmp_path / "spec.yml").write_text(
        f"algos: [mine]\nenvs: [Portfolio-v0]\nn_timesteps: 16\nreports: false\nenv_kwargs: {{data: {bars_file}}}\n"
        "hyperparams: {own_setting: 3, env_wrapper: my_parts.Negated, validation: null}"
    )
    code, text, _ = command("sweep", "spec.yml", "--jobs", 1, "--gym-packages", "my_parts")
    assert code == 0 and "| mine" in text


def test_an_installed_package_adds_an_algorithm_by_its_entry_point(tmp_path):
    (tmp_path / "plugin.py").write_text("from sb3_semioffline import Hindsight\nclass Plugged(Hindsight): ...")
    (metadata := tmp_path / "plugin-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[sb3_semioffline.algorithms]\nplugged = plugin:Plugged\n")
    program = (
        "from sb3_semioffline.zoo.config import make_config; print(make_config('plugged', 'Nasdaq-v0').hyperparams)"
    )
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    assert b"'shrinkage': 0.0001" in subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": path}
    )


class Negated(gym.ObservationWrapper):
    def observation(self, observation):
        return observation | {"indicators": -observation["indicators"]}


def test_a_runs_wrappers_and_frames_hold_in_every_command(prices, tmp_path):
    hyperparams = {
        "env_wrapper": Negated,
        "frame_stack": 2,
        "n_envs": 2,
        "learning_rate": 0.02,
        "validation.n_evaluations": 1,
    }
    run = train(
        "a2c",
        "Portfolio-v0",
        seed=0,
        n_timesteps=40,
        folder=tmp_path,
        env_kwargs={"data": prices},
        hyperparams=hyperparams,
    )
    run = resume(run, 60)
    by_hand = VecFrameStack(sb3_make_vec_env(lambda: Negated(held_out(prices))), 2)
    expected = backtest(run.model(), by_hand, classical=False).agent
    track = backtest_runs(run, classical=False).agent
    assert np.array_equal(track.targets, expected.targets) and track.targets.std(0).max() > 1e-3
    holdings = dict(zip(prices.columns, track.account.shares[50], strict=True)) | {"cash": track.account.cash[50]}
    orders = orders_for(run, holdings, as_of=track.dates[50]).table["shares"]
    assert orders.to_numpy() == pytest.approx(track.orders[50], abs=1e-6)
    assert all(check.passed for check in audit_run(run))


def test_a_run_with_only_a_reward_wrapper_opens_without_it(prices, tmp_path):
    class Halved(gym.RewardWrapper):
        def reward(self, reward):
            return reward / 2

    settings = {"env_kwargs": {"data": prices}, "hyperparams": {"env_wrapper": Halved, "validation.n_evaluations": 1}}
    run = train("scmdp_sac", "Portfolio-v0", n_timesteps=16, folder=tmp_path, **settings)
    run.config_path.write_text(run.config_path.read_text().replace("test_extending", "elsewhere"))
    assert len(backtest_runs(run.path, classical=False).equity) == 140
    with pytest.raises(UserError, match="--gym-packages elsewhere"):
        resume(run.path, 64)
    with pytest.raises(UserError, match="cannot honour Halved"):
        train("hindsight", "Portfolio-v0", folder=tmp_path, **settings)


def test_variants_follow_the_envs_settings(tmp_path):
    (path := tmp_path / "conf.yml").write_text(
        "default: {gamma: 0.5, variants: [{when: {lot: 1}, gamma: 0.7, tau: 0.1}]}"
    )

    def resolved(**settings):
        hyperparams = make_config("scmdp_sac", "Nasdaq-v0", conf_file=path, **settings).hyperparams
        return hyperparams["gamma"], hyperparams["tau"]

    assert resolved() == (0.5, 0.05) and resolved(env_kwargs={"lot": 1}) == (0.7, 0.1)
    assert resolved(env_kwargs={"lot": 1}, hyperparams={"gamma": 0.9}) == (0.9, 0.1)


SETTINGS = {"activation_fn": th.nn.Tanh, "net_arch": [8], "optimizer_class": th.optim.RMSprop}
MODELS = {
    "scmdp_sac": lambda env: SCMDPSAC("MultiInputPolicy", env, lambda left: 0.01 * left, policy_kwargs=SETTINGS),
    "hindsight": lambda env: Hindsight("MultiInputPolicy", env, 0.02),
    "sac": lambda env: SAC("MultiInputPolicy", env, buffer_size=200, batch_size=8, train_freq=(1, "episode")),
    "td3": lambda env: TD3("MultiInputPolicy", env, buffer_size=200, batch_size=8, policy_kwargs=SETTINGS),
    "ppo": lambda env: PPO("MultiInputPolicy", VecFrameStack(env, 2), n_steps=64),
    "ppo_lstm": lambda env: RecurrentPPO("MultiInputLstmPolicy", env, n_steps=128, n_epochs=1),
}


@pytest.mark.parametrize("algo", MODELS)
def test_a_model_built_in_python_gives_orders_and_saves_as_a_run(algo, bars_file, tmp_path):
    settings = {"data": bars_file, "commission": 0.002}
    model = MODELS[algo](make_vec_env("Portfolio-v0", episode_length=20, **settings)).learn(120)
    run = save_run(model, tmp_path)
    assert run.path == tmp_path / algo / "Portfolio-v0_1"
    env = make_vec_env("Portfolio-v0", span="test", **settings)
    expected = backtest(model, VecFrameStack(env, 2) if algo == "ppo" else env, classical=False)
    assert backtest_runs(run, classical=False).equity.equals(expected.equity) and expected.comparison.difference != 0
    holdings = {"A000": 5, "cash": 1000}
    assert orders_for(model, holdings).table.equals(orders_for(run, holdings).table)
    assert orders_for(model, holdings, data=bars_file).table.equals(orders_for(run, holdings).table)


def test_what_a_run_cannot_hold_is_refused_by_name(prices, tmp_path):
    class Unnamed(Hindsight): ...

    env = make_vec_env("Portfolio-v0", data=prices)
    with pytest.raises(UserError, match="register_algorithm for Unnamed"):
        save_run(Unnamed("MultiInputPolicy", env), tmp_path)
    with pytest.raises(UserError, match="has VecNormalize"):
        save_run(PPO("MultiInputPolicy", VecNormalize(env)), tmp_path)
    with pytest.raises(UserError, match="a name of its own"):
        register_algorithm("ppo", Unnamed)
    assert not list(tmp_path.rglob("config.yml"))

    model = Hindsight("MultiInputPolicy", env)
    model.learn(1, KeepBest(make_vec_env("Portfolio-v0", data=prices, span="validation", test_start=prices.index[600])))
    assert backtest_runs(save_run(model, tmp_path), classical=False).agent.dates[0] == prices.index[600]


class Annealed(PPO):
    def train(self):
        self.ent_coef /= 2
        super().train()


def test_a_registered_config_lies_over_the_parents_and_a_resume_keeps_the_models_numbers(prices, tmp_path):
    register_algorithm("annealed", Annealed, config={"default": {"n_steps": 32, "n_envs": 2, "ent_coef": 0.8}})
    settings = {"seed": 0, "env_kwargs": {"data": prices}, "hyperparams": {"n_epochs": 1, "batch_size": 32}}
    run = train("annealed", "Portfolio-v0", n_timesteps=128, folder=tmp_path, **settings)
    assert run.config.hyperparams["n_steps"] == 32 and run.config.hyperparams["gamma"] == 0.9
    assert Annealed.load(run.checkpoint_path).ent_coef == 0.8 / 2**2
    resume(run, 192)
    assert Annealed.load(run.checkpoint_path).ent_coef == 0.8 / 2**3


def test_habits_from_sb3_and_rl_zoo_get_an_answer(prices, tmp_path):
    def start(**hyperparams):
        train("ppo", "Portfolio-v0", env_kwargs={"data": prices}, hyperparams=hyperparams, folder=tmp_path)

    with pytest.raises(UserError, match="keyed by env id or 'default', and has the key 'n_steps'"):
        register_algorithm("flat", Annealed, config={"n_steps": 64})
    with pytest.raises(UserError, match="a run cannot hold normalize"):
        start(normalize=True)
    with pytest.raises(UserError, match=r"unknown ppo hyperparameter 'framestack'.* frame_stack"):
        start(framestack=2)
    with pytest.raises(UserError, match="a class and its arguments are written"):
        start(**{"env_wrapper.k": 0.5})
    with pytest.raises(UserError, match=r"no env_kwargs\. SB3's own"):
        make_vec_env("Portfolio-v0", env_kwargs={"data": prices})


@pytest.mark.parametrize(
    ("row", "message"),
    [({"A001": 50}, "sum to 50"), ({"A001": -0.5}, "give A001 -0.5"), ({"A001": 0.5, "cash": 0.1}, "must sum to 1")],
)
def test_wrong_weights_are_named(prices, row, message):
    env = make_vec_env("Portfolio-v0", data=prices, span="test")
    with pytest.raises(UserError, match=message):
        backtest(pd.DataFrame([row], index=prices.index[:1]), env, classical=False)


def test_a_wrapper_reads_the_steps_fills(prices):
    env = gym.make("Portfolio-v0", data=prices, cash=1000, commission=0.01, fill="same_close").unwrapped
    env.reset(seed=0)
    env.step(np.zeros(env.action_space.shape))
    # All the cash is spent: 1000 / 1.01 on shares, and a hundredth of that on commission.
    assert env.settlement.cost.sum() == pytest.approx(1000 / 101)


def test_an_error_in_an_algorithms_set_up_is_not_hidden(prices, tmp_path):
    class Choosy(Hindsight):
        def _setup_learn(self, *args, **kwargs):
            raise ValueError("not these prices")

    register_algorithm("choosy", Choosy)
    with pytest.raises(ValueError, match="not these prices"):
        train("choosy", "Portfolio-v0", env_kwargs={"data": prices}, folder=tmp_path)
