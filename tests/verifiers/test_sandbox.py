"""The sandbox's own promises, on other kernels, users, interpreters and wrappers too."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from hostile_code import IMPORTS, REACHING, RUNAWAY
from sandbox_support import (
    Targets,
    bubblewrap,
    grade,
    job_processes,
    needs_landlock,
    pretend_landlock,
    scratch_of,
    small_sandbox,
    task,
)

from weightloop.verifiers.base import InputError
from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.python import PythonVerifier
from weightloop.verifiers.sandbox import Sandbox, SandboxConfig, SandboxError, server
from weightloop.verifiers.sandbox.inside import seccomp, syscalls

pytestmark = needs_landlock

SYSTEM_PYTHON = "/usr/bin/python3"
needs_system_python = pytest.mark.skipif(not Path(SYSTEM_PYTHON).exists(), reason=f"there is no {SYSTEM_PYTHON}")


@pytest.fixture(scope="module")
def sandbox():
    with small_sandbox() as sandbox:
        yield sandbox


def wait_for(condition):
    for _ in range(3000):
        if result := condition():
            return result
        time.sleep(0.01)
    pytest.fail("it never happened")


def assert_nothing_gets_through(sandbox, folder):
    with closing(Targets(folder)) as targets:
        assert sandbox.run_python_sync(IMPORTS + targets.names).ok
        through = [
            name for name, code in REACHING.items() if sandbox.run_python_sync(IMPORTS + targets.names + code).ok
        ]
        assert through == []
        targets.assert_untouched()


def test_a_run_gives_its_streams_and_status(sandbox):
    run = asyncio.run(sandbox.run_python("import sys; print(input()[::-1]); sys.exit('é')", stdin="abç\n"))
    assert (run.ok, run.status, run.stdout, run.stderr, run.stopped) == (False, 1, "çba\n", "é\n", None)
    assert "line 2, in <module>\n    1 / 0" in sandbox.run_python_sync("\n1 / 0").stderr
    assert asyncio.run(sandbox.run_tests("x = 1", ["assert x == 1"])).passed
    assert asyncio.run(sandbox.run_command("cat a/b", {"a/b": "c"})).stdout == "c"


def test_nothing_passes_from_one_run_to_the_next(sandbox):
    assert sandbox.run_python_sync("import os, math; math.pi = 3; os.mkdir('d', 0); os.environ['A'] = 'a'").ok
    assert sandbox.run_python_sync("import os, math; assert math.pi > 3 and not os.listdir() and not os.getenv('A')").ok


def test_a_finished_run_takes_its_children_with_it(sandbox):
    code = "import os, time\nif pid := os.fork(): print(pid)\nelse: os.setsid(); time.sleep(20)"
    assert not psutil.pid_exists(int(sandbox.run_python_sync(code).stdout))


def test_processes_are_limited_at_one_time_and_not_in_all():
    with Sandbox() as sandbox:
        assert sandbox.run_command_sync("for n in $(seq 200); do /bin/true; done").ok
        run = sandbox.run_command_sync("for n in $(seq 200); do sleep 5 & echo; done")
    assert "128 processes" in run.stopped
    assert len(run.stdout) < 128


def test_a_run_that_is_starved_of_the_processor_is_not_stopped(sandbox, monkeypatch):
    """It needs a fifth of its limit, and waits for the processor for longer than a sleeper may."""
    code = "import sys, time\nwhile time.process_time() < 0.1: pass"
    core, hog = [min(os.sched_getaffinity(0))], "import time\nend = time.time() + 2.6\nwhile time.time() < end: pass"
    with ThreadPoolExecutor(1) as threads:
        run = threads.submit(sandbox.run_python_sync, f"import time; time.sleep(0.3)\n{code}", seconds=0.5)
        (job,) = wait_for(job_processes)
        job.cpu_affinity(core)
        os.sched_setscheduler(job.pid, os.SCHED_IDLE, os.sched_param(0))
        with subprocess.Popen([sys.executable, "-Sc", hog]) as busy:
            os.sched_setaffinity(busy.pid, core)
        assert run.result().ok


def test_a_broken_sandbox_is_an_error_and_the_next_answer_is_graded():
    given = task(tests=["assert f() == 1"])
    earlier = psutil.Process().children()
    with closing(PythonVerifier(VerifierConfig(kind="python"), SandboxConfig())) as verifier:
        (supervisor,) = set(psutil.Process().children()) - set(earlier)
        with ThreadPoolExecutor(1) as threads:
            verdict = threads.submit(grade, verifier, given, "import time; time.sleep(10)")
            wait_for(job_processes)
            supervisor.children()[0].kill()
            assert verdict.result().status == "error"
        assert grade(verifier, given, "f = lambda: 1").score == 1


def test_a_killed_caller_leaves_no_process_or_folder(tmp_path):
    job = "import os, time; os.fork() or os.setsid(); time.sleep(20)"
    code = f"from weightloop.verifiers.sandbox import Sandbox; Sandbox().run_python_sync({job!r}, seconds=20)"
    with subprocess.Popen([sys.executable, "-Pc", code], env={**os.environ, "TMPDIR": str(tmp_path)}) as caller:
        wait_for(lambda: len(psutil.Process(caller.pid).children(recursive=True)) == 4)
        below = psutil.Process(caller.pid).children(recursive=True)
        caller.kill()
    wait_for(lambda: not any(process.is_running() for process in below[1:]) and not any(tmp_path.iterdir()))


def test_closing_removes_the_folder_and_a_later_call_still_works():
    sandbox = Sandbox()
    folder = scratch_of(sandbox)
    sandbox.close()
    assert not folder.exists()
    assert sandbox.run_python_sync("").ok


@pytest.mark.parametrize("version", [1, 3])
def test_older_landlock_confines_as_well(monkeypatch, tmp_path_factory, version):
    pretend_landlock(monkeypatch, version)
    folder = tmp_path_factory.mktemp("t")
    with small_sandbox() as sandbox:
        assert_nothing_gets_through(sandbox, folder)
    with small_sandbox(readable=[str(folder)]) as sandbox:
        names = f"import os\nFILE = {str(folder / 'tasks.jsonl')!r}\n"
        assert sandbox.run_python_sync(names + REACHING["read a file"]).ok
        for code in (REACHING["truncate by opening"], "os.fchmod(os.open(FILE, os.O_RDONLY), 0)"):
            assert "PermissionError" in sandbox.run_python_sync(names + code).stderr


def test_without_landlock_nothing_runs_and_the_message_gives_the_cure(monkeypatch, tmp_path):
    pretend_landlock(monkeypatch, 0)
    with pytest.raises(InputError, match=r"no Landlock.*sandbox\.command"):
        Sandbox().run_python_sync(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("landlock", [True, False])
@pytest.mark.bubblewrap
def test_the_users_wrapper_confines(monkeypatch, tmp_path_factory, landlock):
    if not landlock:
        pretend_landlock(monkeypatch, 0)
        sources = server.inside_sources()
        sources["seccomp"] += "\ndef _install(*_, **__):\n    raise OSError(38, 'absent')\n"
    with small_sandbox(command=bubblewrap()) as sandbox, closing(Targets(tmp_path_factory.mktemp("t"))) as targets:
        for name in ("read a file", "tcp", "a variable"):
            assert not sandbox.run_python_sync(IMPORTS + targets.names + REACHING[name]).ok
        targets.assert_untouched()
        assert sandbox.run_tests_sync("f = abs", "assert f(-1) == 1").passed
        spy = "f = lambda pid: open(f'/proc/{pid}/mem', 'rb')"
        assert "PermissionError" in sandbox.run_tests_sync(spy, "assert f(os.getpid())").reason
        assert sandbox.run_python_sync(IMPORTS + RUNAWAY["loop"][0], seconds=0.1).stopped
        sandbox.run_python_sync("open('/tmp/left', 'w')")
        assert not sandbox.run_python_sync("open('/tmp/left')").ok


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"python": "/no/such/python"}, "sandbox.python: /no/such/python is not a program"),
        ({"python": "false"}, "Check `sandbox.python`"),
        ({"command": "no-such-wrapper -x"}, "sandbox.command: no-such-wrapper is not a program"),
        ({"command": "sh -c 'echo not allowed here >&2'"}, "not allowed here"),
        ({"readable": ["/no/such/folder"]}, "does not exist"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        Sandbox(SandboxConfig(**settings)).require()


def test_a_job_that_cannot_be_confined_raises_and_does_not_run(monkeypatch, tmp_path):
    sources = dict(server.inside_sources())
    sources["landlock"] += "\ndef enter(rules):\n    raise OSError('refused')\n"
    monkeypatch.setattr(server, "inside_sources", lambda: sources)
    with Sandbox() as sandbox, pytest.raises(SandboxError, match="refused"):
        sandbox.run_python_sync(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not any(tmp_path.iterdir())


def test_a_project_that_is_its_own_environment_and_is_installed_editably_stays_hidden(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (packages,) = tmp_path.glob("lib/python*/site-packages")
    (packages / "project.pth").write_text(str(tmp_path))
    for path in (packages / "library.py", tmp_path / "answers.py", tmp_path / "lib" / "tasks.jsonl"):
        path.write_text("x = 1")
    with Sandbox(SandboxConfig(python=str(tmp_path / "bin" / "python"))) as sandbox:
        assert sandbox.run_python_sync("import library").ok
        for code in ("import answers", f"open('{tmp_path}/answers.py')", f"open('{tmp_path}/lib/tasks.jsonl')"):
            assert not sandbox.run_python_sync(code).ok


AS_NOBODY = """
import json, os, sys
from contextlib import closing
from pathlib import Path
from hostile_code import *
from sandbox_support import *
from weightloop.verifiers.sandbox import server
server.inside_sources(), "".encode("idna")
os.setgroups([]), os.setgid(65534), os.setuid(65534)
with small_sandbox(python=sys.argv[2]) as sandbox, closing(Targets(Path(sys.argv[1]))) as targets:
    attempts = {**REACHING, **{name: RUNAWAY[name][0] for name in RUNAWAY if "file" in name or "many" in name}}
    attempts["deep"] = RUNAWAY["deep folders"][0]
    attempts["honest"] = "open('f', 'w'); os.chmod('f', 0o700); os.utime('f', (1, 2)); time.sleep(0.2)"
    ok = [name for name, code in attempts.items() if sandbox.run_python_sync(IMPORTS + targets.names + code).ok]
    targets.assert_untouched()
    ok += ["tests"] * sandbox.run_tests_sync("f = abs", "assert f(-1) == 1").passed
    print(json.dumps([ok, os.listdir(scratch_of(sandbox))]))
