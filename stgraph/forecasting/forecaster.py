"""The public estimator. Its methods validate their arguments and call the subpackages.

Fitting and evaluation are imported inside the methods, so that inference never imports training.
"""

import contextlib
import datetime
import inspect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from stgraph.anomalies.detection import detect_anomalies
from stgraph.data.signal import Signal, as_signal, restore_sensor_dtype
from stgraph.exceptions import InvalidArgumentError, NotFittedError
from stgraph.forecasting.config.model_config import build_model_config
from stgraph.forecasting.config.training_config import FIT_KEYWORDS, FitOptions
from stgraph.forecasting.inference import inspection
from stgraph.forecasting.inference.aggregation import Groups, parse_groups
from stgraph.forecasting.inference.attribution import explain_forecast
from stgraph.forecasting.inference.decomposition import decompose_signal
from stgraph.forecasting.inference.forecast_batch import to_forecast_table
from stgraph.forecasting.inference.prediction import parse_levels
from stgraph.forecasting.inference.prediction_input import (
    PredictionInput,
    get_last_origin,
    prepare_input,
)
from stgraph.forecasting.inference.sampling import sample_forecasts
from stgraph.forecasting.inference.sensor_health import warn_about_sensors
from stgraph.forecasting.inference.totals import make_predictor
from stgraph.forecasting.model.description import format_details, format_summary
from stgraph.forecasting.model.forecast_model import ForecastModel
from stgraph.forecasting.model.reading import read_signal
from stgraph.forecasting.serialization.file_versions import FileVersions, lock_model_file
from stgraph.forecasting.serialization.model_file import load_model
from stgraph.forecasting.serialization.onnx_export import export_network
from stgraph.imputation.seasonal_imputation import impute_readings
from stgraph.io.options import READ_KEYWORDS
from stgraph.nn import Batch
from stgraph.transforms import Transform
from stgraph.utils.devices import resolve_device
from stgraph.utils.distributed import get_rank
from stgraph.utils.paths import PathLike
from stgraph.utils.type_aliases import Callback, LossFunction, OptimizerFactory, SchedulerFactory
from stgraph.utils.validation import check_choice, check_positive_int

if TYPE_CHECKING:
    from stgraph.forecasting.fitting.custom_loop import Setup

type SignalLike = Signal | pd.DataFrame | np.ndarray | PathLike | Sequence[PathLike]
type TimeLike = str | datetime.date | np.datetime64
type Levels = float | Sequence[float]
type Duration = str | int | datetime.timedelta | pd.DateOffset


