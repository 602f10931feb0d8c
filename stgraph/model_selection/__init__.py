"""Comparison and tuning of models."""
