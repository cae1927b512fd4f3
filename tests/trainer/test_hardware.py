import shlex
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig

from weightloop.rollouts.embedded.weights import AdaptedWeights
from weightloop.trainer import InputError, doctor, load_config
from weightloop.trainer.hardware.config import HardwareSettings
from weightloop.trainer.hardware.placement import place, visible_gpus
from weightloop.trainer.hardware.plan import launch_command, plan_gpus, planned_placement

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
    return plan_gpus(config, model, *planned_placement(config.hardware))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the plan would be for the real GPUs")
def test_gpu_presets_are_planned_to_fit_and_a_larger_model_is_not():
    assert [(plan.job, plan.fits) for plan in plans("gpu-1")] == [("learner and vLLM, in turns", True)]
    assert [(plan.job, plan.fits) for plan in plans("gpu-2")] == [("learner", True), ("vLLM", True)]
    assert [plan.fits for plan in plans("gpu-8") + plans("slurm-2x8")] == [True] * 16
    assert [plan.fits for plan in plans("gpu-1", "model=Qwen/Qwen3-8B")] == [False]


@pytest.mark.parametrize("preset", ["gpu-8", "slurm-2x8"])
def test_the_launch_command_names_real_files_and_keeps_arguments_whole(preset):
    words = shlex.split(launch_command(load_config(preset, ["tasks.path=t"]).hardware, [preset, "agent.system=a; b"]))
    assert words[-3:] == ["evolve", preset, "agent.system=a; b"]
    files = [Path(word) for word in words if word.startswith("/")]
    assert files
    assert all(file.is_file() for file in files)


def statuses(toy_job):
    return {test.name: test.status for test in doctor(load_config(toy_job), progress=False).tests}


def test_doctor_passes_here(toy_job):
    passing = dict.fromkeys(["sandbox", "log-prob gap in float32", "collectives", "adapter sync"], "passed")
    assert statuses(toy_job) == passing | {"sleep and wake": "skipped"}


def test_doctor_finds_a_sampler_that_ignores_adapters(toy_job, monkeypatch):
    switch = AdaptedWeights.switch
    monkeypatch.setattr(AdaptedWeights, "switch", lambda self, adapter: switch(self, None))
    assert [name for name, status in statuses(toy_job).items() if status == "failed"] == ["adapter sync"]
