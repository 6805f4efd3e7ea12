"""The page in a real browser: saved by `report`, and live under `serve`."""

import http.client
import math
import re
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from pages import drag, drawn, plot, point_at, series, served, table
from recorded import Job
from support import FORMAT_1, script

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main
from eventbus._page import saved

NASTY = "<img src=x onerror=alert(1)></script><b>$$x$$"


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
    assert series(page, "loss")["lr2-seed2"]["y"] == [4, 2, 4 / 3, 1]

    page.get_by_role("button", name="Choose none").click()
    page.fill("#run-filter", "lr=2")
    page.get_by_role("button", name="Choose all").click()
    page.get_by_label("Show lr2-seed2").uncheck()
    assert series(page, "loss", until=lambda found: list(found) == ["lr2-seed1"])
    page.fill("#run-filter", "")
    for _ in range(2):
        page.locator("th button", has_text="seed").click()
    assert [row[5] for row in table(page)[1:]] == ["2", "2", "1", "1"]


def test_axes_search_hover_zoom_and_groups(sweep, open_page):
    page = open_page()

    def line_is(**expected):
        return series(page, "loss", until=lambda found: expected.items() <= found.get("lr1-seed1", {}).items())

    for axis, places in {"epoch": [0.5, 1, 1.5, 2], "time": [3, 6, 9, 12], "tokens": [100, 200, 300, 400]}.items():
        page.select_option("#x-axis", label=axis)
        assert line_is(x=places)
    page.check("#log-scale")
    page.fill("#metric-search", "VAL")
    plot(page, "loss").wait_for(state="detached")
    best = drawn(page, "val/loss", lambda chart: chart["isLog"])["series"][-1]
    assert point_at(page, "val/loss", 400, 1.6) == (best["colour"], ["lr1-seed1", "1.6", "tokens 400"])

    box = plot(page, "val/loss").bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 100, steps=4)
    page.mouse.up()
    page.get_by_label("Show lr2-seed2").uncheck()
    assert drawn(page, "val/loss", lambda chart: len(chart["series"]) == 3)["x"][0] > 250
    page.fill("#metric-search", "tokens")
    plot(page, "val/loss").wait_for(state="detached")
    page.fill("#metric-search", "VAL")
    assert drawn(page, "val/loss")["x"][0] > 250
    plot(page, "val/loss").dblclick()
    assert drawn(page, "val/loss", lambda chart: chart["x"][0] < 200)

    page.get_by_label("Show lr2-seed2").check()
    page.select_option("#grouping", "seeds")
    means = series(page, "val/loss", until=lambda found: len(found) == 2)["lr1 lr=1"]
    assert means["y"] == pytest.approx([2.15, 1.65])
    assert point_at(page, "val/loss", 200, 2.15)[1][1] == "mean 2.15 ± 0.071 of 2 runs"
    assert table(page)[1][:3] == ["lr1", "2 finished", "1.650 ± 0.071 (n=2)"]


def test_thinning_keeps_each_runs_spike_and_nan_and_a_diverged_run_flattens_no_other(open_page):
    noise = np.random.default_rng(0).normal(1, 0.02, 20_000)
    odd = {"calm": (1, 0), "spiky": (9, 12_345), "broken": (math.nan, 5000), "diverged": (1e30, 17_000)}
    for name, (value, at) in odd.items():
        Job(name).steps([*noise[:at], value, *noise[at:]]).end()
    assert main(["report"]) == 0
    page = open_page()

    lines, spikes, crosses = (series(page, "loss", kind) for kind in ("line", "spikes", "nonfinite"))
    assert (len(lines["calm"]["x"]) <= 1000, sorted(spikes), list(crosses)) == (True, ["diverged", "spiky"], ["broken"])
    for marks, words in (
        (spikes["spiky"], "spike to 9"),
        (spikes["diverged"], "spike to 1e+30"),
        (crosses["broken"], "NaN"),
    ):
        name, (x,), (y,) = marks["name"], marks["x"], marks["y"]
        assert x == odd[name][1] + 1
        assert point_at(page, "loss", x, y) == (lines[name]["colour"], [name, words, f"step {x:,}"])
    assert drawn(page, "loss")["y"][1] < 2


