"""The graph kernels for the CPU, in Numba.

Each kernel takes one direction of a `CsrIndex` as its first three arguments, and writes to its last
arguments. `sparse_matmul` and `attention` give the equations and the shapes.
"""

import numpy as np
from numba import prange
from numpy import ndarray

from stgraph.utils.jit import compile_inline, compile_kernel

_ZERO = np.float32(0)
_MIN_LOGIT = np.float32(-50)  # keeps exp(logit) clear of subnormal numbers, which are slow


@compile_kernel
def aggregate_neighbors(
    rowptr: ndarray, edge_id: ndarray, col: ndarray, weight: ndarray, x: ndarray, out: ndarray
) -> None:
    """Multiply `x`, `[time, node, group, width]`, by the weights `[time or 1, edge, group]`."""
    step_count, num_nodes, group_count, width = x.shape
    for job in prange(step_count * num_nodes):
        step = np.int64(job) // num_nodes
        node = np.int64(job) % num_nodes
        row = out[step, node]
        step_weight = weight[min(step, len(weight) - 1)]
        last = rowptr[node + 1] - 1
        for group in range(group_count):
            for i in range(width):
                row[group, i] = 0
        # Four edges per iteration divide the memory traffic on the output row by four.
        for k0 in range(rowptr[node], last + 1, 4):
            k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
            x0, x1, x2, x3 = x[step, col[k0]], x[step, col[k1]], x[step, col[k2]], x[step, col[k3]]
            for group in range(group_count):
                w0 = step_weight[edge_id[k0], group]
                w1 = step_weight[edge_id[k1], group] if k1 > k0 else _ZERO
                w2 = step_weight[edge_id[k2], group] if k2 > k1 else _ZERO
                w3 = step_weight[edge_id[k3], group] if k3 > k2 else _ZERO
                for i in range(width):
                    row[group, i] += (
                        w0 * x0[group, i]
                        + w1 * x1[group, i]
                        + w2 * x2[group, i]
                        + w3 * x3[group, i]
                    )


@compile_kernel
def compute_edge_products(
    rowptr: ndarray, edge_id: ndarray, col: ndarray, x: ndarray, y: ndarray, out: ndarray
) -> None:
    """Write the dot product of `x[col]` and `y[row]` for each edge, as `[time, edge, group]`."""
    step_count, num_nodes, group_count, width = x.shape
    for job in prange(step_count * num_nodes):
        step = np.int64(job) // num_nodes
        node = np.int64(job) % num_nodes
        row = y[step, node]
        last = rowptr[node + 1] - 1
        for k0 in range(rowptr[node], last + 1, 4):
            k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
            x0, x1, x2, x3 = x[step, col[k0]], x[step, col[k1]], x[step, col[k2]], x[step, col[k3]]
            for group in range(group_count):
                sum0 = sum1 = sum2 = sum3 = _ZERO
                for i in range(width):
                    sum0 += row[group, i] * x0[group, i]
                    sum1 += row[group, i] * x1[group, i]
                    sum2 += row[group, i] * x2[group, i]
                    sum3 += row[group, i] * x3[group, i]
                out[step, edge_id[k3], group] = sum3
                out[step, edge_id[k2], group] = sum2
                out[step, edge_id[k1], group] = sum1
                out[step, edge_id[k0], group] = sum0


@compile_inline
def _read_lane(row: ndarray, lane: int) -> np.float32:
    """Broadcast a row of length 1. The compiler generates one loop for each case."""
    return row[lane] if len(row) > 1 else row[0]


@compile_kernel
def compute_logits(
    rowptr: ndarray,
    edge_id: ndarray,
    col: ndarray,
    packed: ndarray,
    edge_score: ndarray,
    log_weight: ndarray,
    negative_slope: np.float32,
    out: ndarray,
) -> None:
    """Write the attention logit of each edge, minus the largest logit of its target."""
    num_nodes, row_count, lane_count = packed.shape
    for node in prange(num_nodes):
        max_logit = np.empty(lane_count, np.float32)
        target_score = packed[node, row_count - 1]
        for lane in range(lane_count):
            max_logit[lane] = -np.inf
        for k in range(rowptr[node], rowptr[node + 1]):
            logit = out[edge_id[k]]
            source_score = packed[col[k], row_count - 2]
            edge_score_row = edge_score[edge_id[k]]
            log_weight_row = log_weight[edge_id[k]]
            for lane in range(lane_count):
                score = source_score[lane] + target_score[lane] + _read_lane(edge_score_row, lane)
                score = score if score > 0 else negative_slope * score
                logit[lane] = score + _read_lane(log_weight_row, lane)
            for lane in range(lane_count):
                max_logit[lane] = logit[lane] if logit[lane] > max_logit[lane] else max_logit[lane]
        for k in range(rowptr[node], rowptr[node + 1]):
            logit = out[edge_id[k]]
            for lane in range(lane_count):
                shifted = logit[lane] - max_logit[lane]
                logit[lane] = _MIN_LOGIT if shifted < _MIN_LOGIT else shifted


