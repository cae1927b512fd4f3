"""The lineage laid out in lanes, oldest first, so that a long chain stays narrow."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from ..lineage.folder import START


@dataclass(frozen=True)
class Node:
    name: str
    lane: int
    parent_lane: int | None
    passing: list[int]
    """Lanes that lead past this row to later ones."""
    has_children: bool


def lay_out(parents: Sequence[tuple[str, str | None]]) -> list[Node]:
    """From each checkpoint's name and its parent's. The start comes first, and a last child keeps its parent's lane."""
    last_child = {parent or START: name for name, parent in parents}
    open_lanes = {START: 0}
    nodes = [Node(START, 0, None, [], START in last_child)]
    for name, parent in ((name, parent or START) for name, parent in parents):
        parent_lane = open_lanes.get(parent)  # None if its folder was deleted.
        if last_child[parent] == name and parent_lane is not None:
            lane = open_lanes.pop(parent)
        else:
            lane = next(lane for lane in count() if lane not in open_lanes.values())
        nodes.append(Node(name, lane, parent_lane, sorted(open_lanes.values()), name in last_child))
        if name in last_child:
            open_lanes[name] = lane
    return nodes
