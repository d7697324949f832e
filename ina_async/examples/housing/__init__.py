"""Tunes LightGBM on house prices: `python -m ina_async.examples.housing`."""
