"""The page in a real browser: saved by `report`, and live under `serve`."""

import contextlib
import http.client
import math
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from notebooks import browser_page
from recorded import Job
from support import FORMAT_1, script

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main
from eventbus._page import saved

NASTY = "<img src=x onerror=alert(1)></script><b>%{x}"


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page.context.browser


@pytest.fixture
def open_page(browser):
    """Gives a page, and fails the test if that has had an error or has asked any other place for anything."""
    contexts, faults = [], []

    def open_page(address=None, **options):
        address = address or Path("report.html").absolute().as_uri()
        contexts.append(browser.new_context(**{"viewport": {"width": 1400, "height": 2400}, **options}))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        own = (address.partition("?")[0], "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def plot(page, title):
    return page.get_by_role("img", name=f"Chart of {title}", exact=True)


def traces(page, title, kind="line", until=lambda found: found):
    """By name, once the chart has them. The page's policy forbids the script that `wait_for_function` would run."""
    chart, deadline = plot(page, title), time.monotonic() + 60
    chart.scroll_into_view_if_needed()
    while True:
        drawn = chart.evaluate("plot => plot.data ?? []")
        if until(found := {each.get("name"): each for each in drawn if each.get("meta") == kind}):
            return found
        assert time.monotonic() < deadline, found
        page.wait_for_timeout(20)


def table(page):
    return [row.split("\t")[1:] for row in page.locator("#run-table tr").all_inner_texts()]


@pytest.fixture
def sweep():
    for rate in (1, 2):
        for number in (1, 2):
            job = Job(f"lr{rate}-seed{number}", config={"lr": rate, "seed": number})
            for epoch in (1, 2):
                job.add(ev.EpochStart, epoch=epoch)
                job.steps([{"loss": rate * number / (job.step + n), "tokens": 100 * (job.step + n)} for n in (1, 2)], 3)
                job.result(loss=rate + number / 10 + 1 / epoch).add(ev.EpochEnd, epoch=epoch)
            job.end()
    assert main(["report"]) == 0


def test_the_table_marks_the_winner_and_its_rows_choose_the_curves(sweep, open_page):
    page = open_page()

    heading, first, *_ = table(page)
    assert (heading[:6], first[:6]) == (
        ["run", "status", "step", "best val/loss", "lr", "seed"],
        ["lr1-seed1 ★ best", "finished", "4", "1.600", "1", "1"],
    )
    assert re.match(r"Made \d{4}-\d\d-\d\d \d\d:\d\d", page.inner_text("#made"))
    assert page.locator("#charts figcaption").all_inner_texts() == ["val/loss", "loss", "tokens"]
    assert traces(page, "loss")["lr2-seed2"]["y"] == [4, 2, 4 / 3, 1]

    page.get_by_role("button", name="Choose none").click()
    page.fill("#run-filter", "lr=2")
    page.get_by_role("button", name="Choose all").click()
    page.get_by_label("Show lr2-seed2").uncheck()
    assert traces(page, "loss", until=lambda found: list(found) == ["lr2-seed1"])
    page.fill("#run-filter", "")
    for _ in range(2):
        page.locator("th button", has_text="seed").click()
    assert [row[5] for row in table(page)[1:]] == ["2", "2", "1", "1"]


def test_axes_smoothing_search_hover_zoom_and_groups(sweep, open_page):
    page = open_page()

    def line_is(**expected):
        return traces(page, "loss", until=lambda found: expected.items() <= found.get("lr1-seed1", {}).items())

    for axis, places in {"epoch": [0.5, 1, 1.5, 2], "time": [3, 6, 9, 12], "tokens": [100, 200, 300, 400]}.items():
        page.select_option("#x-axis", label=axis)
        assert line_is(x=places)
    page.locator("#smoothing").fill("0.5")
    assert traces(page, "loss", until=lambda found: found["lr1-seed1"]["y"][1] == pytest.approx(2 / 3))
    page.locator("#smoothing").fill("0")
    page.check("#log-scale")
    page.fill("#metric-search", "VAL")
    plot(page, "loss").wait_for(state="detached")
    chart = plot(page, "val/loss")
    assert chart.evaluate("plot => plot.layout.yaxis.type") == "log"

    point = chart.locator(".point").last.bounding_box()
    page.mouse.move(point["x"] + 2, point["y"] + 2)
    assert chart.locator(".hovertext").text_content() == "lr1-seed11.6tokens 400"
    page.mouse.down()
    page.mouse.move(point["x"] - 150, point["y"] - 80, steps=4)
    page.mouse.up()
    page.get_by_label("Show lr2-seed2").uncheck()
    traces(page, "val/loss", until=lambda found: len(found) == 3)
    assert chart.evaluate("plot => plot.layout.xaxis.range[0]") > 250

    page.get_by_label("Show lr2-seed2").check()
    page.select_option("#grouping", "seeds")
    means = traces(page, "val/loss", until=lambda found: len(found) == 2)["lr1 lr=1"]
    assert means["y"] == pytest.approx([2.15, 1.65])
    assert means["customdata"][0] == pytest.approx([0.005**0.5, 2])
    assert table(page)[1][:3] == ["lr1", "2 finished", "1.650 ± 0.071 (n=2)"]


def test_thinning_keeps_each_runs_spike_and_nan_and_a_diverged_run_flattens_no_other(open_page):
    noise = np.random.default_rng(0).normal(1, 0.02, 20_000)
    for name, odd in {"calm": 1, "spiky": 9, "broken": math.nan, "diverged": 1e30}.items():
        Job(name).steps([*noise[:12_345], odd, *noise[12_345:]]).end()
    assert main(["report"]) == 0
    page = open_page()

    lines, spikes, crosses = (traces(page, "loss", kind) for kind in ("line", "spikes", "nonfinite"))
    assert (len(lines["calm"]["x"]) <= 1000, sorted(spikes), list(crosses)) == (True, ["diverged", "spiky"], ["broken"])
    assert (spikes["spiky"]["customdata"], crosses["broken"]["text"]) == ([9], ["NaN"])
    for name, marks in (("spiky", spikes), ("broken", crosses)):
        assert 0 <= marks[name]["x"][0] - 12_346 < 32
        assert marks[name]["marker"]["color"] == lines[name]["line"]["color"]
    assert plot(page, "loss").evaluate("plot => plot.layout.yaxis.range[1]") < 2


def test_a_runs_details_have_its_error_and_all_it_logged_and_text_stays_text(open_page):
    with eventbus.track(NASTY, sinks="jsonl:runs/", config={NASTY: NASTY}, tags=[NASTY], system=False) as run:
        for step in range(1, 4):
            run.step({NASTY: step, **{f"layers/grad_norm/block.{n}": n + step for n in range(2000)}})
            run.histogram(NASTY, np.arange(100.0))
            run.bus.emit(ev.SystemStats(run=run.id, time=time.time() + 10 * step, metrics={"cpu_percent": step}))
        run.image(NASTY, np.eye(4))
        run.matrix("m", np.eye(4))
        run.sample(NASTY, "a dog", "a cat")
        run.alert(NASTY, rule=NASTY)
        run.message(f"the data ran out {NASTY}", "error")
        run.finish("failed")
    assert main(["report", "runs", str(FORMAT_1)]) == 0
    page = open_page()

    about = page.locator("#about")
    about.get_by_text("Attempts (2)").wait_for()
    for shown in ("0 to 5, failed", "3 to 6, finished", "val/accuracy 0.5000 at step 6", "became NaN"):
        assert shown in about.inner_text()
    page.locator("#run-table td button", has_text="<img").click()
    about.get_by_text("The last error that it logged").wait_for()
    for shown in (f"the data ran out {NASTY}", "dog[cat]", "Configuration", "Origin"):
        assert shown in about.inner_text()
    assert about.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)") == [4, 256]
    for title, shape in {"layers/grad_norm/*": ".hm image", "cpu_percent": ".js-line"}.items():
        plot(page, title).scroll_into_view_if_needed()
        plot(page, title).locator(shape).wait_for(state="attached")
    assert plot(page, "layers/grad_norm/*").evaluate("plot => plot.data[0].z.length") == 2000
    assert page.locator("#histograms figcaption").inner_text().startswith(f"{NASTY} at step 3")
    assert page.locator("#charts figure").count() < 12

    page.fill("#metric-search", "block.1999")
    (line,) = traces(page, "layers/grad_norm/block.1999").values()
    assert line["y"] == [2000, 2001, 2002]
    chart = plot(page, "layers/grad_norm/block.1999")
    chart.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 0}])")
    assert chart.locator(".hovertext").text_content().startswith("<img src=x onerror")


