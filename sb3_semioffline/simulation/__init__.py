"""Trading a market: the rules, the account, the simulator and passive strategies."""
