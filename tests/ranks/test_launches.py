"""Two real ranks under each strategy do what one process does. One launch a strategy serves all the tests."""

import functools
import io
import time
from pathlib import Path

import psutil
import pytest
import torch
from launching import NEEDS_DEEPSPEED, STRATEGIES, launched, run_on_ranks
from tiny_models import random_adapter, save_tiny_model, source_of, stock_logprobs, stock_model

from weightloop.trainer.learner.launch import lead_ranks

from . import scenarios
from .scenarios import LORA, exercise, uneven_samples

SCRIPT = Path(scenarios.__file__)
ENDINGS = {"ddp": "killed", "zero2": "out of memory", "zero3": "done"}
# GPT-2 ties its head and stores transposed weights, experts differ from rank to rank, and LFM2 takes the plain path.
FAMILIES = ["llama", "gpt2", "qwen3_moe", "lfm2"]
each_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


@pytest.fixture(scope="module")
def inputs(tiny_source, tmp_path_factory):
    sources = {family: tiny_source(family) for family in FAMILIES}
    # Two ranks do not divide this one's LoRA matrices evenly.
    odd = save_tiny_model(tmp_path_factory.mktemp("odd"), "llama", intermediate_size=47)
    sources["bf16"] = source_of(odd.name, torch.bfloat16)
    with lead_ranks() as ranks:
        adapters = {name: random_adapter(ranks.learner(source, LORA, 0)) for name, source in sources.items()}
    return {"sources": sources, "adapters": adapters}


@pytest.fixture(scope="module")
def alone(inputs):
    with lead_ranks() as ranks:
        return exercise(ranks, **inputs)[0]


@pytest.fixture(scope="module")
def launch(inputs, alone, tmp_path_factory):
    @functools.cache
    def run(strategy):
        folder = tmp_path_factory.mktemp(strategy)
        torch.save(inputs | {"saved": alone["saved"]}, folder / "inputs.pt")
        return folder, run_on_ranks(strategy, SCRIPT, folder, ENDINGS[strategy])

    def results(strategy):
        folder, process = run(strategy)
        assert (folder / "results.pt").exists(), process.stderr
        return torch.load(folder / "results.pt", weights_only=False) | {"folder": folder, "process": process}

    return results


def flat(tensors):
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def relative_error(ours, theirs):
    return ((ours - theirs).norm() / theirs.norm()).item()


def assert_same_step(ours, theirs):
    error = relative_error(ours["gradient"], theirs["gradient"])
    print(f"relative error of the gradient: {error:.1e}")
    assert error < 1e-5
    torch.testing.assert_close(vars(ours["update"]), vars(theirs["update"]), rtol=1e-5, atol=5e-6)


@each_strategy
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("work", ["uneven", "idle", "constrained"])
def test_gradients_equal_those_of_one_process(launch, alone, strategy, family, work):
    assert_same_step(launch(strategy)[family][work], alone[family][work])


@each_strategy
@pytest.mark.parametrize("family", FAMILIES)
def test_the_saved_adapter_gives_the_trained_logprobs_in_plain_peft(launch, inputs, tmp_path, strategy, family):
    results, source = launch(strategy)[family], inputs["sources"][family]

    def logprobs(adapter):
        model = stock_model(source, adapter, tmp_path)
        return torch.cat([stock_logprobs(model, sample.tokens, sample.positions) for sample in uneven_samples()])

    trained = torch.tensor([value for values in results["trained_logprobs"] for value in values])
    torch.testing.assert_close(logprobs(results["trained"]), trained, atol=1e-4, rtol=0)
    for untrained in (None, inputs["adapters"][family]):
        assert (logprobs(untrained) - trained).abs().mean() > 0.01


@each_strategy
def test_the_adapter_stays_fp32_on_a_bf16_base(launch, alone, strategy):
    results = launch(strategy)["bf16"]
    weights = flat(results["trained"].tensors)
    assert {tensor.dtype for tensor in results["trained"].tensors.values()} == {torch.float32}
    assert (weights != weights.bfloat16()).float().mean() > 0.99
    assert relative_error(results["uneven"]["gradient"], alone["bf16"]["uneven"]["gradient"]) < 0.1


