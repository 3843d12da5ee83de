"""Configs, runs, sweeps and the command line."""
