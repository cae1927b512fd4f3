"""The command line."""

import os
import sys

from ...verifiers.base import InputError
from ..errors import TrainingError
from ..tracking.text import printable
from .commands import app


def main() -> None:
    # Libraries read these when first imported. Download bars stay, since a download can be long.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        app()
    except (InputError, TrainingError, OSError, FloatingPointError) as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
