"""The additive and multiplicative effects of known covariates."""

from collections.abc import Iterator
from typing import ClassVar, Self

import torch
from torch import Tensor

from stgraph.data.windows.changes import IDENTITY, Affine
from stgraph.data.windows.conditions import list_input_lags
from stgraph.data.windows.window import KnownValues, Layout, Window
from stgraph.transforms.base import Transform, add_doubt
from stgraph.transforms.effect_removal import Effect, has_nonzero_values, remove_effect
from stgraph.transforms.estimators.covariate_regression import (
    estimate_local_levels,
    fit_shrunken_effects,
    fit_significant_effects,
)
from stgraph.transforms.estimators.seasonal_profile import fit_profile
from stgraph.transforms.input_usage import InputUsage
from stgraph.transforms.known_features import (
    InputLimits,
    count_channels,
    encode_compactly,
    encode_errors,
    estimate_limits,
    sum_effects,
)

_MIN_DAYS_FOR_DAILY_LAG = 4  # with at most this many days, differences are taken over one step


class KnownEffects(Transform):
    r"""Remove the additive and multiplicative effects of the covariates that are known in advance.

    With $u_t$ the known covariates minus their training medians, a reading $x_t$ is modeled as

    $$
    x_t = \Big(1 + \sum_\ell d_\ell^\top u_{t - \ell}\Big) \, x'_t + \sum_\ell b_\ell^\top u_{t - \ell},
    $$

    and the transform passes on $x'_t$. A market that adds 40 is an entry of $b_0$, and a closure that
    multiplies by 0 is an entry of $d_0$. A reading whose factor is below 0.2 becomes a gap. The lags
    $\ell$ are 0 to 14 steps, and several of up to two days.

    The equation is applied twice, with robust regressions on differences over one day. The first has
    the significant coefficients of each series, without shrinkage. These effects are also removed
    from the earlier periods. They extend beyond the training range of a covariate, the further the
    more often it changed in training, and then add to `doubt`. The second has the remaining effects
    without a lag, shrunk toward those of all series, and reads the covariates from `inputs`.

    Shapes:
        `readings` and `earlier` keep their shapes.

    Examples:
        >>> times = pd.date_range("2024-01-01", periods=100)
        >>> market = pd.DataFrame({"market": np.arange(100) % 9 == 0}, times, dtype=float)
        >>> sales = pd.DataFrame({"shop": np.linspace(99.9, 100, 100) + 40 * market.market})
        >>> model = sg.Forecaster("last", horizon=1, transforms=[sg.transforms.KnownEffects()])
        >>> model = model.fit(sales[:99], covariates=market, known="market", validation=0)
        >>> model.predict(sales[:99], covariates=market).forecast.round().item()
        140.0
    """

    node_axes: ClassVar = {"weight": 1, "significant_weight": 2}
    fits_by_node = True
    for_unseen: ClassVar = {"weight": 0.0, "significant_weight": 0.0}
    input_medians: Tensor  # [channel]
    weight: Tensor  # [2, node, target, channel]: the shrunken b and d
    input_limits: Tensor  # [4, channel]: the fields of `InputLimits`
    significant_weight: Tensor  # [2, lag, node, target, channel]: b and d, in the covariates' units

    def setup(self, layout: Layout) -> None:
        """Register the buffers, which stay empty without known covariates."""
        self.steps_per_day = layout.slots
        self.lags = list_input_lags(layout.slots)
        for name in "input_medians", "weight", "input_limits", "significant_weight":
            self.register_buffer(name, torch.zeros(0))
        self._kept_centers: Tensor | None = None  # [2, channel], NaN where `fit` estimates them

    def fit(self, rows: Window) -> Window:
        """Estimate the effects, and return `rows` without them."""
        covariates = [
            covariate.past[0]
            for covariate in rows.inputs
            if covariate.past is not None and covariate.future is not None
        ]
        if not covariates:
            return rows
        has_enough_days = rows.context > _MIN_DAYS_FOR_DAILY_LAG * self.steps_per_day
        has_daily_lag = has_enough_days and rows.first_calendar.weekday.any()
        difference_lag = self.steps_per_day if has_daily_lag else 1
        values, profile = self._fit_significant_effects(rows, difference_lag)
        medians = [covariate.flatten(0, 1).nanmedian(0).values for covariate in covariates]
        self.input_medians = self._replace_centers(torch.cat(medians).nan_to_num(), 0)
        self.weight = fit_shrunken_effects(
            values, profile, covariates, self.input_medians, difference_lag
        )
        return self(rows)[0]

    def _fit_significant_effects(self, rows: Window, difference_lag: int) -> tuple[Tensor, Tensor]:
        """Return the readings without these effects, and their profile."""
        values = rows.observed[0]

        def estimate_profile(values: Tensor) -> Tensor:
            _, profile = fit_profile(values.flatten(1), rows.first_calendar, self.steps_per_day)
            return profile.view_as(values)

        profile = estimate_profile(values)
        if not rows.known:
            return values, profile
        limits = [estimate_limits(known, difference_lag) for known in rows.known]
        self.input_limits = torch.cat(limits, dim=1)
        self.input_limits[0] = self._replace_centers(self.input_limits[0], 1)
        limits = list(self.input_limits.split([x.size(1) for x in limits], dim=1))
        covariates = [(known, InputLimits(*x)) for known, x in zip(rows.known, limits)]

        def adjust_values(levels: Tensor) -> Tensor:
            self.significant_weight = fit_significant_effects(
                values, levels, covariates, self.lags, difference_lag
            )
            effect = self.compute_significant_effect(rows, [known.values for known in rows.known])
            return values if effect is None else effect.remove_from(values[None])[0]

        adjusted = adjust_values(profile)
        if self.significant_weight.any():  # the first profile contains the mean of the effects
            profile = estimate_profile(adjusted)
            adjusted = adjust_values(estimate_local_levels(adjusted, profile, difference_lag))
        return adjusted, profile

    def forward(self, window: Window) -> tuple[Window, Affine]:
        """Remove the effects from the readings, the earlier periods and the targets."""
        if not self.weight.numel():
            return window, IDENTITY
        window, change = remove_effect(window, self.effects(window))
        return self._add_extrapolation_error(self._adjust_earlier_periods(window)), change

    def effects(self, window: Window) -> Effect:
        """Evaluate the fitted effects.

        Args:
            window: Windows whose `inputs` are scaled as they were in `fit`.

        Returns:
            The offset and the factor, each `[batch, time, node, target]`.
        """
        covariates = [covariate for covariate in window.inputs if covariate.future is not None]
        widths = [len(covariate.names) for covariate in covariates]
        effects = []
        for covariate, median, weight in zip(
            covariates, self.input_medians.split(widths), self.weight.split(widths, 3)
        ):
            assert covariate.past is not None
            assert covariate.future is not None
            u = (torch.cat([covariate.past, covariate.future], dim=1) - median).nan_to_num()
            effects.append(torch.einsum("btnc,envc->ebtnv", u, weight))
        offset, relative_effect = torch.stack(effects).sum(0)
        shrunken = Effect(offset, 1 + relative_effect)
        values = [known.values for known in window.known]
        significant = self.compute_significant_effect(window, values)
        return shrunken if significant is None else significant.compose(shrunken)

    def keep_input_centers(self, earlier: Self, usage: InputUsage) -> None:
        """Keep the medians and the centers of the categories and the events."""
        usage = usage.select_known()
        if 0 < earlier.input_limits.size(-1) == usage.is_old.sum():
            centers = torch.stack([earlier.input_medians, earlier.input_limits[0]])
            self._kept_centers = usage.select_centers(centers)

    def _replace_centers(self, centers: Tensor, index: int) -> Tensor:
        if self._kept_centers is None:
            return centers
        return centers.where(self._kept_centers[index].isnan(), self._kept_centers[index])

    def merge_inputs(self, earlier: Self, usage: InputUsage) -> None:
        """Give both fits the effects of all categories and events."""
        usage = usage.select_known()
        if not 0 < len(self.input_medians) == len(usage.is_old):
            return
        no_medians = torch.zeros_like(self.input_medians)
        earlier.input_medians = usage.insert_channels(earlier.input_medians, no_medians)
        earlier.weight, self.weight = usage.complete_effects(earlier.weight, self.weight)
        if not earlier.significant_weight.numel():  # it is from a file without these
            earlier.significant_weight = 0 * self.significant_weight[..., usage.is_old]
            earlier.input_limits = self.input_limits[:, usage.is_old]
        earlier.significant_weight, self.significant_weight = usage.complete_effects(
            earlier.significant_weight, self.significant_weight
        )
        earlier.input_limits, self.input_limits = usage.merge_limits(
            earlier.input_limits, self.input_limits
        )

    def _adjust_earlier_periods(self, window: Window) -> Window:
        if window.earlier is None:
            return window
        # The steps before a period take the values of its first step.
        steps = torch.arange(-self.lags[-1], window.earlier.size(2), device=window.earlier.device)
        values = [
            known.earlier.index_select(2, steps.clamp_min(0))
            for known in window.known
            if known.earlier is not None
        ]
        effect = self.compute_significant_effect(window, values)
        return window.replace(earlier=effect.remove_from(window.earlier)) if effect else window

    def _add_extrapolation_error(self, window: Window) -> Window:
        """Add it to `doubt`, without the error at the origin, which the readings reveal."""
        errors = [
            (encode_errors(known.values, limits), weight)
            for known, limits, weight in self._split_statistics(window)
            if not known.category_count
        ]
        sums = sum_effects([pair for pair in errors if has_nonzero_values(pair[0])], self.lags)
        if sums is None or sums.size(2) == window.context:
            return window
        additive, relative = sums[:, :, window.context :] - sums[:, :, window.context - 1, None]
        level = window.observed.abs().nanmean(1, keepdim=True).nan_to_num()
        return add_doubt(window, (additive + relative * level).abs())

    def compute_significant_effect(self, window: Window, values: list[Tensor]) -> Effect | None:
        """Evaluate the significant effects.

        Args:
            window: The windows.
            values: For each of `window.known`, values that start as far before the first step.

        Returns:
            The offset and the factor at each step, or `None` if there is no such effect.
        """
        inputs = [
            (encode_compactly(known_values, known.category_count, limits), weight)
            for known_values, (known, limits, weight) in zip(values, self._split_statistics(window))
            if has_nonzero_values(weight)
        ]
        sums = sum_effects(inputs, self.lags)
        return None if sums is None else Effect(sums[0], 1 + sums[1])

    def _split_statistics(
        self, window: Window
    ) -> Iterator[tuple[KnownValues, InputLimits, Tensor]]:
        """Yield each of `window.known` with its limits and its significant coefficients."""
        stop = 0
        for known in window.known:
            start, stop = stop, stop + count_channels(known)
            limits = InputLimits(*self.input_limits[:, start:stop])
            yield known, limits, self.significant_weight[..., start:stop]
