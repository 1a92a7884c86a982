"""Dask's `distributed`."""
