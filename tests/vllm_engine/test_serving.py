"""A run and its exports on real vLLM. Each test starts one server."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import aiohttp
import psutil
import pytest
from serving_support import (
    check_answers_equal_evals,
    check_sampling_settings,
    check_sixteen_clients_through_ten_moves,
    client_of,
    exported_messages,
    lineage,  # noqa: F401
)

from weightloop.trainer.lineage.sign_off import promote
from weightloop.trainer.release.exporting import export
from weightloop.trainer.release.serving import open_server

pytestmark = pytest.mark.vllm


@asynccontextmanager
async def served(checkpoint, settings):
    """Our client, and one on the private socket of the vLLM behind it."""
    earlier = set(psutil.Process().children())
    async with open_server(checkpoint, [f"hardware.vllm.python={settings.python}"], port=0) as server:
        assert server.engine == "vllm"
        words = (word for child in set(psutil.Process().children()) - earlier for word in child.cmdline())
        connector = aiohttp.UnixConnector(next(word[6:] for word in words if word.startswith("--uds=")))
        async with (
            client_of(server.url) as client,
            aiohttp.ClientSession("http://localhost", connector=connector, raise_for_status=True) as vllm,
        ):
            yield client, vllm


async def answers_of_plain_vllm(vllm, model, folder, questions):
    async def answer(question):
        body = {"model": model, "messages": exported_messages(folder, question), "temperature": 0, "max_tokens": 8}
        async with vllm.post("/v1/chat/completions", json=body) as response:
            return (await response.json())["choices"][0]["message"]["content"].strip()

    return dict(zip(questions, await asyncio.gather(*map(answer, questions)), strict=True))


def test_a_run_is_served_and_its_adapter_exported(vllm_settings, lineage, tmp_path):  # noqa: F811
    run, out = shutil.copytree(lineage.path, tmp_path / "run"), tmp_path / "export"
    promote(f"{run}@01-star")
    export(f"{run}@production", out)

    async def check():
        async with served(run, vllm_settings) as (client, vllm):
            await check_answers_equal_evals(client, lineage)
            await check_sampling_settings(client)
            await check_sixteen_clients_through_ten_moves(client, lineage, run)
            await vllm.post("/v1/load_lora_adapter", json={"lora_name": "export", "lora_path": str(out)})
            assert await answers_of_plain_vllm(vllm, "export", out, lineage.evaluated) == lineage.evaluated

    asyncio.run(asyncio.wait_for(check(), 900))


def test_a_merged_export_gives_evals_answers(vllm_settings, lineage, tmp_path):  # noqa: F811
    export(f"{lineage.path}@01-star", out := tmp_path / "merged", merged=True)

    async def check():
        async with served(out, vllm_settings) as (client, vllm):
            await check_answers_equal_evals(client, lineage)
            assert await answers_of_plain_vllm(vllm, str(out), out, lineage.evaluated) == lineage.evaluated

    asyncio.run(asyncio.wait_for(check(), 900))
