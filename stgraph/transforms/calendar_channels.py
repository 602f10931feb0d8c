"""Calendar features as input channels."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from stgraph.data.calendar import Calendar
from stgraph.data.windows.changes import IDENTITY, Affine
from stgraph.data.windows.window import Channels, Layout, Window
from stgraph.transforms.base import Transform
from stgraph.utils.validation import check_choice

_WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
_FEATURES = "time_of_day", "clock", "working_day", "holiday", "weekday"


class CalendarChannels(Transform):
    r"""Add calendar features to the network's input, over the context and the horizon.

    For the step with index $s$ among the $S$ steps of its day,

    $$
    \mathrm{time\_of\_day} = \frac{s}{S}, \qquad
    \mathrm{clock} = \left(\sin \frac{2 \pi s}{S}, \cos \frac{2 \pi s}{S}\right).
    $$

    Args:
        features: Any of `"time_of_day"`, `"clock"`, `"working_day"` (0 or 1), `"holiday"` (0 or 1)
            and `"weekday"` (one-hot).

    Shapes:
        Adds `Channels` with `past` of `[batch, context, 1, channel]` and `future` of
        `[batch, reach, 1, channel]`.

    Examples:
        >>> signal = sg.simulate(sensors=2, days=3, freq="h")
        >>> model = sg.Forecaster("last", transforms=[sg.transforms.CalendarChannels(["weekday"])])
        >>> model.fit(signal, validation=0).batch(signal).known.size(3)
        7
    """

    node_axes: ClassVar = {}

    def __init__(self, features: Sequence[str] = ("clock", "working_day")):
        super().__init__()
        self.features = tuple(features)
        for feature in self.features:
            check_choice("calendar feature", feature, _FEATURES)

    def setup(self, layout: Layout) -> None:
        """Store the number of steps per day."""
        self.steps_per_day = layout.slots

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Append the calendar channels. The targets are unchanged."""
        columns = compute_calendar_features(self.features, window.calendar, self.steps_per_day)
        values = torch.stack(list(columns.values()), dim=2)[:, :, None]
        channels = Channels.known(tuple(columns), values, window.context, shared=True)
        return window.with_channels(channels), IDENTITY


def compute_calendar_features(
    features: Sequence[str], calendar: Calendar, steps_per_day: int
) -> dict[str, Tensor]:
    """Return the channels of `features` by name, each shaped like a field of `calendar`."""
    day_fraction = calendar.slot / steps_per_day
    columns = {}
    for feature in features:
        if feature == "time_of_day":
            columns["time of day"] = day_fraction
        elif feature == "clock":
            angle = 2 * math.pi * day_fraction
            columns |= {"clock sine": angle.sin(), "clock cosine": angle.cos()}
        elif feature == "working_day":
            columns["working day"] = (calendar.weekend == 0) & (calendar.holiday == 0)
        elif feature == "holiday":
            columns["holiday"] = calendar.holiday
        else:
            columns |= {name: calendar.weekday == index for index, name in enumerate(_WEEKDAYS)}
    return {name: column.float() for name, column in columns.items()}
