"""A Triton kernel: one query a row, over keys that lie anywhere in the store, in shapes that never change."""

# pyright: reportMissingImports=false, reportInvalidTypeForm=false, reportIndexIssue=false
# ruff: noqa: ANN001, ANN202  (Triton reads annotations as its own types)

import triton
import triton.language as tl
from torch import Tensor


def slot_attention(
    queries: Tensor,
    entries: Tensor,
    paths: Tensor,
    lanes: Tensor,
    positions: Tensor,
    scale: float,
    window: int | None,
    softcap: float | None,
) -> Tensor:
    """Row `i` attends to the slots `paths[lanes[i], : positions[i] + 1]`."""
    queries = queries.contiguous()
    rows, heads, channels = queries.shape
    key_heads = len(entries) // 2
    output = queries.new_empty(queries.shape)
    width = _padded(channels)
    _kernel[rows, key_heads](
        *(queries, entries, paths, lanes, positions, output),
        *(entries.stride(0), paths.stride(0), scale),
        key_heads=key_heads,
        repeats=heads // key_heads,
        channels=channels,
        window=window or 0,
        softcap=softcap or 0.0,
        height=_padded(heads // key_heads),
        width=width,
        block=max(16, min(128, 16384 // (width * queries.element_size()))),  # Within any card's shared memory.
        num_stages=2,
    )
    return output


def _padded(size: int) -> int:
    """The matrix units take no side under 16."""
    return max(16, triton.next_power_of_2(size))


@triton.jit
def _kernel(
    queries,
    entries,
    paths,
    lanes,
    positions,
    output,
    head_stride,
    lane_stride,
    scale,
    key_heads: tl.constexpr,
    repeats: tl.constexpr,
    channels: tl.constexpr,
    window: tl.constexpr,
    softcap: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
):
    row, key_head = tl.program_id(0), tl.program_id(1).to(tl.int64)
    repeat, channel = tl.arange(0, height)[:, None], tl.arange(0, width)[None, :]
    places = ((row * key_heads + key_head) * repeats + repeat) * channels + channel
    real = (repeat < repeats) & (channel < channels)
    query = tl.load(queries + places, real, other=0.0)
    path = paths + tl.load(lanes + row) * lane_stride
    end = tl.load(positions + row).to(tl.int32) + 1
    start = tl.maximum(end - window, 0) if window > 0 else 0

    highest = tl.full([height], -float("inf"), tl.float32)
    total = tl.zeros([height], tl.float32)
    weighted = tl.zeros([height, width], tl.float32)
    for first in range(start, end, block):
        position = first + tl.arange(0, block)
        seen = position < end
        offsets = tl.load(path + position, seen, other=0).to(tl.int64)[:, None] * channels + channel
        wanted = seen[:, None] & (channel < channels)
        key = tl.load(entries + key_head * head_stride + offsets, wanted, other=0.0)
        value = tl.load(entries + (key_heads + key_head) * head_stride + offsets, wanted, other=0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        if softcap > 0:
            scores = softcap * (2 * tl.sigmoid(2 * scores / softcap) - 1)  # tanh
        scores = tl.where(seen[None, :], scores, -float("inf"))
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        weights, fade = tl.exp(scores - new_highest[:, None]), tl.exp(highest - new_highest)
        total = total * fade + tl.sum(weights, 1)
        weighted = weighted * fade[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        highest = new_highest
    tl.store(output + places, (weighted / total[:, None]).to(output.dtype.element_ty), real)
