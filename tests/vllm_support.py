"""A real vLLM server on a tiny model. To use the fixtures, import them into a test module or a conftest."""

import asyncio
import functools
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from tiny_models import save_tiny_model
from transformers import AutoTokenizer, GenerationConfig

from weightloop.rollouts.chat import ChatFormat
from weightloop.rollouts.model.loading import ModelSource
from weightloop.rollouts.vllm.config import VllmSettings
from weightloop.rollouts.vllm.engine import VllmEngine, open_vllm

VLLM_PYTHON = Path(__file__).parents[1] / ".venv-vllm" / "bin" / "python"
SECOND_EOS = 7


def require_vllm():
    if not (VLLM_PYTHON.parents[1] / "installed").exists():
        pytest.skip("run scripts/install_test_vllm.sh")


def save_vllm_model(folder, family="llama", **changes):
    """Its generation_config declares sampling settings that must not apply."""
    # vLLM's attention on a CPU takes no narrower heads.
    source = save_tiny_model(folder, family, **{"hidden_size": 64, "intermediate_size": 96, "head_dim": 32} | changes)
    eos = [AutoTokenizer.from_pretrained(folder).eos_token_id, SECOND_EOS]
    GenerationConfig(do_sample=True, top_k=1, repetition_penalty=1.2, eos_token_id=eos).save_pretrained(folder)
    return source


def decoder(source):
    return ChatFormat(AutoTokenizer.from_pretrained(source.name), []).decode


def open_engine(settings, source, folder, **changes):
    options = {"devices": [], "shared": False, "lora_rank": 4, "lag": 0} | changes
    return open_vllm(settings, source, decoder(source), folder=folder, **options)


@dataclass(frozen=True)
class LiveEngine:
    engine: VllmEngine
    source: ModelSource
    folder: Path
    runner: asyncio.Runner

    def run(self, awaitable):
        """On the event loop that the engine belongs to."""

        async def wait():
            return await awaitable

        return self.runner.run(wait())


@pytest.fixture(scope="session")
def vllm_source(tmp_path_factory):
    return save_vllm_model(tmp_path_factory.mktemp("vllm-model"))


@pytest.fixture(scope="session")
def vllm_settings():
    require_vllm()
    return VllmSettings(python=str(VLLM_PYTHON))


@pytest.fixture(scope="module")
def live_vllm(vllm_settings, vllm_source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    opened = open_engine(vllm_settings, vllm_source, folder)
    with asyncio.Runner() as runner:
        engine = runner.run(opened.__aenter__())
        try:
            yield LiveEngine(engine, vllm_source, folder, runner)
        finally:
            runner.run(opened.__aexit__(None, None, None))


def stand_in_python(folder, version="0.36.0"):
    """For `VllmSettings.python`: starts the stand-in where vLLM would be started."""
    program = folder / "python"
    stand_in = shlex.join([sys.executable, "-P", str(Path(__file__).with_name("vllm_stand_in.py"))])
    program.write_text(f'#!/bin/sh\n[ "$2" = -c ] && echo {version} && exit\nexec {stand_in} "$@"\n')
    program.chmod(0o755)
    return str(program)


async def generate_all(engine, requests):
    async def one(request):
        with engine.session() as generate:
            return await generate(request)

    return await asyncio.gather(*map(one, requests))


def in_a_loop(test):
    """Runs an `async def` test, and fails one that hangs."""
    return functools.wraps(test)(lambda **fixtures: asyncio.run(asyncio.wait_for(test(**fixtures), 300)))
