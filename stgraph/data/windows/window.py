"""Batches of windows, which the transforms pass to each other and then to a network."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from stgraph.data.calendar import Calendar
from stgraph.data.windows.changes import Affine, Change, Elementwise
from stgraph.data.windows.periods import Period
from stgraph.data.windows.topology import Topology


@dataclasses.dataclass(frozen=True)
class Layout:
    """The sizes of a model's windows.

    Attributes:
        nodes: The number of sensors.
        variables: The names of the targets.
        window: The number of steps that the network reads.
        context: The number of steps up to the origin that a `Window` holds, at least `window`.
        recent: The number of trailing context steps that describe the current state, about a day.
        reach: The maximum horizon, in steps.
        slots: The number of steps per day, or per year if a step is a week or longer.
        years: The number of whole years of days in the training data.
        periods: The earlier periods that a `Window` holds.

    Examples:
        >>> layout = sg.transforms.Layout(
        ...     nodes=5, variables=("flow", "speed"), window=6, context=28, recent=28, reach=3, slots=24
        ... )
        >>> layout.shape, layout.series
        ((5, 2), 10)
    """

    nodes: int
    variables: tuple[str, ...]
    window: int
    context: int
    recent: int
    reach: int
    slots: int
    years: int = 0
    periods: tuple[Period, ...] = ()

    @property
    def series(self) -> int:
        """The number of series: one for each node and target."""
        return self.nodes * len(self.variables)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one step of readings, `[node, target]`."""
        return self.nodes, len(self.variables)


class Channels(NamedTuple):
    """A group of channels that the network reads in addition to the readings.

    Attributes:
        names: The name of each channel.
        past: `[batch, context, node or 1, channel]`, concatenated into `Batch.x`.
        future: `[batch, reach, node or 1, channel]`, concatenated into `Batch.known`.
        shared: Whether the values are the same for all nodes.

    Examples:
        >>> channels = sg.transforms.Channels.known(("price",), torch.ones(8, 9, 1, 1), context=6)
        >>> channels.past.shape, channels.future.shape
        (torch.Size([8, 6, 1, 1]), torch.Size([8, 3, 1, 1]))
    """

    names: tuple[str, ...]
    past: Tensor | None
    future: Tensor | None
    shared: bool = False

    @classmethod
    def known(
        cls, names: tuple[str, ...], values: Tensor, context: int, shared: bool = False
    ) -> "Channels":
        """Create channels whose values are known over both the context and the horizon.

        Args:
            names: The name of each channel.
            values: `[batch, context + reach, node or 1, channel]`.
            context: The number of steps up to the origin.
            shared: Whether the values are the same for all nodes.

        Returns:
            `values`, split into `past` and `future`.
        """
        return cls(names, values[:, :context], values[:, context:], shared)


class KnownValues(NamedTuple):
    """A known covariate in its own units, or as category codes, also at steps outside a window.

    Attributes:
        values: `[batch, max_lag + time, node or 1, 1]`, from `max_lag` steps before the window.
        earlier: `[batch, period, time, node or 1, 1]`, its counterpart of `Window.earlier`.
        category_count: The number of categories, or 0 for a numeric covariate.
    """

    values: Tensor
    earlier: Tensor | None
    category_count: int


@dataclasses.dataclass(frozen=True)
class Observations:
    """The fields of a `Window` that hold data. `Window` documents them."""

    readings: Tensor
    missing: Tensor
    repeated: Tensor
    age: Tensor
    calendar: Calendar
    inputs: tuple[Channels, ...] = ()
    channels: tuple[Channels, ...] = ()
    earlier: Tensor | None = None
    alike: Tensor | None = None


@dataclasses.dataclass(frozen=True)
class Decomposition:
    """The fields of a `Window` that hold estimated components and scales. `Window` documents them."""

    spread: Tensor | None = None
    date_effect: Tensor | None = None
    usual: Tensor | None = None
    alternatives: Tensor | None = None
    baseline: Tensor | None = None
    doubt: Tensor | None = None
    unit: Tensor | float = 1.0


