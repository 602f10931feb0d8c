"""Model files of formats 1 and 2, and the arithmetic that only they need.

Nothing here is ever fitted. It must reproduce the forecasts in `tests/fixtures`.
"""

from stgraph.forecasting.serialization.legacy.model import LEGACY_FORMATS, LegacyModel

__all__ = ["LEGACY_FORMATS", "LegacyModel"]
