"""The command line and environment of a server that we start."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...verifiers.base import InputError
from ..model.loading import ModelSource
from .config import KEY_VARIABLE, VllmSettings

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# The learner's weights stay on a shared GPU. On any GPU, scoring needs room for logits that vLLM does not plan for.
SHARED_MEMORY_SHARE, OWN_MEMORY_SHARE = 0.5, 0.85
_CPU_CACHE_BYTES = 1 << 30
# The learner uses the same cores; and compiling vLLM's sampler would take minutes, and a C++ compiler.
_CPU_DEFAULTS = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "TORCH_COMPILE_DISABLE": "1"}

# With a launcher's variables, vLLM would take itself for one of the learner's ranks.
_DROPPED_NAMES = {"RANK", "WORLD_SIZE", "NODE_RANK", "FORK_LAUNCHED", "NCCL_COMM_ID", "VLLM_PORT", KEY_VARIABLE}
_DROPPED_PREFIXES = (
    *("LOCAL_", "GROUP_", "ROLE_", "CROSS_", "MASTER_", "TORCHELASTIC_", "ACCELERATE_", "PARALLELISM_CONFIG_"),
    *("FSDP_", "PMI_", "PMIX_", "OMPI_", "WANDB_", "VLLM_DP_"),
)


@dataclass(frozen=True)
class Launch:
    settings: VllmSettings
    source: ModelSource
    python: Path
    devices: list[str]
    """Empty for a server on the CPU."""
    sleeps: bool
    lora_rank: int
    adapter_slots: int
    layer_kinds: list[str]
    """The last parts of the names of the layers that an adapter may change."""

    def command(self, socket: Path) -> list[str]:
        settings = self.settings
        values = {
            "--uds": socket,
            "--revision": self.source.revision,
            "--tokenizer-revision": self.source.revision,
            "--dtype": str(self.source.dtype).removeprefix("torch."),
            "--max-model-len": settings.max_model_len or "auto",
            "--tensor-parallel-size": settings.tensor_parallel,
            "--generation-config": "vllm",
            "--logprobs-mode": "processed_logprobs",
            "--structured-outputs-config": '{"backend":"guidance"}',
            "--max-lora-rank": supported_rank(self.lora_rank),
            "--max-loras": self.adapter_slots,
            "--gpu-memory-utilization": settings.memory_share,
        }
        switches = ["--enable-lora", "--disable-uvicorn-access-log"]
        if self.sleeps:
            switches.append("--enable-sleep-mode")
        if not self.devices:
            # With LoRA on the head as well, vLLM 0.32 on a CPU dies when it scores several prompts together.
            switches += ["--enforce-eager", "--lora-target-modules", *self.layer_kinds]
            # vLLM 0.32 on a CPU dies when it cuts the prompt of a request that has a seed.
            switches.append("--no-enable-chunked-prefill")
        if settings.memory_share is None:
            if self.devices:
                values["--gpu-memory-utilization"] = SHARED_MEMORY_SHARE if self.sleeps else OWN_MEMORY_SHARE
            else:
                values["--kv-cache-memory-bytes"] = _CPU_CACHE_BYTES
        flags = [f"{flag}={value}" for flag, value in values.items() if value is not None]
        # -P keeps the user's own files, in the working folder, from being imported.
        program = [str(self.python), "-P", "-m", "vllm.entrypoints.cli.main"]
        return [*program, "serve", self.source.name, *flags, *switches, *settings.arguments]

    def environment(self, private_folder: Path) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in _DROPPED_NAMES and not name.startswith(_DROPPED_PREFIXES)
        }
        return {
            **({} if self.devices else _CPU_DEFAULTS),
            **inherited,
            # vLLM compiles kernels with tools from its own environment.
            "PATH": os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)]),
            "PYTHONUNBUFFERED": "1",
            "CUDA_VISIBLE_DEVICES": ",".join(self.devices),
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
            "VLLM_SERVER_DEV_MODE": "1" if self.sleeps else "0",
            "VLLM_USE_RUST_FRONTEND": "0",
            "VLLM_NO_USAGE_STATS": "1",
            "DO_NOT_TRACK": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "VLLM_RPC_BASE_PATH": str(private_folder),
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
        }


def supported_rank(rank: int) -> int:
    if rank > LORA_RANKS[-1]:
        raise InputError(f"vLLM takes adapters of rank {LORA_RANKS[-1]} at most, not {rank}. Lower lora.rank.")
    return next(supported for supported in LORA_RANKS if supported >= rank)


def device_groups(devices: list[str], tensor_parallel: int) -> list[list[str]]:
    """The devices of each server."""
    if (len(devices) or 1) % tensor_parallel:
        raise InputError(
            f"hardware.vllm.tensor_parallel is {tensor_parallel}, "
            f"which does not divide the {len(devices)} GPUs for generation."
        )
    return [devices[start : start + tensor_parallel] for start in range(0, len(devices) or 1, tensor_parallel)]
