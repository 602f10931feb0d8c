"""Routing of the keywords of `compare` and `tune`."""

from collections.abc import Collection
from typing import Any

from stgraph.forecasting.config.training_config import FIT_KEYWORDS

# The options of `fit` that can apply to several fits.
SHARED_FIT_KEYWORDS = [name for name in FIT_KEYWORDS if name not in ("checkpoint", "progress")]


def extract_keywords(options: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Remove `names` from `options`, and return those that it had."""
    return {name: options.pop(name) for name in names if name in options}
