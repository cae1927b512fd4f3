"""What the GPU's two attention kernels are taken to compute, so that the code around them runs on a CPU."""

import sys
from itertools import pairwise
from types import SimpleNamespace

import torch

from weightloop.rollouts.embedded import runners
from weightloop.rollouts.model import attention


def _attend(queries, keys, values, scale, window):
    """All are [token, head, channel], and the last query sees the last key."""
    back = torch.arange(len(keys) - len(queries), len(keys))[:, None] - torch.arange(len(keys))
    parts = (part.transpose(0, 1)[None].float() for part in (queries, keys, values))
    seen = (back >= 0) & (back < (window or len(keys)))
    output = torch.nn.functional.scaled_dot_product_attention(*parts, seen, scale=scale, enable_gqa=True)
    return output[0].transpose(0, 1).to(queries.dtype)


def _flash_forward(queries, keys, values, query_starts, key_starts, *sizes, scale, window_size_left=-1, **_):
    assert query_starts.dtype == key_starts.dtype == torch.int32
    assert sizes[:4] == (query_starts.diff().max(), key_starts.diff().max(), 0.0, True)
    outputs = [
        _attend(queries[slice(*own)], keys[slice(*path)], values[slice(*path)], scale, window_size_left + 1)
        for own, path in zip(pairwise(query_starts), pairwise(key_starts), strict=True)
    ]
    return torch.cat(outputs), *(torch.empty(0) for _ in range(4))


@torch.enable_grad()
def _flash_backward(gradient, queries, keys, values, _output, _normalisers, *layout, **options):
    inputs = [part.detach().requires_grad_() for part in (queries, keys, values)]
    return torch.autograd.grad(_flash_forward(*inputs, *layout, **options)[0], inputs, gradient)


def _slot_attention(queries, entries, paths, lanes, positions, scale, window, softcap):
    seen = (entries[:, paths[lane, : position + 1]] for lane, position in zip(lanes, positions, strict=True))
    return torch.cat(
        [
            _attend(query[None], *own.transpose(0, 1).chunk(2, dim=1), scale, window)
            for query, own in zip(queries, seen, strict=True)
        ]
    )


def use_gpu_paths_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", _flash_forward)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_backward", _flash_backward)
    monkeypatch.setattr(attention, "flash_supports", lambda *_: True)
    monkeypatch.setattr(runners, "can_decode_by_graph", lambda _: True)
    module = SimpleNamespace(slot_attention=_slot_attention)
    monkeypatch.setitem(sys.modules, "weightloop.rollouts.embedded.slot_attention", module)
