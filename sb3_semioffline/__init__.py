"""Semi-offline reinforcement learning for portfolios. Importing the package registers its envs."""

import lazy_loader
from gymnasium import register

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so that `--help` and the envs do not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

PORTFOLIO_ENVS = ("Nasdaq-v0", "Csi300-v0", "Crypto-v0", "Sp500Sample-v0", "Portfolio-v0")
MARKET_ENVS = (*PORTFOLIO_ENVS, "Trading-v0")
ENVS = (*MARKET_ENVS, "FlappyBird-v0")

for _id in PORTFOLIO_ENVS:
    register(_id, f"{__name__}.envs.portfolio:PortfolioEnv", kwargs={"universe": _id})
register("Trading-v0", f"{__name__}.envs.trading:TradingEnv")
register("FlappyBird-v0", f"{__name__}.envs.flappy.env:FlappyBirdEnv")
