"""Sweeps: algorithms x markets x seeds x folds, and searches, on local processes or a Dask cluster."""
