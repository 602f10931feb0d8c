"""Interpretation of table rows and columns as readings, covariates and graphs."""
