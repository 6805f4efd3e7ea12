"""`eventbus run` and `eventbus stop`, with real processes."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from companions import companions, install_sinks, received
from fake_discord import BOT_TOKEN
from launching import RUN, RUNS, column, events, launch, run
from support import board_scalars, free_port, kinds, of_kind, run_script, wait_until
from tiny_language import TRL_OPTIONS, saved_model

import eventbus
from eventbus._cli.main import main
from eventbus._cli.play import watch
from eventbus._launch import causes
from eventbus._record.stop_requests import StopRequest

ENDINGS = {
    "pass": (0, "finished", None, ""),
    "raise SystemExit(3)": (3, "failed", "ExitCode", "exit code 3"),
    "def inner(): 1 / 0\ninner()": (1, "failed", "ZeroDivisionError", "in inner"),
    "raise KeyboardInterrupt": (-2, "interrupted", "KeyboardInterrupt", "in <module>"),
    "os.kill(os.getpid(), 9)": (-9, "failed", "SIGKILL", "killed by SIGKILL"),
    "def inner(): ctypes.string_at(1)\ninner()": (-11, "failed", "SIGSEGV", "in inner"),
}


@pytest.mark.parametrize(
    "start", ["", "import eventbus; r = eventbus.track(); r.step(loss=1); r.bus.flush()"], ids=["bare", "tracked"]
)
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_end_names_the_true_cause_and_the_exit_code_is_the_commands(start, ending):
    code, status, kind, detail = ENDINGS[ending]
    result = run(f"import ctypes, os\n{start}\n{ending}")

    *_, end = found = events()
    assert (result[0], kinds(found).count("run_start"), kinds(found).count("run_end")) == (code, 1, 1), result
    assert (end.status, end.error and end.error.type, end.step) == (status, kind, int(bool(start)))
    assert detail in (end.error.message + end.error.traceback if end.error else "")
    assert f"train {status} at step" in result[1] + result[2]


def test_a_failure_after_a_run_that_finished_fails_the_run():
    assert (
        run("import eventbus\nwith eventbus.track(sinks='jsonl') as run: run.step(loss=1)\nraise SystemExit(4)")[0] == 4
    )

    assert ([end.status for end in events("run_end")], len(events("step"))) == (["finished", "failed"], 1)
    assert main(["watch", "runs", "--sinks", "terminal:log"]) == 1


@pytest.mark.parametrize("source", ["pass", "import os, eventbus; os.chdir('sub'); eventbus.track().finish()"])
@pytest.mark.parametrize(("options", "folder"), [([], "variable"), (["--folder", "flag"], "flag")])
def test_the_flag_and_else_the_variable_places_the_record(source, options, folder, monkeypatch):
    monkeypatch.setenv("EVENTBUS_DIR", "variable")
    Path("sub").mkdir()

    assert run(source, "--id", "a", *options)[0] == 0
    assert list(map(str, Path().rglob("*.jsonl"))) == [f"{folder}/train-a/attempt-1.jsonl"]


def test_the_cause_of_a_kill_is_in_the_record_in_every_copy_and_in_every_sink(monkeypatch):
    install_sinks(monkeypatch)
    source = """
        import os, eventbus
        run = eventbus.track(sinks=["jsonl:scripts.jsonl", "remote:scripts.log"])
        run.step(loss=1), run.bus.flush(), os.kill(os.getpid(), 9)
    """
    assert run(source, "--sinks", "jsonl:copy.jsonl", "remote", "local:local.log")[0] == -9
    wait_until(lambda: not companions())

    for found in (events(), *(list(eventbus.read_events(each)) for each in ("copy.jsonl", "scripts.jsonl"))):
        assert [(end.status, end.error.type, end.step) for end in of_kind(found, "run_end")] == [
            ("failed", "SIGKILL", 1)
        ]
    for log in ("remote.log", "local.log", "scripts.log"):
        assert [end["error"]["type"] for end in received("run_end", log)] == ["SIGKILL"]


def test_a_script_that_keeps_no_record_still_feeds_the_sinks_even_after_the_supervisor_has_gone(monkeypatch):
    install_sinks(monkeypatch)
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("temporary"))
    Path("train.py").write_text("import eventbus\nwith eventbus.track(folder=False) as run: run.step(), run.step()")
    impatient = """
        import sys
        from eventbus._cli.main import main
        from eventbus._launch import feed
        feed._SECONDS_FOR_SERVICES = 0
        sys.exit(main(["run", "--sinks", "remote", "local:local.log", "--", "train.py"]))
    """
    assert run_script(impatient).returncode == 0
    wait_until(lambda: not companions())

    for log in ("remote.log", "local.log"):
        found = [each["kind"] for each in received(path=log) if each["kind"] != "system_stats"]
        assert found == ["run_start", "step", "step", "run_end"]
    assert (RUNS.exists(), os.listdir("temporary")) == (False, [])


@pytest.mark.parametrize(
    ("start", "first_step", "is_resume"),
    [("start_step=2", 3, True), ("", 3, True), ("", 1, False)],
    ids=["resumes", "awaits its step and resumes", "awaits its step and starts afresh"],
)
def test_the_supervisors_sinks_know_which_run_goes_on_and_its_best(start, first_step, is_resume, monkeypatch):
    install_sinks(monkeypatch)
    with eventbus.track("train", id="a", sinks=[]) as first:
        first.record({"loss": 1}, step=1)
        first.record({"loss": 1, "val/loss": 0.1}, step=2)
    source = f"""
        import os, eventbus
        run = eventbus.track({start})
        input()
        run.record({{"loss": 1, "val/loss": 0.5}}, step={first_step}), run.bus.flush(), os.kill(os.getpid(), 9)
    """
    logs = "remote.log", "local.log"
    with launch(source, "--id", "a", "--sinks", "remote", "local:local.log") as process:
        wait_until(lambda: all(received(path=log) for log in logs))
        process.communicate("\n", timeout=60)

    for log in logs:
        *found, end = (each for each in received(path=log) if each["kind"] != "system_stats")
        assert [each["kind"] for each in found] == ["run_start", "step", "eval_end"]
        assert (end["start_step"], end["first_attempt"] != end["run"]) == (first_step - 1, is_resume)
        assert (end["best"], end["error"]["type"]) == (0.1 if is_resume else 0.5, "SIGKILL")
    statuses = sorted(each["status"] for each in eventbus.read_runs())
    assert (statuses, len(list(RUNS.rglob("*.jsonl")))) == (["failed"] if is_resume else ["failed", "finished"], 2)


@pytest.mark.parametrize(
    "files",
    [
        ("0::/a/b", "a/b/memory.events", "a/memory.max"),
        ("5:memory:/a", "memory/a/memory.oom_control", "memory/a/memory.limit_in_bytes"),
    ],
)
def test_a_kill_for_memory_names_the_limit(monkeypatch, files):
    for path, text in zip(("own", *files[1:]), (files[0], "oom_kill_disable 0\noom_kill 3\n", str(2**31)), strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    monkeypatch.setattr(causes, "_CGROUPS", Path())
    monkeypatch.setattr(causes, "_OWN_CGROUPS", Path("own"))

    assert causes.memory_kills() == 3
    assert "memory at the limit of 2.0 GiB" in causes.cause_of(-9, [], None, "", was_memory_short=True).error["message"]
    assert "memory" not in causes.cause_of(-9, [], None, "").error["message"]
    assert "memory" not in causes.cause_of(1, [], None, "", was_memory_short=True).error["message"]


def test_input_output_and_an_existing_sitecustomize_stay_the_commands(monkeypatch):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MARK = 'theirs'")
    monkeypatch.setenv("PYTHONPATH", "own")
    source = "import sys, sitecustomize; print(input(), sitecustomize.MARK, sys.argv[1:], 'pydantic' in sys.modules)"

    assert run(source, given="typed\n", command=["train.py", "--name", "--"])[:2] == (
        0,
        "typed theirs ['--name', '--'] False\n",
    )
    assert "cpu_percent" in events("system_stats")[-1].metrics


def test_an_interpreter_without_eventbus_runs_as_before():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    result = run("print(1)", "--sinks", "jsonl", command=["bare/bin/python", "train.py"])

    assert (result, events("run_end")[0].status) == ((0, "1\n", ""), "finished")


COUNTS_SIGNALS = """
    import signal, sys, time
    seen = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: seen.append(number))
    print("ready", sys.stdin.isatty(), flush=True)
    while not seen:
        time.sleep(0.01)
    time.sleep(1)
    print("seen", len(seen), flush=True)
