import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from support import run_script, wait_until

import eventbus
from eventbus._record import code, code_texts
from eventbus._support.processes import start_ticks

KEY = "0123456789abcdef0123456789abcdef01234567"


def git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.check_output(command, text=True).strip()


def change(files):
    """Commit each file with one line, and then give it its content."""
    git("init", "-q")
    for name in files:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("old\n")
    git("add", ".")
    git("commit", "-qm", "first")
    for name, content in files.items():
        Path(name).write_bytes(content.encode())


def kept(script=None, number=1):
    Path("record").mkdir(exist_ok=True)
    code.keep_code(Path(f"record/attempt-{number}.jsonl"), script, with_packages=False)
    wait_until(lambda: not code._keeper._orders)
    return {path.name.partition(".")[2]: path.read_text() for path in Path("record").glob(f"attempt-{number}.*")}


@pytest.fixture(autouse=True)
def own_keeper(monkeypatch):
    monkeypatch.setattr(code, "_keeper", code._Keeper())
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)


@pytest.fixture
def hung_git(monkeypatch):
    Path(".git").mkdir()
    Path("git").write_text('#!/bin/sh\n[ "$1" = rev-parse ] && echo abc && exit\necho $$ >pid\nexec sleep 600\n')
    Path("git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")


def test_a_job_that_ends_at_once_keeps_the_code_that_it_started_with():
    change({"model.py": "new\n", "same.py": "old\n"})
    os.utime("same.py", (1, 1))  # `git diff` would refresh the index for this
    index = Path(".git/index").stat()
    source = "import eventbus\neventbus.track('job', id='a', sinks=[])\nopen(__file__, 'w').close()\n"
    result = run_script(source)

    assert (result.returncode, result.stderr) == (0, "")
    assert Path("runs/job-a/attempt-1.script.txt").read_text() == source
    assert f"pydantic=={version('pydantic')}" in Path("runs/job-a/attempt-1.packages.txt").read_text().split()
    assert Path(".git/index").stat().st_mtime_ns == index.st_mtime_ns
    git("checkout", "model.py")
    git("apply", "runs/job-a/attempt-1.diff")
    assert Path("model.py").read_text() == "new\n"


def test_the_programs_own_wait_never_gets_git():
    change({"model.py": "new\n"})
    result = run_script("""
        import os, eventbus
        with eventbus.track(sinks=[]):
            print(os.wait())
    """)

    assert "ChildProcessError" in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        'os.environ["WANDB_API_KEY"] = "{}"',
        'os.environ.setdefault("WANDB_API_KEY", "{}")',
        'wandb.login(key="{}")',
        'api_key: str | None = "{}"',
        'API_KEY    = "{}"',
        'remote = "https://me:{}@example.invalid/x.git"',
        "export WANDB_API_KEY={}",
    ],
)
def test_secrets_in_code_are_masked(line):
    change({"train.py": line.format(KEY) + "\n"})
    files = kept("train.py")

    assert files["script.txt"] == line.format("***").replace("me:", "") + "\n"
    assert files["diff"].endswith(f"-old\n+{files['script.txt']}")


def test_a_secret_as_a_flags_default_is_masked():
    assert KEY not in code_texts.script_text(f'add_argument("--api-key", type=str, default="{KEY}")'.encode())


def test_files_of_secrets_are_only_named():
    files = dict.fromkeys([".env", "prod.env", "wandb_key.txt", "secrets/db.yaml", "token", "tls.pem"], "hunter\n")
    files |= {"a.yaml": "secrets:\n  db: hunter\n", "b.txt": "-----BEGIN PRIVATE KEY-----\nhunter\nhunter\n"}
    change({**files, "tokenizer.py": "new\n", "keys.py": "new\n", "my.environment.py": "new\n"})
    diff = kept()["diff"]

    assert "hunter" not in diff
    assert diff.count("+new\n") == 3
    assert all(f"left out, as it may hold secrets: a/{name} b/{name}\n" in diff for name in files)


