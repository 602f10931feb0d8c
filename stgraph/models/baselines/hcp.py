"""HCP: Gaussian processes on a hierarchy of grid cells, with reconciled forecasts."""

import warnings

import torch
from torch import Tensor, nn

from stgraph.models.baselines.sized_buffers import DataSizedBuffers
from stgraph.nn import Batch, History, LagPool, Spec
from stgraph.utils import linalg

_NOISE_VARIANCES = 0.03, 0.3  # candidates, as fractions of the variance of a series
_SERIES_CHUNK_SIZE = 32  # the number of kernel matrices in memory at once


class HCP(DataSizedBuffers):
    r"""Forecast the city, its clusters and its cells with Gaussian processes, and reconcile them.

    From Li and Zheng, hierarchical consistency prediction (TKDE 2020). Cells are clustered by
    position and daily profile. Each process reads the recent values of its series and the inputs
    that all sensors share. With the membership matrix $A$ and the diagonal error variances $W_a$
    and $W_b$, weighted least squares reconciles the forecasts $a$ of the aggregates and $b$ of the
    cells:

    $$
    \tilde b = b + W_b A^\top (W_a + A W_b A^\top)^{-1} (a - A b).
    $$

    Args:
        spec: The sizes of the data.
        clusters: The number of clusters between the city and the cells.
        examples: The number of training windows that the processes are conditioned on.

    Shapes:
        `Batch -> [batch, horizon, node, target]`

    Examples:
        >>> signal = sg.simulate(sensors=4, days=3, freq="h")
        >>> model = sg.Forecaster("hcp", horizon=3, clusters=2)
        >>> model = model.fit(signal, validation=0, progress=False)
        >>> model.network(model.batch(signal)).shape
        torch.Size([1, 3, 4, 1])
    """

    membership: Tensor
    mean: Tensor
    scale: Tensor
    training_features: Tensor
    dual_weights: Tensor
    correction: Tensor

    def __init__(self, spec: Spec, clusters: int = 8, examples: int = 600):
        super().__init__()
        self.spec = spec
        self.clusters = min(clusters, spec.num_nodes)
        self.examples = examples
        self.pool = LagPool(spec.window)
        self.register_buffer("membership", torch.zeros(0))
        self.register_buffer("mean", torch.zeros(0))
        self.register_buffer("scale", torch.zeros(0))
        self.register_buffer("training_features", torch.zeros(0))
        self.register_buffer("dual_weights", torch.zeros(0))
        self.register_buffer("correction", torch.zeros(0))

    def estimate(self, history: History) -> None:
        """Cluster the cells, and condition a Gaussian process on `history` for each series."""
        values = history.values.nan_to_num()
        self.membership = self._compute_membership(values, history.time_of_day)
        levels = self.levels(values)
        self.mean = levels.mean(0)
        self.scale = levels.std(0).clamp_min(1e-3)
        batch, y, mask = history.examples(self.examples)
        y = torch.where(mask, y, batch.x[:, -1:, :, : y.size(3)])
        targets = self._standardize_levels(y)
        self.training_features = self._extract_features(batch).contiguous()
        fits = map(_fit_process, self.training_features.double(), targets.double())
        dual_weights, errors = zip(*fits)
        self.dual_weights = torch.stack(dual_weights).float()
        self.correction = self._compute_correction(torch.stack(errors).view_as(self.scale))

    def forward(self, batch: Batch) -> Tensor:
        """Return the reconciled forecast, `[batch, horizon, node, target]`."""
        tensors = self._extract_features(batch), self.training_features, self.dual_weights
        chunks = zip(*(tensor.split(_SERIES_CHUNK_SIZE) for tensor in tensors))
        posterior_means = [
            _compute_kernel(features.double(), training_features.double()) @ dual_weights.double()
            for features, training_features, dual_weights in chunks
        ]
        forecast = torch.cat(posterior_means).float().permute(1, 2, 0)
        return self.reconciled(forecast.unflatten(2, self.scale.shape) * self.scale + self.mean)

    def levels(self, cells: Tensor) -> Tensor:
        """Prepend the totals of the city and of each cluster to the values of the cells.

        Args:
            cells: The values, `[..., node, target]`.

        Returns:
            The values of all levels, `[..., 1 + clusters + node, target]`.
        """
        return torch.cat([self.membership @ cells, cells], dim=-2)

    def reconciled(self, levels: Tensor) -> Tensor:
        """Find the values of the cells that agree best with the forecasts of all levels.

        Args:
            levels: The forecasts, `[batch, horizon, 1 + clusters + node, target]`.

        Returns:
            The reconciled forecasts, `[batch, horizon, node, target]`.
        """
        aggregates, cells = levels.tensor_split([len(self.membership)], dim=2)
        discrepancy = aggregates - self.membership @ cells
        return cells + torch.einsum("vnu,bhuv->bhnv", self.correction, discrepancy)

    def _standardize_levels(self, cells: Tensor) -> Tensor:
        """Map `[batch, time, node, target]` to the series of all levels, `[series, batch, time]`."""
        return ((self.levels(cells) - self.mean) / self.scale).flatten(2).permute(2, 0, 1)

    def _extract_features(self, batch: Batch) -> Tensor:
        """Return `[series, batch, feature]`."""
        spec = self.spec
        lags = self._standardize_levels(self.pool(batch.x)[..., : spec.out_channels])
        current_inputs = batch.x[:, -1, 0, spec.in_channels - spec.shared_channels :]
        future_inputs = batch.known[:, -1, 0, spec.known_channels - spec.shared_known :]
        shared_inputs = torch.cat([current_inputs, future_inputs], 1)
        return torch.cat([lags, shared_inputs.expand(lags.size(0), -1, -1)], dim=2)

    def _compute_correction(self, errors: Tensor) -> Tensor:
        """Return `W_b Aᵀ (W_a + A W_b Aᵀ)⁻¹` for each target."""
        variance = (errors * self.scale.square()).T + 1e-9
        membership = self.membership.double()
        aggregate_count = len(membership)
        cross_covariance = variance[:, aggregate_count:, None] * membership.T
        covariance = variance[:, :aggregate_count].diag_embed() + membership @ cross_covariance
        return (cross_covariance @ linalg.invert_matrices(covariance)).float()

    def _compute_membership(self, values: Tensor, time_of_day: Tensor) -> Tensor:
        """Return the indicator matrix `[1 + clusters, node]`, whose first row is the city."""
        from scipy.cluster.vq import kmeans2

        shape = self.spec.steps_per_day, self.spec.num_nodes
        profiles = torch.zeros(shape).index_add(0, time_of_day, values.sum(2)).T
        features = [nn.functional.normalize(profiles, dim=1)]
        if self.spec.cells is not None:
            features.append(self.spec.cells / self.spec.cells.max().clamp_min(1))
        points = torch.cat(features, 1).numpy()
        with warnings.catch_warnings(action="ignore"):  # an empty cluster is harmless
            _, labels = kmeans2(points, self.clusters, minit="points", seed=0)
        membership = nn.functional.one_hot(torch.from_numpy(labels).long(), self.clusters).T
        return torch.cat([torch.ones(1, len(profiles)), membership])


def _compute_kernel(left: Tensor, right: Tensor) -> Tensor:
    """Return the sum of a linear and a radial basis function kernel."""
    product = left @ right.mT / left.size(-1)
    norm_sum = left.square().mean(-1)[..., None] + right.square().mean(-1)[..., None, :]
    squared_distance = norm_sum - 2 * product
    return product + (-squared_distance).exp()


def _fit_process(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the dual weights and the leave-one-out error, at the noise that minimizes the error."""
    kernel = _compute_kernel(features, features)
    fits = []
    for noise_variance in _NOISE_VARIANCES:
        factor = torch.linalg.cholesky(kernel + noise_variance * torch.eye(len(kernel)))
        inverse = torch.cholesky_inverse(factor)
        dual_weights = inverse @ targets
        error = (dual_weights / inverse.diagonal()[:, None]).square().mean()
        fits.append((dual_weights, error))
    return min(fits, key=lambda fit: float(fit[1]))
