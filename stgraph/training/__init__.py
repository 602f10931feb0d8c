"""Gradient descent on one or several devices. Nothing here knows about signals or models."""
