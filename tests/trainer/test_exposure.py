import pytest

from weightloop.trainer import InputError, check, evolve, load_config


def test_the_python_tool_is_never_let_read_the_tasks(toy_job):
    config = load_config(toy_job, ["agent.tools=[python]", "agent.max_turns=2", f"sandbox.readable=[{toy_job.parent}]"])
    with pytest.raises(InputError, match=r"could read .*tasks\.jsonl"):
        check(config)


def test_a_run_folder_is_never_readable(toy_job, tmp_path):
    with pytest.raises(InputError, match="move the run folder"):
        evolve(load_config(toy_job, [f"sandbox.readable=[{tmp_path}]"]), tmp_path / "run", progress=False)
    assert not (tmp_path / "run").exists()
