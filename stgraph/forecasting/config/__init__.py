"""Model and training configurations, presets, and the model registry."""
