"""Checks each flag, variable, endpoint and field that we use against vLLM's official source, without installing it.

    python scripts/check_vllm_source.py [--wheels FOLDER] [VERSION ...]

The default is the oldest and the newest version that we support. Each wheel is about 300 MB.
"""

import argparse
import ast
import asyncio
import inspect
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from weightloop.rollouts.engine import Continuation, Request
from weightloop.rollouts.model.loading import ModelSource
from weightloop.rollouts.vllm import client, config, launch, sampling
from weightloop.rollouts.vllm.errors import Interrupted

# What the client's own code does not give up by being run.
OTHER_FIELDS = {
    "CompletionRequest": ["model", "stream", "structured_outputs"],
    "CompletionStreamResponse": ["choices"],
    "CompletionResponseStreamChoice": ["token_ids", "logprobs", "finish_reason"],
    "CompletionResponse": ["choices"],
    "CompletionResponseChoice": ["token_ids", "logprobs", "prompt_logprobs", "finish_reason"],
    "CompletionLogProbs": ["token_logprobs", "top_logprobs"],
    "Logprob": ["logprob"],
    "ModelList": ["data"],
    "ModelCard": ["id", "root", "parent", "max_model_len"],
    "LoadLoRAAdapterRequest": ["lora_name", "lora_path"],
    "UnloadLoRAAdapterRequest": ["lora_name"],
    "ErrorResponse": ["error"],
    "ErrorInfo": ["message"],
}
# Values and limits that we rely on: the end of a file's path, and a pattern.
FACTS = [
    ("entrypoints/cli/main.py", r'__name__ == "__main__"'),
    ("engine/arg_utils.py", r"argparse\.BooleanOptionalAction"),
    ("config/model.py", r'"processed_logprobs"'),
    ("config/model.py", r"-1 or 'auto'"),
    ("config/model.py", r'\{\} if src == "vllm"'),
    ("config/model.py", r'ModelDType = .*"bfloat16".*"float32"'),
    ("config/lora.py", "MaxLoRARanks = .*" + ", ".join(map(str, launch.LORA_RANKS))),
    ("sleep/api_router.py", r"level: Annotated\[int, Query"),
    (".py", r'"token_id:\{token_id\}"'),
    ("sampling_params.py", r"_MAX_TEMP = 1e-2"),
    ("sampling_params.py", r"self\.temperature > 2\.0"),
    ("envs.py", r"VLLM_MAX_STOP_STRINGS: int = 4\b"),
    (".py", r"STOP_TOKEN_IDS(: int)? = 128\b"),
    ("envs.py", r"VLLM_HTTP_TIMEOUT_KEEP_ALIVE: int = 5\b"),
    ("envs.py", r'"DO_NOT_TRACK"'),
    ("utils/ompmultiprocessing.py", r'"nobind"'),
]


class Source:
    def __init__(self, wheel: Path) -> None:
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if name.endswith(".py") and "/benchmarks/" not in name]
            self._files = {name: archive.read(name).decode() for name in names}

    def has(self, path_end: str, pattern: str) -> bool:
        return any(re.search(pattern, text) for name, text in self._files.items() if name.endswith(path_end))

    def fields(self, class_name: str) -> set[str]:
        return {
            ast.unparse(field.target)
            for text in self._files.values()
            if re.search(rf"^class {class_name}\b", text, re.MULTILINE)
            for node in ast.parse(text).body
            if isinstance(node, ast.ClassDef) and node.name == class_name
            for field in node.body
            if isinstance(field, ast.AnnAssign)
        }


def flags_and_variables() -> tuple[set[str], set[str]]:
    flags, variables = set(config.TUNING_FLAGS), {config.KEY_VARIABLE}
    source = ModelSource("model", "revision", torch.device("cpu"), torch.float32)
    for devices in ([], ["0"]):
        server = launch.Launch(config.VllmSettings(), source, Path("python"), devices, bool(devices), 8, 2, ["q_proj"])
        flags |= {word.split("=")[0] for word in server.command(Path("socket")) if word.startswith("--")}
        with patch.dict("os.environ", clear=True):
            variables |= {name for name in server.environment(Path()) if name.startswith("VLLM_")}
    return flags, variables


async def request_fields() -> set[str]:
    sent: set[str] = set()

    async def complete(fields: Mapping[str, Any]) -> dict[str, Any]:
        sent.update(fields)
        raise Interrupted

    for job in (
        sampling.sample(complete, Request([1], 1, None, 0, 1, frozenset()), str),
        sampling.score(complete, Continuation([1], [2, 3])),
        sampling.logprobs_among(complete, [1], [2], 1),
    ):
        with suppress(Interrupted):
            await job
    return sent


def checks(source: Source) -> Iterator[tuple[str, bool]]:
    flags, variables = flags_and_variables()
    # The front end's flags are made from the fields of a class.
    front_end = {"--" + name.replace("_", "-") for name in source.fields("FrontendArgs")}
    for flag in sorted(flags):
        added = re.sub("^--no-", "--", flag)
        yield flag, added in front_end or source.has("engine/arg_utils.py", rf'add_argument\(\s*"{added}"')
    for variable in sorted(variables):
        yield variable, source.has("vllm/envs.py", f'"{variable}": ')
    for path in sorted(set(re.findall(r'"(/[\w/]+)', inspect.getsource(client)))):
        method = "get" if path in ("/health", "/v1/models") else "post"
        yield path, source.has(".py", rf'@router\.{method}\(\s*"{path}"')
    for class_name, names in [*OTHER_FIELDS.items(), ("CompletionRequest", sorted(asyncio.run(request_fields())))]:
        fields = source.fields(class_name)
        yield from ((f"{class_name}.{name}", name in fields) for name in names)
    for path_end, pattern in FACTS:
        yield f"{pattern} in {path_end}", source.has(path_end, pattern)


def fetch(version: str, folder: Path) -> Path:
    pattern = f"vllm-{version}-*.whl"
    if not any(folder.glob(pattern)):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*download, f"--dest={folder}", f"vllm=={version}"], check=True)
    return next(folder.glob(pattern))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("versions", nargs="*", default=[config.OLDEST_VERSION, config.NEWEST_VERSION])
    parser.add_argument("--wheels", type=Path, help="where to keep the wheels between runs")
    arguments = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for version in arguments.versions:
            found = dict(checks(Source(fetch(version, arguments.wheels or Path(scratch)))))
            missing = [name for name, present in found.items() if not present]
            print(f"vLLM {version}: {len(found) - len(missing)} of {len(found)} found", *missing, sep="\n  missing: ")
            failed |= bool(missing)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
