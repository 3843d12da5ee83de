"""The run folder. Opening one loads only YAML, JSON, tensors and plain arrays, so it executes nothing."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

import gymnasium as gym
import pandas as pd
import yaml
from pydantic import TypeAdapter
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

import sb3_semioffline
from sb3_semioffline import ENVS, MARKET_ENVS
from sb3_semioffline.common.env_access import WATCHING_WRAPPERS, market_envs
from sb3_semioffline.common.seen import last_seen, mark_seen
from sb3_semioffline.common.trust import has_trust
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.envs.batched import make_env
from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.envs.portfolio import PortfolioEnv
from sb3_semioffline.envs.trading import TradingEnv
from sb3_semioffline.errors import UserError, check_choice, one_line
from sb3_semioffline.files import write_text
from sb3_semioffline.market.calendar import YEAR
from sb3_semioffline.market.side_data import as_stored
from sb3_semioffline.market.spec import already_read
from sb3_semioffline.settings import user_errors
from sb3_semioffline.simulation.simulator import Simulator
from sb3_semioffline.zoo.checkpoints import read_zip
from sb3_semioffline.zoo.config import Config
from sb3_semioffline.zoo.markets import recorded
from sb3_semioffline.zoo.migration import FORMAT, read_stored_config
from sb3_semioffline.zoo.models import make_acting_model, other_market_envs, vectorise
from sb3_semioffline.zoo.parts import Part, env_with_names, env_with_objects, find_class
from sb3_semioffline.zoo.run_records import Handover, RunData, RunResult, describe_data

SHIPPED = Path(__file__).parent / "agents"
LIBRARIES = ("stable-baselines3", "sb3-contrib", "torch", "gymnasium", "numpy", "pandas")
HASH_DIGITS = 12  # as many as are shown
STEP = "time/total_timesteps"
VALIDATED = "validated_model.zip"


class Run:
    """
    A training run's folder.

    :param path: Such as ``logs/scmdp_sac/Nasdaq-v0_1``
    :ivar config: Every resolved setting
    :ivar handover: What it took over from the run that it is an update of, if it is one
    """

    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path)
        if not self.config_path.is_file():
            raise UserError(f"{path} is not a run: a run is a folder such as logs/scmdp_sac/Nasdaq-v0_1")
        self._stored = read_stored_config(self.config_path)
        try:
            self.config = Config.among(self._stored)
            check_choice("env", self.config.env, ENVS)
            with user_errors():
                self._data = TypeAdapter(RunData).validate_python(self._stored.get("data")) if self.has_market else None
                self.handover = TypeAdapter(Handover | None).validate_python(self._stored.get("handover"))
        except UserError as error:
            raise UserError(f"{self.config_path} is damaged: {error}") from None

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config_path(self) -> Path:
        return self.path / "config.yml"

    @property
    def model_path(self) -> Path:
        return self.path / "best_model.zip"

    @property
    def validated_path(self) -> Path:
        """The model that validation chose. Unless the run was refitted, it is the kept one."""
        return self.path / VALIDATED if self.result.get("refitted") else self.model_path

    @property
    def checkpoint_path(self) -> Path:
        return self.path / f"{self.config.env}.zip"

    @property
    def log_path(self) -> Path:
        return self.path / "progress.csv"

    @property
    def has_market(self) -> bool:
        return self.config.env in MARKET_ENVS

    @property
    def start(self) -> str:
        """A sentence about what it started from; empty if that was nothing."""
        return str(self._stored.get("start", ""))

    @property
    def data(self) -> RunData:
        """On a market: the source, hash, tickers and each span's first and last date."""
        if self._data is None:
            raise UserError(f"{self.path} is a run on {self.config.env}, which has no market; use enjoy")
        return self._data

    @classmethod
    def create(
        cls,
        folder: str | Path,
        config: Config,
        model: BaseAlgorithm,
        start: str = "",
        source: Mapping[str, Any] | None = None,
        handover: Handover | None = None,
    ) -> "Run":
        """
        Claim the next number. The folder appears whole, so runs started at once cannot share one.

        :param start: A sentence about the model's first weights
        :param source: The env settings that say where the prices came from, if the model's env got them ready read
        """
        stored = {"format": FORMAT, **dict(config), "start": start, "handover": handover}
        stored["other_markets"] = [recorded(changes) for changes in config.other_markets]
        others = [env.market.prices for env in other_market_envs(model)]
        stored["other_hashes"] = [prices.digest() for prices in others]
        stored["acting_wrappers"] = [wrapper for wrapper in config.env_wrapper if _changes_actions(wrapper)]
        stored["versions"] = {"sb3_semioffline": sb3_semioffline.__version__}
        stored["versions"] |= {library: version(library) for library in LIBRARIES}
        draft = Path(folder, config.algo, f".new-{uuid4().hex}")
        try:
            for env in market_envs(model.get_env())[:1]:
                stored["env_kwargs"] = env_with_names(env.settings(), may_import=False) | dict(source or {})
                stored["data"] = describe_data(env, last_seen(model))
                env.market.prices.save(draft / "prices.npz")
            for number, prices in enumerate(others, start=2):
                prices.save(draft / f"prices_{number}.npz")
            write_config(draft, stored)
            while True:
                number = max(numbered_runs(folder, config.algo, config.env), default=0) + 1
                path = draft.with_name(f"{config.env}_{number}")
                try:
                    return cls(draft.rename(path))
                except OSError:
                    if not path.exists():  # otherwise another run took the number first
                        raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def extend(self, n_timesteps: int) -> None:
        """Change the number of steps that the run trains for in all."""
        self.config = self.config.changed(n_timesteps=n_timesteps)
        self.write_result(self.result | {"finished": False})
        as_written = yaml.safe_load(self.config_path.read_bytes())  # so that it stays in its own format
        write_config(self.path, as_written | {"n_timesteps": n_timesteps})

    @property
    def result(self) -> RunResult:
        """The steps done, whether the run finished, and the kept checkpoint's validation figures."""
        path = self.path / "result.json"
        if not path.exists():
            return {"steps": 0, "finished": False}
        try:
            return TypeAdapter(RunResult).validate_json(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is damaged; delete it, and train --resume {self.path} writes it again") from error

    def write_result(self, result: RunResult) -> None:
        write_text(self.path / "result.json", json.dumps(result, indent=2) + "\n")

    def log(self) -> pd.DataFrame:
        """``progress.csv``; no rows if there is none yet."""
        if not self.log_path.exists() or not self.log_path.stat().st_size:
            return pd.DataFrame({STEP: []})
        try:
            log = pd.read_csv(self.log_path).astype(float)
            return log.astype({STEP: int})
        except (ValueError, KeyError) as error:
            raise UserError(f"{self.log_path} is damaged; delete it, which loses only the learning curves") from error

    @cached_property
    def prices(self) -> Prices:
        """The prices that the run was made with, whatever has become of their source."""
        return self._read_prices(
            "prices.npz", self.data["sha256"], "backtest and orders can take the prices with --data"
        )

    @property
    def other_prices(self) -> list[Prices]:
        """Those of the further markets that it learns from."""
        hashes = enumerate(self._stored.get("other_hashes", []), start=2)
        return [
            self._read_prices(f"prices_{number}.npz", sha256, "only training needs it") for number, sha256 in hashes
        ]

    def _read_prices(self, name: str, sha256: str, way_out: str) -> Prices:
        path = self.path / name
        try:
            prices = Prices.load(path)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise UserError(f"{path} is missing or damaged; {way_out}") from error
        digest = prices.format_1_digest() if self._stored["format"] == 1 else prices.digest()
        if digest != sha256:
            raise UserError(f"{path} is not the data that this run was trained on; {way_out}")
        return prices

    @cached_property
    def intact_prices(self) -> Prices | None:
        """``prices``, for work that can do without them."""
        try:
            return self.prices
        except UserError:
            return None

    @property
    def warm_up(self) -> int:
        """The days of history that its indicators had before its first decision, up to a year."""
        if self.data["warm_up"] is not None:
            return self.data["warm_up"]
        if self.intact_prices is None:
            return YEAR
        return min(YEAR, int(self.intact_prices.dates.searchsorted(self.data["train"][0])))

    def env_kwargs(self) -> dict[str, Any]:
        """Settings that make the run's env again, on its own prices and spans."""
        if not self.has_market:
            return dict(self.config.env_kwargs)
        spans = {"train": self.data["train"], "validation": self.data["validation"], "test": self.data["test"]}
        starts = {f"{name}_start": span[0] if span else "none" for name, span in spans.items()}
        own_prices = {"tickers": self.data["tickers"], "start": None, "end": None, "coverage": 0}
        return env_with_objects(as_stored(self.config.env_kwargs)) | starts | own_prices | already_read(self.prices)

    def has_table(self, name: str) -> bool:
        """Whether its ``members`` or its ``cash_rate`` is a table."""
        return isinstance(self.config.env_kwargs.get(name), str)

    def recipe(self) -> list[str]:
        """A comment with the data's hash and the versions, and the command that trains this run again."""
        versions = self._stored.get("versions")
        listed = (
            ", ".join(f"{name} {number}" for name, number in versions.items()) if isinstance(versions, dict) else ""
        )
        # A line break in a stranger's file would end the comment, and what followed would be a command.
        comment = one_line(f"# prices {self.data['sha256'][:HASH_DIGITS]}; {listed}")
        words = ["sb3-semioffline", "train", "--algo", self.config.algo, "--env", self.config.env]
        words += ["--seed", str(self.config.seed), "--conf-file", str(self.config_path)]
        return [comment, shlex.join(words)]

    @property
    def _env_class(self) -> type[MarketEnv]:
        return TradingEnv if self.config.env == "Trading-v0" else PortfolioEnv

    def simulator(self, prices: Prices, **changes: Any) -> Simulator:
        """The run's way of trading, on any prices that carry its members and rates."""
        return self._env_class.make_simulator(prices, env_with_objects(as_stored(self.config.env_kwargs) | changes))

    def acting_env(self, simulator: Simulator | None = None) -> VecEnv:
        """
        The env in which the model acts, with the wrappers that change what it sees or does.

        :param simulator: On a market: the one to act in; by default that of the run's own prices
        """
        if self.has_market:
            env: gym.Env = self._env_class.around(simulator or self.simulator(self.prices))
        else:
            env = make_env(self.config.env, **self.config.env_kwargs)
        return vectorise(env, 1, self.acting_wrappers, self.config.frame_stack)

    @property
    def acting_wrappers(self) -> list[Part]:
        return [wrapper for wrapper in self.config.env_wrapper if wrapper in self._stored["acting_wrappers"]]

    def model(self, simulator: Simulator | None = None, device: str = "cpu", validated: bool = False) -> BaseAlgorithm:
        """
        The kept model, for acting. With a ``simulator`` it is sized to that one's assets.

        :param validated: As it was before any refit
        """
        if not self.model_path.exists():
            raise UserError(f"{self.path} has no model yet; continue it with train --resume {self.path}")
        weights = read_zip(self.validated_path if validated else self.model_path, device).state_dicts.get("policy", {})
        model = make_acting_model(self.config, self.acting_env(simulator), has_trust(weights), device)
        try:
            model.policy.load_state_dict(weights)
        except RuntimeError as error:
            raise WrongSize(
                f"the weights in {self.model_path} do not fit its config.yml and these assets; a policy runs on a "
                "universe of another size only if all assets share its weights"
            ) from error
        if self.has_market:
            mark_seen(model, self.data["last_seen"])
        return model


class WrongSize(UserError):
    """A run's weights do not fit the model that was built for them."""


def _changes_actions(wrapper: Part) -> bool:
    """Whether the model needs this wrapper to act. One that only watches, or changes rewards, is left out then."""
    wrapper_class = find_class("env_wrapper", next(iter(wrapper)))
    only_rewards = issubclass(wrapper_class, gym.RewardWrapper) and wrapper_class.step is gym.RewardWrapper.step
    return not only_rewards and wrapper_class not in WATCHING_WRAPPERS


def write_config(folder: Path, stored: Mapping[str, Any]) -> None:
    def plain(value: Any) -> object:
        if not hasattr(value, "tolist"):  # as NumPy's arrays and numbers have
            raise UserError(f"a run's settings must be numbers, text, lists and mappings, not {value!r:.60}")
        return value.tolist()

    content = json.loads(json.dumps(stored, default=plain))
    write_text(folder / "config.yml", yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=110))


def numbered_runs(folder: str | Path, algo: str, env: str) -> dict[int, Path]:
    """An algorithm's run folders on an env, by their numbers."""
    runs = {}
    for path in Path(folder, algo).glob(f"{env}_*"):
        if match := re.fullmatch(rf"{env}_(\d+)", path.name):
            runs[int(match[1])] = path
    return dict(sorted(runs.items()))


def find_run(folder: str | Path, algo: str, env: str, number: int = 0) -> tuple[Run, str]:
    """The run with this number, else the latest with a model, else the shipped agent; and how to name it."""
    runs = {n: path for n, path in numbered_runs(folder, algo, env).items() if (path / "best_model.zip").exists()}
    wanted = number or max(runs, default=0)
    if wanted in runs:
        return Run(runs[wanted]), f"{algo}/{runs[wanted].name}"
    if not number and (shipped := numbered_runs(SHIPPED, algo, env)):
        return Run(shipped[1]), f"the shipped {algo} agent"
    have = f"its runs are {', '.join(map(str, runs))}" if runs else f"make one with train --algo {algo} --env {env}"
    raise UserError(f"{Path(folder, algo)} has no trained run {env}_{number or 'N'}; {have}")
