"""On the best device here, and in bf16 too, the fast paths are as close to fp32 transformers as rounding allows."""

import asyncio
import random
from dataclasses import replace

import pytest
import torch
from accelerate import PartialState
from kernel_stand_ins import use_gpu_paths_on_the_cpu
from tiny_models import FAMILIES, branching_samples, random_adapter, stock_logprobs, stock_model

from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.rollouts.engine import Request
from weightloop.trainer import evolve, load_config
from weightloop.trainer.config import LoraSettings
from weightloop.trainer.learner.learner import Learner

CUDA = torch.cuda.is_available()
DEVICE = torch.device("cuda" if CUDA else "cpu")
# On a CPU, other tests cover every family.
CASES = [(family, dtype) for family in (FAMILIES if CUDA else ["qwen2"]) for dtype in ("float32", "bfloat16")]


@pytest.fixture(params=["as it is"] if CUDA else ["as it is", "stand-in kernels"])
def kernels(request, monkeypatch):
    if request.param == "stand-in kernels":
        use_gpu_paths_on_the_cpu(monkeypatch)


def on_device(source, dtype):
    return replace(source, device=DEVICE, dtype=getattr(torch, dtype))


def learner_on(source):
    return Learner(source, LoraSettings(rank=4, alpha=8), PartialState(), seed=0)


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def gradient_of(model):
    return torch.cat([p.grad.flatten().float().cpu() for _, p in sorted(model.named_parameters()) if p.requires_grad])


def stock_gradient(model, samples):
    logprobs = torch.cat([stock_logprobs(model, sample.tokens, sample.positions) for sample in samples])
    (-(logprobs * torch.tensor([weight for sample in samples for weight in sample.weights])).mean()).backward()
    return gradient_of(model)


@pytest.mark.parametrize(("family", "dtype"), CASES)
def test_gradients(kernels, tiny_source, tmp_path, family, dtype):
    source, samples = on_device(tiny_source(family), dtype), branching_samples()
    learner = learner_on(source)
    adapter = random_adapter(learner)
    learner.load(adapter)
    learner.backward(samples)
    exact = stock_gradient(stock_model(tiny_source(family), adapter, tmp_path), samples)
    rounding = error(stock_gradient(stock_model(source, adapter, tmp_path), samples), exact)
    assert error(gradient_of(learner.model), exact) < 1e-4 + 2 * rounding


@pytest.mark.parametrize(("family", "dtype"), CASES)
@pytest.mark.parametrize("merge", [True, False])
def test_sampling_across_turns_batch_sizes_and_versions(kernels, tiny_source, tmp_path, family, dtype, merge):
    source, rng = on_device(tiny_source(family), dtype), random.Random(0)
    learner = learner_on(source)
    engine = EmbeddedEngine(source.load(), str, cache_tokens=900, merge=merge)
    prompts = [[7] * 20 + [rng.randrange(250) for _ in range(rng.randint(1, 30))] for _ in range(7)]

    async def two_turns(number, adapter):
        tokens, positions, logprobs = list(prompts[number % 7]), [], []
        with engine.session() as generate:
            for turn in range(2):
                # Some rows are equal for a while, and all end at different times.
                request = Request(tokens, 2 + number % 9, adapter, number % 14 + 99 * turn, 0.7, frozenset())
                completion = await generate(request)
                positions += range(len(tokens), len(tokens) + len(completion.tokens))
                logprobs += completion.logprobs
                tokens = [*tokens, *completion.tokens, 5, 6]
        return tokens, positions, logprobs

    async def batch(adapter):
        return await asyncio.gather(*(two_turns(number, adapter) for number in range(21)))

    for adapter in (random_adapter(learner, 1), None, random_adapter(learner, 2)):
        episodes = asyncio.run(batch(adapter))
        with torch.no_grad():
            exact, rounded = (
                torch.cat([stock_logprobs(model, tokens, positions, 0.7) for tokens, positions, _ in episodes])
                for model in (stock_model(each, adapter, tmp_path) for each in (tiny_source(family), source))
            )
        sampled = torch.tensor([logprob for *_, logprobs in episodes for logprob in logprobs])
        assert error(sampled, exact) < 1e-4 + 3 * error(rounded, exact)


@pytest.mark.skipif(not CUDA, reason="needs a GPU")
def test_a_gpu_short_of_memory_recomputes_and_finds_the_same_gradient(tiny_source, monkeypatch):
    learner = learner_on(on_device(tiny_source(), "float32"))
    learner.load(random_adapter(learner))
    calls = []
    learner.model.get_base_model().model.layers[1].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    learner.backward(branching_samples())
    roomy = gradient_of(learner.model)
    assert len(calls) == 1
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (0, 0))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda *_: 0)
    learner.backward(branching_samples())
    assert len(calls) == 3
    assert error(gradient_of(learner.model), roomy) < 1e-5


def test_the_toy_job_learns_in_bf16(toy_job, tmp_path):
    summary = evolve(load_config(toy_job, ["hardware.precision=bf16"]), tmp_path / "run", progress=False)
    assert summary.test.before < 0.4 and summary.test.after > 0.8
