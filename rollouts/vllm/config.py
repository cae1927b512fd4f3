"""The settings of the vLLM engine, and whether there is a vLLM to use."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from packaging.version import Version
from pydantic import ConfigDict, Field, PositiveInt, field_validator, model_validator

from ...verifiers.base import InputError, Settings

OLDEST_VERSION, NEWEST_VERSION = "0.32.0", "0.36.0"
KEY_VARIABLE = "VLLM_API_KEY"

# vLLM has hundreds of flags and adds more with each release, so the harmless ones are named, not the harmful.
TUNING_FLAGS = (
    "--async-scheduling",
    "--attention-backend",
    "--block-size",
    "--compilation-config",
    "--cpu-offload-gb",
    "--cudagraph-capture-sizes",
    "--disable-custom-all-reduce",
    "--disable-log-stats",
    "--enable-chunked-prefill",
    "--enable-expert-parallel",
    "--enable-prefix-caching",
    "--enforce-eager",
    "--fully-sharded-loras",
    "--kv-cache-memory-bytes",
    "--language-model-only",
    "--max-cudagraph-capture-size",
    "--max-num-batched-tokens",
    "--max-num-seqs",
    "--model-impl",
    "--moe-backend",
    "--optimization-level",
    "--performance-mode",
    "--safetensors-load-strategy",
)
_FLAGS_WITH_A_KEY = {
    "--gpu-memory-utilization": "memory_share",
    "--max-model-len": "max_model_len",
    "--tensor-parallel-size": "tensor_parallel",
}


class VllmSettings(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)  # A refused value may hold a secret.

    urls: list[str] = Field(default_factory=list)
    """The user's own servers. With these we start none, and the other settings do not apply."""
    python: str | None = None
    """The interpreter of another environment that has vLLM."""
    tensor_parallel: PositiveInt = 1
    """GPUs for each server."""
    max_model_len: PositiveInt | None = None
    """By default the model's own context, or as much of it as fits in memory."""
    memory_share: float | None = Field(default=None, gt=0, le=1)
    """Of each GPU, while the server is awake."""
    arguments: list[str] = Field(default_factory=list)
    """Extra server flags from `TUNING_FLAGS`, and their values."""

    @field_validator("urls")
    @classmethod
    def _check_urls(cls, urls: list[str]) -> list[str]:
        return list(dict.fromkeys(map(_server_root, urls)))

    @field_validator("arguments", mode="before")
    @classmethod
    def _numbers_as_text(cls, arguments: object) -> object:
        if isinstance(arguments, list):
            return [str(argument) if type(argument) in (int, float) else argument for argument in arguments]
        return arguments

    @field_validator("arguments")
    @classmethod
    def _check_arguments(cls, arguments: list[str]) -> list[str]:
        if arguments and not arguments[0].startswith("-"):
            raise ValueError("start with a flag, as in [--max-num-seqs, 128]")
        for argument in arguments:
            if argument.startswith("-"):
                _check_flag(argument)
        return arguments

    @model_validator(mode="after")
    def _check_whose_servers(self) -> Self:
        for key in self.model_dump(exclude_defaults=True, exclude={"urls"}) if self.urls else ():
            raise ValueError(
                f"`{key}` is for servers that weightloop starts, and with `urls` it starts none; set it to null"
            )
        return self


def _server_root(url: str) -> str:
    if "@" in url or "?" in url or "#" in url:
        raise ValueError(f"a URL may hold no credentials or query; put a key in the variable {KEY_VARIABLE}")
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("write each URL as http://HOST:PORT")
    return url.strip().rstrip("/").removesuffix("/v1")


def _check_flag(argument: str) -> None:
    written = argument.split("=")[0].split()[0]
    flag = written.split(".")[0].replace("_", "-").replace("--no-", "--", 1)
    if flag in _FLAGS_WITH_A_KEY:
        raise ValueError(f"set `{_FLAGS_WITH_A_KEY[flag]}` instead of {flag}")
    if flag not in TUNING_FLAGS:
        raise ValueError(
            f"{written} could expose the server or change its log-probs. To use it, start your own server and name "
            f"it in `urls`. Allowed here: {', '.join(TUNING_FLAGS)}"
        )
    if written != argument.split("=")[0]:
        raise ValueError(f"write {written} and its value as two items, or join them with =")


def vllm_available(settings: VllmSettings) -> bool:
    """True whenever the settings name a vLLM, so that a typing mistake is an error, not a silent change of engine."""
    return bool(settings.urls or settings.python) or any(metadata.distributions(name="vllm"))


def find_interpreter(settings: VllmSettings) -> Path:
    """The Python to start servers with. Takes a moment, and refuses one without a vLLM that is new enough."""
    python = shutil.which(Path(settings.python).expanduser()) if settings.python else sys.executable
    if python is None:
        raise InputError(
            f"hardware.vllm.python: {settings.python} is not a program. Give the path of an environment's python."
        )
    question = "from importlib.metadata import version; print(version('vllm'))"
    answer = subprocess.run([python, "-P", "-c", question], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    version = answer.stdout.split()[-1:]
    if answer.returncode or not version:
        raise InputError(
            f"{python} has no vLLM. Install weightloop's `vllm` extra, or set hardware.vllm.python to the "
            "Python (3.11 or newer) of an environment that has it."
        )
    if Version(version[0]).release < Version(OLDEST_VERSION).release:
        raise InputError(f"{python} has vLLM {version[0]}. Upgrade it to {OLDEST_VERSION} or newer.")
    return Path(python).absolute()  # Following the link would leave the environment.
