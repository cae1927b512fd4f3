"""On every architecture, the fast paths compute what plain transformers and peft do."""

import asyncio

import pytest
import torch
from tiny_models import FAMILIES, branching_samples, new_learner, random_adapter, stock_logprobs, stock_model
from transformers import AutoTokenizer

from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.rollouts.engine import Continuation, Request
from weightloop.rollouts.model.loading import TREE_FAMILIES
from weightloop.trainer.learner.activations import checkpoint_activations
from weightloop.trainer.learner.sample import Sample


def test_every_family_on_the_fast_path_is_tested():
    assert set(FAMILIES) > TREE_FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("pack_tokens", "checkpointed"), [(4096, False), (60, True)])
def test_packed_logprobs_and_gradients(tiny_source, tmp_path, family, pack_tokens, checkpointed):
    learner = new_learner(tiny_source(family), pack_tokens=pack_tokens)
    if checkpointed:
        checkpoint_activations(learner.model)
    adapter = random_adapter(learner)
    learner.load(adapter)
    stock = stock_model(tiny_source(family), adapter, tmp_path)
    samples = branching_samples()

    expected = [stock_logprobs(stock, sample.tokens, sample.positions) for sample in samples]
    weights = torch.tensor([weight for sample in samples for weight in sample.weights])
    (-(torch.cat(expected) * weights).mean()).backward()
    learner.backward(samples)

    for ours, theirs in zip(learner.logprobs(samples, adapter, 1.0), expected, strict=True):
        assert ours == pytest.approx(theirs.tolist(), abs=5e-5)
    gradients = {name: p.grad for name, p in stock.named_parameters() if p.requires_grad}
    ours = {name: p.grad for name, p in learner.model.named_parameters() if p.requires_grad}
    assert all(gradient.abs().max() > 0 for gradient in gradients.values())
    torch.testing.assert_close(ours, gradients, atol=1e-5, rtol=1e-3)


async def complete(engine, requests):
    async def one(request):
        with engine.session() as generate:
            return await generate(request)

    return await asyncio.gather(*map(one, requests))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("merge", [True, False])
def test_greedy_output_equals_generate(tiny_source, tmp_path, family, merge):
    source = tiny_source(family)
    adapter = random_adapter(new_learner(source))
    stock = stock_model(source, adapter, tmp_path)
    chat = ChatFormat(AutoTokenizer.from_pretrained(source.name))
    engine = EmbeddedEngine(source.load(), chat.decode, merge=merge)
    prompts = [chat.encode_prompt([{"role": "user", "content": text}]) for text in ("Hi", "Hi", "Ho", "Name a cat.")]

    for _turn in range(2):
        requests = [Request(p, 9 + 3 * i, adapter, 0, 0.0, chat.stop_ids) for i, p in enumerate(prompts)]
        completions = asyncio.run(complete(engine, requests))
        for request, completion in zip(requests, completions, strict=True):
            expected = stock.generate(
                input_ids=torch.tensor([request.prompt]),
                max_new_tokens=request.max_tokens,
                do_sample=False,
                eos_token_id=list(chat.stop_ids),
            )
            assert completion.tokens == expected[0, len(request.prompt) :].tolist()
        prompts = [[*r.prompt, *c.tokens, 5, 6, 7] for r, c in zip(requests, completions, strict=True)]


@pytest.mark.parametrize("family", FAMILIES)
def test_sampler_scorer_and_learner_agree(tiny_source, tmp_path, family):
    source = tiny_source(family)
    learner = new_learner(source)
    adapter = random_adapter(learner)
    learner.load(adapter)
    stock = stock_model(source, adapter, tmp_path)
    engine = EmbeddedEngine(source.load(), str)
    requests = [
        Request([3, 1, 4, 1, 5, 9, 2, 6][: 6 + seed % 3], 14, adapter, seed, 0.7, frozenset()) for seed in range(6)
    ]

    completions = asyncio.run(complete(engine, requests))
    continuations = [Continuation(r.prompt, c.tokens) for r, c in zip(requests, completions, strict=True)]
    scores = asyncio.run(engine.score(continuations, adapter))

    samples = []
    for request, completion, score in zip(requests, completions, scores, strict=True):
        tokens = [*request.prompt, *completion.tokens]
        positions = range(len(request.prompt), len(tokens))
        assert completion.logprobs == pytest.approx(stock_logprobs(stock, tokens, positions, 0.7).tolist(), abs=1e-4)
        assert score == pytest.approx(stock_logprobs(stock, tokens, positions).tolist(), abs=1e-4)
        samples.append(Sample(tokens, positions, [1.0] * len(positions), completion.logprobs))
    assert learner.step(samples, 1e-3, temperature=0.7).sampler_gap < 2e-5
