"""Presets: a list of transforms, training settings and network options, as plain data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from stgraph.forecasting.config.training_config import TrainingConfig
from stgraph.transforms import (
    CalendarChannels,
    CalendarEffects,
    DampOutliers,
    FillGaps,
    KnownEffects,
    LevelChannels,
    LinearBaseline,
    LocalScale,
    MinMax,
    Persistence,
    Profile,
    RecurringDates,
    ScaleInputs,
    Season,
    SeasonalAverage,
    SeasonalLags,
    Transform,
    ZScore,
)
from stgraph.utils.validation import check_choice


@dataclasses.dataclass(frozen=True)
class Preset:
    """The defaults that a model name and `preset=` select."""

    transforms: tuple[Transform, ...]
    training: TrainingConfig = dataclasses.field(default_factory=TrainingConfig)
    network_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    strategy: str = "multi-output"
    input_sensors: int | float | None = None

    def replace(self, *added_transforms: Transform, **changes: Any) -> "Preset":
        """Return a copy with appended transforms, and new values for its or `training`'s fields."""
        training_changes = {
            name: changes.pop(name) for name in vars(self.training) if name in changes
        }
        training = dataclasses.replace(self.training, **training_changes)
        changes = {"transforms": self.transforms + added_transforms} | changes
        return dataclasses.replace(self, training=training, **changes)


DEFAULT = Preset(
    (
        ScaleInputs(),
        KnownEffects(),
        CalendarEffects(),
        DampOutliers(),  # after the effects, whose peaks are not outliers
        RecurringDates(),
        Profile(),
        Season(),
        LocalScale(),
        FillGaps(mark=True),
        Persistence(knots=6),
    )
)
PAPER = Preset(
    (ScaleInputs(clip=False), ZScore(per_sensor=False), FillGaps()),
    TrainingConfig(
        optimizer="adam",
        lr=1e-3,
        weight_decay=0.0,
        max_gradient_norm=None,
        batch_size=64,
        use_annealing=False,
        use_history_dropout=False,
        refit=False,
    ),
)
UNSCALED = Preset((ScaleInputs(), FillGaps(alpha=1.0)))
LINEAR = Preset((ScaleInputs(), KnownEffects(), ZScore(), FillGaps(), LinearBaseline()))

_SCALER_CLASSES = {"zscore": ZScore, "minmax": MinMax, "none": None}
_TRANSFORM_ORDER = (
    ScaleInputs,
    KnownEffects,
    CalendarEffects,
    DampOutliers,
    RecurringDates,
    ZScore,
    MinMax,
    Profile,
    Season,
    SeasonalAverage,
    LocalScale,
    FillGaps,
    SeasonalLags,
    Persistence,
    LinearBaseline,
    LevelChannels,
    CalendarChannels,
)


def edit_transforms(
    transforms: Sequence[Transform],
    *,
    scaler: str | None,
    profile: bool | None,
    anchor: bool | None,
) -> tuple[Transform, ...]:
    """Apply the `scaler`, `profile` and `anchor` arguments of `Forecaster` to a preset's list."""
    by_class = {type(transform): transform for transform in transforms}

    def remove_transforms(*classes: type[Transform]) -> list[Transform]:
        return [by_class.pop(cls) for cls in classes if cls in by_class]

    if profile:
        by_class.setdefault(Profile, Profile())
    elif profile is not None:
        remove_transforms(
            CalendarEffects, RecurringDates, Profile, Season, SeasonalAverage, SeasonalLags
        )
        if remove_transforms(LocalScale):
            by_class[ZScore] = ZScore()
        if remove_transforms(Persistence):
            by_class[LinearBaseline] = LinearBaseline()
    if anchor and Persistence not in by_class:
        by_class = {KnownEffects: KnownEffects(), LinearBaseline: LinearBaseline()} | by_class
    elif anchor is not None and not anchor:
        remove_transforms(KnownEffects, Persistence, LinearBaseline)
    if scaler is not None:
        scaler_name = str(scaler).replace("-", "")
        check_choice("scaler", scaler_name, _SCALER_CLASSES)
        old_scalers = remove_transforms(ZScore, MinMax, LocalScale)
        per_sensor = all(old.options.get("per_sensor", True) for old in old_scalers)
        if (scaler_class := _SCALER_CLASSES[scaler_name]) is not None:
            by_class[scaler_class] = scaler_class(per_sensor)
    return tuple(by_class[cls] for cls in _TRANSFORM_ORDER if cls in by_class)
