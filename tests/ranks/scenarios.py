"""What the tests have ranks do. Run by the launcher as: scenarios.py FOLDER ENDING

FOLDER holds inputs.pt, and gets results.pt and each rank's process id.
"""

import math
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import torch
from torch.distributed.distributed_c10d import _set_pg_timeout
from transformers import AutoTokenizer

from weightloop.rollouts.constraints.grammar import Span, Vocabulary
from weightloop.rollouts.model import packing
from weightloop.rollouts.model.adapter import Adapter
from weightloop.trainer import InputError, TrainingError
from weightloop.trainer.config import LoraSettings
from weightloop.trainer.learner import learner as learner_module
from weightloop.trainer.learner.group import COLLECTIVE_TIMEOUT, zero_stage
from weightloop.trainer.learner.launch import lead_ranks, rank, serve_commands, world_size
from weightloop.trainer.learner.sample import Sample

LORA = LoraSettings(rank=3, alpha=8)
PACK_TOKENS = 90
TEMPERATURE = 0.7
# At this temperature, the last rank has memory for only so many targets at once.
CRAMPED_TEMPERATURE, CRAMPED_TARGETS = 0.9, 45
SHORT_TIMEOUT = timedelta(seconds=3)


def uneven_samples():
    rng = random.Random(0)
    prompts = [[rng.randrange(250) for _ in range(length)] for length in (31, 4, 12)]
    samples = []
    for index, length in enumerate((40, 2, 9, 1, 25, 3, 33, 17, 6, 38, 21)):
        prompt = prompts[index % 3]
        tokens = prompt + [rng.randrange(250) for _ in range(length)]
        samples.append(Sample(tokens, range(len(prompt), len(tokens)), [rng.uniform(-1, 1) for _ in range(length)]))
    return samples


def constrained_samples(source):
    tokenizer = AutoTokenizer.from_pretrained(source.name)
    grammar, digits = Vocabulary.of(tokenizer).grammar("start: /[0-9]+/"), tokenizer.encode("2027")
    ends = ((sample.tokens, len(sample.tokens)) for sample in uneven_samples())
    return [Sample([*t, *digits], range(n, n + 4), [1.0] * 4, spans=[Span(n, n + 4, grammar)]) for t, n in ends]


def on_policy(learner, samples, temperature):
    """All but the first two take the policy gradient, with a reference."""
    own = learner.logprobs(samples, learner.adapter(), temperature)
    base = learner.logprobs(samples, None, temperature)
    drawn = [replace(s, sampler_logprobs=a, reference_logprobs=b) for s, a, b in zip(samples, own, base, strict=True)]
    return samples[:2] + drawn[2:]


def measure(learner, adapter, samples, **options):
    """One step from `adapter`, and its gradient before clipping, read back from Adam's first moment."""
    learner.load(adapter)
    update = learner.step(samples, 1e-2, **options)
    moment = torch.cat([tensor.flatten() for tensor in learner.optimizer_state()["exp_avg"].values()])
    return {"update": update, "gradient": moment / 0.1 * max(1, update.gradient_norm + 1e-6)}


