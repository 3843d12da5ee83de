"""What trained runs are for: backtests, orders, the audit and the replay."""
