"""Train an agent on its own verified work, and keep a checkpoint only when it is shown to be better."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..verifiers.base import InputError
from .api import check, doctor, evaluate, evolve
from .config import Config
from .config_file import load_config
from .errors import Stopped, TrainingError
from .lineage.log import read_log
from .lineage.sign_off import promote, rollback
from .lone_gate import judge
from .release.exporting import export
from .release.serving import ask, open_server, serve

if TYPE_CHECKING:
    from .report.page import write_report

__all__ = [
    "Config",
    "InputError",
    "Stopped",
    "TrainingError",
    "ask",
    "check",
    "doctor",
    "evaluate",
    "evolve",
    "export",
    "judge",
    "load_config",
    "open_server",
    "promote",
    "read_log",
    "rollback",
    "serve",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name == "write_report":  # It imports scipy, which would slow every command.
        return import_module(".report.page", __name__).write_report
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
