"""The stages between the readings and a network. A model's pipeline is an ordered list of them.

Examples:
    >>> transforms = [sg.transforms.ZScore(), sg.transforms.FillGaps(alpha=1.0)]
    >>> sg.Forecaster("linear", transforms=transforms).transforms
    [ZScore(per_sensor=True), FillGaps(alpha=1.0, mark=False)]
"""

from stgraph.data.windows.changes import Affine, Change
from stgraph.data.windows.window import Channels, Layout, Window
from stgraph.transforms.base import Transform
from stgraph.transforms.calendar_channels import CalendarChannels
from stgraph.transforms.calendar_effects import CalendarEffects
from stgraph.transforms.dates import RecurringDates
from stgraph.transforms.fill_gaps import FillGaps
from stgraph.transforms.known_effects import KnownEffects
from stgraph.transforms.level_channels import LevelChannels
from stgraph.transforms.linear_baseline import LinearBaseline
from stgraph.transforms.local_scale import LocalScale
from stgraph.transforms.outliers import DampOutliers
from stgraph.transforms.persistence import Persistence
from stgraph.transforms.profile import Profile
from stgraph.transforms.scale_inputs import ScaleInputs
from stgraph.transforms.scalers import MinMax, ZScore
from stgraph.transforms.season import Season
from stgraph.transforms.seasonal_lags import SeasonalAverage, SeasonalLags

__all__ = [
    "Affine",
    "CalendarChannels",
    "CalendarEffects",
    "Change",
    "Channels",
    "DampOutliers",
    "FillGaps",
    "KnownEffects",
    "Layout",
    "LevelChannels",
    "LinearBaseline",
    "LocalScale",
    "MinMax",
    "Persistence",
    "Profile",
    "RecurringDates",
    "ScaleInputs",
    "Season",
    "SeasonalAverage",
    "SeasonalLags",
    "Transform",
    "Window",
    "ZScore",
]
