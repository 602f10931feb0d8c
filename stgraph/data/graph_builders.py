"""Construction of `edge_index` and `edge_weight` from locations, distances and readings."""

import numpy as np
import torch
from torch import Tensor

from stgraph.io.tables.sensor_tables import EARTH_RADIUS_KM

DEFAULT_NEIGHBOR_COUNT = 8
_MIN_LINK_WEIGHT = 1e-3  # keeps the weight of the longest link from underflowing to 0
_GRID_NEIGHBOR_RADIUS = 1.5  # in grid cells; a diagonal neighbor is at a distance of √2
_MAX_CHUNK_ELEMENTS = 2**22


def compute_gaussian_weights(distances: np.ndarray, sigma: float | None = None) -> np.ndarray:
    """Return `exp(-(distances / sigma)²)`. `sigma` defaults to their standard deviation."""
    return np.exp(-np.square(distances / (sigma or distances.std() or distances.max() or 1.0)))


def compute_link_weights(distances: np.ndarray, sigma: float | None = None) -> np.ndarray:
    """Return Gaussian weights that are never 0. `sigma` defaults to the root mean square."""
    if not len(distances):
        return distances
    root_mean_square = float(np.sqrt(np.mean(distances**2)))
    weights = compute_gaussian_weights(distances, sigma or root_mean_square)
    return np.maximum(weights, _MIN_LINK_WEIGHT)


def build_proximity_edges(
    coordinates: np.ndarray, k: int | None, radius_km: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Connect each node to its `k` nearest neighbors within `radius_km`. `None` lifts a limit.

    Args:
        coordinates: `[node, 2]`, latitudes and longitudes in degrees.
        k: The maximum number of incoming edges per node.
        radius_km: The maximum great-circle distance.

    Returns:
        `edge_index` and `edge_weight`.
    """
    from scipy.spatial import KDTree

    lat, lon = np.radians(coordinates).T
    points = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=1)
    tree = KDTree(points)
    max_chord = np.inf
    if radius_km is not None:
        max_chord = 2 * np.sin(min(radius_km / EARTH_RADIUS_KM, np.pi) / 2)
    if k is None:
        edge_index = _to_undirected(tree.query_pairs(max_chord, output_type="ndarray").T)
    else:
        # The query includes the point itself, and returns len(points) for a missing neighbor.
        _, neighbors = tree.query(points, list(range(1, k + 2)), distance_upper_bound=max_chord)
        valid_mask = (neighbors != np.arange(len(points))[:, None]) & (neighbors < len(points))
        targets, ranks = np.nonzero(valid_mask & (valid_mask.cumsum(1) <= k))
        edge_index = np.stack([neighbors[targets, ranks], targets])
    chords = np.linalg.norm(points[edge_index[0]] - points[edge_index[1]], axis=1)
    return edge_index, compute_link_weights(chords)


def build_grid_edges(grid_cells: np.ndarray) -> np.ndarray:
    """Return the `edge_index` that connects each of `grid_cells`, `[node, 2]`, to its 8 neighbors."""
    from scipy.spatial import KDTree

    pairs = KDTree(grid_cells).query_pairs(_GRID_NEIGHBOR_RADIUS, output_type="ndarray")
    return _to_undirected(pairs.T)


def normalize_columns(values: Tensor) -> Tensor:
    """Scale columns so that their dot products are Pearson correlations. NaN counts as the mean."""
    centered = (values - values.nanmean(0)).nan_to_num()
    return centered / centered.square().sum(0).sqrt().clamp_min(1e-20)


def find_top_k_products(targets: Tensor, sources: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the `k` largest off-diagonal values per row of `targets.T @ sources`, and their indices."""
    node_count = targets.size(1)
    chunk_size = max(1, _MAX_CHUNK_ELEMENTS // node_count)
    chunks = []
    for start in range(0, node_count, chunk_size):
        products = targets[:, start : start + chunk_size].T @ sources
        products.diagonal(start).fill_(-torch.inf)
        chunks.append(products.topk(min(k, node_count - 1)))
    values = torch.cat([chunk.values for chunk in chunks])
    indices = torch.cat([chunk.indices for chunk in chunks])
    return values, indices


def _to_undirected(edge_index: np.ndarray) -> np.ndarray:
    return np.concatenate([edge_index, edge_index[::-1]], axis=1)
