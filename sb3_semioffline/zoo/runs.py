"""The run folder. Opening one loads only YAML, JSON, tensors and plain arrays, so it executes nothing."""

import json
import os
import re
import shlex
import shutil
from dataclasses import asdict, fields, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

import gymnasium as gym
import yaml

import sb3_semioffline
from sb3_semioffline import MARKET_ENVS
from sb3_semioffline.data.prices import Prices
from sb3_semioffline.envs.batched import make_env
from sb3_semioffline.envs.market_env import MarketEnv
from sb3_semioffline.envs.portfolio import PortfolioEnv
from sb3_semioffline.envs.trading import TradingEnv
from sb3_semioffline.errors import UserError, check_choice
from sb3_semioffline.files import write_text
from sb3_semioffline.market.calendar import YEAR
from sb3_semioffline.market.spec import READING, MarketSpec
from sb3_semioffline.simulation.simulator import Simulator
from sb3_semioffline.zoo.algorithms import build_model
from sb3_semioffline.zoo.checkpoints import read_zip
from sb3_semioffline.zoo.config import Config
from sb3_semioffline.zoo.values import read_yaml

FORMAT = 1
SHIPPED = Path(__file__).parent / "agents"
LIBRARIES = ("stable-baselines3", "sb3-contrib", "torch", "gymnasium", "numpy", "pandas")


class Spaces(gym.Env):
    """As much of an env as rebuilding a model needs."""

    def __init__(self, source: Any):
        self.observation_space, self.action_space = source.observation_space, source.action_space


