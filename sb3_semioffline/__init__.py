"""Semi-offline reinforcement learning for portfolios. Importing the package registers its envs."""

from importlib import import_module
from typing import Any

from gymnasium import register

__version__ = "0.1.0"

# Names load on first use, so that `--help` and the envs do not wait for torch.
_MODULES = {
    "BCQSAC": "baselines.bcq",
    "CQLSAC": "baselines.cql",
    "Hindsight": "hindsight.hindsight",
    "Imitation": "baselines.imitation",
    "KaimingDQN": "dqn.dqn",
    "KeepBest": "common.keep_best",
    "OfflineSAC": "baselines.offline",
    "Run": "zoo.runs",
    "SCMDPSAC": "scmdp.sac",
    "UserError": "errors",
    "action_for": "simulation.portfolio_simulator",
    "audit_run": "zoo.use",
    "backtest": "evaluation.backtesting",
    "backtest_runs": "zoo.use",
    "make_vec_env": "envs.batched",
    "orders_for": "zoo.use",
    "resume": "zoo.training",
    "synthetic_prices": "data.synthetic",
    "train": "zoo.training",
}
__all__ = list(_MODULES)

PORTFOLIO_ENVS = ("Nasdaq-v0", "Csi300-v0", "Crypto-v0", "Sp500Sample-v0", "Portfolio-v0")
MARKET_ENVS = (*PORTFOLIO_ENVS, "Trading-v0")
ENVS = (*MARKET_ENVS, "FlappyBird-v0")

for _id in PORTFOLIO_ENVS:
    register(_id, f"{__name__}.envs.portfolio:PortfolioEnv", kwargs={"universe": _id})
register("Trading-v0", f"{__name__}.envs.trading:TradingEnv")
register("FlappyBird-v0", f"{__name__}.envs.flappy.env:FlappyBirdEnv")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