@dataclasses.dataclass(frozen=True)
class Window(Decomposition, Observations):
    r"""A batch of origins with the data that is available at each. It holds no later reading.

    A window consists of the observations (`readings` to `alike`), their decomposition (`spread` to
    `unit`), and their position in the signal (`rows`, `topology`). It is immutable. One invariant
    relates an observed value $x$ of the context, and the forecast $\hat{y}$ for a network output of
    zero, to its fields:

    $$
    \begin{aligned}
    x &= \mathrm{offset} + \mathrm{unit} \cdot (\mathrm{usual} + \mathrm{readings}) \\
    \hat{y} &= \mathrm{offset} + \mathrm{unit} \cdot (\mathrm{usual} + \mathrm{baseline})
    \end{aligned}
    $$

    A component that is `None` counts as zero. The offset, such as a scaler's mean, is constant over
    a window, and only the `Change` stores it. `earlier` is on the scale of `usual + readings`.
    `subtract_seasonal`, `subtract_baseline` and `apply_scaling` preserve the invariant, and return
    the matching `Change`. After `apply_elementwise` or the removal of effects, it holds for the
    transformed values in place of $x$ and $\hat{y}$.

    In the shapes, `time` is `context + reach`.

    Attributes:
        readings: `[batch, context, node, target]`, the readings minus `usual`. A gap holds the
            previous reading, or NaN if there is none.
        missing: The mask of the gaps in `readings`.
        repeated: The mask of the observed readings that equal the previous reading.
        age: `[batch, 1, node, target]`, the number of steps from the last observation to the origin.
        calendar: The calendar fields, each `[batch, time]`.
        inputs: The past and known covariates.
        channels: The channels that transforms have added for the network.
        earlier: `[batch, period, time, node, target]`, the earlier periods. NaN is missing.
        alike: `[batch, period, time]`, whether a period has the same day type as the window.
        spread: `[batch, time, node, target]`, the dispersion of the readings at each time of day.
        date_effect: `[batch, time, node, target]`, the relative effect of each date in other years.
        usual: `[batch, time, node, target]`, the seasonal component subtracted from the readings.
        alternatives: `[batch, reach, node, target, estimate]`, other estimates of the seasonal
            component, minus `usual`.
        baseline: `[batch, reach, node, target]`, the forecast of `readings` to which the network's
            output is added.
        doubt: `[batch, 1 or reach, node, target]`, the uncertainty of a cold start or of an
            extrapolated effect, which intervals add to the scale of the recent errors.
        unit: The size of 1 in `readings`, in the units of the data.
        rows: `[batch, time]`, the step indices in the training signal. It is `None` outside a fit.
        topology: The graph over the steps that the network reads, and the static features.
        known: The known covariates, unscaled, for their lagged effects and those in `earlier`.
        earlier_calendar: The calendar of the last periods of `earlier`, which have a single lag.
            Its fields are `[batch, period, time]`.

    Examples:
        >>> window = sg.transforms.Window.from_readings(torch.full((1, 4, 1, 1), 16.0), reach=2)
        >>> window, _ = window.subtract_seasonal(torch.full((1, 6, 1, 1), 10.0))
        >>> window, _ = window.apply_scaling(0.0, torch.full((1, 1), 2.0))
        >>> window.readings.flatten()
        tensor([3., 3., 3., 3.])
        >>> (window.unit * (window.usual[:, :4] + window.readings)).flatten()
        tensor([16., 16., 16., 16.])
    """

    rows: Tensor | None = None
    topology: Topology | None = None
    known: tuple[KnownValues, ...] = ()
    earlier_calendar: Calendar | None = None

    @classmethod
    def from_readings(cls, readings: Tensor, reach: int = 0) -> "Window":
        """Create windows from a tensor, to run a transform outside a model.

        Args:
            readings: `[batch, context, node, target]`. NaN is missing.
            reach: The number of steps after the origin. Use 0 for the argument of `Transform.fit`.

        Returns:
            Windows with numbered steps, and without covariates, earlier periods or a graph.
        """
        batch_size, context = readings.shape[:2]
        steps = torch.arange(context + reach, device=readings.device)
        context_steps = steps[:context, None, None]
        missing = readings.isnan()
        last_observed = context_steps.where(~missing, -1).cummax(1).values
        filled = readings.gather(1, last_observed.clamp_min(0))
        repeated = (filled == filled.roll(1, dims=1)) & ~missing & (context_steps > 0)
        age = (context - 1 - last_observed[:, -1:]).int()
        zeros = steps.new_zeros(batch_size, context + reach)
        calendar = Calendar._make(zeros for _ in Calendar._fields)._replace(cycle=zeros + steps)
        return cls(filled, missing, repeated, age, calendar)

    @property
    def context(self) -> int:
        """The number of steps up to the origin."""
        return self.readings.size(1)

    @property
    def observed(self) -> Tensor:
        """The readings, with NaN in their gaps."""
        return self.readings.masked_fill(self.missing, torch.nan)

    @property
    def first_calendar(self) -> Calendar:
        """The calendar of the first window, which is the only one in `Transform.fit`."""
        return Calendar(*(field[0] for field in self.calendar))

    def replace(self, **changes: object) -> "Window":
        """Return a copy with the given fields replaced. The caller maintains the invariant."""
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def with_channels(self, *channels: Channels) -> "Window":
        """Return a copy with `channels` appended to the network's input."""
        return self.replace(channels=(*self.channels, *channels))

    def mark_missing(self, mask: Tensor) -> "Window":
        """Return a copy with additional gaps where `mask`, shaped like `readings`, is true."""
        missing = self.missing | mask
        return self.replace(missing=missing, repeated=self.repeated & ~missing)

    def subtract_seasonal(
        self, usual: Tensor, estimates: Tensor | None = None
    ) -> tuple["Window", Affine]:
        """Subtract a seasonal component, in place of the one that has been subtracted so far.

        Args:
            usual: `[batch, time, node, target]`, the whole component.
            estimates: `[batch, reach, node, target, estimate]`, other estimates of it over the
                horizon. Their differences from `usual` become `alternatives`.

        Returns:
            The new windows and the matching change.
        """
        increment = usual if self.usual is None else usual - self.usual
        window = self.replace(readings=self.readings - increment[:, : self.context], usual=usual)
        if estimates is not None:
            window = window.replace(alternatives=estimates - usual[:, self.context :, ..., None])
        return window, Affine(increment[:, self.context :])

    def subtract_baseline(
        self,
        baseline: Tensor,
        offset: Tensor | None = None,
        scale: Tensor | float = 1.0,
        limit: float = torch.inf,
    ) -> tuple["Window", Affine]:
        """Subtract a forecast from the targets, so that the network predicts its error.

        A window records one baseline, so a pipeline should have one transform that calls this.

        Args:
            baseline: `[batch, reach, node, target]`, the forecast of `readings - offset`.
            offset: `[batch, 1, node, target]`, a level to subtract from readings and targets first.
            scale: The factor of the network's output. At 0, the forecast is the baseline.
            limit: The maximum absolute value of the transformed targets.

        Returns:
            The new windows and the matching change.
        """
        if offset is None:
            return self.replace(baseline=baseline), Affine(baseline, scale, limit)
        window = self.replace(readings=self.readings - offset, baseline=baseline)
        return window, Affine(baseline + offset, scale, limit)

    def apply_scaling(
        self, center: Tensor | float, scale: Tensor, limit: float = torch.inf
    ) -> tuple["Window", Affine]:
        """Convert the windows and the targets to the units `(value - center) / scale`.

        Args:
            center: A number, `[node, target]` or `[batch, 1, node, target]`.
            scale: `[node, target]` or `[batch, 1, node, target]`.
            limit: The maximum absolute value of the transformed targets.

        Returns:
            The new windows and the matching change.
        """
        return self.rescaled(center, scale), Affine(center, scale, limit)

    def apply_elementwise(
        self, function: Callable[[Tensor], Tensor], inverse: Callable[[Tensor], Tensor]
    ) -> tuple["Window", Change]:
        """Apply an invertible function, such as a root or a logarithm, to the windows and targets.

        `function` receives levels, not deviations: `readings` becomes
        `function(usual + readings) - function(usual)`. `spread` and `doubt` are magnitudes, which a
        nonlinear function cannot convert, so they are dropped. `unit` is unchanged.

        Args:
            function: An elementwise function that propagates NaN.
            inverse: Its inverse.

        Returns:
            The new windows and the matching change.
        """
        past_usual = None if self.usual is None else self.usual[:, : self.context]
        future_level = None if self.usual is None else self.usual[:, self.context :]
        changes = {"readings": Elementwise(function, inverse, past_usual).apply(self.readings)}
        for name in "earlier", "usual":
            if (level := getattr(self, name)) is not None:
                changes[name] = function(level)
        if self.alternatives is not None and future_level is not None:
            alternatives_change = Elementwise(function, inverse, future_level[..., None])
            changes["alternatives"] = alternatives_change.apply(self.alternatives)
        if self.baseline is not None:
            changes["baseline"] = Elementwise(function, inverse, future_level).apply(self.baseline)
            future_level = self.baseline if future_level is None else future_level + self.baseline
        window = self.replace(spread=None, doubt=None, **changes)
        return window, Elementwise(function, inverse, future_level)

    def rescaled(self, centre: Tensor | float, scale: Tensor) -> "Window":
        """Return the windows of `apply_scaling`, without the change.

        Args:
            centre: A number, `[node, target]` or `[batch, 1, node, target]`. It is subtracted from
                `readings` and `earlier`.
            scale: `[node, target]` or `[batch, 1, node, target]`. It divides every field that is in
                the units of the readings.
        """
        centre = centre + torch.zeros_like(scale)
        changes = {"readings": (self.readings - centre) / scale, "unit": self.unit * scale}
        if self.earlier is not None:
            changes["earlier"] = (self.earlier - centre.unsqueeze(-3)) / scale.unsqueeze(-3)
        if self.alternatives is not None:
            changes["alternatives"] = self.alternatives / scale[..., None]
        for name in "spread", "usual", "baseline", "doubt":
            if (values := getattr(self, name)) is not None:
                changes[name] = values / scale
        return self.replace(**changes)

    def advanced(self, output: Tensor) -> "Window":
        """Return the network's input one step later, for recursive forecasts.

        Past covariates keep their last value. Only the fields that a `Batch` is built from advance.

        Args:
            output: `[batch, 1, node, target]`, the network's output for the first step.
        """
        reading = output if self.baseline is None else output + self.baseline[:, :1]
        return self.replace(
            readings=torch.cat([self.readings[:, 1:], reading], dim=1),
            calendar=Calendar(*(field[:, 1:] for field in self.calendar)),
            inputs=tuple(map(_advance_channels, self.inputs)),
            channels=tuple(map(_advance_channels, self.channels)),
            baseline=None if self.baseline is None else self.baseline[:, 1:],
            topology=self.topology and self.topology.advance_step(),
        )


def _advance_channels(channels: Channels) -> Channels:
    past, future = channels.past, channels.future
    if past is not None:
        past = torch.cat([past[:, 1:], past[:, -1:] if future is None else future[:, :1]], dim=1)
    return channels._replace(past=past, future=None if future is None else future[:, 1:])
