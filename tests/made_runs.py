"""Run folders written directly, with whatever adapters and decisions a test needs."""

from datetime import UTC, datetime

from weightloop.rollouts.policy import Policy, model_hash
from weightloop.trainer import Config
from weightloop.trainer.gate.evidence import Evidence, Gain, ProbeResult
from weightloop.trainer.lineage.checkpoints import save_checkpoint
from weightloop.trainer.lineage.folder import RunFolder, write_model
from weightloop.trainer.lineage.records import Manifest, Record


def evidence(decision, probe="passed"):
    p_gain = 0.001 if decision == "accepted" else 0.4
    gain = Gain(
        groups=50, before=0.2, after=0.5, gain=0.3, low=0.1, high=0.5, better=9, worse=1, p_gain=p_gain, p_loss=1
    )
    figures = {} if probe == "missing" else {"drop": 0.01, "bound": 0.2 if decision == "rejected" else 0.02}
    status = "failed" if decision == "rejected" else probe
    result = ProbeResult(name="knowledge", unit="probability", tolerance=0.05, status=status, **figures)
    return Evidence(decision=decision, harmful=decision == "rejected", gain=gain, probes=[result], alpha=0.025)


def make_run(path, model, adapters=(), **settings):
    """Each adapter becomes an accepted checkpoint: 01-star, 02-star and so on."""
    defaults = {"tasks": {"path": "gone.jsonl"}, "verifier": {"kind": "math"}, "hardware": {"precision": "fp32"}}
    config = Config.model_validate({"model": str(model), "lora": {"rank": 8}} | defaults | settings)
    start = Policy(model=config.model, model_hash=model_hash(config.model), agent=config.agent)
    run = RunFolder(path)
    write_model(run.manifest_path, Manifest(config=config.model_dump(mode="json"), data={}, start=start))
    for adapter in adapters:
        add_checkpoint(run, adapter)
    return run


def add_checkpoint(run, adapter, decision="accepted", probe="passed", **policy):
    manifest, index = run.manifest(), len(run.names())
    record = Record(
        name=f"{index + 1:02}-star",
        stage_index=index,
        parent=None,
        incumbent=None,
        created=datetime.now(UTC),
        policy=manifest.start.model_copy(update={"adapter_version": adapter.version} | policy),
        config=manifest.config,
        data={},
        training="STaR kept 9 traces.",
        counts={},
        evidence=evidence(decision, probe),
    )
    run.add(record, lambda folder: save_checkpoint(folder, adapter, frozenset({"seen"})))
    return run.adapter_folder(record)


def rewrite(path, change):
    """Of a checkpoint's files, which are read-only."""
    path.chmod(0o644)
    path.write_bytes(change(path.read_bytes()))
