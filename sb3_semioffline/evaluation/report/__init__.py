"""The backtest as one self-contained page."""
