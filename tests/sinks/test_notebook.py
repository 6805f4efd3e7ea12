import html
import io
import math
import re
from pathlib import Path

import matplotlib
import nbformat
import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from nbconvert import HTMLExporter
from notebooks import browser_page, command, execute, jupyterlab, notebook, open_in_lab
from PIL import Image
from strategies import any_event
from support import ROOT, state_after, wait_until

import eventbus
from eventbus import events as ev
from eventbus._state.fold import RunFold
from eventbus._view import chart, curves
from eventbus._view.cell import render

TRAINING = """
    import eventbus
    with eventbus.track("<img src=x onerror=alert(1)> $a$") as run:
        for epoch in run.epochs(3):
            for step in run.batches(range(10)):
                run.step(loss=1 / (10 * epoch + step + 1), accuracy=step / 10)
            run.evaluated("val", loss=[0.5, 0.2, 0.3][epoch], runtime=1, **({"f1": 0.9} if epoch else {}))
            run.evaluated("test", loss=7)
        run.sample("in", "a <b>", "a c")
        run.alert("look <here>")
"""


def rows(markup):
    cells = [re.findall("<t[dh] .*?>(.*?)</t[dh]>", row) for row in re.findall("<tr.*?</tr>", markup)]
    return [[html.unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in cells]


def page_after(*events):
    return render(state_after(events), None)["text/html"]


def test_a_saved_notebook_keeps_progress_table_and_chart_without_kernel_or_widgets():
    document, _ = execute(notebook("import sys; sys.modules['ipywidgets'] = None", TRAINING))

    (output,) = document.cells[1].outputs
    markup = output.data["text/html"]
    assert rows(markup) == [
        ["Epoch", "Step", "Mean training loss", "val/loss", "test/loss", "val/f1"],
        ["1", "10", "0.2929", "0.5000", "7", "–"],
        ["2", "20", "0.06688", "0.2000", "7", "0.9000"],
        ["3", "30", "0.03972", "0.3000", "7", "0.9000"],
    ]
    assert rows(re.search('<tr title="best".*?</tr>', markup)[0])[0][0] == "2"
    assert all(part in markup for part in ("finished", "step 30/30 (100%)", "data:image/png", "look &lt;here&gt;"))
    assert not re.search("<(script|style|svg|img src=x|here)", markup)
    assert "finished: step 30/30" in output.data["text/plain"]
    assert "step 30/30 (100%)" in HTMLExporter().from_notebook_node(document)[0]


def test_each_run_keeps_to_its_own_output():
    document, updates = execute(
        notebook(
            "import eventbus; bus = eventbus.Bus(); first = eventbus.track('first', bus=bus)",
            """
            import time
            first.step(loss=1)
            for _ in range(25):
                time.sleep(0.1)
                bus.flush()
            """,
            """
            with eventbus.track('second', bus=bus) as second, second.prediction() as prediction:
                list(prediction.batches(range(6)))
            first.step(loss=2)
            first.finish("stopped")
            """,
        )
    )

    first, second = (document.cells[index].outputs[0].data for index in (0, 2))
    assert [len(cell.outputs) for cell in document.cells] == [1, 0, 1]
    assert first["text/plain"].startswith("first stopped: step 2")
    assert "predicted predict: 6/6 batches" in second["text/html"]
    assert any(cell == 1 and "step 1" in markup for cell, _, markup in updates)


def test_a_flood_of_steps_and_results_gives_few_and_small_updates():
    _, updates = execute(
        notebook("""
            import eventbus
            with eventbus.track(total_steps=100_000) as run:
                for step in range(1, 100_001):
                    run.step(loss=1 / step)
                    if step % 50 == 0:
                        run.evaluated("val", loss=abs(step - 500), accuracy=0.5)
                        run.bus.flush()
        """)
    )

    assert len(updates) <= 4 * (updates[-1][1] - updates[0][1]).total_seconds() + 2
    assert max(len(markup) for _, _, markup in updates) < 200_000
    assert (rows(updates[-1][2])[1][0], rows(updates[-1][2])[-1][0]) == ("500", "100000")


def test_the_example_notebook_runs():
    document, _ = execute(nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4))

    assert "digits finished" in document.cells[-1].outputs[0].data["text/plain"]