"""


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.kill, signal.SIGUSR1)]
)
def test_a_signal_reaches_the_job_once(send, number):
    with launch(COUNTS_SIGNALS, start_new_session=True) as process:
        process.stdout.readline()
        send(process.pid, number)
        assert process.communicate(timeout=60)[0] == "seen 1\n"

    assert (process.returncode, events("run_end")[0].status) == (0, "interrupted")


def test_the_terminal_is_the_jobs_own_and_ctrl_c_comes_once():
    ours, theirs = pty.openpty()
    Path("train.py").write_text(textwrap.dedent(COUNTS_SIGNALS))
    command = ["setsid", "--ctty", "--wait", "env", "--default-signal=INT", *RUN, "train.py"]
    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL),
        open(ours, "r+b", 0) as terminal,
    ):
        assert terminal.readline() == b"ready True\r\n"
        terminal.write(b"\x03")
        assert terminal.readline().endswith(b"seen 1\r\n")
    os.close(theirs)


UNTIL_STOPPED = """
    import os, time, eventbus
    run = eventbus.track()
    while not run.should_stop and not os.path.exists("enough"):
        run.step(loss=1)
        time.sleep(0.01)
    if run.should_stop:
        run.finish()
"""


def test_the_job_survives_its_supervisor():
    with launch(UNTIL_STOPPED) as process:
        wait_until(lambda: events("step"))
        process.kill()
        process.wait()
        steps = len(events("step"))
        wait_until(lambda: len(events("step")) > steps + 50)
        Path("enough").touch()

    assert wait_until(lambda: events("run_end"))[0].status == "unknown"


def test_stop_reaches_a_job_through_the_file_system(capfd):
    with launch(UNTIL_STOPPED, "--id", "mine", "--sinks", "tensorboard") as process:
        wait_until(lambda: events("step"))
        assert (main(["stop", "other"]), main(["stop", "mine"]), process.wait(60)) == (2, 0, 0)

    assert "Asked train (mine) to stop. It stops after" in capfd.readouterr().out
    assert (events("run_end")[0].status, list(RUNS.rglob(".stop-*"))) == ("stopped", [])
    assert len(board_scalars("runs/train")["train/loss"]) == len(events("step"))


@pytest.mark.parametrize("flaw", [None, "another user's", "anybody may write it", "a link"])
def test_only_the_owners_request_counts(flaw, monkeypatch):
    request, heeded = StopRequest(Path("run.jsonl"), "a"), []
    request.ask()
    if flaw == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    elif flaw == "anybody may write it":
        Path(".stop-a").chmod(0o666)
    elif flaw == "a link":
        Path(".stop-a").rename("elsewhere")
        Path(".stop-a").symlink_to("elsewhere")
    request.heed(lambda: heeded.append(1))

    assert bool(heeded) == (flaw is None)


def test_discords_stop_reaction_works_from_outside_the_job(discord_server):
    sink = {"discord": {"token": BOT_TOKEN, "channel": "training", "stop_users": [7], "edit_seconds": 0.2}}
    with launch(UNTIL_STOPPED) as process, ThreadPoolExecutor() as pool:
        watching = pool.submit(watch, [RUNS], sink, 120, forever=False)
        try:
            discord_server.react(wait_until(lambda: next(iter(discord_server.messages), None)), "🛑", 7)
            assert (process.wait(60), watching.result(60)) == (0, 0)
        finally:
            Path("enough").touch()

    assert events("run_end")[0].status == "stopped"


def test_a_job_that_has_not_begun_to_log_is_starting_and_then_is_that_same_attempt():
    source = "input()\nimport eventbus\nwith eventbus.track() as run: run.step(loss=1)"
    with launch(source, command=["train.py", "--lr", "0.1"]) as process:
        (before,) = wait_until(listed)
        assert wait_until(lambda: of_kind(eventbus.read_events(before["file"]), "system_stats"))[0].metrics[
            "memory_gib"
        ]
        process.communicate("\n", timeout=60)

    (after,) = eventbus.read_runs()
    assert (before["status"], before["config/lr"]) == ("starting", 0.1)
    assert (after["status"], after["config/lr"], after["attempts"], column("loss")) == ("finished", 0.1, 1, {1: 1})
    assert (after["id"], after["started"], len(os.listdir(RUNS))) == (before["id"], before["started"], 1)


HUGGING_FACE = """
    import json, os, torch, transformers
    from trainers import Net, examples
    arguments = transformers.TrainingArguments("out", max_steps=4, logging_steps=1, report_to="tensorboard",
        use_cpu=True, per_device_train_batch_size=2, ddp_backend="gloo" if "RANK" in os.environ else None)
    trainer = transformers.Trainer(Net(), arguments, train_dataset=examples())
    trainer.train()