class Forecaster:
    """A forecasting model: a pipeline of transforms, a network and calibrated intervals.

    Every method that takes a Signal also takes a DataFrame or a path, and its further keywords are
    then options of `read`. A fitted model reads tables with the options of its training data.

    Args:
        model: A name from `list_models()`, or an `nn.Module` class.
        window: The number of steps that the network reads, and the minimum that `predict` needs.
        horizon: The number of steps to forecast, or a list of the steps ahead.
        lookback: The maximum number of steps that a forecast reads. Without it, the default preset
            also reads earlier days, weeks and years.
        preset: `"default"`, our best settings, or `"paper"`, the published network and inputs.
        transforms: A list of transforms that replaces the preset's.
        strategy: `"multi-output"`, `"recursive"`, `"direct"` or `"hybrid"`.
        target_sensors: Forecast only these sensors. The others remain inputs.
        input_sensors: With `target_sensors`, read only the sensors that correlate best with a
            target one horizon later: a count per target, or a correlation threshold.
        scaler: `"zscore"`, `"minmax"` or `"none"`, which replaces the preset's scaling.
        loss: `"mae"`, `"mse"`, `"rmse"` or `"huber"`; the default preset's `"mae"` forecasts medians,
            and `"mse"` means. Or a function `loss(forecast, actual)` of the observed targets as flat
            tensors in data units, such as `torch.nn.HuberLoss()`.
        bounds: The minimum and the maximum of a reading, such as `(0, 100)` or `(None, 1)`. Forecasts,
            intervals, samples and totals respect them.
        anchor: Whether the network's output is added to a baseline that extrapolates recent readings.
        profile: Whether the seasonal baseline is subtracted from the readings.
        **network_options: Arguments of the network's constructor.

    Examples:
        >>> signal = sg.simulate(sensors=4, days=7, freq="h")
        >>> model = sg.Forecaster("atgraph", window=6, horizon=3)
        >>> model = model.fit(signal, max_steps=2, progress=False)
        >>> list(model.predict(signal, level=90))
        ['time', 'sensor', 'variable', 'step', 'forecast', 'lower_90', 'upper_90', 'status']
    """

    _keeps_interrupted_fit = True  # if not, Ctrl-C during `fit` raises `KeyboardInterrupt`

    def __init__(
        self,
        model: str | type[nn.Module] = "atgraph",
        *,
        window: int = 12,
        horizon: int | Iterable[int] = 12,
        lookback: int | None = None,
        preset: str = "default",
        transforms: Iterable[Transform] | None = None,
        strategy: str | None = None,
        target_sensors: str | int | Iterable[str | int] | None = None,
        input_sensors: int | float | None = None,
        scaler: str | None = None,
        loss: str | LossFunction | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        anchor: bool | None = None,
        profile: bool | None = None,
        **network_options: Any,
    ):
        arguments: dict[str, Any] = {
            "preset": preset,
            "window": window,
            "lookback": lookback,
            "strategy": strategy,
            "loss": loss,
            "bounds": bounds,
            "input_sensors": input_sensors,
        }
        transform_edits = {"scaler": scaler, "anchor": anchor, "profile": profile}
        self.settings = build_model_config(
            model,
            horizon=horizon,
            transforms=transforms,
            target_sensors=target_sensors,
            transform_edits=transform_edits,
            network_options=network_options,
            **arguments,
        )
        self._fitted_model: ForecastModel | None = None
        self._file_versions = FileVersions()
        arguments |= transform_edits
        if transforms is not None:
            arguments["transforms"] = list(self.settings.transforms)
        self.label = _format_label(self.settings.name, arguments | network_options)

    def fit(
        self,
        signal: SignalLike,
        *,
        validation: float | TimeLike = FitOptions.validation,
        refit: bool | None = None,
        epochs: int | None = None,
        max_steps: int | None = None,
        time_limit: float | None = None,
        patience: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        optimizer: str | OptimizerFactory | None = None,
        scheduler: SchedulerFactory | None = None,
        callbacks: Sequence[Callback] = (),
        device: str | torch.device = FitOptions.device,
        precision: str = FitOptions.precision,
        seed: int = FitOptions.seed,
        checkpoint: PathLike | None = None,
        progress: bool = FitOptions.progress,
        **read_options: Any,
    ) -> Self:
        """Fit from scratch, and keep the parameters that validate best. Ctrl-C keeps them too.

        The options apply to this call only; the model does not store them.

        Args:
            signal: The training data.
            validation: The fraction at the end that is held out for early stopping and calibration,
                or the time at which it starts.
            refit: Whether the model also learns from the validation span, at the end. With `False`,
                no weight or statistic does: the span only selects the epoch and calibrates the
                intervals. By default the preset decides, and the paper preset does not refit.
            epochs: The number of epochs. Without this or `max_steps`, the fit ends when the
                validation error stops improving.
            max_steps: The maximum number of optimizer steps.
            time_limit: Seconds for the whole call. The learning rate schedule adapts to it, and
                `arima` estimates as many series as it allows. Preparing the data and solving the
                other closed-form models are never interrupted.
            patience: Stop after this many epochs without a better validation error.
            batch_size: Windows per step, over all processes.
            lr: The peak learning rate.
            weight_decay: Replaces the preset's, which applies only with the preset's optimizer.
            optimizer: `"soap"`, `"adam"`, `"sgd"`, or a function from the parameters to a torch
                optimizer, which then keeps its own learning rate.
            scheduler: A function from the optimizer to a torch scheduler, which replaces the preset's
                schedule. It steps after each epoch; `OneCycleLR` and `CyclicLR` after each batch.
            callbacks: Functions that receive each new row of `history` as a mapping. One that
                returns `True` ends the fit.
            device: `"auto"` selects a GPU if there is one.
            precision: The network's precision in training: `"float32"` or `"bfloat16"`. `"auto"`
                selects bfloat16 on a GPU that supports it, except for recurrent layers.
            seed: On a CPU, fits with the same seed and no time limit are equal. The process that
                first compiles the kernels may differ by rounding.
            checkpoint: A file that is saved after every epoch, from which the same call resumes.
            progress: Show a progress bar on standard error.
            **read_options: Options of `read`, for a table.

        Returns:
            This Forecaster.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h")
            >>> model = sg.Forecaster("mlp", preset="paper")
            >>> len(model.fit(signal, epochs=2, validation=0, progress=False).history)
            2
        """
        from stgraph.forecasting.fitting.procedure import fit_model

        options = FitOptions.from_keywords(
            validation=validation,
            refit=refit,
            epochs=epochs,
            max_steps=max_steps,
            time_limit=time_limit,
            patience=patience,
            batch_size=batch_size,
            lr=lr,
            weight_decay=weight_decay,
            optimizer=optimizer,
            scheduler=scheduler,
            callbacks=callbacks,
            device=device,
            precision=precision,
            seed=seed,
            checkpoint=checkpoint,
            progress=progress,
        )
        _check_keywords(read_options)
        signal = as_signal(signal, read_options)
        return self._set_model(
            fit_model(self.settings, signal, options, keep_on_interrupt=self._keeps_interrupted_fit)
        )

    def update(self, signal: SignalLike, **options: Any) -> Self:
        """Continue training on later data and new sensors, and recalibrate the intervals.

        The data is first checked against what the model has learned. If the update fails or is
        interrupted, the model is unchanged. A model without trained parameters is solved again.

        Args:
            signal: The available history, up to the latest step. Fitted steps that it lacks keep
                their weight in the seasonal profile and the other statistics.
            **options: Those of `fit`. Without a budget, it takes an eighth of the first fit's steps.

        Returns:
            This Forecaster.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h")
            >>> model = sg.Forecaster("ha").fit(signal[:100], validation=0)
            >>> model.update(signal, validation=0)
            Forecaster('ha', ... up to 2024-01-07 23:00:00, 0 parameters)
        """
        from stgraph.forecasting.fitting.updating import update_model

        for name in options.keys() & inspect.signature(Forecaster).parameters.keys():
            raise InvalidArgumentError(
                f"update keeps the model's {name}. To change it, make a new Forecaster."
            )
        fit_keywords = {name: options.pop(name) for name in FIT_KEYWORDS if name in options}
        fit_options = FitOptions.from_keywords(**{"device": self._model.device} | fit_keywords)
        _check_keywords(options)
        signal = self._read_signal(signal, options)
        self._fitted_model = update_model(self._model, signal, fit_options)
        self._file_versions = self._file_versions.mark_updated()
        return self

    def prepare(
        self,
        signal: SignalLike,
        *,
        validation: float | TimeLike = FitOptions.validation,
        refit: bool | None = None,
        batch_size: int | None = None,
        device: str | torch.device = FitOptions.device,
        seed: int = FitOptions.seed,
        **read_options: Any,
    ) -> "Setup":
        """Fit the transforms and build the network, for a custom training loop or for Lightning.

        Args:
            signal: The training data.
            validation: As in `fit`.
            refit: As in `fit`, for the transforms' statistics.
            batch_size: As in `fit`.
            device: As in `fit`.
            seed: As in `fit`.
            **read_options: Options of `read`, for a table.

        Returns:
            The module and the loaders that `fit` would use. The model is fitted once `finish()` is
            called on them.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h")
            >>> setup = sg.Forecaster("mlp", preset="paper").prepare(signal)
            >>> setup.module.loss(next(iter(setup.train_loader))).requires_grad
            True
        """
        from stgraph.forecasting.fitting.custom_loop import Setup

        options = FitOptions.from_keywords(
            validation=validation,
            refit=refit,
            batch_size=batch_size,
            device=device,
            precision="float32",
            seed=seed,
        )
        _check_keywords(read_options)
        return Setup(self.settings, as_signal(signal, read_options), options, self._set_model)

    def predict(
        self,
        signal: SignalLike,
        *,
        level: Levels | None = None,
        groups: Groups | None = None,
        every: Duration | None = None,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Forecast the sensors of `signal` past its end.

        Args:
            signal: At least the last `window` steps. The default model accepts unseen sensors.
                Fitted sensors that are absent get no rows.
            level: One or several percentages, which add columns such as `lower_90` and `upper_90`.
            groups: Forecast totals over sensors, such as `{"corridor": ["a", "b"]}`. The column
                `sensor` then holds the group's name.
            every: Forecast totals over periods, such as `"D"`, that end within the horizon. `time` is
                then the period's start, and `step` its number. A period that has begun includes its
                readings so far, with expected values for missing and stuck ones.
            **read_options: Options of `read`, such as `covariates=`. A `graph=`, or the Signal's own
                graph, replaces the fitted one.

        Returns:
            A table with `time, sensor, variable, step, forecast`, in data units, and the `status`
            of the sensor: `ok`, `new`, `stale` or `stuck`.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h", outages=0)
            >>> model = sg.Forecaster("last", horizon=3).fit(signal, validation=0)
            >>> model.predict(signal).shape
            (12, 6)
        """
        signal = self._read_signal(signal, read_options)
        members = parse_groups(groups)
        data = prepare_input(self._model, signal, list(itertools.chain(*members.values())))
        origins = get_last_origin(data)
        predictor = make_predictor(data, origins, parse_levels(level), members, every)
        table = to_forecast_table(predictor(data, origins))
        warn_about_sensors(data, signal, table)
        return restore_sensor_dtype(table, signal)

    def backtest(
        self,
        signal: SignalLike,
        *,
        start: int | TimeLike | None = None,
        stride: int = 1,
        level: Levels | None = None,
        groups: Groups | None = None,
        every: Duration | None = None,
        update_every: Duration | None = None,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Forecast from every origin, each time from the data up to that origin.

        Args:
            signal: The data.
            start: The first step to forecast, as an index or a time. By default, the first step
                after the fitted data that has a full window before it.
            stride: The number of steps between origins.
            level: As in `predict`.
            groups: As in `predict`. A total's `actual` is empty if a forecast member has a gap.
            every: As in `predict`.
            update_every: A duration such as `"30D"`, or a number of steps. After each, a copy of the
                model is updated with the data up to the origin.
            **read_options: Options of `read`.

        Returns:
            The columns of `predict`, with `origin` (the time of the last input), `actual`, and
            `in_sample`, which marks the times that the model was fitted on.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h")
            >>> model = sg.Forecaster("last").fit(signal[:120], validation=0)
            >>> model.backtest(signal, stride=12).origin.nunique()
            4
        """
        from stgraph.forecasting.evaluation.backtest import run_backtest

        signal = self._read_signal(signal, read_options)
        batches = run_backtest(
            self._model,
            signal,
            start=start,
            stride=stride,
            level=level,
            groups=groups,
            every=every,
            update_every=update_every,
        )
        return restore_sensor_dtype(to_forecast_table(batches), signal)

    def evaluate(
        self,
        signal: SignalLike,
        *,
        start: int | TimeLike | None = None,
        stride: int = 1,
        by: str | None = None,
        level: Levels | None = None,
        hours: tuple[float, float] | None = None,
        groups: Groups | None = None,
        every: Duration | None = None,
        update_every: Duration | None = None,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Score a backtest over its observed targets, without holding it in memory.

        Args:
            signal: The data.
            start: As in `backtest`.
            stride: As in `backtest`.
            by: `"step"`, `"sensor"`, `"variable"` or `"month"`, for one row per value.
            level: Adds `coverage_90` (a percentage) and `interval_score_90` for each level.
            hours: Score only targets from the first local hour up to the second, such as `(4, 21)`.
            groups: As in `backtest`.
            every: As in `backtest`.
            update_every: As in `backtest`.
            **read_options: Options of `read`.

        Returns:
            A table with `mae, mse, rmse, mape, r2, rmsre, n, n_in_sample`. `mape` omits zero
            targets; it and `rmsre` are percentages. A network's NaN has an infinite error.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h")
            >>> model = sg.Forecaster("last", horizon=3).fit(signal[:120], validation=0)
            >>> model.evaluate(signal, by="step").index.tolist()
            [1, 2, 3]
        """
        from stgraph.forecasting.evaluation.backtest import run_backtest
        from stgraph.forecasting.evaluation.metrics import GROUP_AXES, score_batches

        check_choice("by", by, [None, *GROUP_AXES, "month"])
        if hours is not None and every is not None:
            raise InvalidArgumentError("hours= selects single steps, so it conflicts with every=.")
        signal = self._read_signal(signal, read_options)
        batches = run_backtest(
            self._model,
            signal,
            start=start,
            stride=stride,
            level=level,
            groups=groups,
            every=every,
            update_every=update_every,
        )
        return restore_sensor_dtype(score_batches(batches, by, hours), signal)

    def sample(
        self, signal: SignalLike, count: int = 100, *, seed: int = 0, **read_options: Any
    ) -> pd.DataFrame:
        """Sample possible futures, with the model's past correlations over steps and sensors.

        `rgst`, `rgst-g` and `deepar` draw from their own distributions.

        Args:
            signal: As in `predict`.
            count: The number of samples.
            seed: The random seed.
            **read_options: Options of `read`.

        Returns:
            The table of `predict` for each sample, numbered in the column `sample`.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h")
            >>> model = sg.Forecaster("last").fit(signal, validation=0)
            >>> model.sample(signal, count=5)["sample"].nunique()
            5
        """
        data = self._prepare_input(signal, read_options)
        return restore_sensor_dtype(
            sample_forecasts(data, check_positive_int("count", count), seed), data.signal
        )

    def impute(self, signal: SignalLike, **read_options: Any) -> Signal:
        """Fill the gaps of `signal` from both sides in time and from the other sensors.

        Later steps inform a gap, so do not backtest on the result.

        Args:
            signal: The data.
            **read_options: Options of `read`.

        Returns:
            A copy of the signal. Overflows are replaced too, and all other readings are unchanged.
            The estimates are means with `loss="mse"`, and otherwise typical values.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h", outages=0.05)
            >>> model = sg.Forecaster("last").fit(signal, validation=0)
            >>> bool(np.isnan(model.impute(signal).values).any())
            False
        """
        signal = self._read_signal(signal, read_options)
        estimates_mean = self.settings.training.loss in ("mse", "rmse")
        decomposition = decompose_signal(self._model, signal)
        return impute_readings(decomposition, signal, estimates_mean, self.settings.bounds)

    def anomalies(
        self, signal: SignalLike, start: int | TimeLike | None = None, **read_options: Any
    ) -> pd.DataFrame:
        """Find episodes in which a sensor, or the whole network, was far from its seasonal baseline.

        Args:
            signal: The data, including some weeks before `start`.
            start: Report only episodes that last until this step or time. By default, all.
            **read_options: Options of `read`.

        Returns:
            A table with `sensor, variable, start, end, kind, score`, the highest score first. `kind`
            is `outage`, `stuck`, `spike`, `high` or `low`, and the whole network is the sensor
            `(network)`. A shift of the level is reported for as long as it lasts, up to a year.

        Examples:
            >>> frame = sg.simulate(sensors=4, days=21, freq="h").to_frame()
            >>> frame.iloc[400:430, 1] = 70.0
            >>> episodes = sg.Forecaster("last").fit(frame, validation=0).anomalies(frame)
            >>> episodes.query("kind == 'stuck'").sensor.tolist()
            ['s1']
        """
        signal = self._read_signal(signal, read_options)
        return restore_sensor_dtype(
            detect_anomalies(decompose_signal(self._model, signal), signal, start), signal
        )

    def explain(self, signal: SignalLike, **read_options: Any) -> pd.DataFrame:
        """Split the forecast into additive contributions, which `sg.plot.explanation` draws.

        Args:
            signal: As in `predict`.
            **read_options: Options of `read`.

        Returns:
            The table of `predict`, with columns that sum to `forecast`. `usual` is the forecast after
            typical readings and inputs. `recent` is the effect of the sensor's own last readings,
            `neighbours` that of the other sensors', and each input has a column for its effect.
            `holiday` (with `country=`) and `date` are the effects of the calendar.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h")
            >>> table = sg.Forecaster("last").fit(signal, validation=0).explain(signal)
            >>> np.allclose(table.usual + table.recent + table.neighbours, table.forecast)
            True
        """
        data = self._prepare_input(signal, read_options)
        return restore_sensor_dtype(explain_forecast(data), data.signal)

    def attention(self, signal: SignalLike, **read_options: Any) -> pd.DataFrame:
        """Return the attention weights of the latest forecast.

        Args:
            signal: As in `predict`.
            **read_options: Options of `read`.

        Returns:
            For `atgraph`, `source, target, weight` in the first layer, averaged over the heads. For
            `rgst` and `lstm-aed`, a matrix of times whose rows sum to 1.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=3, freq="h")
            >>> model = sg.Forecaster("atgraph", preset="paper")
            >>> model = model.fit(signal, max_steps=1, validation=0, progress=False)
            >>> list(model.attention(signal))
            ['source', 'target', 'weight']
        """
        return inspection.extract_attention(self._prepare_input(signal, read_options))

    def learned_graph(self) -> pd.DataFrame:
        """Return the edges that the network has learned.

        Returns:
            A table with `source, target, weight`, the strongest first. Messages flow from source to
            target.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=3, freq="h")
            >>> model = sg.Forecaster("mtgnn", preset="paper")
            >>> model = model.fit(signal, max_steps=1, validation=0, progress=False)
            >>> list(model.learned_graph())
            ['source', 'target', 'weight']
        """
        return inspection.extract_learned_graph(self._model)

    def save(self, path: PathLike) -> None:
        """Write the model to one file. Under `torchrun`, only the first process writes.

        Args:
            path: The file. An existing one is replaced atomically.

        Raises:
            ModelFileError: If this model was updated, and another writer has replaced its file
                since it was loaded or saved. `edit` prevents that.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=3, freq="h")
            >>> sg.Forecaster("last").fit(signal, validation=0).save("last.stgraph")
        """
        if get_rank() == 0:
            self._file_versions = self._file_versions.save_model(self._model, path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        device: str | torch.device = "auto",
        network: type[nn.Module] | None = None,
        transforms: Iterable[type[Transform]] = (),
    ) -> Self:
        """Read a model file of this or any earlier release. The file holds no code.

        Args:
            path: The file.
            device: `"auto"` selects a GPU if there is one.
            network: The class of a user-defined network.
            transforms: The classes of user-defined transforms.

        Returns:
            The fitted Forecaster.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=3, freq="h")
            >>> sg.Forecaster("last").fit(signal, validation=0).save("last.stgraph")
            >>> sg.Forecaster.load("last.stgraph").input_sensors
            ['s0', 's1', 's2', 's3']
        """
        file_versions = FileVersions().add_file(path)
        model = load_model(path, resolve_device(device), network, transforms)
        forecaster = cls.__new__(cls)
        forecaster.settings = model.config
        forecaster.label = model.config.name
        forecaster._set_model(model)._file_versions = file_versions
        return forecaster

    @classmethod
    @contextlib.contextmanager
    def edit(cls, path: PathLike, **load_options: Any) -> Iterator[Self]:
        """Lock a model file, load it, and save the model there if the block raises no error.

        Another `edit` or `stgraph update` of the file waits, and then starts from the result.

        Args:
            path: The file.
            **load_options: Options of `load`.

        Yields:
            The fitted Forecaster.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=7, freq="h")
            >>> sg.Forecaster("ha").fit(signal[:100], validation=0).save("ha.stgraph")
            >>> with sg.Forecaster.edit("ha.stgraph") as model:
            ...     _ = model.update(signal, validation=0)
        """
        with lock_model_file(path):
            forecaster = cls.load(path, **load_options)
            yield forecaster
            forecaster.save(path)

    def export_onnx(self, path: PathLike, signal: SignalLike) -> None:
        """Write the network, without the transforms, as ONNX with a dynamic batch size.

        Its inputs are the per-window fields of `batch`, and its output is the network's.

        Args:
            path: The file.
            signal: Data from which an example input is taken.
        """
        export_network(self._model, self.batch(signal, count=2), path)

    def batch(self, signal: SignalLike, *, count: int = 1, **read_options: Any) -> Batch:
        """Return the network's input at the last origins whose horizons lie within `signal`.

        Args:
            signal: The data.
            count: The number of origins.
            **read_options: Options of `read`.

        Returns:
            The `Batch`, in the pipeline's units.

        Examples:
            >>> signal = sg.simulate(sensors=4, days=3, freq="h")
            >>> model = sg.Forecaster("last").fit(signal, validation=0)
            >>> model.network(model.batch(signal, count=2)).shape
            torch.Size([2, 12, 4, 1])
        """
        data = self._prepare_input(signal, read_options)
        return inspection.make_last_batch(data, check_positive_int("count", count))

    @property
    def transforms(self) -> list[Transform]:
        """The transforms in order, fitted if the model is. An edited list can go to `transforms=`."""
        if self._fitted_model is None:
            return list(self.settings.transforms)
        return self._fitted_model.pipeline.transforms

    @property
    def network(self) -> nn.Module:
        """The fitted network; a `ModuleList` with the `direct` and `hybrid` strategies."""
        networks = self._model.networks
        return nn.ModuleList(networks) if len(networks) > 1 else networks[0]

    @property
    def history(self) -> pd.DataFrame:
        """A table with `epoch, steps, seconds, loss, validation` for each epoch.

        `validation` is in data units, unless the network has its own loss. The last row's steps and
        seconds include the refit on all data.
        """
        columns = ["epoch", "steps", "seconds", "loss", "validation"]
        return pd.DataFrame(self._model.history, columns=columns)

    @property
    def input_sensors(self) -> list[str]:
        """The sensors that the network reads, in the order of its nodes."""
        return list(self._model.schema.nodes)

    @property
    def _model(self) -> ForecastModel:
        if self._fitted_model is None:
            raise NotFittedError(
                "This Forecaster is not fitted. Call fit or Forecaster.load first."
            )
        if any(network.training for network in self._fitted_model.networks):
            self._fitted_model.eval()  # the user may have put `network` into training mode
        return self._fitted_model

    def _set_model(self, model: ForecastModel) -> Self:
        self._fitted_model = model
        self._file_versions = FileVersions()
        return self

    def _read_signal(self, signal: SignalLike, read_options: dict[str, Any]) -> Signal:
        return read_signal(self._model.schema, signal, read_options)

    def _prepare_input(self, signal: SignalLike, read_options: dict[str, Any]) -> PredictionInput:
        return prepare_input(self._model, self._read_signal(signal, read_options))

    def __repr__(self) -> str:
        return format_summary(self.settings, self._fitted_model)

    def __str__(self) -> str:
        return format_details(self.settings, self._fitted_model)


def _check_keywords(read_options: dict[str, Any]) -> None:
    """Reject unknown keywords, and suggest the closest option of `fit` or `read`."""
    for name in read_options:
        check_choice("option", name, [*FIT_KEYWORDS, *READ_KEYWORDS])


def _format_label(name: str, arguments: dict[str, Any]) -> str:
    """Return the model's name with its non-default arguments, as `compare` shows it."""
    defaults = {"preset": "default", "window": 12}
    details = ", ".join(
        f"{key}={getattr(value, '__name__', value)}"
        for key, value in arguments.items()
        if value is not None and str(value) != str(defaults.get(key))
    )
    return f"{name}({details})" if details else name
