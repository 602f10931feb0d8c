"""Timestamp parsing and frequency inference."""