"""
LIGHTNING = """
    import json, pandas, lightning.pytorch as pl
    from lightning_modules import Module
    from trainers import loader
    class Logs(Module):
        def training_step(self, batch, index):
            self.log("loss", loss := super().training_step(batch, index))
            return loss
    loggers = [pl.loggers.CSVLogger("."), pl.loggers.TensorBoardLogger("board")]
    pl.Trainer(max_steps=4, logger=loggers, log_every_n_steps=1, accelerator="cpu").fit(Logs(), loader())
    json.dump(list(pandas.read_csv(f"{loggers[0].log_dir}/metrics.csv").loss), open("theirs.json", "w"))
"""
KERAS = """
    import json, keras, numpy
    model, x = keras.Sequential([keras.layers.Dense(1)]), numpy.ones((4, 1))
    model.compile("sgd", "mse")
    json.dump(model.fit(x, x, epochs=4).history["loss"], open("theirs.json", "w"))
    model.predict(x)
"""


@pytest.mark.parametrize("how", ["huggingface", "torchrun", "lightning", "keras", "trl"])
def test_an_unchanged_script_is_reported_once_with_its_own_numbers(how):
    source, command = {"lightning": LIGHTNING, "keras": KERAS}.get(how, HUGGING_FACE), ["train.py"]
    if how == "torchrun":
        command = [
            Path(sys.executable).with_name("torchrun"),
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={free_port()}",
            "train.py",
        ]
    elif how == "trl":
        Path("data").mkdir()
        Path("data/train.jsonl").write_text('{"text": "the sky is blue"}\n' * 8)
        settings = {**TRL_OPTIONS, "model_name_or_path": saved_model(), "dataset_name": "data", "output_dir": "out"}
        settings |= {"max_steps": 4, "logging_steps": 1, "save_strategy": "steps"}
        Path("sft.yaml").write_text("".join(f"{name}: {json.dumps(value)}\n" for name, value in settings.items()))
        command = [Path(sys.executable).with_name("trl"), "sft", "--config", "sft.yaml"]
    code, output, errors = run(
        source, "--name", "train", command=command, env={**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": "cache"}
    )

    assert (code, "eventbus:" in errors, output.count("train finished at step 4/4")) == (0, False, 1), errors
    if how in ("lightning", "keras"):
        theirs = json.loads(Path("theirs.json").read_text())
    else:
        theirs = [
            each["loss"] for each in json.loads(Path("out/checkpoint-4/trainer_state.json").read_text())["log_history"]
        ]
    assert list(column("loss").values()) == pytest.approx(theirs, rel=1e-4)
    assert kinds(events()).count("run_start") == 1


def test_a_script_that_attaches_or_tracks_by_itself_is_reported_once():
    code, _, errors = run("""
        import eventbus
        from trainers import hf_trainer
        eventbus.attach(trainer := hf_trainer(max_steps=2, report_to="eventbus"), "jsonl", tags=["attached"])
        trainer.train()
        trainer = hf_trainer(max_steps=3)
        with eventbus.track(tags=["tracked"]) as run:
            run.step(loss=trainer.train().training_loss)
    """)

    assert (code, [start.tags for start in events("run_start")], len(events("step"))) == (
        0,
        [("attached",), ("tracked",)],
        3,
    ), errors


def test_a_mistake_is_refused_before_the_command_starts(capfd, monkeypatch):
    monkeypatch.setenv("EVENTBUS_DIR", "runs")  # so that it is put back: `run` sets it for its job
    assert main(["run", "--sinks", "tensorbord", "--", "touch", "started"]) == main(["run"]) == 2
    assert (main(["run", "--", "no-such-command"]), os.listdir()) == (127, [])
    assert "Did you mean 'tensorboard'" in capfd.readouterr().err


@pytest.mark.parametrize("around", ["; echo done", " | cat", "; sleep 1; true"])
@pytest.mark.parametrize(
    ("last_line", "status"),
    [("os.kill(os.getpid(), 9)", "unknown"), ("raise SystemExit(0)", "finished"), ("raise SystemExit(3)", "failed")],
)
def test_a_process_ends_by_its_own_exit_code_and_not_by_its_shells(last_line, status, around):
    source = f"import os, eventbus\nrun = eventbus.track()\nrun.step(loss=1)\n{last_line}\n"
    assert run(source, command=["sh", "-c", f"{sys.executable} train.py{around}"])[0] == 0

    assert [run["status"] for run in eventbus.read_runs()] == [status]


def test_each_script_of_a_shell_has_its_own_end_and_settings():
    source = "import sys, eventbus\neventbus.track().step(loss=1)\nsys.exit(int(sys.argv[2]))"
    assert run(source, command=["sh", "-c", f"for n in 0 2 0 4; do {sys.executable} train.py --code $n; done"])[0] == 4

    found = sorted((each["config/code"], each["status"], each["attempts"]) for each in eventbus.read_runs())
    assert found == [(0, "finished", 1), (0, "finished", 1), (2, "failed", 1), (4, "failed", 1)]


def test_a_requeue_that_dies_before_it_logs_fails_its_run_and_the_next_goes_on():
    source = """
        import os, sys, eventbus
        first = int(os.environ["FIRST"])
        with eventbus.track(config={"lr": 1}) as run:
            for step in range(first, first + 3): run.record({"loss": step}, step)
            sys.exit(first == 1)
    """
    seen = []
    for first in ("1", "no number", "3"):
        run(source, "--id", "a", env={**os.environ, "FIRST": first})
        (row,) = eventbus.read_runs()
        seen.append((row["status"], row["step"], row["config/lr"], (row["error"] or "")[:10]))

    assert seen == [("failed", 3, 1, "SystemExit"), ("failed", 3, 1, "ValueError"), ("finished", 5, 1, "")]


def test_the_flags_give_settings_and_say_what_is_best():
    Path("sweep.yaml").write_text("depth: 3\nwidth: 8")
    source = """
        import eventbus
        with eventbus.track(config={"lr": 0.25}, monitor="val/loss", mode="min") as run:
            for score in (1, 3, 2): run.record({"Reward/val": score, "val_loss": score})
    """
    options = "--config", "sweep.yaml", "--monitor", "Reward/val"
    assert run(source, *options, command=["train.py", "--lr", "quarter", "--batch-size", "4", "a.b=x"])[0] == 0

    (row,) = eventbus.read_runs()
    settings = {name[7:]: value for name, value in row.items() if name.startswith("config/")}
    assert settings == {"lr": 0.25, "batch_size": 4, "a.b": "x", "depth": 3, "width": 8}
    assert (row["best_metric"], row["best"], row["best_step"]) == ("val/Reward", 3, 2)
    assert run("pass", "--config", "missing.yaml")[::2] == (
        2,
        f"eventbus: {Path.cwd()}/missing.yaml: No such file or directory\n",
    )


def test_a_run_with_no_numbers_says_how_to_get_some():
    assert "--read 'iter {step}: loss {loss}'" in run("print(1)")[2]
    assert "no numbers were recorded" in events("message")[0].text


def listed():
    with contextlib.suppress(FileNotFoundError):
        return eventbus.read_runs()


@pytest.mark.parametrize("helper", ["1 / 0", "raise KeyboardInterrupt", "import ctypes; ctypes.string_at(1)"])
@pytest.mark.parametrize(("last_line", "kind"), [("sys.exit(3)", "ExitCode"), ("raise KeyError", "KeyError")])
def test_a_helpers_failure_that_the_script_has_outlived_is_not_the_cause(helper, last_line, kind):
    run(f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {helper!r}])\n{last_line}")

    assert [(end.status, end.error.type) for end in events("run_end")] == [("failed", kind)]


@pytest.mark.parametrize("command", ["mkdir runs", "sleep 1; rm -rf runs $XDG_DATA_HOME"])
def test_a_script_may_make_or_clear_the_default_folder(command):
    assert run("", command=["sh", "-c", f"{command} && exit 3"])[0] == 3

    assert [each["status"] for each in eventbus.read_runs()] == ["failed"]


def test_a_long_error_is_masked_before_it_is_cut():
    Path("error").write_text(f"{'x' * 1970} https://user:q7Zx7Lm4Vb9Rt2Kp8Wd3@example.org")
    subprocess.run([*RUN, sys.executable, "-c", "raise ValueError(open('error').read())"], capture_output=True)

    assert eventbus.read_runs()[0]["error"].endswith("x https://***@example.org")
