"""The kernels of `cpu` for the GPU, in Triton. A program handles one node and a block of lanes."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_MIN_LANE_BLOCK = 16
_MAX_LANE_BLOCK = 128
_ATTENTION_TILE_SIZE = 2048
_GROUP_TILE_SIZE = 512


def check_launch(device: torch.device) -> None:
    """Run the simplest kernel on a graph of one node, and propagate any error."""
    index = torch.arange(2, device=device)
    x = torch.ones(1, 1, 1, 1, device=device)
    aggregate_neighbors(index, index, index, x[0], x, torch.empty_like(x))


def aggregate_neighbors(
    rowptr: Tensor, edge_id: Tensor, col: Tensor, weight: Tensor, x: Tensor, out: Tensor
) -> None:
    """Run `cpu.aggregate_neighbors` on the GPU."""
    step_stride = weight[0].numel() if len(weight) > 1 else 0
    arguments = rowptr, edge_id, col, weight, x, out, step_stride
    _launch_over_groups(_aggregate_neighbors, x.shape, *arguments)


def compute_edge_products(
    rowptr: Tensor, edge_id: Tensor, col: Tensor, x: Tensor, y: Tensor, out: Tensor
) -> None:
    """Run `cpu.compute_edge_products` on the GPU."""
    arguments = rowptr, edge_id, col, x, y, out.zero_(), out[0].numel()
    _launch_over_groups(_compute_edge_products, x.shape, *arguments)


def compute_logits(
    rowptr: Tensor,
    edge_id: Tensor,
    col: Tensor,
    packed: Tensor,
    edge_score: Tensor,
    log_weight: Tensor,
    negative_slope: float,
    out: Tensor,
) -> None:
    """Run `cpu.compute_logits` on the GPU."""
    arguments = rowptr, edge_id, col, packed, edge_score, log_weight, float(negative_slope), out
    per_lane_flags = edge_score.size(1) > 1, log_weight.size(1) > 1
    _launch_over_lanes(_compute_logits, packed.shape, *arguments, *per_lane_flags)


def normalize_and_aggregate(
    rowptr: Tensor, edge_id: Tensor, col: Tensor, packed: Tensor, alpha: Tensor, out: Tensor
) -> None:
    """Run `cpu.normalize_and_aggregate` on the GPU."""
    arguments = rowptr, edge_id, col, packed, alpha, out
    _launch_over_lanes(_normalize_and_aggregate, packed.shape, *arguments)


def compute_score_gradients(
    rowptr: Tensor,
    edge_id: Tensor,
    col: Tensor,
    packed: Tensor,
    edge_score: Tensor,
    alpha: Tensor,
    grad_output: Tensor,
    negative_slope: float,
    grad_score: Tensor,
    grad_log_weight: Tensor,
    grad_packed: Tensor,
) -> None:
    """Run `cpu.compute_score_gradients` on the GPU. `grad_log_weight` must be zero on entry."""
    inputs = rowptr, edge_id, col, packed, edge_score, alpha, grad_output, float(negative_slope)
    outputs = grad_score, grad_log_weight, grad_packed
    per_lane_flags = edge_score.size(1) > 1, grad_log_weight.size(1) > 1
    _launch_over_lanes(_compute_score_gradients, packed.shape, *inputs, *outputs, *per_lane_flags)


def compute_source_gradients(
    rowptr: Tensor,
    edge_id: Tensor,
    col: Tensor,
    alpha: Tensor,
    grad_score: Tensor,
    grad_output: Tensor,
    grad_packed: Tensor,
) -> None:
    """Run `cpu.compute_source_gradients` on the GPU."""
    arguments = rowptr, edge_id, col, alpha, grad_score, grad_output, grad_packed
    _launch_over_lanes(_compute_source_gradients, grad_packed.shape, *arguments)


def _launch_over_groups(kernel: Any, x_shape: torch.Size, *arguments: Any) -> None:
    """Launch one program for each tile of a node's `[group, width]` block."""
    step_count, num_nodes, group_count, width = x_shape
    width_block = min(triton.next_power_of_2(width), _GROUP_TILE_SIZE)
    group_block = min(triton.next_power_of_2(group_count), _GROUP_TILE_SIZE // width_block)
    grid = (
        step_count * num_nodes,
        triton.cdiv(width, width_block),
        triton.cdiv(group_count, group_block),
    )
    _launch_kernel(
        kernel, grid, *arguments, num_nodes, group_count, width, group_block, width_block
    )


def _launch_over_lanes(kernel: Any, packed_shape: torch.Size, *arguments: Any) -> None:
    """Launch one program for each node and block of lanes."""
    num_nodes, row_count, lane_count = packed_shape
    channel_count = row_count - 2
    channel_block = triton.next_power_of_2(channel_count)
    lane_block = max(_MIN_LANE_BLOCK, min(_MAX_LANE_BLOCK, _ATTENTION_TILE_SIZE // channel_block))
    grid = num_nodes, triton.cdiv(lane_count, lane_block)
    _launch_kernel(kernel, grid, *arguments, lane_count, channel_count, channel_block, lane_block)


def _launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    with torch.cuda.device_of(arguments[0]):  # Triton would use the current GPU
        kernel[grid](*arguments, enable_fp_fusion=True)


@triton.jit
def _locate_block(size, block_size: tl.constexpr):
    """Return the program's job index, its indices on the innermost axis, and their mask."""
    index = tl.program_id(1) * block_size + tl.arange(0, block_size)
    return tl.program_id(0).to(tl.int64), index, index < size


@triton.jit
def _locate_group_tile(group_count, width, group_block: tl.constexpr, width_block: tl.constexpr):
    """Return the job index, the groups, and the offsets and mask of a `[group, width]` tile."""
    job, column, column_mask = _locate_block(width, width_block)
    group = tl.program_id(2) * group_block + tl.arange(0, group_block)
    offsets = group[:, None] * width + column[None, :]
    return job, group, offsets, (group < group_count)[:, None] & column_mask[None, :]


@triton.jit
def _aggregate_neighbors(
    rowptr,
    edge_id,
    col,
    weight,
    x,
    out,
    step_stride,
    num_nodes,
    group_count,
    width,
    group_block: tl.constexpr,
    width_block: tl.constexpr,
):
    job, group, offsets, mask = _locate_group_tile(group_count, width, group_block, width_block)
    node = job % num_nodes
    step_weight = weight + job // num_nodes * step_stride
    total = tl.zeros([group_block, width_block], tl.float32)
    for k in range(tl.load(rowptr + node), tl.load(rowptr + node + 1)):
        neighbor_job = job - node + tl.load(col + k)
        row = tl.load(x + neighbor_job * group_count * width + offsets, mask, 0.0)
        weight_pointers = step_weight + tl.load(edge_id + k) * group_count + group
        total += tl.load(weight_pointers, group < group_count, 0.0)[:, None] * row.to(tl.float32)
    tl.store(out + job * group_count * width + offsets, total, mask)


@triton.jit
def _compute_edge_products(
    rowptr,
    edge_id,
    col,
    x,
    y,
    out,
    step_stride,
    num_nodes,
    group_count,
    width,
    group_block: tl.constexpr,
    width_block: tl.constexpr,
):
    job, group, offsets, mask = _locate_group_tile(group_count, width, group_block, width_block)
    node = job % num_nodes
    step_out = out + job // num_nodes * step_stride
    y_row = tl.load(y + job * group_count * width + offsets, mask, 0.0).to(tl.float32)
    for k in range(tl.load(rowptr + node), tl.load(rowptr + node + 1)):
        neighbor_job = job - node + tl.load(col + k)
        x_row = tl.load(x + neighbor_job * group_count * width + offsets, mask, 0.0)
        out_pointers = step_out + tl.load(edge_id + k) * group_count + group
        tl.atomic_add(out_pointers, tl.sum(y_row * x_row.to(tl.float32), 1), group < group_count)


@triton.jit
def _load_lanes(values, edge, lane, mask, lane_count, is_per_lane: tl.constexpr):
    """Load an edge's value for each lane, or the one value that all lanes share."""
    return (
        tl.load(values + edge * lane_count + lane, mask, 0.0)
        if is_per_lane
        else tl.load(values + edge)
    )


@triton.jit
def _sum_node_scores(packed, source, target, lane, mask, lane_count, channel_count: tl.constexpr):
    source_row = source * (channel_count + 2) + channel_count
    target_row = target * (channel_count + 2) + channel_count + 1
    source_score = tl.load(packed + source_row * lane_count + lane, mask, 0.0)
    return source_score + tl.load(packed + target_row * lane_count + lane, mask, 0.0)


@triton.jit
def _locate_channel_tile(
    first_row, lane, mask, lane_count, channel_count: tl.constexpr, channel_block: tl.constexpr
):
    """Return the offsets and the mask of the `[channel, lane]` tile that starts at `first_row`."""
    channel = tl.arange(0, channel_block)[:, None]
    offsets = (first_row + channel) * lane_count + lane[None, :]
    return offsets, (channel < channel_count) & mask[None, :]


@triton.jit
def _compute_logits(
    rowptr,
    edge_id,
    col,
    packed,
    edge_score,
    log_weight,
    negative_slope,
    out,
    is_score_per_lane: tl.constexpr,
    is_weight_per_lane: tl.constexpr,
    lane_count,
    channel_count: tl.constexpr,
    channel_block: tl.constexpr,
    lane_block: tl.constexpr,
):
    node, lane, mask = _locate_block(lane_count, lane_block)
    max_logit = tl.full([lane_block], float("-inf"), tl.float32)
    for is_second_pass in tl.static_range(2):
        for k in range(tl.load(rowptr + node), tl.load(rowptr + node + 1)):
            edge = tl.load(edge_id + k)
            source = tl.load(col + k)
            score = _sum_node_scores(packed, source, node, lane, mask, lane_count, channel_count)
            score += _load_lanes(edge_score, edge, lane, mask, lane_count, is_score_per_lane)
            logit = tl.where(score > 0, score, negative_slope * score)
            logit += _load_lanes(log_weight, edge, lane, mask, lane_count, is_weight_per_lane)
            if is_second_pass:
                tl.store(out + edge * lane_count + lane, logit - max_logit, mask)
            else:
                max_logit = tl.maximum(max_logit, logit)


@triton.jit
def _normalize_and_aggregate(
    rowptr,
    edge_id,
    col,
    packed,
    alpha,
    out,
    lane_count,
    channel_count: tl.constexpr,
    channel_block: tl.constexpr,
    lane_block: tl.constexpr,
):
    node, lane, mask = _locate_block(lane_count, lane_block)
    total = tl.zeros([lane_block], tl.float32)
    messages = tl.zeros([channel_block, lane_block], tl.float32)
    for k in range(tl.load(rowptr + node), tl.load(rowptr + node + 1)):
        edge_alpha = tl.load(alpha + tl.load(edge_id + k) * lane_count + lane, mask, 1.0)
        source_offsets, source_mask = _locate_channel_tile(
            tl.load(col + k) * (channel_count + 2),
            lane,
            mask,
            lane_count,
            channel_count,
            channel_block,
        )
        total += edge_alpha
        messages += edge_alpha[None, :] * tl.load(packed + source_offsets, source_mask, 0.0)
    node_offsets, node_mask = _locate_channel_tile(
        node * channel_count, lane, mask, lane_count, channel_count, channel_block
    )
    tl.store(out + node_offsets, messages / total[None, :], node_mask)
    for k in range(tl.load(rowptr + node), tl.load(rowptr + node + 1)):
        alpha_pointers = alpha + tl.load(edge_id + k) * lane_count + lane
        normalized = tl.load(alpha_pointers, mask, 1.0) / total
        tl.debug_barrier()  # threads may share a lane: all must read it before any writes it
        tl.store(alpha_pointers, normalized, mask)


@triton.jit
def _compute_score_gradients(
    rowptr,
    edge_id,
    col,
    packed,
    edge_score,
    alpha,
    grad_output,
    negative_slope,
    grad_score,
    grad_log_weight,
    grad_packed,
    is_score_per_lane: tl.constexpr,
    is_weight_per_lane: tl.constexpr,
    lane_count,
    channel_count: tl.constexpr,
    channel_block: tl.constexpr,
    lane_block: tl.constexpr,
):
    node, lane, mask = _locate_block(lane_count, lane_block)
    node_offsets, node_mask = _locate_channel_tile(
        node * channel_count, lane, mask, lane_count, channel_count, channel_block
    )
    grad_tile = tl.load(grad_output + node_offsets, node_mask, 0.0)
    mean_grad = tl.zeros([lane_block], tl.float32)
    grad_target_score = tl.zeros([lane_block], tl.float32)
    for is_second_pass in tl.static_range(2):
        for k in range(tl.load(rowptr + node), tl.load(rowptr + node + 1)):
            edge = tl.load(edge_id + k)
            source = tl.load(col + k)
            source_offsets, source_mask = _locate_channel_tile(
                source * (channel_count + 2), lane, mask, lane_count, channel_count, channel_block
            )
            edge_alpha = tl.load(alpha + edge * lane_count + lane, mask, 0.0)
            grad = tl.sum(grad_tile * tl.load(packed + source_offsets, source_mask, 0.0), 0)
            if is_second_pass:
                grad = edge_alpha * (grad - mean_grad)
                if is_weight_per_lane:
                    tl.store(grad_log_weight + edge * lane_count + lane, grad, mask)
                else:
                    tl.atomic_add(grad_log_weight + edge, tl.sum(grad))
                score = _sum_node_scores(
                    packed, source, node, lane, mask, lane_count, channel_count
                )
                score += _load_lanes(edge_score, edge, lane, mask, lane_count, is_score_per_lane)
                grad = tl.where(score > 0, grad, negative_slope * grad)
                tl.store(grad_score + edge * lane_count + lane, grad, mask)
                grad_target_score += grad
            else:
                mean_grad += edge_alpha * grad
    target_row = node * (channel_count + 2) + channel_count + 1
    tl.store(grad_packed + target_row * lane_count + lane, grad_target_score, mask)


@triton.jit
def _compute_source_gradients(
    rowptr,
    edge_id,
    col,
    alpha,
    grad_score,
    grad_output,
    grad_packed,
    lane_count,
    channel_count: tl.constexpr,
    channel_block: tl.constexpr,
    lane_block: tl.constexpr,
):
    node, lane, mask = _locate_block(lane_count, lane_block)
    grad_source_score = tl.zeros([lane_block], tl.float32)
    grad_values = tl.zeros([channel_block, lane_block], tl.float32)
    for k in range(tl.load(rowptr + node), tl.load(rowptr + node + 1)):
        edge_offsets = tl.load(edge_id + k) * lane_count + lane
        target_offsets, target_mask = _locate_channel_tile(
            tl.load(col + k) * channel_count, lane, mask, lane_count, channel_count, channel_block
        )
        edge_alpha = tl.load(alpha + edge_offsets, mask, 0.0)
        grad_values += edge_alpha[None, :] * tl.load(grad_output + target_offsets, target_mask, 0.0)
        grad_source_score += tl.load(grad_score + edge_offsets, mask, 0.0)
    first_row = node * (channel_count + 2)
    node_offsets, node_mask = _locate_channel_tile(
        first_row, lane, mask, lane_count, channel_count, channel_block
    )
    tl.store(grad_packed + node_offsets, grad_values, node_mask)
    tl.store(grad_packed + (first_row + channel_count) * lane_count + lane, grad_source_score, mask)