def test_a_runs_details_have_its_error_and_all_it_logged_and_text_stays_text(open_page):
    with eventbus.track(NASTY, sinks="jsonl:runs/", config={NASTY: NASTY}, tags=[NASTY], system=False) as run:
        for step in range(1, 4):
            norms = {f"layers/grad_norm/block.{n}": 1e6 if n == 777 else n + step for n in range(2000)}
            run.step({NASTY: step, **norms})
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
    for shown in (f"the data ran out {NASTY}", "Configuration", "Origin"):
        assert shown in about.inner_text()
    page.locator(".gallery", has_text="dog[cat]").wait_for()
    assert page.locator(".gallery img").evaluate_all("all => all.map(each => each.naturalWidth)") == [4, 280]
    assert series(page, "cpu_percent")[None]["y"] == [1, 2, 3]
    # One layer among 2,000 has far less than a pixel, and must still stand out.
    drawn(page, "layers/grad_norm/*")
    assert point_at(page, "layers/grad_norm/*", 2, 774) == (
        "#fde724",
        ["layers/grad_norm/block.777", "1,000,000", "step 2"],
    )
    assert page.locator(".gallery.histogram").inner_text().split("\n")[:2] == [NASTY, "step 3"]
    assert page.locator("#charts figure").count() < 12

    page.fill("#metric-search", "block.1999")
    (line,) = series(page, "layers/grad_norm/block.1999").values()
    assert line["y"] == [2000, 2001, 2002]
    page.select_option("#x-axis", label=NASTY)
    drawn(page, "layers/grad_norm/block.1999", lambda chart: chart["xTitle"] == NASTY)
    name, *rest = point_at(page, "layers/grad_norm/block.1999", 1, 2000)[1]
    assert (name[:18], rest) == (NASTY[:18], ["2,000", f"{NASTY} 1"])


def test_twenty_runs_on_a_dark_phone_and_by_keyboard(open_page):
    for number in range(20):
        Job(f"{'an-experiment-with-a-long-name-' * 2}{number}-final").steps([number + 9, number]).end()
    assert main(["report"]) == 0
    page = open_page(viewport={"width": 375, "height": 700}, color_scheme="dark", has_touch=True, is_mobile=True)

    lines = series(page, "loss")
    assert len(lines) == len({(each["colour"], *each["dash"]) for each in lines.values()}) == 20
    assert table(page)[0][2] == "last loss"
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 21, 26)"

    page.focus("#run-filter")
    while page.evaluate("document.activeElement.type") != "checkbox":
        page.keyboard.press("Tab")
    page.keyboard.press("Space")
    assert page.evaluate("document.activeElement.type") == "checkbox"
    series(page, "loss", until=lambda found: len(found) == 19)
    plot(page, "loss").press("+")
    assert drawn(page, "loss")["x"][0] > 1


def test_a_sideways_drag_fits_the_height_and_a_redraw_undoes_no_drag(open_page):
    Job("job").steps([1e4 * 0.7 ** min(step, 100) + 1 / (step + 3) for step in range(3000)]).end()
    assert main(["report"]) == 0
    page = open_page()

    assert {each["kind"] for each in drawn(page, "loss")["series"]} == {"band", "line"}  # a steep fall is no spike
    drag(page, "loss", 0.5, 0.9)
    zoomed = drawn(page, "loss", lambda chart: chart["x"][0] > 1000)
    assert zoomed["y"][1] < 0.01

    plot(page, "loss").get_by_title("Pan").click()
    drag(page, "loss", 0.4, 0.6, halfway=lambda: (page.evaluate("drawAll()"), page.wait_for_timeout(200)))
    panned = drawn(page, "loss", lambda chart: chart["x"] != zoomed["x"])
    assert 0.2 < (zoomed["x"][0] - panned["x"][0]) / (zoomed["x"][1] - zoomed["x"][0]) < 0.27
    page.check("#log-scale")
    assert drawn(page, "loss", lambda chart: chart["isLog"])["x"] == panned["x"]
    for _ in range(5):
        plot(page, "loss").press("-")
    assert drawn(page, "loss")["x"] == zoomed["wholeX"]


def test_a_seed_that_turns_nan_is_not_in_its_groups_line_and_a_layers_cell_names_its_steps(open_page):
    for seed, last in enumerate((1, math.nan)):
        Job("seeds", config={"seed": seed}).steps([3, 2, last]).end()
    norms = [{"layers/grad_norm/dead": 0, "layers/grad_norm/live": step} for step in range(1, 257)]
    Job("layers").steps(norms).result(loss=1).end()
    assert main(["report"]) == 0
    page = open_page()

    page.select_option("#grouping", "seeds")
    assert series(page, "loss", until=lambda found: len(found) == 1)["seeds"]["y"] == [3, 2, 1]
    drawn(page, "layers/grad_norm/*")
    colour, (name, value, step) = point_at(page, "layers/grad_norm/*", 100, 0)
    assert (colour, name, value, step) == ("#7d8590", "layers/grad_norm/dead", "0", "steps 99 to 100")


