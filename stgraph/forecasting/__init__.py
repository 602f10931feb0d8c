"""`Forecaster`, and the stages from its configuration to its forecasts."""