@each_strategy
def test_a_model_loaded_beside_the_learner_is_whole_even_where_the_learners_is_not(launch, alone, strategy):
    results, shapes = launch(strategy), alone["bf16"]["whole"]
    assert results["bf16"]["whole"] == shapes
    assert (results["weights_held"] < sum(shape.numel() for shape in shapes.values()) / 10) == (strategy == "zero3")


@each_strategy
@pytest.mark.parametrize("moment", ["saved", "resumed"])
def test_optimizer_state_is_that_of_one_process_and_resumes_from_it(launch, alone, strategy, moment):
    (adapter, state), (expected_adapter, expected) = launch(strategy)[moment], alone[moment]
    file = io.BytesIO()
    torch.save(state, file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert state["steps"] == expected["steps"] == {"saved": 2, "resumed": 3}[moment]
    torch.testing.assert_close(state, expected, atol=1e-6, rtol=1e-3)
    assert relative_error(flat(state["exp_avg_sq"]), flat(expected["exp_avg_sq"])) < 1e-4
    assert relative_error(flat(adapter.tensors), flat(expected_adapter.tensors)) < 1e-4


@each_strategy
def test_errors_reach_rank_0_and_change_nothing(launch, inputs, strategy):
    results = launch(strategy)
    causes = ("not this policy's", "not finite", "does not fit", "a token to train on")
    assert all(cause in message for cause, message in zip(causes, results["errors"], strict=True))
    adapter, state = results["after_errors"]
    assert adapter.version == inputs["adapters"]["llama"].version
    assert state["steps"] == 0
    assert not flat(state["exp_avg"]).any()


@each_strategy
def test_workers_outlast_signals_and_a_pause_longer_than_the_collective_timeout(launch, strategy):
    before, after = launch(strategy)["after_pause"]
    assert before == after


@each_strategy
def test_ranks_print_nothing_on_standard_output(launch, strategy):
    assert launch(strategy)["process"].stdout == ""


def test_one_rank_out_of_memory_shrinks_the_micro_batches_of_all(launch, alone):
    results = launch("ddp")
    assert "Memory ran out" in results["process"].stderr
    assert_same_step(results["cramped"], alone["cramped"])


@pytest.mark.parametrize("strategy", [pytest.param("zero2", marks=NEEDS_DEEPSPEED)])
def test_out_of_memory_under_zero_names_the_cure_on_rank_0(launch, strategy):
    message = launch(strategy)["last"]
    assert "Rank 1" in message
    assert "hardware.pack_tokens=" in message


@pytest.mark.parametrize("strategy", [pytest.param("zero3", marks=NEEDS_DEEPSPEED)])
def test_a_finished_run_ends_well(launch, strategy):
    results = launch(strategy)
    assert results["process"].returncode == 0
    assert (results["folder"] / "worker-returned").exists()


def test_workers_end_by_themselves_when_rank_0_is_killed_in_the_middle_of_a_command(launch):
    report = launch("ddp")["process"].stderr
    assert "SIGKILL" in report
    assert "Unable to shutdown" not in report  # As the launcher says before it kills a rank.


def test_workers_end_by_themselves_on_bad_input_before_any_learner(tmp_path):
    process = run_on_ranks("ddp", SCRIPT, tmp_path, "bad input")
    assert process.returncode
    assert "No such task file." in process.stderr
    assert (tmp_path / "worker-returned").exists()


def test_ranks_end_when_the_launcher_is_killed(tmp_path):
    with launched("ddp", SCRIPT, tmp_path, "orphaned") as launcher:
        while not (tmp_path / "ready").exists():
            assert launcher.poll() is None, launcher.stderr.read()
            time.sleep(0.1)
        ranks = psutil.Process(launcher.pid).children()
        launcher.kill()
        launcher.communicate(timeout=120)  # The ranks hold its pipes until they end.
    assert len(ranks) == 2
    assert (tmp_path / "worker-returned").exists()
