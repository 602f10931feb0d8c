"""A seasonal component that adapts to the data up to the origin, by attention over earlier periods."""

from typing import ClassVar

import torch
from torch import Tensor

from stgraph.data.windows.changes import Affine
from stgraph.data.windows.window import Channels, Layout, Window
from stgraph.nn import PeriodAttention
from stgraph.transforms.base import (
    Example,
    ExampleSampler,
    Transform,
    concatenate_examples,
    require_field,
)

_EXAMPLE_COUNT = 4000
_MAX_EXAMPLE_NODES = 500
_LEVEL_SHIFT_RATIO = 2 / 3  # the probability of a simulated level shift, relative to `dropout`
_LOG_GAIN_STD = 0.5  # of a simulated factor between the periods and the readings
_OFFSET_STD = 10.0  # of a simulated offset, in mean absolute deviations from the typical period
_MIN_RELATIVE_AMPLITUDE = 0.02  # so that standardizing a flat profile does not amplify its noise


class Season(Transform):
    r"""Subtract a learned mixture of the profile and of earlier days, weeks and years.

    `sg.nn.PeriodAttention` computes weights $\alpha_{hk}$ for each of $H$ heads, and a gain $g_k$
    and an offset $o_k$ that move each period $p_k$ to the level of the context:

    $$
    \mathrm{usual} = \frac{1}{H} \sum_{h=1}^{H}
    \frac{\sum_k \alpha_{hk} (g_k p_k + o_k)}{\sum_k \alpha_{hk}}
    $$

    It requires a `Profile` before it. That profile is the first period, and the only one for a short
    signal, and the result replaces it. The network receives the standardized `usual` as a channel.

    Args:
        heads: The number of heads. `Persistence` can reweight them at each step of the horizon.
        channels: The number of hidden channels of the attention.
        dropout: The probability that a period is dropped for a series in training. Some training
            windows also have all their periods moved to another level, so that the attention learns
            to handle a level shift even from stationary data.

    Shapes:
        Sets `usual`, `[batch, time, node, target]`, and `alternatives`,
        `[batch, reach, node, target, heads]`. It consumes `earlier`, which becomes `None`.

    Examples:
        >>> transforms = [sg.transforms.Profile(), sg.transforms.Season(heads=2)]
        >>> signal = sg.simulate(sensors=2, days=3, freq="h")
        >>> model = sg.Forecaster("mlp", window=6, horizon=3, transforms=transforms)
        >>> model = model.fit(signal, max_steps=2, validation=0, progress=False)
        >>> model.transforms[1].findings()
        'matches the last 28 steps with the profile, like days, last days, 1 days, 2 days'
    """

    node_axes: ClassVar = {}
    reads_earlier = True

    def __init__(self, heads: int = 4, channels: int = 32, dropout: float = 0.15):
        super().__init__()
        self.heads = heads
        self.channels = channels
        self.dropout = dropout

    def setup(self, layout: Layout) -> None:
        """Create the attention layer."""
        self.layout = layout
        self.summary_count = sum(period.is_summary for period in layout.periods)
        self.attention = PeriodAttention(
            1 + len(layout.periods),
            layout.context,
            layout.reach,
            heads=self.heads,
            channels=self.channels,
            compared=layout.recent,
            dropout=self.dropout,
        )

    def initialize(self, examples: ExampleSampler) -> None:
        """Initialize each period's score from its forecast error on the examples."""

        def extract_tensors(example: Example) -> tuple[Tensor, ...]:
            x, periods, typical = self._build_attention_inputs(example.window)
            y = example.y + _get_profile(example.window)[:, x.size(1) :]
            stride = max(x.size(2) // _MAX_EXAMPLE_NODES, 1)
            tensors = x, periods, y, typical
            return tuple(tensor[..., ::stride, :].contiguous() for tensor in tensors)

        self.attention.initialize(*concatenate_examples(examples(_EXAMPLE_COUNT), extract_tensors))

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Replace the profile by the mixture, in the readings and in the targets."""
        x, periods, typical = self._build_attention_inputs(window)
        if self.training and self.dropout:
            probability = self.dropout * _LEVEL_SHIFT_RATIO
            periods, typical = _simulate_level_shifts(x, periods, typical, probability)
        same_day_type = window.alike
        if same_day_type is not None:  # the profile always has the window's day type
            same_day_type = torch.cat([torch.ones_like(same_day_type[:, :1]), same_day_type], dim=1)
        weekday = window.calendar.weekday[:, window.context + self.layout.reach // 2]
        past, future_heads = self.attention.mixes(x, periods, typical, same_day_type, weekday)
        usual = torch.cat([past.squeeze(4), future_heads.mean(4)], dim=1)
        window, change = window.replace(earlier=None).subtract_seasonal(usual, future_heads)
        names = tuple(f"usual {name}" for name in self.layout.variables)
        channels = Channels.known(names, _standardize_over_time(usual.detach()), window.context)
        return window.with_channels(channels), change

    def _build_attention_inputs(self, window: Window) -> tuple[Tensor, Tensor, Tensor]:
        """Return the readings, the periods with the profile first, and the mean of the summaries."""
        profile = _get_profile(window)
        x = window.observed + profile[:, : window.context]
        if window.earlier is None:
            return x, profile[:, None], profile
        typical = _average_periods(window.earlier[:, : self.summary_count])
        periods = torch.cat([profile[:, None], window.earlier], dim=1)
        return x, periods, typical.where(typical == typical, profile)

    def findings(self) -> str:
        """List the periods that the attention mixes."""
        names = ", ".join(["the profile", *(period.name for period in self.layout.periods)])
        return f"matches the last {self.layout.recent} steps with {names}"


def _get_profile(window: Window) -> Tensor:
    return require_field(window.usual, "usual", "Season")


@torch.no_grad()
def _simulate_level_shifts(
    x: Tensor, periods: Tensor, typical: Tensor, probability: float
) -> tuple[Tensor, Tensor]:
    """With `probability` for each window, apply a random gain or offset to all its periods."""
    uniform = x.new_empty(len(x), 1, 1, 1).uniform_()
    normal = x.new_empty(len(x), 1, 1, 1).normal_()
    scale = (x - typical[:, : x.size(1)]).abs().nanmean(1, keepdim=True).nan_to_num()
    gain = (_LOG_GAIN_STD * normal * (uniform < probability / 2)).exp()
    offset = _OFFSET_STD * normal * (uniform > 1 - probability / 2) * scale
    return torch.addcmul(offset[:, None], periods, gain[:, None]), offset + typical * gain


def _average_periods(periods: Tensor) -> Tensor:
    """Return `periods.nanmean(1)`, several times faster."""
    observed_mask = torch.eq(periods, periods, out=torch.empty_like(periods))
    return periods.nan_to_num().sum(1) / observed_mask.sum(1)


def _standardize_over_time(usual: Tensor) -> Tensor:
    centered = usual - usual.mean(1, keepdim=True)
    min_amplitude = _MIN_RELATIVE_AMPLITUDE * usual.abs().mean(1, keepdim=True)
    return centered / (centered.abs().mean(1, keepdim=True) + min_amplitude + 1e-12)
