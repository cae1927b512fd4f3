"""Train an agent on its own verified work, and keep a checkpoint only when it is shown to be better."""

from ..verifiers.base import InputError
from .api import check, doctor, evaluate, evolve
from .config import Config
from .config_file import load_config
from .errors import Stopped, TrainingError
from .lineage.log import read_log

__all__ = [
    "Config",
    "InputError",
    "Stopped",
    "TrainingError",
    "check",
    "doctor",
    "evaluate",
    "evolve",
    "load_config",
    "read_log",
]
