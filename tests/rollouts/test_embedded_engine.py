import asyncio
import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import new_learner, random_adapter, save_tiny_model, source_of
from transformers import GenerationConfig

from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.rollouts.embedded.sampling import Row, sample
from weightloop.rollouts.embedded.weights import _AdaptedForward
from weightloop.rollouts.engine import Request
from weightloop.rollouts.model.adapter import Adapter, LowRank
from weightloop.trainer import InputError


def request(prompt=(1, 2, 3), max_tokens=8, adapter=None, seed=0, temperature=1.0, stop_ids=(), stop_texts=()):
    return Request(list(prompt), max_tokens, adapter, seed, temperature, frozenset(stop_ids), stop_texts)


def letters(tokens):
    return "".join(f"<{token}>" for token in tokens)


def complete(engine, *requests):
    async def one(request):
        with engine.session() as generate:
            return await generate(request)

    async def all_of_them():
        return await asyncio.gather(*map(one, requests))

    return asyncio.run(all_of_them())


def passes_of(model):
    """Grows by the token count of each forward pass."""
    counts = []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel()))
    return counts


@pytest.fixture(scope="module")
def adapters(tiny_source):
    learner = new_learner(tiny_source())
    return [random_adapter(learner, seed) for seed in range(2)]


@pytest.fixture
def engine(tiny_source):
    return EmbeddedEngine(tiny_source().load(), letters)


def test_draws_follow_the_tempered_distribution():
    async def draw():
        rows = [Row(request(max_tokens=1, seed=seed, temperature=0.5), letters, False) for seed in range(4000)]
        sample(torch.tensor([[-torch.inf, 2.0, 0.0, -torch.inf]]), [rows])
        return [row.result.result() for row in rows]

    completions = asyncio.run(draw())
    counts = Counter(completion.tokens[0] for completion in completions)
    assert set(counts) == {1, 2}
    assert counts[2] / 4000 == pytest.approx(0.018, abs=0.007)
    assert next(c for c in completions if c.tokens == [1]).logprobs == pytest.approx([-0.01815], abs=1e-5)


@pytest.mark.parametrize("family", ["llama", "granite"])
def test_the_checkpoints_sampling_settings_are_not_inherited(tmp_path, family):
    source = save_tiny_model(tmp_path, family)
    requests = [request(seed=seed) for seed in range(6)]
    plain = complete(EmbeddedEngine(source.load(), letters), *requests)
    GenerationConfig(do_sample=True, top_k=1, repetition_penalty=1.2).save_pretrained(tmp_path)
    assert complete(EmbeddedEngine(source.load(), letters), *requests) == plain
    assert len({tuple(completion.tokens) for completion in plain}) == 6


def test_each_end_token_and_stop_text_finishes_and_a_cut_gains_none(engine):
    (free,) = complete(engine, request())
    by_id, by_text, cut = complete(
        engine,
        request(stop_ids=[9999, free.tokens[1]]),
        request(stop_texts=(letters(free.tokens[2:4])[1:-1],)),
        request(max_tokens=2, stop_ids=[9999]),
    )
    assert (by_id.tokens, by_id.finish) == (free.tokens[:2], "stop_id")
    assert (by_text.tokens, by_text.finish) == (free.tokens[:4], "stop_text")
    assert (cut.tokens, cut.finish) == (free.tokens[:2], "length")


def test_shared_prefixes_and_earlier_turns_are_computed_once(tiny_source):
    model = tiny_source().load()
    counts, engine = passes_of(model), EmbeddedEngine(model, letters)
    requests = [request([*range(100), 200 + seed % 2], 3, seed=seed, temperature=0) for seed in range(8)]

    async def episode(first):
        with engine.session() as generate:
            completion = await generate(first)
            await generate(request([*first.prompt, *completion.tokens, 7, 8], 1))

    async def episodes():
        await asyncio.gather(*map(episode, requests))

    asyncio.run(episodes())
    assert counts == [102, 2, 2, 6]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 2), min_size=1, max_size=14), st.integers(1, 8)), min_size=1, max_size=12
    )
)
def test_a_small_cache_and_other_rows_change_no_sample(tiny_source, adapters, jobs):
    requests = [
        request(prompt, length, [None, *adapters][length % 3], seed, [0.0, 1.0][seed % 2])
        for seed, (prompt, length) in enumerate(jobs)
    ]
    roomy = EmbeddedEngine(tiny_source().load(), letters)
    alone = [complete(roomy, one)[0] for one in requests]
    cramped = EmbeddedEngine(tiny_source().load(), letters, cache_tokens=32)
    for _ in range(2):
        for together, expected in zip(complete(cramped, *requests), alone, strict=True):
            assert together.tokens == expected.tokens
            assert together.logprobs == pytest.approx(expected.logprobs, abs=1e-4)


