import json

import pytest
import yaml
from postgres_server import PASSWORD

pytestmark = pytest.mark.postgres


def test_a_run_learns_from_a_servers_results_and_stores_no_password(cluster, toy_job, tmp_path):
    from weightloop.trainer import evolve, load_config

    url = cluster.create("colours", "CREATE TABLE label(name text, digit int)")
    labels = {
        row["prompt"]: row["answer"]
        for row in map(json.loads, toy_job.with_name("tasks.jsonl").read_text().splitlines())
    }
    with cluster.connect("colours") as connection:
        connection.cursor().executemany("INSERT INTO label VALUES (%s, %s)", labels.items())
    gold = "SELECT '0 to ' || digit FROM label WHERE name = '{}'"
    rows = [{"prompt": name, "answer": gold.format(name), "database": url} for name in labels]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = yaml.safe_load(toy_job.read_text())
    config |= {"model": str(toy_job.with_name("model")), "verifier": {"kind": "sql", "expects": "result"}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(config))

    summary = evolve(load_config(tmp_path / "job.yaml"), tmp_path / "run", progress=False)

    assert summary.test.after > summary.test.before + 0.3
    following = load_config(tmp_path / "job.yaml", ["agent.system=Colour", "stages=[star]", "gate.samples=1"])
    continued = evolve(following, tmp_path / "run", continue_=True, progress=False)
    probes = {probe.name: probe for probe in continued.checkpoints[-1].evidence.probes}
    assert probes["run 1 tasks"].base > 0.5
    stored = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert [path for path in stored if PASSWORD.encode() in path.read_bytes()] == []
