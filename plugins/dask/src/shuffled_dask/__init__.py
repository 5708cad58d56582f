"""Shuffles and merges Dask DataFrames through the workers' shuffled daemons."""

from shuffled_dask.operations import merge, shuffle

__all__ = ["merge", "shuffle"]
