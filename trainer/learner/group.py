"""The process group that accelerate makes of the launched ranks."""

import os
import sys
from datetime import timedelta
from typing import Any

import torch
from accelerate import DeepSpeedPlugin, PartialState
from accelerate.utils import parse_flag_from_env

from .environment import on_one_machine, world_size

# Ranks wait in a collective only for one another's share of the same command; the slowest is a model's download.
COLLECTIVE_TIMEOUT = timedelta(minutes=30)


def join_group() -> PartialState:
    """Returns once every rank has called it.

    No `Accelerator` is made: under ZeRO-3 it would have transformers shard every model loaded afterwards.
    """
    if world_size() > 1 and on_one_machine() and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    cpu = parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.is_available()
    if cpu and parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    return PartialState(cpu=cpu, timeout=COLLECTIVE_TIMEOUT)


def own_device() -> torch.device:
    device: Any = join_group().device
    return device


def zero_stage() -> int:
    """The one that `accelerate launch` was asked for, or 0 where nothing is to be sharded."""
    if world_size() == 1 or not parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        return 0
    return DeepSpeedPlugin().zero_stage