def test_a_branch_is_drawn_from_its_parents_curves_and_the_parent_stays_whole(open_page):
    for name, start, losses in (("trunk", 0, [9, 8, 1]), ("trunk", 2, [7, 6]), ("branch", 3, [5, 4, 3])):
        with eventbus.track(name, id="a", start_step=start, sinks=[]) as run:
            for loss in losses:
                run.step(loss=loss)
    assert main(["report"]) == 0
    lines = series(open_page(), "loss")

    assert {name: each["y"] for name, each in lines.items()} == {"trunk": [9, 8, 7, 6], "branch": [9, 8, 7, 5, 4, 3]}
    assert lines["branch"]["x"] == [1, 2, 3, 4, 5, 6]
    assert main(["report", "branch"]) == 0
    assert {name: each["y"] for name, each in series(open_page(), "loss").items()} == {"branch": [9, 8, 7, 5, 4, 3]}


def test_every_chart_is_drawn_whatever_its_values(open_page):
    def odd(step):
        sizes = {"huge": 1e308 * (-1) ** step, "tiny": 1e-320 * step, "close": 1 + 1e-15 * step, "negative": -step}
        return {"zero": 0, "nan": math.nan, **sizes}

    Job("job").steps(list(map(odd, range(1, 4)))).end()
    assert main(["report"]) == 0
    page = open_page()

    for is_log in (False, True):
        page.set_checked("#log-scale", is_log)
        for name in odd(1):
            low, high = drawn(page, name, lambda chart, is_log=is_log: chart["isLog"] == is_log)["y"]
            assert (0 if is_log else -math.inf) < low < high < math.inf
    assert "negative only values above 0" in page.locator("#charts figcaption").all_inner_texts()


def test_a_page_with_no_room_for_everything_says_what_it_leaves_out(open_page, monkeypatch):
    monkeypatch.setattr(saved, "_CURVE_BYTES", 9000)
    monkeypatch.setattr(saved, "_OTHER_BYTES", 0)
    Job("job").steps([dict.fromkeys(["loss", *"abcdefghi"], step) for step in range(2000)]).end()
    assert main(["report"]) == 0
    page = open_page()

    assert 25 < len(series(page, "loss")["job"]["x"]) <= 50
    page.get_by_text("Some metrics are left out").wait_for()
    page.get_by_text("Some of this run is left out").wait_for()


def test_curves_full_of_nans_do_not_push_a_saved_page_over_its_limit(monkeypatch):
    assert main(["report", str(Job("first").end().path)]) == 0
    limit = Path("report.html").stat().st_size + 300_000
    monkeypatch.setattr(saved, "_MOST_BYTES", limit)
    monkeypatch.setattr(saved, "_CURVE_BYTES", 270_000)
    for number in range(30):
        Job(f"job{number}").steps([dict.fromkeys("abcdefghij", math.nan), dict.fromkeys("abcdefghij", 1)] * 100).end()

    assert main(["report"]) == 0
    assert limit - 150_000 < Path("report.html").stat().st_size < limit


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
        return series(page, "loss", until=lambda found: found.get("job", {}).get("y") == values)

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


def test_a_run_says_where_its_time_went(open_page):
    first = Job("job", id="7").steps([1.0] * 30)
    Job("job", id="7", step=10, began=first.time + 40).steps([1.0] * 30).end()
    assert main(["report", "runs", "-o", "report.html"]) == 0

    account = open_page().locator("[data-part=time]")
    account.wait_for()
    assert " ".join(account.inner_text().split()) == (
        "Where the time went: 1m 40s in all starting 2.0s 2% steps with their data 39.0s 39% "
        "repeated steps 19.0s 19% between attempts 40.0s 40% Waiting for data was not measured. "
        "The largest avoidable part was the time between attempts: 40.0s, or 40% of the time."
    )


def test_ranks_are_a_heat_map_over_time_and_the_worst_is_named(open_page):
    job = Job("wide", world_size=128)
    for sample in range(300):
        waits = [80.0 if row == 35 and sample == 150 else 2.0 for row in range(64)]
        figures = {"data_wait_percent": 2, "worst/data_wait_percent": max(waits), "worst_rank/data_wait_percent": 70}
        job.steps([1.0], seconds=6).add(ev.SystemStats, metrics=figures, by_rank={"data_wait_percent": waits})
    job.end()
    main(["report"])
    page = open_page()

    assert drawn(page, "data_wait_percent")["note"].endswith("at the end, rank 70.")
    drawn(page, "data_wait_percent by rank")
    assert point_at(page, "data_wait_percent by rank", 15.1, 35)[1][:2] == ["ranks 70-71", "80"]
