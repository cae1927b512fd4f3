"""Running model-written code where it can reach nothing."""

from .config import SandboxConfig
from .results import Outcome, Run, SandboxError
from .sandbox import Sandbox
from .suite import plan_suite

__all__ = ["Outcome", "Run", "Sandbox", "SandboxConfig", "SandboxError", "plan_suite"]
