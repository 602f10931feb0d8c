"""Removal of an additive and a multiplicative effect from a window."""

from typing import NamedTuple

import torch
from torch import Tensor

from stgraph.data.windows.changes import Affine
from stgraph.data.windows.window import Window

MIN_EFFECT_FACTOR = 0.2  # a reading with a smaller factor is uninformative, and becomes a gap


class Effect(NamedTuple):
    """The effect in `reading = offset + factor * adjusted reading`."""

    offset: Tensor
    factor: Tensor

    def compose(self, inner: "Effect") -> "Effect":
        """Return the effect of `inner` followed by this one."""
        return Effect(self.offset + self.factor * inner.offset, self.factor * inner.factor)

    def remove_from(self, values: Tensor) -> Tensor:
        """Return the adjusted `values`, with NaN where the factor is below `MIN_EFFECT_FACTOR`."""
        adjusted = (values - self.offset).div_(self.factor)
        return adjusted.masked_fill_(self.factor < MIN_EFFECT_FACTOR, torch.nan)


def remove_effect(window: Window, effect: Effect) -> tuple[Window, Affine]:
    """Remove `effect`, `[batch, time, node, target]`, from the readings and from the targets."""
    past_offset, future_offset = effect.offset.tensor_split([window.context], dim=1)
    past_factor, future_factor = effect.factor.tensor_split([window.context], dim=1)
    readings = (window.readings - past_offset) / past_factor.clamp_min(MIN_EFFECT_FACTOR)
    window = window.replace(readings=readings).mark_missing(past_factor < MIN_EFFECT_FACTOR)
    return window, Affine(future_offset, future_factor)


def has_nonzero_values(values: Tensor) -> bool:
    """Return whether any value is nonzero. On a GPU, where that would synchronize, assume so."""
    return bool(values.numel()) and (values.device.type != "cpu" or bool(values.any()))
