"""Reading a run's ``config.yml`` in any released format, as the current one."""

from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from sb3_semioffline.data.times import DAY, SECOND
from sb3_semioffline.errors import UserError
from sb3_semioffline.market.spec import MarketSpec
from sb3_semioffline.zoo.parsing import read_yaml

FORMAT = 2

OFFLINE_ALGORITHMS = ("offline_sac", "bcq_sac", "cql_sac")
STATE_LEARNER_SETTINGS = ("ns_learning_rate", "stnr_learning_rate", "beta", "learner_delay")
ALGORITHMS_WITHOUT_TRUST = ("imitation", "sac", "ppo", "tqc")


def read_stored_config(path: Path) -> dict[str, Any]:
    """The file's content in the current format. ``format`` still says which one it was written in."""
    stored = read_yaml(path, yaml.SafeLoader)
    if stored.get("format") not in range(1, FORMAT + 1):
        raise UserError(f"{path} has format {stored.get('format')}, and this release reads up to {FORMAT}; upgrade it")
    try:
        return _from_format_1(stored) if stored["format"] == 1 else stored
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"{path} is damaged: it lacks or garbles {error}") from error


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    stored = stored | {"env_wrapper": [], "frame_stack": 1, "callback": [], "acting_wrappers": [], "init": "none"}
    if stored["algo"] in ("hindsight", "scmdp_sac"):
        stored["hyperparams"]["policy_kwargs"]["whole_market"] = False
    if stored["algo"] in OFFLINE_ALGORITHMS:  # it recorded these, and had no state learners to use them
        stored["hyperparams"] = {k: v for k, v in stored["hyperparams"].items() if k not in STATE_LEARNER_SETTINGS}
    if stored["algo"] in ALGORITHMS_WITHOUT_TRUST and stored["validation"]:  # likewise
        stored["validation"]["evidence"] = None
    if stored.get("data"):
        stored["env_kwargs"]["objective"] = "active"  # the only one that there was
        stored["data"]["last_seen"] = _last_validated_day(stored)
        stored["env_kwargs"] |= {"carry": False, "clip_features": True}
        stored["data"]["bar_seconds"] = DAY // SECOND
        stored["data"]["warm_up"] = None  # the stored prices tell
    return stored


def _last_validated_day(stored: dict[str, Any]) -> str:
    """Format 1 let validation have other days than it recorded, those of the test included."""
    recorded = stored["data"]["validation"][1]
    last_day = stored["data"]["dates"][1]
    changes = (stored["validation"] or {}).get("env_kwargs", {})
    moved = changes.keys() & MarketSpec.names()
    if "data" in moved or str(changes.get("test_start", "")).lower() == "none":
        return last_day
    if "test_start" in moved:
        eve_of_test = pd.Timestamp(changes["test_start"]) - pd.Timedelta(days=1)
        return max(recorded, f"{eve_of_test:%Y-%m-%d}")
    return recorded