@compile_kernel
def normalize_and_aggregate(
    rowptr: ndarray, edge_id: ndarray, col: ndarray, packed: ndarray, alpha: ndarray, out: ndarray
) -> None:
    """Normalize `alpha` in place over each node's edges, and write the weighted sum of values."""
    num_nodes, channel_count, lane_count = out.shape
    for node in prange(num_nodes):
        total = np.zeros(lane_count, np.float32)
        for k in range(rowptr[node], rowptr[node + 1]):
            edge_alpha = alpha[edge_id[k]]
            for lane in range(lane_count):
                total[lane] += edge_alpha[lane]
        for k in range(rowptr[node], rowptr[node + 1]):
            edge_alpha = alpha[edge_id[k]]
            for lane in range(lane_count):
                edge_alpha[lane] /= total[lane]
        for channel in range(channel_count):
            row = out[node, channel]
            for lane in range(lane_count):
                row[lane] = 0
            for k in range(rowptr[node], rowptr[node + 1]):
                edge_alpha = alpha[edge_id[k]]
                value = packed[col[k], channel]
                for lane in range(lane_count):
                    row[lane] += edge_alpha[lane] * value[lane]


@compile_kernel
def compute_score_gradients(
    rowptr: ndarray,
    edge_id: ndarray,
    col: ndarray,
    packed: ndarray,
    edge_score: ndarray,
    alpha: ndarray,
    grad_output: ndarray,
    negative_slope: np.float32,
    grad_score: ndarray,
    grad_log_weight: ndarray,
    grad_packed: ndarray,
) -> None:
    """Write the gradients of the edges' scores and log weights, and of the target scores."""
    num_nodes, channel_count, lane_count = grad_output.shape
    for node in prange(num_nodes):
        mean_grad = np.zeros(lane_count, np.float32)
        target_score = packed[node, channel_count + 1]
        grad_target_score = grad_packed[node, channel_count + 1]
        for k in range(rowptr[node], rowptr[node + 1]):
            grad = grad_score[edge_id[k]]
            edge_alpha = alpha[edge_id[k]]
            for lane in range(lane_count):
                grad[lane] = 0
            for channel in range(channel_count):
                value = packed[col[k], channel]
                grad_row = grad_output[node, channel]
                for lane in range(lane_count):
                    grad[lane] += value[lane] * grad_row[lane]
            for lane in range(lane_count):
                mean_grad[lane] += edge_alpha[lane] * grad[lane]
        for lane in range(lane_count):
            grad_target_score[lane] = 0
        for k in range(rowptr[node], rowptr[node + 1]):
            grad = grad_score[edge_id[k]]
            edge_alpha = alpha[edge_id[k]]
            source_score = packed[col[k], channel_count]
            edge_score_row = edge_score[edge_id[k]]
            grad_log_weight_row = grad_log_weight[edge_id[k]]
            total = _ZERO
            for lane in range(lane_count):
                grad[lane] = edge_alpha[lane] * (grad[lane] - mean_grad[lane])
                total += grad[lane]
            for lane in range(len(grad_log_weight_row)):
                grad_log_weight_row[lane] = grad[lane] if len(grad_log_weight_row) > 1 else total
            for lane in range(lane_count):
                score = source_score[lane] + target_score[lane] + _read_lane(edge_score_row, lane)
                grad[lane] = grad[lane] if score > 0 else negative_slope * grad[lane]
            for lane in range(lane_count):
                grad_target_score[lane] += grad[lane]


@compile_kernel
def compute_source_gradients(
    rowptr: ndarray,
    edge_id: ndarray,
    col: ndarray,
    alpha: ndarray,
    grad_score: ndarray,
    grad_output: ndarray,
    grad_packed: ndarray,
) -> None:
    """Write the gradients of the values and of the source scores, from edges grouped by source."""
    num_nodes, channel_count, lane_count = grad_output.shape
    for node in prange(num_nodes):
        for channel in range(channel_count + 1):
            row = grad_packed[node, channel]
            for lane in range(lane_count):
                row[lane] = 0
            for k in range(rowptr[node], rowptr[node + 1]):
                if channel < channel_count:
                    edge_alpha = alpha[edge_id[k]]
                    grad_row = grad_output[col[k], channel]
                    for lane in range(lane_count):
                        row[lane] += edge_alpha[lane] * grad_row[lane]
                else:
                    grad = grad_score[edge_id[k]]
                    for lane in range(lane_count):
                        row[lane] += grad[lane]