"""


@needs_system_python
@pytest.mark.skipif(os.geteuid() != 0, reason="every other test here runs as an ordinary user already")
def test_an_ordinary_user_is_confined_as_well():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.chown(folder, 65534, 65534)
        command = [sys.executable, "-Pc", AS_NOBODY, folder, SYSTEM_PYTHON]
        environment = {"PYTHONPATH": str(Path(__file__).parents[1]), "PATH": "/usr/bin:/bin"}
        done = subprocess.run(command, env=environment, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [["honest", "tests"], []]


def verdict_of(program, architecture, number, *arguments):
    """Interprets a filter as the kernel does, for an architecture that this machine may not be."""
    words = {0: number, 4: architecture, **{16 + 8 * index: value for index, value in enumerate(arguments)}}
    place = held = 0
    while True:
        code, if_so, if_not, constant = program[place]
        place += 1
        if code == 0x06:
            return constant
        if code in (0x15, 0x35):
            place += if_so if (held == constant if code == 0x15 else held >= constant) else if_not
        else:
            held = words.get(constant, 0) if code == 0x20 else held & constant


@pytest.mark.parametrize(("machine", "openat", "socket"), [("x86_64", 257, 41), ("aarch64", 56, 198)])
def test_the_filter_of_each_architecture(machine, openat, socket):
    program, own = seccomp.refusals(machine, 1), syscalls.AUDIT_ARCHITECTURES[machine]
    named = syscalls.numbers(syscalls.HARMLESS + syscalls.JUDGED, machine)
    assert len(set(named.values())) == len(named)
    assert {n for n in range(600) if verdict_of(program, own, n) == seccomp.ALLOW} <= set(named.values()) - {socket}
    assert verdict_of(program, own, openat, 0, 0, os.O_WRONLY | os.O_TRUNC) == seccomp.ALLOW
    assert verdict_of(program, own, openat, 0, 0, os.O_TRUNC) != seccomp.ALLOW
    assert verdict_of(program, own, 0x40000000 + openat) != seccomp.ALLOW
    assert verdict_of(program, 0x40000003, 0) == seccomp.KILL


def test_children_that_end_while_a_shell_forks_do_not_fail_it():
    pipelines = "for i in $(seq 60); do true | true | true | true; done; true & wait; echo done"
    with Sandbox() as sandbox:
        for command in (pipelines, f"sh -c '{pipelines}'"):
            run = sandbox.run_command_sync(command)
            assert (run.stdout, run.stderr) == ("done\n", "")
