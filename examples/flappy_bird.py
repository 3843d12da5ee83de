"""Train DQN on Flappy Bird, and record it playing: python examples/flappy_bird.py [STEPS]"""

import sys

from sb3_semioffline import train
from sb3_semioffline.zoo.play import play

steps = int(sys.argv[1]) if len(sys.argv) > 1 else None
run = train("dqn", "FlappyBird-v0", seed=0, n_timesteps=steps)
gif = run.path / "flappy.gif"
print("Pipes passed:", play(run.model(), run.env_kwargs(), label="dqn", max_pipes=10, record=gif), "in", gif)
