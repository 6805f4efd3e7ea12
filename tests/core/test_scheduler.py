import os
import signal
import sys
from pathlib import Path

import pytest
from support import ROOT, run_script

import eventbus
from eventbus._run import scheduler
from eventbus.extending import RunOptions


@pytest.fixture
def slurm(monkeypatch):
    """A function that puts this process in a job, whose `scontrol` prints what a real one did."""

    def enter(name, job, then="cat answer"):
        Path("answer").write_text((ROOT / f"tests/data/scontrol/{name}.txt").read_text())
        Path("scontrol").write_text(f'#!/bin/sh\necho "$@" >>asked\n{then}\n')
        Path("scontrol").chmod(0o755)
        monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")
        monkeypatch.setenv("SLURM_JOB_ID", str(job))

    return enter


def cause():
    error = scheduler.scheduler_cause()
    return error and error.type


@pytest.mark.parametrize(
    ("name", "job", "expected"),
    [
        ("time-limit", 1, "TimeLimit"),
        ("requeued", 4, "Requeued"),
        ("held", 6, "Requeued"),
        ("cancelled", 7, "Cancelled"),
        ("preempted", 2, "Preempted"),
        ("grace", 3, "Preempted"),
        ("warned", 3, None),
        ("array", 8, "Cancelled"),
        ("array", 9, None),
        ("cancelled", 70, None),
    ],
)
def test_the_cause_is_what_slurm_says_of_this_job(name, job, expected, slurm):
    slurm(name, job)
    assert cause() == expected


def test_an_earlier_requeue_is_not_this_attempts_cause(slurm, monkeypatch):
    slurm("cancelled", 7, "sed s/Restarts=0/Restarts=2/ answer")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "2")
    assert cause() == "Cancelled"


def test_a_jobs_name_is_not_read_as_its_state(slurm):
    slurm("warned", 3, "sed 's/JobName=usr1/& Reason=TimeLimit/' answer")
    assert cause() is None


def test_scontrol_outlives_the_sigterm_that_slurm_sends_again(slurm):
    slurm("time-limit", 1)
    Path("scontrol").write_text(
        f"#!{sys.executable}\nimport signal; signal.raise_signal(signal.SIGTERM); print(open('answer').read())"
    )
    assert cause() == "TimeLimit"


@pytest.mark.parametrize("then", ["cat answer; exit 1", "echo nonsense", "exec sleep 600"])
def test_no_answer_is_no_cause(then, slurm, monkeypatch):
    slurm("cancelled", 7, then)
    monkeypatch.setattr(scheduler, "_SECONDS", 0.1)
    assert cause() is None


@pytest.mark.parametrize(("handler", "code"), [("signal.SIG_DFL", -signal.SIGTERM), ("lambda *_: sys.exit(3)", 3)])
def test_an_interrupted_run_ends_with_slurms_cause(handler, code, slurm):
    slurm("time-limit", 1)
    result = run_script(f"""
        import signal, sys, eventbus
        signal.signal(signal.SIGTERM, {handler})
        with eventbus.track(sinks=[]):
            signal.raise_signal(signal.SIGTERM)
    """)

    *_, end = eventbus.read_events(*Path("runs").glob("*/*.jsonl"))
    assert (result.returncode, end.status) == (code, "interrupted")
    assert (end.error.type, end.error.message) == ("TimeLimit", "the job reached SLURM's time limit of 00:01:00")


def test_slurm_is_not_asked_without_a_signal_or_by_other_ranks(slurm):
    slurm("time-limit", 1)
    eventbus.track(sinks=[]).finish()
    run_script("import signal, eventbus; eventbus.track(rank=1); signal.raise_signal(signal.SIGTERM)")

    assert not Path("asked").exists()


def test_each_task_of_an_array_is_shown_as_in_squeue_and_resumes_its_own_run(monkeypatch):
    def started(step, task):
        for name, value in {"JOB_ID": 1234 + task, "ARRAY_JOB_ID": 1234, "ARRAY_TASK_ID": task}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        session = eventbus.Session(RunOptions(sinks=[]), start_step=step)
        session.advance({"loss": 1})
        session.finish("interrupted")
        return session.start.origin.job_id, session.start.id

    first = [started(0, task) for task in (0, 2)]

    assert [job for job, _ in first] == ["1234_0", "1234_2"]
    assert [started(1, task) for task in (0, 2)] == first
