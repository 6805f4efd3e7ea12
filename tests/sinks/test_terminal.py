import re
import subprocess
from pathlib import Path

import pytest
from support import run_in_terminal, screen_after, script

import eventbus

TRAINING = """
import logging, eventbus
from tqdm import tqdm
now = [1_800_000_000.0]
with eventbus.Bus(strict=True, clock=lambda: now[0]) as bus, eventbus.track("naïve", bus=bus) as run:
    for epoch in run.epochs(3):
        for n in run.batches(range(20)):
            now[0] += 0.5
            run.step(loss=1 / (1 + 20 * epoch + n), accuracy=0.5, learning_rate=3e-4, grad_norm=12.5)
            bus.flush()
        with run.evaluation() as val:
            for n in val.batches(range(3)):
                val.add(loss=[0.5, 0.25, 0.375][epoch], accuracy=0.75)
                bus.flush()
                if n == epoch == 1:
                    run.message("the middle of an evaluation", "warning")
                    bus.flush()
                    tqdm.write("the user's own line")
        bus.flush()
"""


def test_an_hour_in_a_log_is_one_plain_line_an_interval(clock, capfd):
    with eventbus.Bus(strict=True, clock=clock) as bus, eventbus.track(bus=bus, total_steps=100_000) as run:
        for step in range(1, 100_001):
            clock.advance(0.036)
            run.step(loss=1 / step)
        bus.flush()
        log = capfd.readouterr().out

    progress = re.findall(r"^\d{4}-\d\d-\d\d [\d:]{8}  step (\d+)/100000 .*27.8 steps/s  ETA .*loss=", log, re.M)
    assert len(progress) in (119, 120)  # the last step is within rounding of a boundary
    assert all(abs(int(step) - 2500 / 3 * n) < 2 for n, step in enumerate(progress, 1))
    assert not re.search("[\r\x1b]", log)
    assert len(log) < 100_000


def test_lines_stay_whole_above_the_bars_and_leave_no_debris():
    written = run_in_terminal(script(TRAINING), env={"TZ": "UTC"})

    screen = screen_after(written)
    assert screen[0].startswith("naïve started 2027-01-15 08:00:00 on ")
    assert screen[1:13] == [
        "epoch    step  split            loss   accuracy     time",
        "  1/3      20  val            0.5000     0.7500    0.00s  * best",
        "  1/3      20  train mean     0.1799     0.5000    10.0s",
        "08:00:20 warning the middle of an evaluation",
        "the user's own line",
        "  2/3      40  val            0.2500     0.7500    0.00s  * best",
        "  2/3      40  train mean    0.03404     0.5000    10.0s",
        "  3/3      60  val            0.3750     0.7500    0.00s",
        "  3/3      60  train mean    0.02007     0.5000    10.0s",
        "naïve finished at step 60/60 after 30.0s (2.0 steps/s)",
        "  val/loss 0.5000 █▁▅ 0.3750",
        "  loss     1 █▄▂▂▂▂▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁▁ 0.01667",
    ]
    assert not re.search("evaluating|Epoch", "".join(screen))
    assert re.search(r"evaluating val +33%", written)
    assert re.search(r"Epoch 2/3 \(10/20\) +50%.*00:15.*2.0it/s.* loss=0.03333.* val/loss=0.5000", written)
    assert "\x1b[1;32m" in written


def test_prints_and_log_lines_go_above_the_bar_whole_and_in_order_with_our_rows():
    written = run_in_terminal(
        script("""
            import builtins, logging, sys, eventbus
            from eventbus._bus import channel
            channel._SECONDS_FOR_DISPLAYS = 60  # however busy this machine is
            logging.basicConfig(format="%(message)s")
            before = [dict(vars(each)) for each in (sys.stdout, sys.stderr)], builtins.input, sys.stdout
            with eventbus.track("job", sinks=["terminal", {"tqdm": {"refresh_seconds": 0}}], total_steps=40) as run:
                for step in range(1, 41):
                    run.step(loss=1 / step)
                    run.bus.flush()
                    if step % 10 == 0:
                        print("step", step, end=" ")
                        print("done")
                        run.evaluated("val", loss=step)
                        logging.warning("after the row")
            assert before == ([vars(each) for each in (sys.stdout, sys.stderr)], builtins.input, sys.stdout)
        """)
    )

    lines = [" ".join(line.split()[:3]) for line in screen_after(written)[1:] if "split" not in line]
    expected = [each for n in (10, 20, 30, 40) for each in (f"step {n} done", f"{n} val {n}", "after the row")]
    assert lines[:13] == [*expected, "job finished at"]
    assert re.search(r"after the row\r\n\rjob +\d+%", written)


