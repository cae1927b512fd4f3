"""Where this process stands among those that the launcher started. Importing this loads no heavy library."""

import os


def rank() -> int:
    return int(os.environ.get("RANK", "0")) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def local_world_size() -> int:
    """The ranks on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", world_size()))


def on_one_machine() -> bool:
    return local_world_size() == world_size()
