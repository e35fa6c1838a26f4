"""Runs work in local processes or on a Dask cluster. Internal."""