def test_a_half_line_and_a_debuggers_prompt_are_not_drawn_over():
    command = script("""
        import eventbus
        def redraw():
            run.step(loss=1)
            return run.bus.flush()
        with eventbus.track("job", sinks="tqdm", total_steps=9) as run:
            redraw()
            print("half", end="")
            redraw()
            print(" a line")
            breakpoint()
            print("after")
    """)
    written = run_in_terminal(command, typed=[("(Pdb) ", "p redraw()\n"), ("(Pdb) ", "c\n")])

    screen = screen_after(written)
    assert [screen[0], *screen[-5:-1]] == ["half a line", "(Pdb) p redraw()", "True", "(Pdb) c", "after"]


@pytest.mark.parametrize(
    ("env", "forbidden"),
    [
        ({"TERM": "dumb"}, "\x1b|\r(?!\n)"),
        ({"NO_COLOR": "1"}, r"\x1b\[[\d;]*m"),
        ({"PYTHONIOENCODING": "ascii"}, "[^\0-\x7f]"),
    ],
)
def test_limited_terminals(env, forbidden):
    written = run_in_terminal(script(TRAINING), env=env)

    assert "finished" in written
    assert not re.search(forbidden, written)


def test_a_closed_pipe_changes_nothing():
    command = script("input()\n" + TRAINING.replace("tqdm.write", "str"))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        process.stdin.write(b"\n")
        process.stdin.close()
        errors = process.stderr.read()

    assert (process.returncode, errors) == (0, b"")


def test_users_text_stays_text(capsys):
    name = "{x} [red]a\nb\x1b[2J"
    bus = eventbus.Bus(["terminal", {"tqdm": {"live": True}}], strict=True)
    with bus, eventbus.track(name, bus=bus, config={name: name}) as run:
        run.step({name: 1})
        run.evaluated(name, {name: 1})
        run.alert(name, rule=name)
        run.sample(name, name, name)
        bus.flush()  # or the bar may never be drawn

    out, err = capsys.readouterr()
    for text in (out, err):
        assert r"{x} [red]a\nb\x1b[2J" in text
        assert "\x1b[2J" not in text
    assert not re.search("^b", out, re.M)


def test_a_log_file_gets_the_traceback_and_only_messages_at_its_level():
    def crash():
        with eventbus.track("job", sinks="terminal:train.log") as run:
            run.message("noise", "debug")
            raise ValueError("bad batch")

    with pytest.raises(ValueError, match="bad batch"):
        crash()

    log = Path("train.log").read_text()
    assert "job failed at step 0" in log
    assert 'raise ValueError("bad batch")' in log
    assert "noise" not in log


def test_metrics_with_no_room_in_the_table_go_below_their_row(capsys):
    with eventbus.track(sinks="terminal") as run:
        run.evaluated("val", {f"class_{n}_recall": n for n in range(30)})

    assert "class_29_recall=29" in capsys.readouterr().out


def test_the_bar_takes_a_format_and_short_names_and_is_plain_in_a_log(capsys):
    options = {"format": "{name}: {step} {metrics}", "short_names": {"reconstruction": "rec"}}
    with eventbus.track("vae", sinks={"tqdm": options}, total_steps=4) as run:
        run.step(reconstruction_loss=2, top5_accuracy=1)

    assert capsys.readouterr().err == "vae: 1/4 rec_loss=2 top5_acc=1\n"


def test_the_summary_names_a_monitor_that_was_never_logged(capfd):
    with eventbus.track(monitor="val/acc", mode="max") as run:
        run.evaluated("val", accuracy=0.5)

    assert "unknown, as val/acc was never logged" in capfd.readouterr().out


def test_a_samples_words_are_aligned_and_coloured():
    written = run_in_terminal(
        script("""
            import eventbus
            with eventbus.track() as run:
                run.sample("in", "the sat on a mat too", "the cat sat on the mat")
        """)
    )

    assert "  output   the [cat] sat on a[the] mat too[]" in screen_after(written)
    assert "\x1b[32msat\x1b[0m" in written
    assert "\x1b[31ma\x1b[0m" in written


def test_the_summary_lists_alerts_and_says_what_best_covers(capfd, warned):
    with eventbus.track(start_step=100, monitor="val/accuracy") as run:
        run.step(loss=float("nan"))
        run.evaluated("val", accuracy=0.5)

    summary = capfd.readouterr().out
    assert "val/accuracy 0.5000 at step 101 (since the resume at 100)" in summary
    assert "alerts   nonfinite at step 101" in summary
    assert warned() == []
