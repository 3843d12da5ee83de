"""
Files that release 0.1.0 saved. ``actions.npz`` holds observations, and what that release did on them, with the
saved trust and with a trust of 1.
"""

from pathlib import Path

import numpy as np
import pytest

from sb3_semioffline import UserError, make_vec_env, synthetic_prices
from sb3_semioffline.baselines import BCQSAC, CQLSAC, Imitation
from sb3_semioffline.common.trust import set_trust
from sb3_semioffline.hindsight import Hindsight
from sb3_semioffline.scmdp import SCMDPSAC, SCMDPPolicy

FOLDER = Path(__file__).parent / "fixtures" / "zips_0_1_0"
FILES = {
    "scmdp.zip": SCMDPSAC,
    "scmdp_policy.pth": SCMDPPolicy,
    "hindsight.zip": Hindsight,
    "bcq.zip": BCQSAC,
    "cql_with_learner.zip": CQLSAC,
    "imitation.zip": Imitation,
}


@pytest.fixture
def env():
    """The market that they were trained on."""
    prices = synthetic_prices("momentum", assets=5, days=500, strength=0.3).round(4)
    return make_vec_env("Portfolio-v0", 2, data=prices)


@pytest.mark.parametrize("file", FILES)
def test_it_acts_as_it_did(file):
    name = Path(file).stem.removesuffix("_policy")
    with np.load(FOLDER / "actions.npz") as arrays:
        observation = {key.split(".")[1]: arrays[key] for key in arrays if key.startswith(f"{name}.")}
    action = observation.pop("action")
    full_action = observation.pop("full_action")

    loaded = FILES[file].load(FOLDER / file)
    np.testing.assert_allclose(loaded.predict(observation, deterministic=True)[0], action, atol=1e-5)
    set_trust(getattr(loaded, "policy", loaded), 1.0)
    np.testing.assert_allclose(loaded.predict(observation, deterministic=True)[0], full_action, atol=1e-5)


def test_it_trains_on_from_its_replay_buffer(env):
    model = SCMDPSAC.load(FOLDER / "scmdp.zip", env)
    model.load_replay_buffer(FOLDER / "scmdp_replay.pkl")
    assert model.learn(20, reset_num_timesteps=False).replay_buffer.size() == 220


def test_an_offline_model_trains_on_unless_it_has_a_state_learner(env):
    model = BCQSAC.load(FOLDER / "bcq.zip", env)
    updates = model._n_updates
    assert model.learn(2)._n_updates == updates + 2
    with pytest.raises(UserError, match="CQLSAC cannot train state learners"):
        CQLSAC.load(FOLDER / "cql_with_learner.zip", env).learn(2)
