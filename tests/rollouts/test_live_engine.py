"""The embedded engine as a server uses it."""

import asyncio
import threading
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from tiny_models import new_learner, random_adapter
from vllm_support import generate_all, in_a_loop

from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.rollouts.embedded.live import open_live
from weightloop.rollouts.engine import Request
from weightloop.rollouts.model.adapter import Adapter
from weightloop.trainer import InputError

SHORT = Request([1, 2, 3], max_tokens=3, adapter=None, seed=0, temperature=0, stop_ids=frozenset())
LONG = replace(SHORT, max_tokens=1000)


class Passes:
    """The token count of each forward pass. While `open` is clear, a pass waits."""

    def __init__(self, model):
        self.counts, self.open = [], threading.Event()
        self.open.set()
        model.get_input_embeddings().register_forward_hook(self._count)

    def _count(self, _, inputs, __):
        self.counts.append(inputs[0].numel())
        assert self.open.wait(60)

    async def hold(self):
        self.open.clear()
        before = len(self.counts)
        while len(self.counts) == before:
            await asyncio.sleep(0.001)


@pytest.fixture
def live(tiny_source):
    @asynccontextmanager
    async def opened(family="llama", **options):
        model = tiny_source(family).load()
        async with open_live(model, str, **options) as engine:
            yield engine, Passes(model)

    return opened


@pytest.fixture(scope="module")
def adapter(tiny_source):
    return random_adapter(new_learner(tiny_source()))


def start(engine, request):
    async def run():
        return (await generate_all(engine, [request]))[0]

    return asyncio.create_task(run())


@in_a_loop
async def test_it_samples_what_the_training_engine_does_however_little_room_it_has(live, tiny_source, adapter):
    requests = [
        replace(SHORT, prompt=[5, 6, n + 1], max_tokens=9, adapter=[None, adapter][n % 2], temperature=n % 3, seed=n)
        for n in range(12)
    ]
    expected = [c.tokens for c in await generate_all(EmbeddedEngine(tiny_source().load(), str), requests)]
    heard = [[] for _ in requests]
    async with live(cache_tokens=32) as (engine, _):
        listening = [replace(r, on_tokens=tokens.extend) for r, tokens in zip(requests, heard, strict=True)]
        assert [completion.tokens for completion in await generate_all(engine, listening)] == expected == heard


@in_a_loop
async def test_a_row_joins_a_running_batch_and_waits_for_no_session(live):
    async with live() as (engine, passes):
        with engine.session():
            long = start(engine, LONG)
            await passes.hold()  # The event loop runs while the model is in a pass.
            short = start(engine, replace(SHORT, prompt=[7] * 5, temperature=1))
            await asyncio.sleep(0.01)
            held = len(passes.counts)
            passes.open.set()
            await short
            assert passes.counts[held : held + 4] == [1, 5, 2, 2]
            long.cancel()


@in_a_loop
async def test_a_version_is_not_overtaken_by_later_rows_of_the_running_one(live, adapter):
    async with live() as (engine, passes):
        tasks = [start(engine, replace(SHORT, max_tokens=30))]
        await passes.hold()
        tasks += [start(engine, replace(SHORT, adapter=adapter)), start(engine, SHORT)]
        order = []
        for task in tasks:
            task.add_done_callback(order.append)
        await asyncio.sleep(0.01)
        passes.open.set()
        await asyncio.wait(tasks)
        assert order == tasks


@in_a_loop
async def test_the_prefix_cache_outlives_an_idle_spell(live):
    async with live() as (engine, passes):
        for last in (8, 9):
            await start(engine, replace(SHORT, prompt=[5] * 100 + [last], max_tokens=1))
        assert passes.counts == [101, 1]


@pytest.mark.parametrize("family", ["llama", "granite"])
@in_a_loop
async def test_a_cancelled_row_gets_no_further_pass(live, family):
    async with live(family) as (engine, passes):
        long = start(engine, LONG)
        await passes.hold()
        long.cancel()
        await asyncio.wait([long])
        held = len(passes.counts)
        passes.open.set()
        await start(engine, replace(SHORT, prompt=[9, 9], max_tokens=1))
        assert passes.counts[held:] == [2]


@in_a_loop
async def test_a_bad_adapter_fails_only_its_own_rows(live, adapter):
    misshapen = Adapter(adapter.config, {k.replace(".1.", ".7."): v for k, v in adapter.tensors.items()})
    async with live() as (engine, _):
        tasks = [start(engine, replace(SHORT, adapter=choice)) for choice in (adapter, misshapen, adapter)]
        first, bad, last = await asyncio.gather(*tasks, return_exceptions=True)
    assert isinstance(bad, InputError) and first.tokens == last.tokens
