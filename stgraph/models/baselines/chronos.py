"""Chronos-2, a pretrained forecasting model that runs in its authors' package."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from stgraph.exceptions import FitWarning, InvalidArgumentError, warn_user
from stgraph.nn import Batch, History, Spec
from stgraph.utils.optional_imports import CHRONOS
from stgraph.utils.quantile_tails import compute_tail_factors
from stgraph.utils.validation import check_positive_int

_CONFIG_FILE = "config.json"
_WEIGHTS_FILE = "model.safetensors"
_DEFAULT_CONTEXT_STEPS = 2048
_SERIES_BATCH_SIZE = 64


class Chronos2(nn.Module):
    """Forecast with a pretrained model, whose own quantiles are the prediction intervals.

    From Ansari et al. (2025). The model is not trained here. Its weights stay outside this module,
    so a model file stores only their name.

    Args:
        spec: The sizes of the data.
        weights: The name of a model on Hugging Face, or a directory with its `config.json` and
            `model.safetensors`. Chronos-Bolt weights load too; they forecast each series
            independently, without covariates.
        revision: The branch or commit of a named model. A commit makes the forecasts reproducible.
        context: The maximum number of input steps.
        joint: Whether the sensors attend to each other. By default each is forecast independently.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        The first `fit` downloads the weights.

        >>> model = sg.Forecaster("chronos-2", horizon=24, context=512, joint=True)
        >>> model.fit(sg.simulate(sensors=4, days=7, freq="h"))  # doctest: +SKIP
    """

    extra = CHRONOS
    exportable = False

    @staticmethod
    def choose_options(
        options: dict[str, Any], values: Tensor, periods: list[int], reach: int
    ) -> dict[str, Any]:
        """Make a `weights` directory absolute, so that the model file loads from any directory."""
        if "weights" not in options:
            return options
        directory = Path(options["weights"]).expanduser()
        weights = directory.resolve() if directory.is_dir() else options["weights"]
        return options | {"weights": str(weights)}

    @staticmethod
    def steps_read(window: int, options: dict[str, Any]) -> tuple[int, int]:
        """Return the minimum and the maximum number of input steps."""
        context = check_positive_int("context", options.get("context", _DEFAULT_CONTEXT_STEPS))
        return window, max(window, context)

    def __init__(
        self,
        spec: Spec,
        weights: str = "amazon/chronos-2",
        revision: str | None = None,
        context: int = _DEFAULT_CONTEXT_STEPS,
        joint: bool = False,
    ):
        super().__init__()
        self.spec = spec
        self.weights = weights
        self.revision = revision
        self.joint = joint
        self.gap_channels = _find_gap_channels(spec)
        self.known_channels = _find_known_channels(spec)
        self.covariate_channels = [
            channel
            for channel in range(spec.out_channels, spec.in_channels)
            if channel not in self.gap_channels
        ]

    @functools.cached_property
    def pretrained(self) -> Any:
        """The `chronos` package's pipeline, loaded on first use."""
        return _load_pipeline(self.weights, self.revision)

    def _supports_covariates(self) -> bool:
        return isinstance(self.pretrained, CHRONOS.load().Chronos2Pipeline)

    def estimate(self, history: History) -> None:
        """Load the weights, so that an invalid name fails in `fit`. Nothing is learned."""
        if self._supports_covariates():
            return
        reason = f"weights={self.weights!r} forecasts each series independently"
        if self.joint:
            raise InvalidArgumentError(f"{reason}, so it cannot be used with joint=True.")
        if self.covariate_channels:
            warn_user(f"{reason}, so the covariates have no effect.", FitWarning)

    def forward(self, batch: Batch) -> Tensor:
        """Return the median forecast, `[batch, horizon, node, target]`."""
        return self.predict_quantiles(batch, [0.5])[..., 0]

    def predict_quantiles(self, batch: Batch, probabilities: Sequence[float]) -> Tensor:
        """Forecast quantiles.

        Args:
            batch: The input of `forward`.
            probabilities: The quantile levels, between 0 and 1.

        Returns:
            The quantiles, `[batch, horizon, node, target, probability]`.
        """
        self.pretrained.model.to(batch.x.device)
        lowest, highest = min(self.pretrained.quantiles), max(self.pretrained.quantiles)
        levels = [0.5, *(min(max(value, lowest), highest) for value in probabilities)]
        options = {"prediction_length": self.spec.ahead[-1], "quantile_levels": levels}
        predict_origin = (
            self._predict_with_covariates
            if self._supports_covariates()
            else self._predict_univariate
        )
        forecasts = []
        for x, known in zip(batch.x.detach().cpu(), batch.known.detach().cpu()):
            tasks = list(map(self._make_task, x.unbind(1), known.unbind(1)))
            forecasts.append(predict_origin(tasks, options))
        quantiles = torch.stack(forecasts).permute(0, 3, 1, 2, 4)
        quantiles = quantiles[:, [step - 1 for step in self.spec.ahead]].to(batch.x)
        tail_factors = quantiles.new_tensor(compute_tail_factors(probabilities, lowest))
        return quantiles[..., :1].lerp(quantiles[..., 1:], tail_factors)

    def _predict_with_covariates(
        self, tasks: list[dict[str, Any]], options: dict[str, Any]
    ) -> Tensor:
        """Return `[node, target, step, probability]`."""
        # Only the series of one batch attend to each other.
        batch_size = len(tasks) * self.spec.in_channels if self.joint else _SERIES_BATCH_SIZE
        quantiles, _ = self.pretrained.predict_quantiles(
            tasks, batch_size=batch_size, cross_learning=self.joint, **options
        )
        return torch.stack(quantiles)

    def _predict_univariate(self, tasks: list[dict[str, Any]], options: dict[str, Any]) -> Tensor:
        """Return `[node, target, step, probability]`."""
        series = [target for task in tasks for target in task["target"]]
        chunks = []
        for start in range(0, len(series), _SERIES_BATCH_SIZE):
            chunk = series[start : start + _SERIES_BATCH_SIZE]
            quantiles, _ = self.pretrained.predict_quantiles(chunk, **options)
            chunks.append(quantiles)
        return torch.cat(chunks).unflatten(0, (len(tasks), -1))

    def _make_task(self, x: Tensor, known: Tensor) -> dict[str, Any]:
        """Convert one sensor's `[time, channel]` to the package's input, from its first reading."""
        target = x[:, : self.spec.out_channels]
        if self.gap_channels:
            target = target.masked_fill(x[:, self.gap_channels] > 0, torch.nan)
        first_step = int(target.isfinite().any(1).int().argmax())
        future = known.new_full((self.spec.ahead[-1], known.size(1)), torch.nan)
        future[[step - 1 for step in self.spec.ahead]] = known
        return {
            "target": target[first_step:].T,
            "past_covariates": {
                str(channel): x[first_step:, channel] for channel in self.covariate_channels
            },
            "future_covariates": dict(zip(map(str, self.known_channels), future.T)),
        }