def test_twenty_runs_on_a_dark_phone_and_by_keyboard(open_page):
    for number in range(20):
        Job(f"{'an-experiment-with-a-long-name-' * 2}{number}-final").steps([number + 9, number]).end()
    assert main(["report"]) == 0
    page = open_page(viewport={"width": 375, "height": 700}, color_scheme="dark", has_touch=True, is_mobile=True)

    lines = traces(page, "loss")
    assert len(lines) == len({(each["line"]["color"], each["line"]["dash"]) for each in lines.values()}) == 20
    assert table(page)[0][3] == "last loss"
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 26)"

    page.focus("#run-filter")
    while page.evaluate("document.activeElement.type") != "checkbox":
        page.keyboard.press("Tab")
    page.keyboard.press("Space")
    assert page.evaluate("document.activeElement.type") == "checkbox"
    traces(page, "loss", until=lambda found: len(found) == 19)
    plot(page, "loss").press("+")
    assert plot(page, "loss").evaluate("plot => plot.layout.xaxis.range[0]") > 1


def test_a_page_with_no_room_for_everything_says_what_it_leaves_out(open_page, monkeypatch):
    monkeypatch.setattr(saved, "_CURVE_BYTES", 9000)
    monkeypatch.setattr(saved, "_OTHER_BYTES", 0)
    Job("job").steps([dict.fromkeys(["loss", *"abcdefghi"], step) for step in range(2000)]).end()
    assert main(["report"]) == 0
    page = open_page()

    assert 25 < len(traces(page, "loss")["job"]["x"]) <= 50
    page.get_by_text("Some metrics are left out").wait_for()
    page.get_by_text("Some of this run is left out").wait_for()


