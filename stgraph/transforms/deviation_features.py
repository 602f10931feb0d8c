"""The features that `Persistence` computes from a window's deviations from `usual`."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from stgraph.data.windows.window import Layout, Window
from stgraph.nn.blocks import (
    apply_signed_log,
    flatten_series,
    make_equal_blocks,
    make_growing_blocks,
    make_suffix_blocks,
)
from stgraph.transforms.base import require_field

# Only the leading terms are regressed: stationary data does not identify the weights of the others.
REGRESSED_TERM_COUNT = 11
_BASE_TERM_COUNT = 13  # without the alternatives
_MAX_RELATIVE_DEVIATION = 3.0


class SeriesView:
    """A batch of windows with one row for each series of each window.

    Attributes:
        window: The windows.
        deviations: `[series, context]`, the readings minus the seasonal component.
        past_usual: `[series, context]`, the seasonal component.
        future_usual: `[series, reach]`, the seasonal component over the horizon.
        readings: `[series, context]`, `deviations + past_usual`.
        mean_spread: `[series, 1]`, the dispersion of the readings on earlier days.
        future_spread: `[series, reach]`, that dispersion at each step of the horizon.
    """

    def __init__(self, window: Window):
        usual = require_field(window.usual, "usual", "Persistence")
        spread = require_field(window.spread, "spread", "Persistence")
        self.window = window
        self.deviations = flatten_series(window.readings)
        usual = flatten_series(usual)
        self.past_usual = usual[:, : window.context]
        self.future_usual = usual[:, window.context :]
        self.readings = self.deviations + self.past_usual
        self.mean_spread = flatten_series(spread.nanmean(1, keepdim=True)).nan_to_num(1) + 0.01
        self.future_spread = flatten_series(spread[:, window.context :]).nan_to_num(1)

    @property
    def last_value_forecast(self) -> Tensor:
        """`[series, reach]`, the deviations that result if the last reading repeats."""
        return self.readings[:, -1:] - self.future_usual

    @torch.no_grad()
    def compute_stuck_score(self) -> Tensor:
        """Return `[series, 1]`, the absolute deviation in spreads over the trailing constant run."""
        run_mask = flatten_series(self.window.repeated).flip(1).cumprod(1).flip(1)
        run_mask = run_mask * run_mask.roll(1, dims=1)  # a single repeat occurs by chance
        return (self.deviations.abs() * run_mask).sum(1, keepdim=True) / self.mean_spread


class DeviationFeatures(nn.Module):
    """The terms that a baseline sums, and the window features from which it weights them."""

    past_blocks: Tensor
    future_blocks: Tensor
    suffix_blocks: Tensor

    def __init__(self, layout: Layout, alternative_count: int):
        super().__init__()
        recent = layout.recent
        masks = {
            "past_blocks": pad(make_growing_blocks(recent, 5, 5), (layout.context - recent, 0)),
            "future_blocks": make_equal_blocks(layout.reach, 4),
            "suffix_blocks": make_suffix_blocks(
                layout.context, [1, 3, max(recent // 4, 6), recent]
            ),
        }
        for name, mask in masks.items():
            self.register_buffer(name, mask / mask.sum(1, keepdim=True), persistent=False)
        self.alternative_count = alternative_count
        self.term_count = _BASE_TERM_COUNT + alternative_count
        self.window_feature_count = (
            2 * len(self.past_blocks) + len(self.future_blocks) + 2 * len(self.suffix_blocks) + 4
        )

    def compute_terms(self, series: SeriesView) -> Tensor:
        """Return `[series, term, reach]`, the candidate forecasts of the deviation."""
        window = series.window
        usual = series.future_usual
        means = linear(series.deviations, self.suffix_blocks)
        slope = series.deviations[:, -1:] - series.deviations[:, -2:].mean(1, keepdim=True)
        relative_means = means / (linear(series.past_usual.detach().abs(), self.suffix_blocks) + 1)
        proportional = (
            relative_means[:, 1:, None].clamp(-_MAX_RELATIVE_DEVIATION, _MAX_RELATIVE_DEVIATION)
            * usual.abs()[:, None]
        )
        padded_usual = torch.cat([series.past_usual[:, -1:], usual, usual[:, -1:]], dim=1)
        curvature = (padded_usual[:, :-2] + padded_usual[:, 2:]) / 2 - usual
        date_effect = torch.zeros_like(usual)
        if window.date_effect is not None:
            date_effect = flatten_series(window.date_effect[:, window.context :]) * usual.abs()
        constant_terms = torch.cat([means, slope], dim=1)[..., None].expand(-1, -1, usual.size(1))
        single_terms = [
            series.last_value_forecast,
            curvature,
            date_effect,
            series.future_spread,
            torch.ones_like(usual),
        ]
        terms = [
            constant_terms,
            proportional,
            torch.stack(single_terms, dim=1),
            self._pad_alternatives(series),
        ]
        return torch.cat(terms, dim=1)

    def _pad_alternatives(self, series: SeriesView) -> Tensor:
        if series.window.alternatives is None:
            zeros = torch.zeros_like(series.future_usual)
            return zeros[:, None].expand(-1, self.alternative_count, -1)
        alternatives = series.window.alternatives.permute(0, 2, 3, 4, 1).flatten(0, 2)
        return pad(alternatives, (0, 0, 0, self.alternative_count - alternatives.size(1)))

    @torch.no_grad()
    def compute_window_features(self, series: SeriesView, stuck_score: Tensor) -> Tensor:
        """Return `[series, feature]`. The divisors give the features similar magnitudes."""
        last_reading = series.readings[:, -1:]
        differences = series.deviations.diff(dim=1, prepend=series.deviations[:, :1])
        features = [
            linear(series.deviations, self.past_blocks),
            linear(series.readings - last_reading, self.past_blocks) / 2,
            linear(series.future_usual - last_reading, self.future_blocks) / 2,
            linear(differences.abs(), self.suffix_blocks),
            linear(flatten_series(series.window.missing).float(), self.suffix_blocks),
            last_reading / 4,
            series.readings.abs().mean(1, keepdim=True) / 4,
            flatten_series(series.window.age).float(),
            stuck_score,
        ]
        return apply_signed_log(torch.cat(features, dim=1))
