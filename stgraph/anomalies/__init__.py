"""Anomaly detection on the residuals of a seasonal decomposition."""
