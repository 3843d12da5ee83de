"""Files, DataFrames and Yahoo become clean ``Prices``."""
