import random
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import new_learner, random_adapter

from weightloop.rollouts.model.packing import Targets
from weightloop.trainer import InputError, TrainingError
from weightloop.trainer.learner.dealing import deal
from weightloop.trainer.learner.optimizer import ClippedAdamW
from weightloop.trainer.learner.sample import Sample


def groups_of_attempts(groups, attempts, seed=0):
    rng = random.Random(seed)
    prompts = [[rng.randrange(250) for _ in range(rng.randint(1, 60))] for _ in range(groups)]
    pairs = [(p, [rng.randrange(250) for _ in range(rng.randint(1, 80))]) for p in prompts for _ in range(attempts)]
    return [Sample(p + said, range(len(p), len(p + said)), [3.0] * len(said)) for p, said in pairs]


@given(st.integers(0, 5), st.integers(1, 6), st.integers(1, 9), st.integers(1, 600), st.integers(0, 600), st.randoms())
def test_every_sequence_is_dealt_once_and_every_rank_gets_as_many_turns(groups, attempts, ranks, budget, limit, rng):
    sequences = groups_of_attempts(groups, attempts, rng.random())
    temperatures = [rng.choice((0.7, 1.0)) for _ in sequences]
    hands = deal([*sequences, Targets([1, 2], [])], [*temperatures, 1.0], ranks, budget, limit)
    batches = [batch for hand in hands for batch in hand]
    assert len(hands) == ranks
    assert len({len(hand) for hand in hands}) == 1
    assert sorted(member for batch in batches for member in batch.members) == list(range(len(sequences)))
    assert all(temperatures[member] == batch.temperature for batch in batches for member in batch.members)
    assert all(batch.tokens <= limit or len(batch.members) == 1 for batch in batches)


@pytest.mark.parametrize("ranks", [2, 3, 8])
@pytest.mark.parametrize("budget", [300, 5000, 100_000])
def test_ranks_get_about_as_many_tokens(ranks, budget):
    sequences = groups_of_attempts(16, 8)
    loads = [sum(batch.tokens for batch in hand) for hand in deal(sequences, [1.0] * 128, ranks, budget)]
    assert max(loads) < 1.15 * sum(loads) / ranks


def cramp(learner, tokens):
    """Memory runs out halfway through the backward pass of any micro-batch of more tokens."""

    def fail(gradient):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    def watch(_, inputs, output):
        sizes.append(output.shape[1])
        if sizes[-1] > tokens:
            output.register_hook(fail)

    sizes = []
    learner.model.get_base_model().model.layers[0].register_forward_hook(watch)
    return sizes


def test_out_of_memory_halves_the_micro_batches_for_good_and_keeps_the_gradient(tiny_source):
    roomy, cramped = (new_learner(tiny_source(), pack_tokens=600) for _ in range(2))
    sizes, samples = cramp(cramped, 160), groups_of_attempts(4, 4)
    for learner in (roomy, cramped):
        learner.load(random_adapter(roomy))
        learner.step(samples, 1e-3)
    torch.testing.assert_close(cramped.optimizer_state(), roomy.optimizer_state(), atol=1e-7, rtol=1e-4)
    assert len([size for size in sizes if size > 160]) == 2
    sizes.clear()
    cramped.step(samples, 1e-3)
    assert max(sizes) <= 160


def test_one_sequence_too_long_for_memory_is_an_error_that_changes_nothing(tiny_source):
    learner = new_learner(tiny_source())
    cramp(learner, 20)
    before = learner.adapter().version
    with pytest.raises(TrainingError, match=r"one sequence, which hardware\.pack_tokens cannot divide"):
        learner.step(groups_of_attempts(2, 2), 1e-3)
    assert learner.adapter().version == before


def test_the_optimizer_is_clipped_adamw(tiny_source):
    learner, samples = new_learner(tiny_source()), groups_of_attempts(2, 2)
    learner.load(random_adapter(learner))
    ours = [parameter for parameter in learner.model.parameters() if parameter.requires_grad]
    copies = [parameter.detach().clone() for parameter in ours]
    stock = torch.optim.AdamW(copies, lr=1e-2, betas=(0.9, 0.99), weight_decay=0)
    norms = []
    for _ in range(3):
        learner.backward(samples)
        for copy, parameter in zip(copies, ours, strict=True):
            copy.grad = parameter.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_(copies, 1.0).item()
        stock.step()
        assert learner.step(samples, 1e-2).gradient_norm == pytest.approx(norm)
        norms.append(norm)
    assert max(norms) > 1
    torch.testing.assert_close(ours, copies)


def test_the_norm_of_a_long_shard_is_accurate():
    shard = torch.nn.Parameter(torch.zeros(5_000_000))
    shard.grad = torch.randn(len(shard), generator=torch.Generator().manual_seed(0)) ** 3
    expected = shard.grad.double().norm().item()
    optimizer = ClippedAdamW([shard], sharded=False)
    assert optimizer.run(optimizer.step, 0.0) == pytest.approx(expected, rel=1e-6)


def test_the_optimizer_state_of_another_adapter_is_refused(tiny_source):
    with pytest.raises(InputError, match="not this adapter's"):
        new_learner(tiny_source()).load(None, new_learner(tiny_source("gpt2")).optimizer_state())


def test_leading_no_ranks_imports_no_torch():
    program = """
import sys
from weightloop.trainer.learner.launch import lead_ranks, local_world_size, rank, world_size
with lead_ranks():
    assert (rank(), world_size(), local_world_size(), "torch" in sys.modules) == (0, 1, 1, False)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
