"""Models and replay buffers saved by 0.1.0 name this module in their pickles."""

from sb3_semioffline.common.market_buffer import MarketReplayBuffer

__all__ = ["MarketReplayBuffer"]