def test_prompts_that_fit_the_cache_only_by_sharing_run_together(tiny_source):
    model = tiny_source().load()
    counts, engine = passes_of(model), EmbeddedEngine(model, letters, cache_tokens=64)
    complete(engine, *(request([*range(40), 100 + last], 2) for last in range(8)))
    assert counts == [48, 8]


def test_batches_do_not_depend_on_how_long_tools_take(tiny_source):
    def run(delay_seed):
        model, delays = tiny_source().load(), random.Random(delay_seed)
        counts, engine = passes_of(model), EmbeddedEngine(model, letters)

        async def episode(seed):
            tokens, logprobs = [1, 2, seed % 3], []
            with engine.session() as generate:
                for turn in range(1 + seed % 3):
                    completion = await generate(request(tokens, 2 + (seed + turn) % 7, seed=seed))
                    tokens, logprobs = [*tokens, *completion.tokens, 9], logprobs + completion.logprobs
                    await asyncio.sleep(delays.random() * 0.02)
            return logprobs

        async def episodes():
            return await asyncio.gather(*map(episode, range(12)))

        return asyncio.run(episodes()), counts

    assert run(0) == run(1)


def test_a_cancelled_request_leaves_the_others_whole(engine):
    (expected,) = complete(engine, request(max_tokens=30))

    async def scenario():
        async def one(request):
            with engine.session() as generate:
                return await generate(request)

        doomed = asyncio.create_task(one(request(max_tokens=900, seed=1)))
        kept = asyncio.create_task(one(request(max_tokens=30)))
        for _ in range(5):
            await asyncio.sleep(0)
        doomed.cancel()
        return await kept

    assert asyncio.run(scenario()).tokens == expected.tokens


def test_a_new_adapter_never_reads_the_old_ones_cache(engine, tiny_source, adapters):
    old, new = (request(range(60), adapter=adapter) for adapter in adapters)

    async def one_after_the_other():
        with engine.session() as generate:
            return await generate(old), await generate(new)

    before, after = asyncio.run(one_after_the_other())
    assert [after] == complete(EmbeddedEngine(tiny_source().load(), letters), new) != [before]


def test_an_adapter_that_matches_no_layer_is_refused(engine, adapters):
    renamed = {name.replace("layers", "blocks"): tensor for name, tensor in adapters[0].tensors.items()}
    with pytest.raises(InputError, match="no such inner layer"):
        complete(engine, request(adapter=Adapter(adapters[0].config, renamed)))
    assert complete(engine, request(adapter=adapters[0])) != complete(engine, request())


def test_switching_adapters_leaves_the_base_bit_identical(tiny_source, adapters):
    source = source_of(tiny_source().name, torch.bfloat16)
    model = source.load()
    engine = EmbeddedEngine(model, letters)
    base = complete(engine, request())
    for index in range(100):
        complete(engine, request(max_tokens=1, adapter=adapters[index % 2]))
    torch.testing.assert_close(model.state_dict(), source.load().state_dict(), atol=0, rtol=0)
    assert complete(engine, request()) == base


def test_merging_in_bf16_keeps_changes_smaller_than_a_rounding_step():
    layer = torch.nn.Linear(256, 256, bias=False, dtype=torch.bfloat16).requires_grad_(False)
    layer.weight.fill_(-1.5)
    forward, probe = _AdaptedForward(layer, merge=True), torch.eye(256, dtype=torch.bfloat16)
    forward.adapt(LowRank(torch.ones(1, 256), torch.ones(256, 1), 1e-3))
    assert (forward(probe).float() + 1.5).mean().item() == pytest.approx(1e-3, rel=0.05)
    forward.adapt(LowRank(torch.ones(1, 256), torch.zeros(256, 1), 1.0))
    assert torch.equal(forward(probe), layer.weight)


def test_a_request_beyond_the_context_is_refused(engine):
    with pytest.raises(ValueError, match="do not fit a context of 1024"):
        complete(engine, request([1] * 1020, 5))


def test_rows_that_share_logits_keep_their_own_temperature_and_top_p():
    settings = [(0.0, 1.0), (1.0, 1.0), (1.0, 0.7), (1.0, 0.0)]

    async def draw():
        groups = [
            [Row(replace(request(seed=seed, temperature=heat), top_p=top_p), letters, False) for seed in range(200)]
            for heat, top_p in settings
        ]
        sample(torch.tensor([[0.2, 0.5, 0.3]]).log(), [[row for rows in groups for row in rows]])
        return [{row.tokens[-1] for row in rows} for rows in groups]

    assert asyncio.run(draw()) == [{1}, {0, 1, 2}, {1, 2}, {1}]