def message_of(kind, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind as error:
        return str(error)


def on_any_model(learner, adapter):
    learner.load(adapter)
    samples = on_policy(learner, uneven_samples(), TEMPERATURE)
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(measure, learner, adapter, samples, temperature=TEMPERATURE, kl_weight=0.3)
    return {
        "uneven": job.result(),
        "trained": learner.adapter(),
        "trained_logprobs": learner.logprobs(samples, learner.adapter(), 1.0),
        "idle": measure(learner, adapter, samples[:1]),
    }


def on_one_model(learner, adapter, saved):
    learner.load(adapter)
    samples, results = on_policy(learner, uneven_samples(), TEMPERATURE), {}
    not_finite = replace(samples[0], weights=[math.nan] * len(samples[0].positions))
    results["errors"] = [
        message_of(TrainingError, learner.step, samples, 1e-2, temperature=2.0),
        message_of(TrainingError, learner.step, [not_finite, samples[1]], 1e-2),
        message_of(InputError, learner.load, Adapter({**adapter.config, "lora_alpha": 1}, adapter.tensors)),
        message_of(ValueError, learner.step, [], 1e-2),
    ]
    results["after_errors"] = learner.adapter(), learner.optimizer_state()
    learner.step(samples, 1e-3, temperature=TEMPERATURE, updates=2)
    results["saved"] = learner.adapter(), learner.optimizer_state()

    learner.load(*saved or results["saved"])
    learner.step(samples, 1e-3, temperature=TEMPERATURE, max_gap=float("inf"))
    results["resumed"] = learner.adapter(), learner.optimizer_state()

    if not zero_stage():
        learner.load(adapter)
        cramped = on_policy(learner, uneven_samples(), CRAMPED_TEMPERATURE + 1e-12)
        results["cramped"] = measure(learner, adapter, cramped, temperature=CRAMPED_TEMPERATURE)
    return results


def exercise(ranks, sources, adapters, saved=None):
    results = {}
    for name, source in sources.items():
        learner = ranks.learner(replace(source, device=ranks.device), LORA, 0, PACK_TOKENS)
        results[name] = on_any_model(learner, adapters[name])
        results[name]["constrained"] = measure(learner, adapters[name], constrained_samples(source))
        results[name]["whole"] = {key: tensor.shape for key, tensor in source.load().state_dict().items()}
        if name == "llama":
            results |= on_one_model(learner, adapters[name], saved)
    return results, learner


def pester_worker(learner, worker):
    for number in (signal.SIGTERM, signal.SIGINT):
        os.kill(worker, number)
    learner._call("set_timeout", SHORT_TIMEOUT)
    time.sleep(SHORT_TIMEOUT.total_seconds() + 1)
    learner._call("set_timeout", COLLECTIVE_TIMEOUT)
    return learner.adapter().version


def die_or_hang(_):
    """NCCL, unlike gloo, can go on waiting for a dead peer."""
    torch.distributed.barrier()
    if not rank():
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(600)


def act_as_on_gpus():
    target_logprobs, add_lora = packing.target_logprobs, learner_module.add_lora

    def cramped(model, hidden, targets, temperature, masks):
        if temperature == CRAMPED_TEMPERATURE and rank() == world_size() - 1 and len(targets) > CRAMPED_TARGETS:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return target_logprobs(model, hidden, targets, temperature, masks)

    def checkpointed(model, *arguments):
        learner_module.checkpoint_activations(model)
        return add_lora(model, *arguments)

    packing.target_logprobs, learner_module.add_lora = cramped, checkpointed
    learner_module.Learner.set_timeout = lambda _, timeout: _set_pg_timeout(timeout)
    learner_module.Learner.die_or_hang = die_or_hang
    learner_module.Learner.weights_held = lambda self: sum(weight.numel() for weight in self.model.parameters())
    if zero_stage() == 3:
        from weightloop.trainer.learner import zero

        def thrifty(*arguments):
            """ZeRO-3 would otherwise keep all of a tiny model gathered."""
            config = stock_config(*arguments)
            config["zero_optimization"] |= {"param_persistence_threshold": 120, "max_reuse_distance": 0}
            return config

        stock_config, zero._config = zero._config, thrifty


def lead(folder, ending):
    with lead_ranks() as ranks:
        if ending == "bad input":
            raise InputError("No such task file.")
        if ending == "orphaned":
            (folder / "ready").touch()
            time.sleep(600)
        inputs = torch.load(folder / "inputs.pt", weights_only=False)
        results, learner = exercise(ranks, **inputs)
        results["after_pause"] = learner.adapter().version, pester_worker(learner, int((folder / "1.pid").read_text()))
        results["weights_held"] = learner._call("weights_held")
        if ending == "out of memory":
            learner = ranks.learner(inputs["sources"]["llama"], LORA, 0, 1000)
            results["last"] = message_of(TrainingError, learner.logprobs, uneven_samples(), None, CRAMPED_TEMPERATURE)
        torch.save(results, folder / "results.pt")
        if ending == "killed":
            learner._call("die_or_hang")


if __name__ == "__main__":
    folder, ending = Path(sys.argv[1]), sys.argv[2]
    (folder / f"{rank()}.pid").write_text(str(os.getpid()))
    act_as_on_gpus()
    if rank():
        serve_commands()
        (folder / "worker-returned").touch()
    else:
        if ending == "out of memory":  # The launcher sends it when the worker fails; a real run would be saving.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        lead(folder, ending)
