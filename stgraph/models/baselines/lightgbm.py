"""Gradient-boosted trees on lags and the calendar, fitted by LightGBM."""

import contextlib
import ctypes
import json
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stgraph.exceptions import FitWarning, InsufficientDataError, InvalidArgumentError, warn_user
from stgraph.models.baselines.sized_buffers import DataSizedBuffers
from stgraph.nn import Batch, History, LagPool, Spec
from stgraph.utils.optional_imports import LIGHTGBM
from stgraph.utils.validation import check_positive_int

_DEFAULT_LAG_COUNT = 48
_SAMPLED_STEPS_PER_WINDOW = 4  # more steps of one horizon would be highly correlated
_MIN_ORIGIN_COUNT = 256  # for any number of sensors, so that all times of the week occur
_BLOCK_COUNT = 64  # consecutive blocks of the training table
_VALIDATION_BLOCK_INTERVAL = 8
_EARLY_STOPPING_ROUNDS = 40
_READING_MEAN_STEPS = 1, 3, 12  # the lengths of the trailing means of the readings
_COVARIATE_MEAN_STEPS = 3


class Table(NamedTuple):
    """The training samples, in time order.

    Attributes:
        features: `[sample, feature]`.
        labels: `[sample, target]`.
        observed: `[sample, target]`, whether the label is a reading.
    """

    features: np.ndarray
    labels: np.ndarray
    observed: np.ndarray