def test_in_jupyterlab_the_curve_moves_show_has_the_controls_and_a_reopened_notebook_has_the_results():
    live = """
        import eventbus, os, time
        with eventbus.track("live") as run:
            while not os.path.exists("go"):
                run.step(loss=time.time() % 7, accuracy=0.5)
                time.sleep(0.01)
    """
    nbformat.write(notebook(live), "live.ipynb")
    nbformat.write(notebook("import eventbus; eventbus.show(controls=True)"), "show.ipynb")
    nbformat.write(execute(notebook(TRAINING))[0], "saved.ipynb")
    with jupyterlab() as address, browser_page() as page:

        def wait_for_another_chart():
            before = page.get_attribute(".eventbus:visible img", "src")
            page.wait_for_function("before => ![...document.images].some(each => each.src === before)", arg=before)

        open_in_lab(page, address, "live.ipynb")
        command(page, "notebook:run-all-cells")
        for _ in range(3):
            wait_for_another_chart()
        assert "running" in page.inner_text(".eventbus")
        Path("go").touch()
        page.locator(".eventbus", has_text="finished").wait_for()
        command(page, "docmanager:save")
        wait_until(lambda: "finished" in Path("live.ipynb").read_text())
        assert "widget" not in Path("live.ipynb").read_text()

        open_in_lab(page, address, "show.ipynb")
        command(page, "notebook:run-all-cells")
        page.locator(".eventbus:visible", has_text="finished").wait_for()
        before = page.get_attribute(".eventbus:visible img", "src")
        page.get_by_label("Metric").select_option(label="accuracy")
        wait_until(lambda: page.get_attribute(".eventbus:visible img", "src") != before)

        open_in_lab(page, address, "saved.ipynb")
        output = page.locator(".jp-OutputArea-output:not(.jp-mod-trusted):visible", has_text="finished")
        assert "<img src=x onerror=alert(1)> $a$" in output.inner_text()
        assert output.locator("img").evaluate("image => image.naturalWidth") > 500
        assert output.locator(".eventbus > div:nth-child(2) > div").bounding_box()["width"] == 640
        assert "rgba(22, 163, 74" in output.locator("tbody tr").nth(1).evaluate("row => row.style.backgroundColor")


def test_show_follows_a_run_that_is_going_and_the_controls_can_come_with_the_run():
    document, _ = execute(
        notebook(
            """
            import eventbus, threading
            run = eventbus.track("job", sinks={"notebook": {"controls": True}})
            run.step(loss=2); run.step(loss=1); run.bus.flush();
            """,
            "eventbus.show('runs', controls=True)",
            "run.finish('stopped'); [each.join() for each in threading.enumerate() if each.name == 'eventbus-show'];",
        )
    )

    for cell in document.cells[:2]:
        shown, controls = cell.outputs
        assert shown.data["text/plain"].startswith("job stopped: step 2")
        assert "application/vnd.jupyter.widget-view+json" in controls.data


def test_show_has_what_the_live_cell_had_and_no_widget_and_a_cell_run_again_ends_its_run():
    broken_off = """
        import eventbus
        run = eventbus.track("job")
        for step in range(3):
            run.step(loss=step, accuracy=step)
        run.sample("a question", "an answer")
        run.message("a remark")
        run.bus.flush()
        raise KeyboardInterrupt
    """
    report = "[row['status'] for row in sorted(eventbus.read_runs(), key=lambda row: row['started'])]"
    document = notebook(broken_off, report, broken_off, report, "run.finish(); eventbus.show()")
    document, updates = execute(document, allow_errors=True)

    assert [document.cells[at].outputs[-1].data["text/plain"] for at in (1, 3)] == [
        "['running']",
        "['interrupted', 'running']",
    ]
    assert any(" · updated 20" in html for _, _, html in updates)
    (shown,) = (each for each in document.cells[4].outputs if each.output_type == "display_data")
    for part in ("an answer", "a remark", "started 20", "More charts", "last active of 2 runs"):
        assert part in shown.data["text/html"]
    assert list(shown.data) == ["text/html", "text/plain"]


