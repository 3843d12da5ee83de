import runpy
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import pairwise, product
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_semioffline import UserError, make_vec_env
from sb3_semioffline.envs.flappy import physics
from sb3_semioffline.envs.flappy.env import FlappyBirdEnv
from sb3_semioffline.envs.flappy.observations import OBSERVATIONS, observe

HARD = physics.Rules(100, False)
# The smallest random number puts this gap, and the next, at their highest: from y = 100 to y = 200.
HIGH = physics.start(1, 1, HARD)


def pilot(observations):
    """Flap when about 22 pixels below the gap's centre."""
    return observations[..., 1] < -1.1


def course(seed, n_pipes, flaps=False, **settings):
    """Gap centres frame by frame, from a bird that ignores its crashes."""
    env = FlappyBirdEnv(**settings)
    env.reset(seed=seed)
    state, centres = env.state, []
    for _ in range(36 * n_pipes):
        state = physics.step(state, flaps, env.rules)[0]
        centres.append(state.centre)
    return centres


@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_gymnasium_accepts_the_env(observation):
    check_env(gym.make("FlappyBird-v0", observation=observation).unwrapped, skip_render_check=True)


def test_a_flap_rises_45_pixels_and_the_fall_levels_off_at_10():
    state, heights = replace(HIGH, y=200, speed=4), [200]
    for frame in range(23):
        state = physics.step(state, frame == 0, HARD)[0]
        heights.append(state.y)
    assert np.diff(heights).tolist() == [*range(-9, 11), 10, 10, 10]
    assert min(heights) == 155


