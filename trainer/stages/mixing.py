"""Sharing a stage's draws among the sources of tasks, by their weights."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from random import Random
from statistics import fmean

from ...verifiers.task import Task


def mixed(tasks: Sequence[Task], weights: Mapping[str, float], count: int, random: Random) -> list[Task]:
    """The first tasks of each source, interleaved so that any stretch of them follows the weights."""
    sources = _by_source(tasks)
    queues = {name: iter(members) for name, members in sources.items()}
    return [next(queues[name]) for name in _turns(sources, weights, count, random)]


def mixed_in_rotation(
    tasks: Sequence[Task], weights: Mapping[str, float], count: int, passes: int, random: Callable[[int], Random]
) -> list[Task]:
    """A pass's tasks. Each source goes on from where the earlier `passes` left it, and starts over at its end."""
    sources, drawn, chosen = _by_source(tasks), Counter[str](), []
    for number in range(passes + 1):
        chosen = []
        for name in _turns(sources, weights, count, random(number)):
            chosen.append(sources[name][drawn[name] % len(sources[name])])
            drawn[name] += 1
    return chosen


def source_metrics(metric: str, values: Iterable[tuple[Task, float]]) -> dict[str, float | None]:
    """Each named source's mean value, and how many of its tasks were tried."""
    sources: dict[str, list[tuple[Task, float]]] = defaultdict(list)
    for task, value in values:
        if task.source:
            sources[task.source].append((task, value))
    metrics: dict[str, float | None] = {}
    for name, pairs in sorted(sources.items()):
        metrics[f"{metric}/{name}"] = fmean(value for _, value in pairs)
        metrics[f"tasks/{name}"] = len({task.id for task, _ in pairs})
    return metrics


def _by_source(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    sources = defaultdict(list)
    for task in tasks:
        sources[task.source].append(task)
    return sources


def _turns(sources: Mapping[str, list[Task]], weights: Mapping[str, float], count: int, random: Random) -> list[str]:
    """No task comes twice in one draw, so a source that runs out leaves its turns to the others."""
    left = {name: len(sources[name]) for name in sorted(sources)}
    turns = []
    while left and len(turns) < count:
        (name,) = random.choices(list(left), [weights[name] for name in left])
        turns.append(name)
        left[name] -= 1
        if not left[name]:
            del left[name]
    return turns