@contextlib.contextmanager
def served():
    Path("runs").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "eventbus", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), server
        finally:
            server.kill()


def test_the_live_page_follows_a_job_that_starts_dies_and_resumes(open_page):
    command = script("""
        import sys, eventbus
        with eventbus.track("job", id="a", sinks="jsonl:runs/", start_step=int(sys.argv[1])) as run:
            for line in sys.stdin:
                run.step(loss=float(line))
    """)

    def start(step):
        return subprocess.Popen([*command, str(step)], stdin=subprocess.PIPE, bufsize=0)

    def curve_is(values):
        return traces(page, "loss", until=lambda found: found.get("job", {}).get("y") == values)

    with served() as (address, server):
        page = open_page(address)
        assert page.inner_text("#run-count") == "There are no runs yet."
        with start(0) as job:
            job.stdin.write(b"5\n4\n")
            assert curve_is([5, 4])
            page.get_by_label("Show job").focus()
            job.stdin.write(b"3\n")
            assert curve_is([5, 4, 3])
            assert (table(page)[1][1], page.evaluate("document.activeElement.type")) == ("running", "checkbox")
            job.kill()
        page.locator("#about", has_text="it was killed").wait_for()
        assert table(page)[1][1] == "dead"
        with start(2) as job:
            job.stdin.write(b"2\n1\n")
        assert curve_is([5, 4, 2, 1])
        page.locator("#run-table", has_text="finished").wait_for()
        assert len(table(page)) == 2

        server.kill()
        page.get_by_text("Not live").wait_for()


def test_the_server_needs_its_token_and_its_host_and_serves_nothing_but_runs():
    Job("private").steps([1]).end()
    Path("runs/notes.txt").write_text("private")
    with served() as (address, server):
        link = urlsplit(address)

        def answer(path, method="GET", **headers):
            connection = http.client.HTTPConnection(link.netloc)
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response.status, b"private" in response.read()

        assert answer(f"/overview?{link.query}") == answer(f"/?{link.query}", Host="localhost:1") == (200, True)
        for path in ("/", "/overview", "/overview?token=wrong", "/curves/a?token=%C3%A9"):
            assert answer(path) == (403, False)
        assert answer(f"/overview?{link.query}", Host="other.example") == (400, False)
        assert answer(f"/overview?{link.query}", "POST") == (405, False)
        for path in ("/runs/notes.txt", "/notes.txt", "/curves/..%2Fnotes.txt", "/static/main.js"):
            assert answer(f"{path}?{link.query}") == (404, False)
        listening = [
            each.laddr.ip for each in psutil.net_connections() if (each.pid, each.status) == (server.pid, "LISTEN")
        ]
        assert listening == ["127.0.0.1"]
