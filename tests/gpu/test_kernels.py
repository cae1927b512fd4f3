"""The GPU's attention kernels against the plain tiles in fp32, at the sizes of real models."""

import numpy as np
import pytest
import torch

from weightloop.rollouts.model.flash import FlashPaths
from weightloop.rollouts.model.runs import Run
from weightloop.rollouts.model.tiles import Tiles

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE = torch.device("cuda")
SHAPES = pytest.mark.parametrize(("heads", "key_heads", "channels"), [(32, 8, 128), (9, 3, 64), (4, 4, 80)])


def error(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


def random_tree(rng, branches=12):
    runs, size = [], 0
    for _ in range(branches):
        trunk = runs[rng.integers(len(runs))].path if runs else np.empty(0, np.int64)
        count = int(rng.choice([1, 3, 130, 700]))
        runs.append(Run(np.concatenate((trunk[: rng.integers(len(trunk) + 1)], size + np.arange(count))), count))
        size += count
    return runs, size


@SHAPES
@pytest.mark.parametrize("window", [None, 100])
def test_flash_attention_and_its_gradients(heads, key_heads, channels, window):
    runs, size = random_tree(np.random.default_rng(heads))
    torch.manual_seed(0)
    shapes = [(size, heads, channels), (2 * key_heads, size, channels), (size, heads, channels)]
    *inputs, slope = (torch.randn(shape, device=DEVICE).bfloat16() for shape in shapes)

    def run(kernel, dtype):
        leaves = [tensor.to(dtype).detach().requires_grad_() for tensor in inputs]
        output = kernel(runs, DEVICE).attend(*leaves, 0.2, window, None)
        return output.detach(), *torch.autograd.grad(output, leaves, slope.to(dtype))

    assert max(map(error, run(FlashPaths, torch.bfloat16), run(Tiles, torch.float32))) < 0.01


@SHAPES
@pytest.mark.parametrize(("window", "softcap"), [(None, None), (100, 2.0)])
def test_slot_attention(heads, key_heads, channels, window, softcap):
    from weightloop.rollouts.embedded.slot_attention import slot_attention

    rng, lengths = np.random.default_rng(0), [1, 2, 63, 64, 65, 129, 1500]
    paths, lanes = np.stack([rng.permutation(2000) for _ in range(9)]), rng.permutation(9)[: len(lengths)]
    runs = [Run(paths[lane, :length], 1) for lane, length in zip(lanes, lengths, strict=True)]
    torch.manual_seed(0)
    queries = torch.randn(len(runs), heads, channels, device=DEVICE).bfloat16()
    entries = torch.randn(2 * key_heads, 2000, channels, device=DEVICE).bfloat16()
    places = [torch.tensor(part, device=DEVICE) for part in (paths.astype(np.int32), lanes, np.array(lengths) - 1)]
    expected = Tiles(runs, DEVICE).attend(queries.float(), entries.float(), 0.2, window, softcap)
    assert error(slot_attention(queries, entries, *places, 0.2, window, softcap), expected) < 0.01