def test_show_draws_a_branch_from_its_parents_curves_and_the_parent_stays_whole():
    for name, start, losses in (("trunk", 0, [9, 8, 1]), ("trunk", 2, [7, 6]), ("branch", 3, [5, 4, 3])):
        with eventbus.track(name, id="a", start_step=start, sinks=[]) as run:
            for loss in losses:
                run.step(loss=loss)
    document, _ = execute(notebook("import eventbus; eventbus.show('branch')", "eventbus.show('trunk')"))

    branch, trunk = (
        [float(loss) for _, loss in rows(each.outputs[0].data["text/html"])[1:]] for each in document.cells
    )
    assert (branch, trunk) == ([9, 8, 7, 5, 4, 3], [9, 8, 7, 6])


def test_the_curve_is_redrawn_often_at_first_and_says_how_old_it_is_later():
    live, fold, drawn_at = chart.LiveChart((2, 1)), RunFold(ev.RunStart(time=0)), []
    for second in [*range(1, 80), *range(3000, 3020)]:
        fold.apply(ev.Step(step=second, time=second, metrics={"loss": second}))
        png = live.png(state := fold.snapshot())
        drawn_at += [second] * (live.drawn_from is state)

    assert drawn_at == [1, 2, 6, 18, 48, 78, 3000]
    assert "from step 3000, 19.0s ago" in render(state, png, live.drawn_from)["text/html"]


def test_outside_a_kernel_it_warns_once(warned):
    eventbus.track(sinks="notebook").finish()

    assert ["not a notebook's kernel" in warning for warning in warned()] == [True]


def test_with_no_evaluation_the_table_has_the_training_loss_at_intervals():
    markup = page_after(*(ev.Step(step=step, metrics={"loss": step}) for step in range(1, 101)))

    assert rows(markup)[:3] == [["Step", "Mean loss"], ["10", "5.500"], ["20", "15.50"]]


def test_an_evaluation_alone_has_a_passing_bar():
    markup = page_after(ev.RunStart(task="evaluate"), ev.EvalStep(split="test", batches=1, total_batches=4))

    assert ("evaluating test 1/4" in markup, "width:25.0%" in markup, "step 0" in markup) == (True, True, False)


def test_the_chart_keeps_a_spike_marks_nan_and_ignores_the_users_settings():
    def drawn(odd):
        state = state_after([ev.Step(step=n, metrics={"損失 $": odd if n == 5000 else n % 2}) for n in range(20_000)])
        with matplotlib.rc_context({"text.usetex": True}):
            return np.asarray(
                Image.open(io.BytesIO(chart.draw(curves.leading_charts(state), (4, 2)))).convert("RGBA")
            ).astype(int)

    def share_of_blue(image):
        return (image[50:120, :, 2] > 200)[image[50:120, :, 3] > 0].sum()

    def has_red(image):
        return ((image[..., 0] > 200) & (image[..., 2] < 100) & (image[..., 3] > 0)).any()

    assert 0 < share_of_blue(drawn(50)) < share_of_blue(drawn(0)) / 20
    assert (has_red(drawn(math.nan)), has_red(drawn(0))) == (True, False)


@seed(3)
@settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(any_event(), min_size=1, max_size=20))
def test_any_events_give_a_page_with_only_our_tags(events):
    state = state_after(events)
    markup = render(state, chart.LiveChart((3, 2)).png(state), state)["text/html"]

    ours = {"div", "span", "b", "br", "img", "table", "thead", "tbody", "tr", "th", "td", "details", "summary", "pre"}
    assert set(re.findall(r"</?([^\s>]*)", markup)) <= ours


@pytest.mark.parametrize(
    ("fault", "status"), [("1 / 0", "failed"), ("os.kill(os.getpid(), 2); time.sleep(30)", "interrupted")]
)
def test_a_cell_that_raises_says_so_and_an_idle_kernel_is_no_stall(fault, status):
    document = notebook(
        "import os, time, eventbus; run = eventbus.track(sinks='jsonl:run.jsonl', alerts={'stall': {'seconds': 0.3}})",
        "a_typo_that_has_nothing_to_do_with_the_run",
        f"for _ in range(9): run.step(loss=1)\n{fault}",
        "time.sleep(1.5); run.finish()",
    )
    shown = execute(document, allow_errors=True)[0].cells[2].outputs

    events = list(eventbus.read_events("run.jsonl"))
    assert [(event.rule, event.step) for event in events if event.kind == "alert"] == [("cell", 9)]
    assert (events[-1].status, events[-1].error.type) == (status, shown[-1].ename)
