"""Imputation of missing readings."""
