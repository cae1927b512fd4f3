"""The command line."""

import os
import sys

from ...verifiers.base import InputError
from ..errors import Stopped, TrainingError
from ..learner.environment import rank
from ..tracking.text import printable
from . import gating, grading, lineage, reporting, running, serving, task_files  # noqa: F401  (each adds its commands)
from .common import app


def main() -> None:
    # Libraries read these when first imported. Download bars stay, since a download can be long.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app()
    except Stopped as stop:
        print(stop, file=sys.stderr)
        sys.exit(128 + stop.signal)
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # Naming torch's class would import torch.
            raise
        print(f"Error: the GPU is out of memory. `weightloop check` estimates what fits. ({error})", file=sys.stderr)
        sys.exit(1)
    except (InputError, TrainingError, OSError, FloatingPointError) as error:
        if not (rank() and isinstance(error, InputError)):  # Every rank reads the same config.
            print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