def _find_gap_channels(spec: Spec) -> list[int]:
    """Return the indices of the channels that `FillGaps(mark=True)` adds."""
    names = [f"missing {name}" for name in spec.channels[: spec.out_channels]]
    return [spec.channels.index(name) for name in names if name in spec.channels]


def _find_known_channels(spec: Spec) -> list[int]:
    """Return the index in `Batch.x` of each channel of `Batch.known`."""
    sensor_channel_count = spec.in_channels - spec.shared_channels
    sensor_known_count = spec.known_channels - spec.shared_known
    sensor_channels = range(sensor_channel_count - sensor_known_count, sensor_channel_count)
    shared_channels = range(spec.in_channels - spec.shared_known, spec.in_channels)
    return [*sensor_channels, *shared_channels]


def _load_pipeline(weights: str, revision: str | None) -> Any:
    """Load from safetensors only, so that no pickle is opened and no remote code is run."""
    chronos = CHRONOS.load()
    from transformers.utils import logging

    directory = Path(weights) if Path(weights).is_dir() else _download_weights(weights, revision)
    is_complete = (directory / _CONFIG_FILE).is_file() and (directory / _WEIGHTS_FILE).is_file()
    if not is_complete or (directory / "adapter_config.json").exists():
        raise InvalidArgumentError(
            f"weights={weights!r} must contain {_CONFIG_FILE} and {_WEIGHTS_FILE}, and no adapter. "
            "Other weight formats can be pickles, which are never opened. Write the whole model "
            "with save_pretrained."
        )
    was_progress_bar_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        return chronos.BaseChronosPipeline.from_pretrained(
            str(directory), use_safetensors=True, trust_remote_code=False
        )
    finally:
        if was_progress_bar_enabled:
            logging.enable_progress_bar()


def _download_weights(name: str, revision: str | None) -> Path:
    """Return the directory of a named model in the Hugging Face cache."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, _CONFIG_FILE, revision=revision)
        return Path(hf_hub_download(name, _WEIGHTS_FILE, revision=revision)).parent
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(
            f"weights={name!r} is not a directory, and could not be downloaded from Hugging Face: "
            f"{error}"
        ) from error
