"""One HTML page on a run. It has no script, and its policy lets it load nothing."""

import base64
import hashlib
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pydantic import BaseModel

from ...verifiers.base import InputError
from ...verifiers.storage import write_atomically
from ..gate.evidence import ProbeResult
from ..lineage.folder import RunFolder
from ..lineage.log import read_log
from ..tracking.alarms import Watch, examples_command
from ..tracking.metrics import read_rows
from ..tracking.text import clipped, printable
from .comparison import compare_on_test
from .curves import History, charts
from .gauges import gain_gauge, probe_gauge
from .tree import lay_out
from .verdict import verdict_of

_DATA = Path(__file__).parent / "data"


class Report(BaseModel):
    path: str
    finished: bool
    headline: str
    verdict: str


def write_report(run: str | Path, out: str | Path | None = None, number: int | None = None) -> Report:
    """Write the page to `out`, or to `report.html` in the run folder. The run may be unfinished, or still going.

    The verdict, test and curves are those of the lineage's newest run, or of the one with that `number`.
    """
    folder, log = RunFolder(run), read_log(run)
    path = folder.path / "report.html" if out is None else Path(out)
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{path} exists and is not an HTML file. Give --out a name that ends in .html.")
    manifest = folder.run(number)
    records = {entry.name: folder.record(entry.name) for entry in log.checkpoints}
    entry, first, stages = log.runs[manifest.number - 1], manifest.first_stage, len(manifest.stages)
    others = {index + 1 for other in folder.manifest().runs if other.number != entry.number for index in other.stages}
    rows = [row for row in read_rows(folder.metrics_path) if row.get("stage") not in others]
    history = History(rows)
    by_stage = groupby(rows, lambda row: row.get("stage", 0))
    alarms = [alarm for stage, steps in by_stage for alarm in Watch(folder.path, stage).read(steps)]
    own = [checkpoint for checkpoint in log.checkpoints if checkpoint.run == entry.number]
    ended = [*(records[checkpoint.name].stage_index for checkpoint in own), *manifest.empty_stages]
    done = 1 + max([first - 1, *ended]) - first
    trained = done >= stages
    latest = records[entry.accepted] if entry.accepted else None
    test = compare_on_test(folder, latest, entry.number) if trained else None
    verdict = verdict_of(
        log.model_copy(update={"latest": entry.accepted, "checkpoints": own}), entry, test, done, stages
    )
    style = (_DATA / "style.css").read_text(encoding="utf-8")
    page = (
        _templates()
        .get_template("page.html")
        .render(
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            name=folder.path.resolve().name,
            written=datetime.now(UTC),
            manifest=manifest,
            log=log,
            records=records,
            latest=latest,
            own=own,
            runs=folder.manifest().runs,
            trained=trained,
            history=history,
            verdict=verdict,
            test=test,
            charts=charts(history, manifest.config["grpo"]),
            alarms=[(alarm, examples_command(alarm, run)) for alarm in alarms],
            tree=lay_out([(entry.name, entry.parent) for entry in log.checkpoints]),
        )
    )
    write_atomically(path, page.encode())
    return Report(
        path=str(path), finished=test is not None, headline=verdict.headline, verdict=" ".join(verdict.sentences)
    )


def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(_DATA),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"gain_gauge": gain_gauge, "probe_gauge": probe_gauge}
    templates.filters |= {
        "percent": "{:.1%}".format,
        "points": lambda share: _signed(100 * share, 1),
        "number": "{:,.0f}".format,
        "when": lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        "duration": lambda seconds: str(timedelta(seconds=round(seconds))),
        "clipped": clipped,
        "score_of": _probe_score,
        "amount_of": _probe_amount,
    }
    return templates


def _signed(value: float, digits: int) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def _probe_score(value: float | None, probe: ProbeResult) -> str:
    return "–" if value is None else f"{value:.1%}" if probe.unit == "probability" else f"{value:.3f}"


def _probe_amount(value: float | None, probe: ProbeResult) -> str:
    if value is None:
        return "–"
    return (_signed(100 * value, 1) if probe.unit == "probability" else _signed(value, 3)).removeprefix("+")
