"""Kriging in time: interpolation by each series' autocovariance, including its seasonal lags."""

import scipy.fft
import torch
from torch import Tensor

_MAX_ITERATIONS = 100
_TOLERANCE = 0.01  # for each gap, as a fraction of the variance
_CLIP_THRESHOLD = 6.0  # in mean absolute values; it applies only to the autocorrelation estimate
_CHUNK_ELEMENTS = 2**21
_POOLED_WEIGHT = 0.8  # of the mean autocorrelation of all series, in that of each series
_NUGGET = 1e-3  # as a fraction of the variance; it keeps the system well conditioned


def krige_gaps(values: Tensor, max_lag: int) -> Tensor:
    """Replace each NaN by its conditional mean under a stationary Gaussian process.

    Args:
        values: `[time, series]`, with a mean of about 0.
        max_lag: The lag, in steps, from which the autocorrelation is taken to be 0.

    Returns:
        `[time, series]`, without NaN.
    """
    step_count = len(values)
    max_lag = max(min(max_lag, step_count // 4), 1)
    fft_length = 2 * scipy.fft.next_fast_len((step_count + max_lag + 1) // 2, real=True)
    chunks = values.T.split(max(1, _CHUNK_ELEMENTS // fft_length))
    correlations = [_estimate_autocorrelation(chunk, max_lag, fft_length) for chunk in chunks]
    pooled_correlation = torch.cat(correlations).mean(0)
    filled_chunks = []
    for chunk, correlation in zip(chunks, correlations):
        shrunk_correlation = correlation.lerp(pooled_correlation, _POOLED_WEIGHT)
        filled_chunks.append(_solve_gaps(chunk, _compute_spectrum(shrunk_correlation, fft_length)))
    return torch.cat(filled_chunks).T


def _estimate_autocorrelation(values: Tensor, max_lag: int, fft_length: int) -> Tensor:
    """Return `[series, lag]`, from the variogram of the pairs in which both values are observed."""
    limit = _CLIP_THRESHOLD * values.abs().nanmean(1, keepdim=True).nan_to_num()
    x = values.nan_to_num().clamp(-limit, limit).double()
    mask_fft = torch.fft.rfft(values.isfinite().double(), fft_length)
    value_fft = torch.fft.rfft(x, fft_length)
    square_fft = torch.fft.rfft(x.square(), fft_length)

    def sum_lagged_products(left_fft: Tensor, right_fft: Tensor) -> Tensor:
        return torch.fft.irfft((left_fft.conj() * right_fft).real, fft_length)[:, :max_lag]

    pair_count = sum_lagged_products(mask_fft, mask_fft)
    square_sum = sum_lagged_products(mask_fft, square_fft)
    variogram = (square_sum - sum_lagged_products(value_fft, value_fft)) / pair_count.clamp_min(1)
    variance = square_sum[:, :1] / pair_count[:, :1].clamp_min(1)
    return (1 - variogram / (variance + 1e-20)).clamp(-1, 1).where(pair_count > 0.5, 0).float()


def _compute_spectrum(correlation: Tensor, fft_length: int) -> Tensor:
    """Return the power spectrum, with a Bartlett taper because long lags are the least certain."""
    lag_count = correlation.size(1)
    tapered = correlation * (1 - torch.arange(lag_count) / lag_count)
    return (2 * torch.fft.rfft(tapered, fft_length).real - tapered[:, :1]).clamp_min(0) + _NUGGET


def _solve_gaps(values: Tensor, spectrum: Tensor) -> Tensor:
    """Maximize the likelihood over the gaps of `[series, time]`, by preconditioned conjugate gradients."""
    step_count = values.size(1)
    fft_length = 2 * spectrum.size(1) - 2
    # The padding is one more gap, which separates the ends that a circular convolution would join.
    x = torch.nn.functional.pad(values, (0, fft_length - step_count), value=torch.nan)
    gap_mask = x.isnan().float()
    x = x.nan_to_num()

    def convolve_into_gaps(series: Tensor, frequency_response: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(series) * frequency_response, fft_length) * gap_mask

    precision = 1 / spectrum
    residual = -convolve_into_gaps(x, precision)
    direction = convolve_into_gaps(residual, spectrum)
    squared_norm = _compute_dot_products(residual, direction)
    tolerance = _TOLERANCE * x.square().mean(1, keepdim=True) * gap_mask.sum(1, keepdim=True)
    for _ in range(_MAX_ITERATIONS):
        if (squared_norm <= tolerance).all():
            break
        product = convolve_into_gaps(direction, precision)
        step_size = squared_norm / (_compute_dot_products(direction, product) + 1e-20)
        x = x + step_size * direction
        residual = residual - step_size * product
        preconditioned = convolve_into_gaps(residual, spectrum)
        previous_squared_norm = squared_norm
        squared_norm = _compute_dot_products(residual, preconditioned)
        direction = preconditioned + squared_norm / (previous_squared_norm + 1e-20) * direction
    return x[:, :step_count]


def _compute_dot_products(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(1, keepdim=True)
