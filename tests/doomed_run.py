"""What a child process runs in the fault tests."""

import os
import resource
import sys
from importlib import import_module

from weightloop.trainer import Stopped, evolve, load_config

PLACES = {
    "sampling": "weightloop.rollouts.embedded.runners:TreeRunner.advance",
    "syncing": "weightloop.rollouts.embedded.weights:_AdaptedForward.adapt",
    "updating": "weightloop.trainer.learner.learner:Learner.backward",
    "saving": "pathlib:Path.replace",
    "probing": "weightloop.trainer.gate.probes:Probes._score",
    "deciding": "weightloop.trainer.gate.judging:decide",
    "recording": "weightloop.trainer.lineage.folder:write_model",
}


def _signal_at(place, count, number):
    """Send this process a signal on the `count`th call, and then make the call."""
    module, _, path = PLACES[place].partition(":")
    *owners, name = path.split(".")
    owner = getattr(import_module(module), owners[0]) if owners else import_module(module)
    original, calls = getattr(owner, name), iter(range(1, 10**9))

    def wrapper(*arguments, **options):
        if next(calls) == count:
            os.kill(os.getpid(), number)
        return original(*arguments, **options)

    setattr(owner, name, wrapper)


def doomed_run(job, folder, overrides, trap=None, file_limit=None, continue_=False):
    if trap:
        _signal_at(*trap)
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    try:
        evolve(load_config(job, overrides), folder, continue_=continue_, progress=False)
    except Stopped as stop:
        sys.exit(128 + stop.signal)
    except OSError as error:
        sys.exit(error.errno)
