import json
import subprocess
import sys
from pathlib import Path


def test_the_benchmark_runs_both_sides_of_each_work():
    script = Path(__file__).parents[1] / "scripts" / "gpu.py"
    options = ["--parts", "update", "sampling", "--shapes", "tiny", "--sides", "weightloop", "TRL", "generate"]
    done = subprocess.run(
        [sys.executable, script, *options, "--repeats", "1", "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = {row["work"]: list(row["sides"]) for row in map(json.loads, done.stdout.splitlines())}
    assert found == {"update": ["weightloop", "TRL"], "sampling": ["weightloop", "generate"]}
