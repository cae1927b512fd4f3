"""The sandbox's settings."""

from ..base import Settings
from ..paths import NameOrPath


class SandboxConfig(Settings):
    python: NameOrPath | None = None
    """The interpreter that runs model-written code; by default, the one that runs weightloop."""
