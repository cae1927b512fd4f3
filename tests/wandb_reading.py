"""Reads back what the real wandb client recorded offline in a run folder."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

# A .wandb file is a LevelDB log behind a 7-byte header: records are cut into chunks that never cross a block.
_BLOCK = 32768
_CHUNK_HEADER = struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


@dataclass(frozen=True)
class Artifact:
    name: str
    aliases: set[str]
    metadata: dict
    files: dict[str, Path]


class Session:
    """What one command recorded. A resumed run has a session for each."""

    def __init__(self, file):
        self.folder = file.parent
        self.records = list(_read_records(file.read_bytes()))

    def of_kind(self, kind):
        return [getattr(record, kind) for record in self.records if record.WhichOneof("record_type") == kind]

    @property
    def run(self):
        """With `run_id`, `project`, `entity`, `display_name` and `resume`."""
        return self.of_kind("run")[0]

    @property
    def config(self):
        return {key: value for key, value in _values(self.run.config.update).items() if key != "_wandb"}

    @property
    def history(self):
        return [_values(row.item) for row in self.of_kind("history")]

    @property
    def summary(self):
        return _values(item for summary in self.of_kind("summary") for item in summary.update)

    @property
    def axes(self):
        """The x axis of each metric or pattern that has one."""
        return {m.name or m.glob_name: m.step_metric for m in self.of_kind("metric") if m.step_metric}

    @property
    def exit_code(self):
        """None if the session was cut off."""
        return next((record.exit_code for record in self.of_kind("exit")), None)

    @property
    def checkpoints(self):
        return [
            Artifact(
                artifact.name,
                set(artifact.aliases),
                json.loads(artifact.metadata),
                {entry.path: Path(entry.local_path) for entry in artifact.manifest.contents},
            )
            for artifact in self.of_kind("artifact")
            if artifact.type == "model"
        ]

    def curve(self, key):
        """Pairs of our step and the value, in the order logged."""
        return [(row["step"], row[key]) for row in self.history if key in row]

    def tables(self, key):
        """Each table logged under `key`, as a list of dicts."""
        files = [self.folder / "files" / row[key]["path"] for row in self.history if key in row]
        tables = [json.loads(file.read_bytes()) for file in files]
        return [[dict(zip(table["columns"], row, strict=True)) for row in table["data"]] for table in tables]


def read_sessions(run):
    """Oldest first."""
    sessions = (Session(file) for file in Path(run).glob("wandb/offline-run-*/*.wandb"))
    return sorted((s for s in sessions if s.of_kind("run")), key=lambda s: s.run.start_time.ToNanoseconds())


def _read_records(data):
    position, pieces = 7, b""
    while position + _CHUNK_HEADER.size <= len(data):
        if (room := _BLOCK - position % _BLOCK) < _CHUNK_HEADER.size:
            position += room
            continue
        _, size, kind = _CHUNK_HEADER.unpack_from(data, position)
        position += _CHUNK_HEADER.size + size
        if position > len(data):
            return
        pieces += data[position - size : position]
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(pieces)
            pieces = b""


def _values(items):
    values = {}
    for item in items:
        *parents, key = item.nested_key or [item.key]
        holder = values
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[key] = json.loads(item.value_json)
    return values
