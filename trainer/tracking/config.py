"""What a run sends to Weights & Biases."""

from pydantic import Field, NonNegativeInt

from ...verifiers.base import Settings


class WandbSettings(Settings):
    project: str | None = Field(default=None, pattern=r"^[^/\\#?%:]+$", max_length=128)
    """None is off."""
    entity: str | None = None
    name: str | None = None
    """By default the run folder's."""
    offline: bool = False
    """Record in the run folder, for `wandb sync` to send later."""
    transcripts: NonNegativeInt = 0
    """How many to send at each step and gate decision. They hold the text of tasks."""
    upload_adapters: bool = False
    """Without this, a checkpoint's artifact holds only its record."""