@pytest.mark.parametrize(("difficulty", "gap"), [("easy", 160), ("medium", 130), ("hard", 100)])
def test_collisions_are_those_of_rectangles(difficulty, gap):
    from sb3_semioffline.envs.flappy.drawing import pygame

    rules = FlappyBirdEnv(difficulty=difficulty).rules
    for x in range(4, 100, 4):
        pipes = [pygame.Rect(x, 150 - gap // 2 - 320, 52, 320), pygame.Rect(x, 150 + gap // 2, 52, 320)]
        for y in range(-90, 390):
            crashed = physics.step(replace(HIGH, x=x + 4, y=y, speed=-1), False, rules)[2]
            assert crashed == (pygame.Rect(57, y, 34, 24).collidelist(pipes) >= 0 or y + 24 >= 404), (x, y)


def test_the_bird_cannot_fly_over_a_pipe():
    env = FlappyBirdEnv()
    env.reset(seed=0)
    ends = [env.step(1)[2] for _ in range(50)]
    assert ends.index(True) == 49  # The first pipe comes from 288 to the beak at 91, 4 pixels a frame
    assert env.state.y > -100


def test_pipes_score_every_36_frames_until_the_limit():
    env = FlappyBirdEnv(difficulty="easy", max_pipes=4)
    observation, _ = env.reset(seed=3)
    rewards, terminated, truncated = [], False, False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, info = env.step(pilot(observation))
        rewards.append(reward)
    assert np.flatnonzero(rewards).tolist() == [60, 96, 132, 168]
    assert (sum(rewards), info["score"], terminated) == (4, 4, False)


@pytest.mark.parametrize(
    ("x", "y", "flap", "reward"),
    [(32, 150, True, 0), (28, 150, True, -0.5), (28, 150, False, 0), (60, 173, False, 0), (60, 174, False, -2)],
)
def test_training_settings(x, y, flap, reward):
    env = FlappyBirdEnv(crash_penalty=2, late_flap_penalty=0.5, margin=3)
    assert env.transition(replace(HIGH, x=x, y=y, speed=-1), flap)[1] == reward


@pytest.mark.parametrize(
    ("x", "y", "reward", "crashed"),
    [(60, 168, 0, False), (60, 174, -3, False), (60, 100, -4, False), (60, 190, -4, True), (96, 174, 0, False)],
)
def test_a_near_miss_costs_more_the_nearer_it_is_and_ends_nothing(x, y, reward, crashed):
    env = FlappyBirdEnv(near_miss_penalty=4)  # The bird touches a lip above y = 100, and below 176
    assert env.transition(replace(HIGH, x=x, y=y, speed=-1), False)[1:3] == (reward, crashed)


def test_courses_are_even_independent_and_fixed_by_the_seed():
    centres = course(0, 3200)[36::36]
    pairs = Counter(pairwise(centres))
    assert sorted(set(centres)) == list(range(150, 230, 10))
    assert sum((pairs[a, b] - 50) ** 2 / 50 for a in set(centres) for b in set(centres)) < 104  # p = 0.001
    assert course(5, 20) == course(5, 20, flaps=True) != course(6, 20)


def test_the_stochastic_game_has_gusts_and_drifting_gaps():
    drift = np.subtract(course(1, 30, stochastic=True), course(1, 30))
    assert (drift.min(), drift.max()) == (-8, 8)
    state, gusts = HIGH, Counter()
    for _ in range(3200):
        after = physics.step(state, False, physics.Rules(100, True))[0]
        gusts[after.y - state.y - after.speed] += 1
        state = after
    assert set(gusts) == {-4, 0, 4}
    assert (gusts[-4], gusts[4]) == pytest.approx((100, 100), abs=30)


def test_forecasts_in_the_full_observation_come_true():
    def clearance(feature):
        return 20 * feature / (2 - abs(feature))

    def bottom_after(state, frames, flap=False):
        for frame in range(frames):
            state = physics.step(state, flap and frame == 0, HARD)[0]
        return state.y + 24

    inside = replace(physics.start(40_000, 1, HARD), x=40, y=140, speed=-3)  # Gaps at 150, then at 220
    seen = observe(inside, HARD, "full")
    assert seen[:4] == pytest.approx([-17 / 40, -2 / 20, -3 / 5, 70 / 30])
    expected = [200 - bottom_after(inside, 8), 270 - bottom_after(inside, 24)]
    expected.append(170 - (bottom_after(inside, 24, flap=True) - 24))
    assert clearance(seen[6:]) == pytest.approx(expected, abs=1e-3)


def test_pixels_show_the_gap_the_bird_and_its_speed():
    state = replace(HIGH, x=144, y=300)
    image = observe(state, HARD, "pixels")[0]
    assert np.flatnonzero(image[:, 36] == 0).tolist() == list(range(16, 31))  # 100 to 200 of 404
    assert image[49, 16] == 255
    assert not np.array_equal(image, observe(replace(state, speed=5), HARD, "pixels")[0])


@pytest.mark.parametrize("settings", [{"stochastic": True}, *({"observation": o} for o in OBSERVATIONS)])
def test_a_batch_plays_the_same_games_as_single_envs(settings):
    penalties = {"crash_penalty": 1, "late_flap_penalty": 1, "near_miss_penalty": 1}
    settings = {"difficulty": "medium", "max_pipes": 2} | penalties | settings
    batch = make_vec_env("FlappyBird-v0", 6, seed=10, **settings)
    observations = batch.reset()
    playing = {row: FlappyBirdEnv(**settings) for row in range(6)}
    for row, env in playing.items():
        assert np.array_equal(env.reset(seed=10 + row)[0], observations[row])
    endings = set()
    while playing:
        flaps = batch.state.y + 12 > batch.state.centre + 10 * np.arange(6) + 15
        observations, rewards, dones, infos = batch.step(flaps)
        for row, env in list(playing.items()):
            observation, reward, terminated, truncated, info = env.step(flaps[row])
            assert np.array_equal(observation, infos[row].get("terminal_observation", observations[row]))
            assert (reward, terminated or truncated) == (rewards[row], dones[row])
            if dones[row]:
                assert infos[row]["score"] == info["score"]
                assert np.array_equal(observations[row], observe(batch.state.game(row), env.rules, env.observation))
                endings.add(infos[row]["TimeLimit.truncated"])
                del playing[row]
    assert endings == {True, False}


def test_a_batch_deals_each_course_once():
    batch = make_vec_env("FlappyBird-v0", 3, seed=0)
    batch.reset()
    courses = batch.state.course.tolist()
    while len(courses) < 30:
        dones = batch.step(np.zeros(3))[2]
        courses += batch.state.course[dones].tolist()
    assert len(set(courses)) == 30


@pytest.mark.parametrize(
    "settings",
    [{"observation": "lidar"}, {"difficulty": 3}, {"stochastic": "often"}, {"max_pipes": 0}, {"margin": -1}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        FlappyBirdEnv(**settings)


def test_frames_show_the_bird_and_pipes_where_they_are():
    env = FlappyBirdEnv(render_mode="rgb_array")
    frame = env.draw(replace(HIGH, x=200, y=300)).astype(int)
    red, green, blue = frame.transpose(2, 0, 1)
    rows, columns = np.nonzero(((red > 230) & (blue < 80))[:404])
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == pytest.approx((300, 324, 57, 91), abs=5)
    assert np.flatnonzero((blue > 150)[:404, 226]).tolist() == list(range(100, 200))
    assert green[250, 226] > red[250, 226]

    batch = make_vec_env("FlappyBird-v0", 2, seed=0, render_mode="rgb_array")
    batch.reset()
    assert batch.render().shape == (1024, 288, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_frames_are_drawn_silently_and_a_window_is_refused():
    script = """
from sb3_semioffline.envs.flappy import drawing, physics
rules = physics.Rules(100, False)
screen = drawing.Screen(rules)
screen.draw(physics.start(1, 1, rules))
print(screen.frame().shape)
drawing.Screen(rules, window=True)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env={})
    assert result.stdout == "(512, 288, 3)\n"
    assert "no display" in result.stderr and "--record" in result.stderr


@pytest.fixture
def study():
    """The names in the script that measures the manual's figures."""
    return runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "flappy_study.py"))


def test_the_ceiling_is_what_a_search_of_every_flap_and_gust_finds(study, monkeypatch):
    monkeypatch.setitem(physics.GAPS, "hard", 40)  # So narrow that gusts often decide
    env = FlappyBirdEnv(stochastic=True)
    env.reset(seed=0)
    chances = {roll * physics.INVERSE % physics.MODULUS: odds / 32 for roll, odds in enumerate((1, 1, 30))}

    @cache
    def chance_to_score(x, y, speed):
        by_action = [0, 0]
        for flap, (wind, chance) in product((False, True), chances.items()):
            before = physics.State(env.state.course, wind, x, 0, y, speed, 0)
            after, scored, crashed = physics.step(before, flap, env.rules)
            if scored or not crashed:
                by_action[flap] += chance * (scored or chance_to_score(after.x, after.y, after.speed))
        return max(by_action)

    expected = chance_to_score(env.state.x, env.state.y, env.state.speed)
    assert 0.1 < expected < 0.99
    assert study["ceiling"](0, cap=1) == pytest.approx(expected)


def test_the_study_stores_each_cell_and_measures_it_once(study, tmp_path, monkeypatch, capsys):
    quick = {"n_timesteps": 512, "buffer_size": 1024, "validation": {"n_evaluations": 1, "n_envs": 2}}
    study["STUDIES"]["distances"].hyperparams.update(quick)
    results = tmp_path / "results.csv"
    for seeds in (["1"], ["1", "2"]):
        options = ["--folder", str(tmp_path), "--results", str(results), "--seeds", *seeds]
        monkeypatch.setattr(sys, "argv", ["flappy_study.py", "distances", *options])
        study["main"]()
    rows = [line.split(",")[:3] for line in results.read_text().splitlines()]
    assert rows == [["study", "seed", "steps"], ["distances", "1", "512"], ["distances", "2", "512"]]
    assert capsys.readouterr().out.count("Measuring") == 2


def test_a_batch_takes_a_new_penalty():
    batch = make_vec_env("FlappyBird-v0", 2, seed=0)
    batch.set_attr("crash_penalty", 3.0)
    batch.reset()
    assert min(batch.step(np.zeros(2, dtype=int))[1].min() for _ in range(100)) == -3
