"""`export`: a folder that works in transformers, peft and vLLM, and in `serve` and `ask`."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from ...rollouts.config import AgentConfig
from ...rollouts.policy import EXPORT_RECORD, model_hash
from ...verifiers.base import InputError
from ...verifiers.paths import Anchor
from ..config import Config
from ..config_file import map_paths
from ..event_loop import run_job
from ..lineage.checkpoints import Checkpoint, find_run
from ..lineage.folder import ADAPTER_FILES, file_hashes, write_model
from ..lineage.records import TRAINED_ON, ExportRecord, Record, SignOff, TrainedOn
from .card import model_card
from .following import wanted_checkpoint
from .settings import database_columns, settings_of, stored_with

if TYPE_CHECKING:
    from ...rollouts.chat import ChatFormat

_PROMPT = "prompt.json"
_CODE = "agent"


class Exported(BaseModel):
    out: str
    checkpoint: str
    merged: bool
    precision: str
    files: list[str]


def export(checkpoint: str | Path, out: str | Path, overrides: Sequence[str] = (), *, merged: bool = False) -> Exported:
    """Write the adapter, or with `merged` a whole model, to the new folder `out`."""
    found, out = wanted_checkpoint(str(checkpoint)), Path(out)
    if found.folder is None:
        raise InputError(f"{checkpoint} has no adapter, so there is nothing to export. Name a run or RUN@NAME.")
    _require_free(out)
    config = settings_of(found, overrides)

    from ..base_model import inspect_model
    from ..hardware.plan import default_device
    from .model_files import write_adapter, write_merged, write_tokenizer

    adapter = found.load_adapter()
    assert adapter
    base = inspect_model(config.model, found.revision, config.hardware.precision, default_device())
    prompt, tools = run_job(_prompt_and_tools(found, config, base.chat))
    gated = found.record if isinstance(found.record, Record | ExportRecord) else None
    tasks = (stored_with(found).tasks or {}).get("path") or ""
    with _whole_or_not_at_all(out) as folder:
        (write_merged if merged else write_adapter)(base.source, adapter, folder)
        write_tokenizer(base.chat, folder)
        (folder / _PROMPT).write_text(json.dumps(prompt, indent=1), encoding="utf-8")
        write_model(folder / TRAINED_ON, TrainedOn(ids=sorted(found.trained_on())))
        record = ExportRecord(
            name=found.name,
            merged=merged,
            base=Path(config.model).name if Path(config.model).is_dir() else config.model,
            revision=base.source.revision,
            model_hash=model_hash(str(folder) if merged else config.model),
            adapter_version=adapter.version,
            files=file_hashes(folder, ADAPTER_FILES),
            precision="bf16" if base.precision == "bfloat16" else "fp32",
            agent=_portable(config.agent, folder),
            tools=tools,
            generated_tasks=tasks if tasks.startswith("generated:") else None,
            training=gated.training if gated else None,
            evidence=gated.evidence if gated else None,
            sign_off=_sign_off(str(checkpoint), found),
        )
        write_model(folder / EXPORT_RECORD, record)
        (folder / "README.md").write_text(model_card(record), encoding="utf-8")
    files = sorted(path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file())
    return Exported(out=str(out), checkpoint=found.name, merged=merged, precision=record.precision, files=files)


def _require_free(out: Path) -> None:
    if os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists, and an export overwrites nothing. Name a new folder with --out.")


@contextmanager
def _whole_or_not_at_all(out: Path) -> Iterator[Path]:
    target = out.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.partial-", dir=target.parent) as scratch:
        (folder := Path(scratch, "export")).mkdir()  # Unlike the scratch folder, it gets the usual permissions.
        yield folder
        for path in filter(Path.is_file, folder.rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        _require_free(out)
        folder.rename(target)  # The system refuses too, if the target has anything in it.


async def _prompt_and_tools(
    checkpoint: Checkpoint, config: Config, chat: "ChatFormat"
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The arguments of `apply_chat_template`, as in training; and the tools, as a client offers them."""
    from ...rollouts.constraints.calls import constrainable_protocol
    from ...rollouts.prompts import opening_messages
    from ...rollouts.serving.version import blank_task, database_needs
    from ...rollouts.tools.toolbox import open_toolbox

    agent, columns = config.agent, {"database": "{database}", "schema": "{schema}"}
    if "schema" in database_needs(agent):
        with suppress(InputError):  # With several databases or none at hand, the placeholder stays.
            schema = AgentConfig(prompt="{schema}")
            task = blank_task(schema, database_columns(checkpoint, {"schema"}))
            columns["schema"] = opening_messages(schema, task)[-1]["content"]
    async with open_toolbox(agent, config.sandbox) as toolbox:
        protocol = constrainable_protocol(chat, toolbox, agent.constraints)
        messages = protocol.introduce(opening_messages(agent, blank_task(agent, columns)))
        prompt = {"conversation": messages, "tools": list(protocol.schemas) or None, **agent.template_arguments}
        return prompt, [tool.schema for tool in toolbox]


def _portable(agent: AgentConfig, folder: Path) -> dict[str, Any]:
    """Python files are copied. Any other path, being data or a program, is cut to its last part."""
    copies: dict[Path, Path] = {}

    def relative(_: str, __: Anchor, value: str) -> str:
        if not Path(value).is_absolute():
            return value
        file = Path(value if Path(value).exists() else value.rpartition(":")[0] or value)
        if file.suffix != ".py":
            return Path(value).name
        if file not in copies:
            taken = any(copy.name == file.name for copy in copies.values())
            copies[file] = Path(_CODE, str(len(copies)) if taken else "", file.name)
            (folder / copies[file]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / copies[file])
        return copies[file].as_posix() + value.removeprefix(str(file))

    return map_paths(agent.model_dump(mode="json"), relative, AgentConfig)


def _sign_off(name: str, checkpoint: Checkpoint) -> SignOff | None:
    if isinstance(checkpoint.record, ExportRecord):
        return checkpoint.record.sign_off
    found = find_run(name)
    promotions = reversed(found[0].production().standing() if found else [])
    return next((promotion for promotion in promotions if promotion.checkpoint == checkpoint.name), None)
