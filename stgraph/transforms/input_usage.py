"""Which categories and flags an earlier model and the data of its update have each seen."""

from typing import NamedTuple

import torch
from torch import Tensor

# The center of a reference category after a merge. It is below 0.5, so that the category's
# coefficient applies, which is not 0 if an update lacked the category and had another reference.
_SOFT_REFERENCE = 0.25


class InputUsage(NamedTuple):
    """Describes the channels of `Window.inputs` in an update. A field is `[channel]` by default.

    Attributes:
        input_index: The covariate to which each channel belongs.
        is_known: Whether that covariate is known in advance.
        is_label: Whether the channel is one of several categories.
        is_old: Whether the earlier model has the channel.
        is_discrete: Whether it is a category or an event.
        is_absent_by_node: `[node, 1, channel]`, whether it is one that the update's data lacks.
    """

    input_index: Tensor
    is_known: Tensor
    is_label: Tensor
    is_old: Tensor
    is_discrete: Tensor
    is_absent_by_node: Tensor

    @property
    def is_absent(self) -> Tensor:
        """Whether the update's data lacks each category or event at all nodes."""
        return self.is_absent_by_node.flatten(0, 1).all(0)

    def select_known(self) -> "InputUsage":
        """Return the usage of the known covariates alone."""
        return InputUsage._make(field[..., self.is_known] for field in self)

    def insert_channels(self, old: Tensor, fill_values: Tensor) -> Tensor:
        """Give `old`, `[..., old channel]`, the new channels of `fill_values`, `[..., channel]`."""
        return fill_values.index_copy(-1, self.is_old.nonzero()[:, 0], old)

    def complete_effects(self, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        """Give each of two `[..., node, target, channel]` estimates what only the other has seen.

        The effects of a covariate's categories are determined only up to a constant, so they are
        shifted by the mean difference over the categories that both have seen.
        """
        old = self.insert_channels(old, new)
        is_absent = self.is_absent_by_node
        is_common = (self.is_label & self.is_old & ~is_absent).to(new.dtype)
        is_sibling = (self.input_index[:, None] == self.input_index).to(new.dtype)
        shift = ((new - old) * is_common) @ is_sibling / (is_common @ is_sibling).clamp_min(1)
        is_only_new = ~self.is_old & ~is_absent
        is_only_old = self.is_old & is_absent
        return (new - shift).where(is_only_new, old), (old + shift).where(is_only_old, new)

    def select_centers(self, old_centers: Tensor) -> Tensor:
        """Return `[..., channel]`: the centers that the update can keep, and NaN for the others.

        The last row of `old_centers` marks each reference category, which must not be absent.
        """
        no_centers = old_centers.new_zeros(len(old_centers), len(self.is_old))
        centers = self.insert_channels(old_centers, no_centers)
        is_reference = self.is_label & (centers[-1] > 0) & ~self.is_absent
        has_reference = torch.isin(self.input_index, self.input_index[is_reference])
        centers[-1] = centers[-1].where(~self.is_label, is_reference.float())
        return centers.where(has_reference | (self.is_discrete & ~self.is_label), torch.nan)

    def merge_limits(self, old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        """Return two `InputLimits` tensors that agree on the absent events and on all categories."""
        old = self.insert_channels(old, torch.zeros_like(new))
        old = old.where(~self.is_label, old.clamp_max(_SOFT_REFERENCE))
        return old, old.where(self.is_absent | self.is_label, new)