def numbered_runs(folder: str | Path, algo: str, env: str) -> dict[int, Path]:
    matches = ((re.fullmatch(rf"{env}_(\d+)", path.name), path) for path in Path(folder, algo).glob(f"{env}_*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def describe_data(env: MarketEnv) -> dict[str, Any]:
    prices, dates = env.market.prices, list(env.market.dates.strftime("%Y-%m-%d"))
    priced = prices.close.notna().to_numpy()
    first_days, days_left = priced.argmax(0), priced[::-1].argmax(0)
    return {
        "source": prices.source,
        "sha256": prices.digest(),
        "dates": [dates[0], dates[-1]],
        **{name: [dates[span[0]], dates[span[-1]]] if span else None for name, span in env.spans._asdict().items()},
        "tickers": prices.tickers,
        "late_listings": {ticker: dates[day] for ticker, day in zip(prices.tickers, first_days, strict=True) if day},
        "early_endings": {t: dates[-1 - left] for t, left in zip(prices.tickers, days_left, strict=True) if left},
    }


class Run:
    """
    A training run's folder.

    :ivar config: Every resolved setting
    :ivar data: On a market: the source, hash, tickers and each span's first and last date
    """

    def __init__(self, path: str | Path):
        self.path = Path(path)
        if not (self.path / "config.yml").is_file():
            raise UserError(f"{path} is not a run: a run is a folder such as logs/scmdp_sac/Nasdaq-v0_1")
        stored = read_yaml(self.path / "config.yml", yaml.SafeLoader)
        if stored.get("format") != FORMAT:
            raise UserError(f"{path} has format {stored.get('format')}, and this release reads {FORMAT}; upgrade it")
        if missing := [field.name for field in fields(Config) if field.name not in stored]:
            raise UserError(f"{self.path / 'config.yml'} lacks {', '.join(missing)}")
        self.config = Config(**{field.name: stored[field.name] for field in fields(Config)})
        check_choice("env", self.config.env, sb3_semioffline.ENVS)
        self.data: dict[str, Any] = stored.get("data") or {}
        self._stored = stored

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @classmethod
    def create(cls, folder: str | Path, config: Config, env: Any) -> "Run":
        """Claim the next number. The folder appears whole, so runs started at once cannot share one."""
        stored = {"format": FORMAT, **asdict(replace(config, env_kwargs={}))}
        stored["env_kwargs"] = env.settings() if isinstance(env, MarketEnv) else config.env_kwargs
        stored["versions"] = {"sb3_semioffline": sb3_semioffline.__version__} | {n: version(n) for n in LIBRARIES}
        draft = Path(folder, config.algo, f".new-{uuid4().hex}")
        try:
            if isinstance(env, MarketEnv):
                stored["data"] = describe_data(env)
                env.market.prices.save(draft / "prices.npz")
            write_config(draft, stored)
            while True:
                number = max(numbered_runs(folder, config.algo, config.env), default=0) + 1
                path = draft.with_name(f"{config.env}_{number}")
                try:
                    return cls(draft.rename(path))
                except OSError:
                    if not path.exists():
                        raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def extend(self, n_timesteps: int) -> None:
        """Change the number of steps that the run trains for in all."""
        write_text(self.path / "result.json", json.dumps(self.result | {"finished": False}))
        self.config = replace(self.config, n_timesteps=n_timesteps)
        write_config(self.path, self._stored | {"n_timesteps": n_timesteps})

    @property
    def result(self) -> dict[str, Any]:
        """The steps done, whether the run finished, and the kept checkpoint's validation figures."""
        path = self.path / "result.json"
        return json.loads(path.read_bytes()) if path.exists() else {"steps": 0, "finished": False}

    @property
    def warm_up(self) -> int:
        """The days of history that its indicators had before its first decision, up to a year."""
        return min(YEAR, int(self.prices.dates.searchsorted(self.data["train"][0])))

    @cached_property
    def prices(self) -> Prices:
        """The prices that the run was made with, whatever has become of their source."""
        path = self.path / "prices.npz"
        try:
            prices = Prices.load(path)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise UserError(f"{path} is missing or damaged ({error}); pass the prices with --data") from error
        if self.data["sha256"] not in (prices.digest(), prices.format_1_digest()):
            raise UserError(f"{path} is not the data that this run was trained on")
        return prices

    def env_kwargs(self) -> dict[str, Any]:
        """Settings that make the run's env again, on its own prices and spans."""
        if self.config.env not in MARKET_ENVS:
            return dict(self.config.env_kwargs)
        starts = {f"{span}_start": (self.data[span] or ["none"])[0] for span in ("train", "validation", "test")}
        fixed = {
            "data": self.prices,
            "tickers": self.data["tickers"],
            "start": None,
            "end": None,
            "coverage": 0,
        }
        return self.config.env_kwargs | starts | fixed

    def has_source(self) -> bool:
        """Whether the prices can be read again: they came from a file that is still there, or from Yahoo."""
        data = self.config.env_kwargs["data"]
        return Path(data).exists() if isinstance(data, str) else data is None

    def read(self, data: Any, **changes: Any) -> Prices:
        """Prices with the run's features: from ``data``, or else from the run's source, read as it was then."""
        own = self.config.env_kwargs
        settings = {"splits": own["splits"]}
        if data is None or (isinstance(data, str | Path) and str(Path(data).resolve()) == own["data"]):
            settings = {name: own[name] for name in (*READING, "tickers", "start")}
            data = own["data"]
        functions = MarketSpec(self.config.env, features=changes.get("features", ())).named_features()
        changes["features"] = {name: functions.get(name) for name in own["features"]}
        return MarketSpec(self.config.env, data, **settings | changes).read()

    def recipe(self) -> list[str]:
        """A comment with the data's hash and the versions, and the command that trains this run again."""
        versions = ", ".join(f"{name} {number}" for name, number in self._stored["versions"].items())
        words = ["sb3-semioffline", "train", "--algo", self.config.algo, "--env", self.config.env]
        words += ["--seed", str(self.config.seed), "--conf-file", str(self.path / "config.yml")]
        return [f"# prices {self.data['sha256'][:12]}; {versions}", shlex.join(words)]

    def simulator(self, prices: Prices, **changes: Any) -> Simulator:
        """The run's way of trading, on any prices."""
        env_class = TradingEnv if self.config.env == "Trading-v0" else PortfolioEnv
        return env_class.make_simulator(prices, self.config.env_kwargs | changes)

    def model(self, simulator: Simulator | None = None, device: str = "cpu") -> Any:
        """The kept model, for acting. With a ``simulator`` it is sized to that one's assets."""
        config, path = self.config, self.path / "best_model.zip"
        if not path.exists():
            raise UserError(f"{self.path} has no model yet; continue it with train --resume {self.path}")
        if simulator is None and config.env in MARKET_ENVS:
            simulator = self.simulator(self.prices)
        env = Spaces(simulator or make_env(config.env, **config.env_kwargs))
        model = build_model(config.algo, config.policy, env, config.hyperparams, learns=False, device=device)
        try:
            model.policy.load_state_dict(read_zip(path, device)[0]["policy"])
        except (RuntimeError, KeyError) as error:
            raise UserError(
                f"the weights in {path} do not fit its config.yml and these assets; only scmdp_sac, hindsight and "
                "the paper's baselines run on a universe of another size"
            ) from error
        if self.data:
            model.last_seen = self.data["validation"][1]
        return model


def write_config(folder: Path, stored: dict[str, Any]) -> None:
    try:
        plain = json.loads(json.dumps(stored, default=lambda value: value.tolist()))
    except AttributeError as error:
        raise UserError("a run's settings must be numbers, text, lists and mappings") from error
    write_text(folder / "config.yml", yaml.safe_dump(plain, sort_keys=False, allow_unicode=True, width=110))


def find_run(folder: str | Path, algo: str, env: str, number: int = 0) -> tuple[Run, str]:
    """The run with this number, else the latest with a model, else the shipped agent; and how to name it."""
    runs = {n: path for n, path in numbered_runs(folder, algo, env).items() if (path / "best_model.zip").exists()}
    if number in runs or (runs and not number):
        path = runs[number or max(runs)]
        return Run(path), f"{algo}/{path.name}"
    if not number and (shipped := numbered_runs(SHIPPED, algo, env)):
        return Run(shipped[1]), f"the shipped {algo} agent"
    have = f"its runs are {', '.join(map(str, runs))}" if runs else f"make one with train --algo {algo} --env {env}"
    raise UserError(f"{Path(folder, algo)} has no trained run {env}_{number or 'N'}; {have}")
