"""Forecasts, totals, samples and attributions from a fitted model."""
