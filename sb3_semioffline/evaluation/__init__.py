"""Validation, backtests, statistics, reports, orders and the audit."""
