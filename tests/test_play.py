from itertools import pairwise

import pytest
import torch as th
from PIL import Image
from sb3_contrib import QRDQN, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_semioffline import KaimingDQN, UserError, make_vec_env
from sb3_semioffline.envs.flappy import drawing, physics
from sb3_semioffline.envs.flappy.drawing import pygame
from sb3_semioffline.envs.flappy.env import FlappyBirdEnv
from sb3_semioffline.zoo import play as playing
from sb3_semioffline.zoo.play import play
from sb3_semioffline.zoo.runs import find_run

SPACE = pygame.event.Event(pygame.KEYDOWN, key=pygame.K_SPACE)


@pytest.fixture(scope="module")
def pilot():
    """A linear Q-function that flaps when over 30 pixels below the gap's centre, and so crashes now and then."""
    model = KaimingDQN("MlpPolicy", FlappyBirdEnv(), buffer_size=10, policy_kwargs={"net_arch": []})
    layer = model.q_net.q_net[0]
    with th.no_grad():
        layer.weight.zero_()
        layer.weight[0, 1], layer.bias[0] = 1, 1.52
    return model


@pytest.fixture
def window(monkeypatch):
    """Runs the window flat out. Records what is drawn, and posts ``events[n]`` on the nth drawing."""
    monkeypatch.setattr(physics, "FPS", 0)
    draw, drawn, events = drawing.Screen.draw, [], {}

    def spy(screen, state, q_values=None, message=""):
        draw(screen, state, q_values, message)
        if not screen.window:
            return
        if len(drawn) in events:
            pygame.event.post(events[len(drawn)])
        drawn.append((state, q_values, message))

    monkeypatch.setattr(drawing.Screen, "draw", spy)
    return drawn, events


def score_alone(model, seed, max_pipes):
    env = FlappyBirdEnv(max_pipes=max_pipes)
    observation, over = env.reset(seed=seed)[0], False
    while not over:
        observation, _, terminated, truncated, info = env.step(model.predict(observation, deterministic=True)[0])
        over = terminated or truncated
    return info["score"]


def test_scores_are_those_of_the_real_game_seen_or_unseen(pilot, window):
    expected = [score_alone(pilot, seed, 4) for seed in range(7, 12)]
    assert 4 in expected and len(set(expected)) > 1
    training = {"margin": 15, "crash_penalty": 5}
    for render in (False, True):
        assert play(pilot, training, seed=7, n_episodes=5, max_pipes=4, render=render) == expected


def test_stacked_frames_reach_the_agent_oldest_first_seen_or_unseen(pilot, window):
    settings = {"observation": "distances"}
    stacked = VecFrameStack(make_vec_env("FlappyBird-v0", **settings), 3)
    model = KaimingDQN("MlpPolicy", stacked, buffer_size=10, policy_kwargs={"net_arch": []})
    layer = model.q_net.q_net[0]
    with th.no_grad():  # The pilot's rule, on the newest frame's height
        layer.weight.zero_()
        layer.weight[0, 5], layer.bias[0] = 1, 1.52
    expected = [score_alone(pilot, seed, 4) for seed in range(7, 12)]
    for render in (False, True):
        assert play(model, settings, frame_stack=3, seed=7, n_episodes=5, max_pipes=4, render=render) == expected
    with pytest.raises(UserError, match=r"shape \(6,\), but .* frame_stack 1 gives \(2,\)"):
        play(model, settings, render=False)


def test_a_recurrent_agent_keeps_its_memory_within_an_episode(window, monkeypatch):
    model = RecurrentPPO("MlpLstmPolicy", FlappyBirdEnv(), policy_kwargs={"lstm_hidden_size": 4}, device="cpu")
    predict, calls = model.predict, []

    def spy(observations, memory, starts, deterministic):
        calls.append((memory is not None, bool(starts[0])))
        return predict(observations, memory, starts, deterministic)

    monkeypatch.setattr(model, "predict", spy)
    for render in (False, True):
        calls.clear()
        play(model, {}, max_pipes=1, render=render)
        assert calls[0] == (False, True) and set(calls[1:]) == {(True, False)}


def test_closing_the_window_ends_play(pilot, window):
    drawn, events = window
    events[70] = pygame.event.Event(pygame.QUIT)
    assert play(pilot, {"difficulty": "easy"}, n_episodes=5) == [1]
    assert len(drawn) < 75 and not pygame.display.get_init()


def test_the_space_bar_starts_the_game_and_flaps(window):
    drawn, events = window
    events |= {2: SPACE, 10: SPACE}
    assert play(None, {}, human=True) == [0]
    assert [message for _, _, message in drawn[:4]] == ["Press the space bar to flap"] * 3 + [""]
    assert [n for n, (state, _, _) in enumerate(drawn) if n > 3 and state.speed == -9] == [4, 12]


def test_a_gif_is_bounded_and_at_game_speed_while_scores_are_whole(pilot, tmp_path, monkeypatch):
    monkeypatch.setattr(playing, "MAX_GIF_FRAMES", 15)
    assert play(pilot, {"difficulty": "easy"}, max_pipes=3, record=tmp_path / "out.gif") == [3]
    with Image.open(tmp_path / "out.gif") as gif:
        assert (gif.size, gif.n_frames) == ((288, 512), 15)
        assert sum(gif.seek(n) or gif.info["duration"] for n in range(15)) == 500


@pytest.mark.parametrize("algorithm", [KaimingDQN, QRDQN, PPO])
def test_the_q_values_shown_are_the_ones_acted_on(algorithm, window):
    drawn, events = window
    events[20] = pygame.event.Event(pygame.KEYDOWN, key=pygame.K_ESCAPE)
    play(algorithm("MlpPolicy", FlappyBirdEnv(), seed=0, device="cpu"), {})
    for (_, q_values, _), (after, _, _) in pairwise(drawn[:16]):
        assert q_values is None if algorithm is PPO else (q_values[1] > q_values[0]) == (after.speed == -9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"human": True, "render": False}, "needs the window"),
        ({"record": "out.mp4"}, "ends in .gif"),
        ({"n_episodes": 0}, "n_episodes"),
        ({"max_pipes": 0}, "max_pipes"),
    ],
)
def test_bad_options_are_named(pilot, options, cause):
    with pytest.raises(UserError, match=cause):
        play(pilot, {}, **options)


def test_the_shipped_agent_still_flies(tmp_path):
    run, _ = find_run(tmp_path, "dqn", "FlappyBird-v0")
    assert play(run.model(), run.env_kwargs(), n_episodes=100, max_pipes=50, render=False) == [50] * 100
