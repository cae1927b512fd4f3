"""A stage's state in the middle of its work, in one file that is replaced whole."""

import io
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...rollouts.model.adapter import Adapter
from ...verifiers.base import InputError
from ...verifiers.storage import write_atomically
from .records import FORMAT_VERSION


@dataclass(frozen=True)
class ResumeState:
    stage_index: int
    stage_json: str
    adapter: Adapter
    optimizer: dict[str, Any]
    metrics_rows: int

    def save(self, path: Path) -> None:
        adapter = (dict(self.adapter.config), dict(self.adapter.tensors))
        buffer = io.BytesIO()
        torch.save(vars(self) | {"format": FORMAT_VERSION, "adapter": adapter}, buffer)
        write_atomically(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> "ResumeState | None":
        if not path.exists():
            return None
        try:
            values = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"{path} is damaged. Delete it to start the unfinished stage again.") from error
        if values.pop("format") != FORMAT_VERSION:
            raise InputError(f"{path} needs a newer weightloop.")
        return cls(**values | {"adapter": Adapter(*values["adapter"])})
