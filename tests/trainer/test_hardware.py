import shlex
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig

from weightloop.rollouts.embedded.engine import EmbeddedEngine
from weightloop.rollouts.embedded.weights import AdaptedWeights
from weightloop.trainer import InputError, TrainingError, doctor, evolve, load_config
from weightloop.trainer.base_model import BaseModelInfo
from weightloop.trainer.hardware.config import HardwareSettings
from weightloop.trainer.hardware.placement import Placement, place, visible_gpus
from weightloop.trainer.hardware.plan import launch_command, plan_gpus, planned_placement
from weightloop.trainer.learner.passes import Passes

VLLM = {"python": sys.executable}
# Hidden size, feed-forward size and tied embeddings, from the models' published configs.
QWEN3 = {"Qwen/Qwen3-4B": (2560, 9728, True), "Qwen/Qwen3-8B": (4096, 12288, False)}


@pytest.mark.parametrize(
    ("settings", "gpus", "ranks", "expected"),
    [
        ({}, "", 2, ("embedded", "", "", 0)),
        ({"engine": "embedded"}, "0123", 2, ("embedded", "01", "0", 0)),
        ({"vllm": VLLM}, "", 2, ("vllm", "", "", 0)),
        ({"vllm": VLLM}, "5", 1, ("vllm", "5", "5", 0)),
        ({"vllm": VLLM}, "5723", 1, ("vllm", "5", "723", 1)),
        ({"vllm": VLLM, "lag": 0, "sampler_gpus": 1}, "5723", 2, ("vllm", "57", "2", 0)),
        ({"vllm": VLLM, "sampler_gpus": 0}, "5723", 2, ("vllm", "57", "57", 0)),
        ({"vllm": VLLM | {"tensor_parallel": 2}}, "0123", 1, ("vllm", "0", "12", 1)),
        ({"vllm": VLLM, "sampler_gpus": 0, "lag": 0}, "01", 0, ("vllm", "", "01", 0)),
        ({"vllm": {"urls": ["http://127.0.0.1:1"]}}, "01", 2, ("vllm", "01", "", 1)),
    ],
)
def test_placement(settings, gpus, ranks, expected):
    placed = place(HardwareSettings(**settings), list(gpus), ranks)
    assert (placed.engine, "".join(placed.learner_gpus), "".join(placed.sampler_gpus), placed.lag) == expected


@pytest.mark.parametrize(
    ("settings", "ranks", "message"),
    [
        ({"engine": "vllm", "precision": "fp32"}, 1, "no fp32 adapters"),
        ({}, 3, "3 ranks need 3 GPUs"),
        ({"sampler_gpus": 1}, 2, "need 3 GPUs"),
        ({"vllm": VLLM, "lag": 1}, 2, "shares the learner's"),
        ({"engine": "embedded", "lag": 1}, 1, "shares the learner's"),
        ({"vllm": VLLM | {"tensor_parallel": 3}}, 2, "must divide"),
    ],
)
def test_an_impossible_placement_is_refused(settings, ranks, message):
    with pytest.raises(InputError, match=message):
        place(HardwareSettings(**settings), ["0", "1"], ranks)


def test_cuda_visible_devices_is_honoured(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a1, 6")
    assert visible_gpus(2) == ["GPU-a1", "6"]


def plans(preset, *overrides):
    config = load_config(preset, ["tasks.path=t.json", *overrides])
    hidden, inner, tied = QWEN3[config.model]
    shape = {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    model = AutoConfig.for_model(
        "qwen3", hidden_size=hidden, intermediate_size=inner, tie_word_embeddings=tied, **shape
    )
    return plan_gpus(config, model, *planned_placement(config.hardware), 1000)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the plan would be for the real GPUs")
def test_gpu_presets_are_planned_to_fit_and_a_larger_model_is_not():
    assert [(plan.job, plan.fits) for plan in plans("gpu-1")] == [("learner and vLLM, in turns", True)]
    assert [(plan.job, plan.fits) for plan in plans("gpu-2")] == [("learner", True), ("vLLM", True)]
    assert [plan.fits for plan in plans("gpu-8") + plans("slurm-2x8")] == [True] * 16
    assert [plan.fits for plan in plans("gpu-1", "model=Qwen/Qwen3-8B")] == [False]
    assert [plan.fits for plan in plans("gpu-1", "hardware.vllm.max_model_len=32768")] == [False]


@pytest.mark.parametrize("preset", ["gpu-8", "slurm-2x8"])
def test_the_launch_command_names_real_files_and_keeps_arguments_whole(preset):
    words = shlex.split(
        launch_command(load_config(preset, ["tasks.path=t"]).hardware, ["evolve", preset, "agent.system=a; b"])
    )
    assert words[-3:] == ["evolve", preset, "agent.system=a; b"]
    files = [Path(word) for word in words if word.startswith("/")]
    assert files
    assert all(file.is_file() for file in files)


def statuses(toy_job):
    return {test.name: test.status for test in doctor(load_config(toy_job), progress=False).tests}


def test_doctor_passes_here(toy_job):
    passing = dict.fromkeys(
        ["sandbox", "log-prob gap in float32", "adapter sync", "scoring", "full-size step"], "passed"
    )
    assert statuses(toy_job) == passing | {"collectives": "skipped", "sleep and wake": "skipped"}


def test_doctor_finds_a_sampler_that_ignores_adapters(toy_job, monkeypatch):
    switch = AdaptedWeights.switch
    monkeypatch.setattr(AdaptedWeights, "switch", lambda self, adapter: switch(self, None))
    assert [name for name, status in statuses(toy_job).items() if status == "failed"] == ["adapter sync", "scoring"]


@pytest.fixture
def shared_gpu(monkeypatch):
    """The embedded engine stands in for a vLLM that shares the learner's GPU. Setting `forgetful` makes sleep lossy."""
    state = SimpleNamespace(asleep=False, forgetful=False)

    @asynccontextmanager
    async def paused(engine):
        state.asleep = True
        yield
        state.asleep = False
        for layer in engine._weights._layers.values() if state.forgetful else ():
            layer.adapt(None)

    @asynccontextmanager
    async def open_engine(base, *_):
        yield EmbeddedEngine(base.source.load(), base.chat.decode)

    def run_only_asleep(*arguments):
        assert state.asleep
        return run(*arguments)

    run = Passes.run
    monkeypatch.setattr(Passes, "run", run_only_asleep)
    monkeypatch.setattr(EmbeddedEngine, "paused", paused)
    monkeypatch.setattr(BaseModelInfo, "open_engine", open_engine)
    monkeypatch.setattr("weightloop.trainer.hardware.plan.place", lambda *_: Placement("vllm", ["0"], ["0"], 0))
    return state


def test_on_a_shared_gpu_the_learner_works_only_while_the_engine_sleeps(toy_job, tmp_path, shared_gpu):
    config = load_config(toy_job, ["grpo.steps=2", "grpo.kl_weight=0.1"])
    assert len(evolve(config, tmp_path, progress=False).checkpoints) == 2
    assert statuses(toy_job)["sleep and wake"] == "passed"


def test_an_adapter_that_is_lost_in_sleep_fails_doctor_and_stops_a_run(toy_job, tmp_path, shared_gpu):
    shared_gpu.forgetful = True
    assert statuses(toy_job)["sleep and wake"] == "failed"
    with pytest.raises(TrainingError, match="not this policy's"):
        evolve(load_config(toy_job), tmp_path, progress=False)
