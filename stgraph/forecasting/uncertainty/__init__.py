"""Prediction intervals and residual paths."""
