import math
from dataclasses import replace

import pytest
import torch
from tiny_models import new_learner, random_adapter, save_tiny_model, source_of, stock_logprobs, stock_model
from torch.utils._python_dispatch import TorchDispatchMode

from weightloop.rollouts.model.packing import Targets, pack_logprobs, plan_packs
from weightloop.trainer import InputError, TrainingError
from weightloop.trainer.learner.losses import kl_penalty, policy_loss, rehearsal_loss
from weightloop.trainer.learner.sample import Sample


@pytest.fixture
def learner(tiny_source):
    learner = new_learner(tiny_source())
    learner.load(random_adapter(learner))
    return learner


def gradient(learner):
    return torch.cat([p.grad.flatten() for p in learner.model.parameters() if p.requires_grad])


def on_policy(learner, tokens, start, advantage):
    sample = Sample(tokens, range(start, len(tokens)), [advantage] * (len(tokens) - start))
    return replace(sample, sampler_logprobs=learner.logprobs([sample], learner.adapter(), 1.0)[0])


@pytest.mark.parametrize("pack_tokens", [1, 1000])
def test_loss_is_the_mean_over_the_whole_steps_tokens(tiny_source, pack_tokens):
    learner = new_learner(tiny_source(), pack_tokens=pack_tokens)
    samples = [on_policy(learner, [1, 2], 1, -4.0), on_policy(learner, [5, 6, 7, 8], 1, 0.0)]
    assert learner.backward(samples).loss == pytest.approx(1.0, abs=1e-5)


def test_observations_are_seen_but_carry_no_loss(learner, tiny_source, tmp_path):
    tokens, positions = list(range(20, 31)), [1, 2, 3, 9, 10]
    update = learner.step([Sample(tokens, positions, [1.0] * 5)], 0.0)
    expected = stock_logprobs(stock_model(tiny_source(), learner.adapter(), tmp_path), tokens, positions)
    assert (update.tokens, update.loss) == (5, pytest.approx(-expected.mean().item(), abs=1e-5))
    other_observation = [*tokens[:5], 99, *tokens[6:]]
    assert learner.step([Sample(other_observation, positions, [1.0] * 5)], 0.0).loss != pytest.approx(update.loss)


def test_the_end_token_is_trained_when_it_is_also_the_padding(tmp_path):
    learner = new_learner(save_tiny_model(tmp_path, pad_token_id=2, eos_token_id=2))
    samples = [Sample([9, 7, 2], [1, 2], [1.0, 1.0]), Sample([8, 3, 4, 5, 6], [1, 2, 3, 4], [1.0] * 4)]
    before = learner.logprobs(samples, None, 1.0)[0][1]
    assert learner.step(samples, 1e-2).tokens == 6
    assert learner.logprobs(samples, learner.adapter(), 1.0)[0][1] > before


def test_dropout_is_off_and_logprobs_are_fp32(tiny_source):
    learner = new_learner(source_of(tiny_source().name, torch.bfloat16))
    assert learner.model.config.attention_dropout == 0.1
    samples = [Sample(list(range(40)), range(1, 40), [1.0] * 39)]
    first, second = (learner.backward(samples).logprobs[0] for _ in range(2))
    assert first.dtype == torch.float32
    assert torch.equal(first, second)


def test_bf16_gradient_points_the_way_of_fp32(learner, tiny_source):
    rounded = new_learner(source_of(tiny_source().name, torch.bfloat16))
    rounded.load(learner.adapter())
    samples = [Sample(list(range(start, start + 70)), range(5, 70), [1.0] * 65) for start in (0, 9)]
    learner.backward(samples)
    rounded.backward(samples)
    assert torch.cosine_similarity(gradient(learner), gradient(rounded), dim=0) > 0.98


def test_samples_of_another_policy_stop_the_step_and_change_nothing(learner):
    sample = on_policy(learner, list(range(30)), 3, 1.0)
    learner.load(random_adapter(learner, seed=1))
    before = learner.adapter().version
    with pytest.raises(TrainingError, match="not this policy's"):
        learner.step([sample], 1e-2)
    assert learner.adapter().version == before


@pytest.mark.parametrize("log_ratio", [120.0, -120.0])
def test_extreme_ratios_give_finite_losses_and_gradients(log_ratio):
    logprobs = torch.tensor([-125.0, -1.0], requires_grad=True)
    other, signs = logprobs.detach() + log_ratio, torch.tensor([1.0, -1.0])
    loss = kl_penalty(logprobs, other) + policy_loss(logprobs, other, logprobs.detach(), signs)
    (loss + rehearsal_loss(logprobs, other, torch.ones(2))).sum().backward()
    assert loss.isfinite().all()
    assert logprobs.grad.isfinite().all()


def test_rehearsal_is_silent_at_the_base_and_pulls_back_to_it(learner):
    sample = Sample(list(range(30)), range(3, 30), [1.0] * 27)
    sample = replace(sample, reference_logprobs=learner.logprobs([sample], None, 1.0)[0])
    losses = [learner.step([sample], 3e-3).loss for _ in range(20)]
    assert losses[-1] < losses[0] / 5
    learner.load(None)
    assert learner.step([sample], 0.0).gradient_norm == pytest.approx(0, abs=1e-5)


def test_nothing_to_train_on_is_an_error(learner):
    for samples in ([], [Sample([1, 2, 3], [], [])]):
        with pytest.raises(ValueError, match="a token to train on"):
            learner.step(samples, 1e-3)


def test_an_adapter_of_another_shape_is_refused(learner, tiny_source):
    with pytest.raises(InputError, match="does not fit"):
        learner.load(new_learner(tiny_source("gpt2")).adapter())


def test_a_shared_prompt_is_computed_once(learner):
    prompt, seen = list(range(100)), []
    learner.model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].numel()))
    learner.backward([Sample([*prompt, first, 1, 2], [100, 101, 102], [1.0] * 3) for first in range(8)])
    assert seen == [100 + 8 * 2]


def test_a_prompt_longer_than_the_budget_is_still_shared():
    sequences = [Targets([*range(100), first, 1], [101]) for first in range(8)]
    assert plan_packs(sequences, budget=10) == [list(range(8))]


def test_a_chosen_pack_size_is_never_exceeded_by_joining_sequences(tiny_source):
    learner, seen = new_learner(tiny_source(), pack_tokens=102), []
    learner.model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].numel()))
    learner.backward([Sample([*range(100), first, 1], [101], [1.0]) for first in range(8)])
    assert seen == [102] * 4
    assert plan_packs([Targets([first] * 100, [99]) for first in range(2)], budget=100) == [[0], [1]]


def test_the_logits_of_a_long_sequence_are_never_held_whole(tiny_source):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            Largest.size = max(Largest.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    model = tiny_source().load()
    model.lm_head = torch.nn.Linear(32, 150_000, bias=False).requires_grad_(False)
    with Largest():
        logprobs = pack_logprobs(model, [Targets([7] * 601, range(1, 601))])
    assert Largest.size < 600 * 150_000 / 10
    assert logprobs.mean().item() == pytest.approx(-math.log(150_000), abs=2)