class LightGBM(DataSizedBuffers):
    """Fit one tree ensemble for each variable, shared by all sensors and steps.

    A sample is a sensor, an origin and a step. Its features are the lags, the recent mean of all
    sensors, the step's calendar, the covariates, and the seasonal lags that the pipeline supplies.
    Boosting stops when the error on held-out blocks of time stops improving. The trees are stored
    in LightGBM's text format.

    Args:
        spec: The sizes of the data.
        lags: The number of input steps, if more than the window. By default 48, or fewer on short
            data.
        trees: The maximum number of trees.
        leaves: The maximum number of leaves per tree.
        learning_rate: The weight of each tree.
        min_leaf_rows: The minimum number of samples in a leaf.
        feature_fraction: The fraction of the features that each tree may use.
        objective: LightGBM's objective. `"l1"` forecasts medians, and `"l2"` forecasts means. By
            default it follows the `loss` of the Forecaster.
        max_rows: The approximate maximum number of training samples, which are drawn at random.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        This requires `pip install lightgbm`.

        >>> model = sg.Forecaster("lightgbm", horizon=3, trees=50, objective="l2")
        >>> model.fit(sg.simulate(sensors=4, days=7, freq="h"))  # doctest: +SKIP
    """

    extra = LIGHTGBM
    exportable = False
    uses_seed = True
    calibration_cells = 300_000  # trees predict far more slowly than a network

    serialized_boosters: Tensor

    @staticmethod
    def choose_options(
        options: dict[str, Any], values: Tensor, periods: list[int], reach: int
    ) -> dict[str, Any]:
        """Choose a default for `lags` with which most of the training steps can be origins."""
        lags = options.get("lags") or max(1, min(_DEFAULT_LAG_COUNT, len(values) // 8))
        return options | {"lags": check_positive_int("lags", lags)}

    @staticmethod
    def steps_read(window: int, options: dict[str, Any]) -> tuple[int, int]:
        """Return the minimum and the maximum number of input steps."""
        return window, max(window, options["lags"])

    def __init__(
        self,
        spec: Spec,
        lags: int | None = None,
        trees: int = 300,
        leaves: int = 63,
        learning_rate: float = 0.1,
        min_leaf_rows: int = 100,
        feature_fraction: float = 0.4,
        objective: str = "l1",
        max_rows: int = 200_000,
    ):
        super().__init__()
        self.spec = spec
        self.pool = LagPool(spec.window)
        self.trees = check_positive_int("trees", trees)
        self.max_rows = check_positive_int("max_rows", max_rows)
        self.booster_options = {
            "objective": objective,
            "num_leaves": leaves,
            "learning_rate": learning_rate,
            "min_data_in_leaf": min_leaf_rows,
            "feature_fraction": feature_fraction,
            "max_bin": 63,
            "force_col_wise": True,
            "deterministic": True,
            "verbosity": -1,
        }
        self.register_buffer("serialized_boosters", torch.zeros(0, dtype=torch.uint8))
        self._boosters: list[Any] = []

    @property
    def boosters(self) -> list[Any]:
        """The `lightgbm.Booster` of each variable."""
        if not self._boosters:
            texts = json.loads(self.serialized_boosters.cpu().numpy().tobytes())
            with _use_lightgbm() as lightgbm:
                self._boosters = [lightgbm.Booster(model_str=text) for text in texts]
        return self._boosters

    def forward(self, batch: Batch) -> Tensor:
        """Return the forecast, `[batch, horizon, node, target]`."""
        shape = len(batch.x), self.spec.horizon, self.spec.num_nodes
        indices = torch.ones(shape, dtype=torch.bool, device=batch.x.device).nonzero()
        features = self._extract_features(batch, indices)
        thread_count = torch.get_num_threads()
        with _use_lightgbm():
            columns = [
                booster.predict(features, num_threads=thread_count) for booster in self.boosters
            ]
        return torch.from_numpy(np.stack(columns, axis=1)).to(batch.x).unflatten(0, shape)

    def estimate(self, history: History) -> None:
        """Fit the trees. If a second call times out, keep the trees of the first."""
        LIGHTGBM.load()
        is_refit = bool(self.serialized_boosters.numel())
        if is_refit and history.late():
            return
        table = self._sample_table(history)
        with _use_lightgbm() as lightgbm:
            try:
                texts = [
                    self._train_booster(table, target, history.late)
                    for target in range(self.spec.out_channels)
                ]
            except lightgbm.basic.LightGBMError as error:
                raise InvalidArgumentError(
                    f"LightGBM cannot train with {self.booster_options}: {str(error).strip()}"
                ) from error
        if history.late():
            if is_refit:
                return
            warn_user("LightGBM stopped boosting early because the time limit expired.", FitWarning)
        encoded = bytearray(json.dumps(texts), "ascii")
        self.serialized_boosters = torch.frombuffer(encoded, dtype=torch.uint8)
        self._boosters = []

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._boosters = []

    def _sample_table(self, history: History) -> Table:
        """Sample a few steps from each of many windows."""
        num_nodes = self.spec.num_nodes
        horizon = self.spec.horizon
        samples_per_origin = num_nodes * min(_SAMPLED_STEPS_PER_WINDOW, horizon)
        origin_count = max(math.ceil(self.max_rows / samples_per_origin), _MIN_ORIGIN_COUNT)
        origin_count = min(origin_count, len(history.values))
        sample_fraction = self.max_rows / (origin_count * num_nodes * horizon)
        chunks = []
        for batch, y, observed_mask in history.batches(origin_count):
            sample_mask = observed_mask.any(3) & (torch.rand(y.shape[:3]) < sample_fraction)
            features = self._extract_features(batch, sample_mask.nonzero())
            chunks.append((features, y[sample_mask], observed_mask[sample_mask]))
        return Table(*map(np.concatenate, zip(*chunks)))

    def _train_booster(self, table: Table, target: int, has_timed_out: Callable[[], bool]) -> str:
        """Return the ensemble of the variable at index `target`, in LightGBM's text format."""
        lightgbm = LIGHTGBM.load()
        sample_indices = np.flatnonzero(table.observed[:, target])
        if not len(sample_indices):
            raise InsufficientDataError(
                f"LightGBM found no training reading of the variable at index {target}. Remove the "
                "variable, or fit on a span in which it has readings."
            )

        def make_dataset(indices: np.ndarray, reference: Any = None) -> Any:
            return lightgbm.Dataset(
                table.features[indices], table.labels[indices, target], reference=reference
            )

        def stop_on_timeout(state: Any) -> None:
            if has_timed_out():
                raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

        block = np.arange(len(sample_indices)) * _BLOCK_COUNT // len(sample_indices)
        validation_mask = block % _VALIDATION_BLOCK_INTERVAL == _VALIDATION_BLOCK_INTERVAL // 2
        training_set = make_dataset(sample_indices[~validation_mask])
        validation_set = make_dataset(
            sample_indices[validation_mask] if validation_mask.any() else sample_indices,
            training_set,
        )
        run_options = {
            "seed": int(torch.randint(2**31, ())),
            "num_threads": torch.get_num_threads(),
        }
        early_stopping = lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)
        booster = lightgbm.train(
            self.booster_options | run_options,
            training_set,
            num_boost_round=self.trees,
            valid_sets=[validation_set],
            callbacks=[early_stopping, stop_on_timeout],
        )
        return booster.model_to_string()

    @torch.no_grad()
    def _extract_features(self, batch: Batch, indices: Tensor) -> np.ndarray:
        """Return `[sample, feature]`. Each row of `indices` is a window, a step and a node."""
        window, step, node = indices.unbind(1)
        calendar = [
            field[window, self.spec.window + step]
            for field in (batch.time_of_day, batch.day_of_week, batch.holiday)
        ]
        columns = [
            self._extract_past_features(batch.x)[window, node],
            batch.known[window, step, node],
            torch.stack([step, node, *calendar], dim=1).float(),
        ]
        return torch.cat(columns, dim=1).cpu().numpy()

    def _extract_past_features(self, x: Tensor) -> Tensor:
        """Return `[batch, node, feature]`."""
        readings = x[..., : self.spec.out_channels]
        lags = self.pool(readings).transpose(1, 2).flatten(2)
        step_counts = *_READING_MEAN_STEPS, x.size(1)
        means = torch.cat([readings[:, -count:].mean(1) for count in step_counts], dim=2)
        global_means = means.mean(1, keepdim=True).expand_as(means)
        covariates = x[:, -_COVARIATE_MEAN_STEPS:, :, self.spec.out_channels :].mean(1)
        return torch.cat([lags, means, global_means, covariates], dim=2)


@contextlib.contextmanager
def _use_lightgbm() -> Iterator[Any]:
    """Yield the module, which on macOS is limited to one thread for the block.

    There, LightGBM and torch load separate OpenMP libraries, and LightGBM's worker threads crash.
    The option `num_threads` does not cover the loading of a model.
    """
    lightgbm = LIGHTGBM.load()
    with contextlib.ExitStack() as stack:
        if sys.platform == "darwin":
            library = lightgbm.basic._LIB
            previous_limit = ctypes.c_int()
            library.LGBM_GetMaxThreads(ctypes.byref(previous_limit))
            stack.callback(library.LGBM_SetMaxThreads, previous_limit)
            library.LGBM_SetMaxThreads(1)
        yield lightgbm