def test_a_cap_that_cuts_says_so():
    lines = "x = 1\n" * 40_000
    change({"a.bin": "\0\1", "b.csv": lines * 10, **{f"c{n}.py": lines for n in range(6)}})
    files = kept("c0.py")

    assert files["script.txt"].endswith("x = 1\n# eventbus: cut here, as the script is over 200,000 bytes\n")
    assert files["diff"].count("Binary files") == 2
    assert files["diff"].count("+x = 1\n# eventbus: cut here, as this file's changes are over 100,000 bytes\n") == 4
    assert files["diff"].endswith("# eventbus: cut here, as the changes are over 500,000 bytes\n")


def test_with_no_changes_no_commit_no_git_or_no_script_there_is_no_file(monkeypatch, warned):
    monkeypatch.setattr(code, "_SECONDS_REUSED", 0)
    os.mkfifo("pipe")
    assert kept("pipe") == {}
    git("init", "-q")
    assert kept(sys.executable) == {}
    change({"model.py": "old\n"})
    assert kept("missing.py") == {}
    Path("model.py").write_text("new\n")
    monkeypatch.setenv("PATH", "")
    assert kept() == {}
    assert warned() == []


def test_a_hung_git_is_killed_at_the_exit_and_the_diff_says_so(hung_git, monkeypatch):
    monkeypatch.setattr(code, "_SECONDS_AWAITED", 0.01)
    code.keep_code(Path("attempt-1.jsonl"), None, with_packages=False)
    pid = int(wait_until(lambda: Path("pid").exists() and Path("pid").read_text()))
    code._keeper.close()

    assert wait_until(Path("attempt-1.diff").exists)
    assert "cut here, as git failed, took too long" in Path("attempt-1.diff").read_text()
    assert wait_until(lambda: start_ticks(pid) is None)


def test_a_hung_git_is_given_up_in_time(hung_git, monkeypatch):
    monkeypatch.setattr(code, "_GIT_SECONDS", 0.05)
    assert kept().keys() <= {"diff"}


def test_a_folder_that_cannot_be_written_stops_nothing(warned):
    Path("train.py").write_text("pass\n")
    code.keep_code(Path("gone/attempt-1.jsonl"), "train.py", with_packages=False)

    assert kept("train.py") == {"script.txt": "pass\n"}
    assert warned() == []


def test_a_sweep_stores_each_text_once_unless_that_copy_was_edited():
    change({"train.py": "new\n"})
    first = kept("train.py")
    assert kept("train.py", 2) == first
    assert Path("record/attempt-1.diff").samefile("record/attempt-2.diff")
    Path("record/attempt-1.diff").write_text("edited")
    assert kept("train.py", 3) == first


def test_a_later_run_sees_later_changes(monkeypatch):
    change({"model.py": "new\n"})
    kept()
    Path("model.py").write_text("newer\n")
    monkeypatch.setattr(code, "monotonic", lambda: 1e12)

    assert kept(number=2)["diff"].endswith("+newer\n")


def test_the_code_follows_an_attempt_that_turns_out_to_be_a_new_run():
    for _ in range(2):
        with eventbus.track("job", id="a", sinks=[]) as run:
            run.record({"loss": 1}, step=1)

    attempts = sorted(Path("runs").glob("*/*.jsonl"))
    assert len({path.parent for path in attempts}) == 2
    assert sorted(Path("runs").glob("*/*.txt")) == [path.with_suffix(".packages.txt") for path in attempts]


def test_of_two_installed_versions_the_one_that_is_imported_is_listed():
    for name in ("a/My_Lib-2.0+cu12.dist-info", "b/my.lib-1.0.dist-info", "b/old-0.1-py3.9.egg-info", "b/own.egg-info"):
        Path(name).mkdir(parents=True)
    Path("b/own.egg-info/PKG-INFO").write_text("Name: own\nVersion: 3\n")

    assert code_texts.packages_text(["a", "b", "c.zip"]) == "my-lib==2.0+cu12\nold==0.1\nown==3\n"
