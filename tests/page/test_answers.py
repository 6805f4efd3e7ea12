"""What the page ranks and draws, against the command's answers and the exported values."""

import json
import math
import os
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
from pages import drag, drawn, plot, point_at, series, served, table
from recorded import Job
from support import run_script, wait_until

import eventbus
from eventbus import events as ev
from eventbus._cli.main import main


def report(*flags):
    assert main(["report", *flags]) == 0


def go_to(page, **view):
    shown = "new Promise(done => addEventListener('hashchange', done))"
    page.evaluate(f"view => {{ location.hash = new URLSearchParams(view); return {shown} }}", view)


@pytest.fixture
def projects():
    noise = np.random.default_rng(1)
    for number in range(40):
        config = {
            "lr": [3e-4, "3e-4", 0.01, 0.1][number % 4],
            "seed": number // 8 % 4,
            "decay": [0, 0.0][number % 2],
            "opt": ["adam w", "sgd"][number // 4 % 2],
            "amp": [True, False, None][number // 4 % 2 + number // 36],
            "device": f"cuda:{number}",
        }
        criterion = {"monitor": "val/acc", "mode": "max"} if number % 5 else {}
        job = Job(
            "cifar" if number % 5 else "lm",
            id=f"n{number}",
            began=1000 + number,
            config=config,
            tags=[f"t{number % 3}"],
            **criterion,
        )
        for _ in range(2):
            job.steps([noise.random()]).result(acc=noise.random(), loss=noise.random())
        job.steps([math.nan if number % 11 == 3 else 1]).end("failed" if number % 7 == 2 else "finished")
    report()


def test_the_page_and_the_command_filter_rank_and_group_alike(projects, open_page, capfd):
    def command(conditions, *flags):
        capfd.readouterr()
        assert main(["runs", *(word for each in shlex.split(conditions) for word in ("--where", each)), *flags]) == 0
        return capfd.readouterr().out

    page = open_page()
    for conditions in (
        *(
            "",
            "lr=3e-4",
            "lr=0.0003 seed!=1",
            "lr<0.01",
            "lr>=0.01,",
            "lr=0.1,0.01",
            "decay=0",
            "name=cif*",
            "'opt=adam w'",
        ),
        *(
            "opt!=a*,x",
            "amp=true",
            "amp=null",
            "tag=t1,t2",
            "status=failed",
            "val/acc>0.5",
            "max/val/acc<=0.8",
            "loss=nan",
            "best>0.5",
        ),
    ):
        if conditions.endswith(","):
            go_to(page, filter=conditions)
            assert (page.inner_text("#filter-problem"), main(["runs", "--where", conditions])) == (
                ">= needs a number after it.",
                2,
            )
            continue
        for choice in ({}, {"monitor": "val/loss"}, {"monitor": "loss", "mode": "max"}):
            flags = [word for name, value in choice.items() for word in (f"--{name}", value)]
            go_to(page, filter=conditions, **choice, group="")
            rows = json.loads(command(conditions, *flags, "--format", "json"))
            assert rows, conditions
            assert page.evaluate("table.rows.map(row => row.runs[0].columns.id)") == [row["id"] for row in rows], (
                conditions
            )
            stars = [at for at, line in enumerate(command(conditions, *flags).splitlines()) if line.startswith("*")]
            assert [at for at, row in enumerate(table(page)) if "★" in row[0]] == stars
        for group, flags in {"seeds": ["--seeds"], "config/lr": ["--group-by", "lr"]}.items():
            go_to(page, filter=conditions, group=group)
            rows = json.loads(command(conditions, *flags, "--format", "json"))
            shown = page.evaluate("table.rows.map(row => [row.statuses, row.score?.value ?? null])")
            assert shown == [[row["status"], pytest.approx(row["mean/best"])] for row in rows], conditions


def test_the_view_survives_a_reload_and_a_filter_narrows_charts_and_columns(projects, open_page):
    page = open_page()
    page.fill("#run-filter", "name=lm opt=sgd")
    assert {"lr", "seed"} <= set(table(page)[0]) - {"opt"}
    series(page, "val/loss", until=lambda found: len(found) == len(table(page)) - 1 == 4)
    page.select_option("#plotted", label="lr")
    page.locator("th button", has_text="seed").click()
    page.locator("#run-table input").first.uncheck()
    page.fill("#metric-search", "val")
    page.select_option("#x-axis", "time")
    page.check("#log-scale")
    series(page, "val/loss", until=lambda found: len(found) == 3)
    whole = drawn(page, "val/loss", lambda chart: chart["isLog"] and chart["xTitle"] == "seconds")["x"]
    drag(page, "val/loss", 0.3, 0.7)
    zoom = drawn(page, "val/loss", lambda chart: chart["x"] != whole)["x"]
    wait_until(lambda: "zoom" in page.evaluate("location.hash"))
    looks = "table.lines().map(line => [line.label, line.colour])"
    before = table(page), page.evaluate(looks)

    page.reload()
    assert (table(page), page.evaluate(looks)) == before
    assert (drawn(page, "val/acc")["x"], drawn(page, "val/acc")["isLog"], plot(page, "loss").count()) == (zoom, True, 0)
    points = series(page, "best val/loss against lr", "points")
    bests = [row["best"] for row in eventbus.read_runs() if (row["name"], row["config/opt"]) == ("lm", "sgd")]
    assert sorted(each["y"][0] for each in points.values()) == sorted(bests)
    page.fill("#run-filter", "name=cifar seed=3")
    series(page, "val/loss", until=lambda found: len(found) == len(table(page)) - 1 > 4)


def test_a_served_page_zooms_to_single_steps_in_curves_and_heat_maps(open_page):
    losses = np.random.default_rng(0).normal(1, 0.02, 60_000)
    losses[41_234:41_264] += 5
    with eventbus.track("job", sinks=[], alerts=False) as run:
        for step, loss in enumerate(losses.tolist(), 1):
            layers = {f"layers/grad_norm/{n}": 1e3 if step >= 41_235 + 3 * (2 - n) else 1 for n in range(3)}
            run.step({"loss": loss, "tokens": 7 * step, **layers})
    exported = {row["step"]: row["loss"] for row in eventbus.read_metrics("job", metrics="loss")}

    with served() as (address, _):
        page = open_page(address)
        for first, last in ((1, 60_000), (40_000, 45_000), (41_200, 41_300)):
            go_to(page, **{"zoom.step": f"{first},{last}"})
            chart = drawn(page, "loss", lambda chart, x=[first, last]: chart["x"] == x)
            line, bands = series(page, "loss")["job"], [each for each in chart["series"] if each["kind"] == "band"]
            width = int(np.median(np.diff(line["x"])))
            stretches = [
                [n for n in range(int(x // width) * width, int(x // width + 1) * width) if n in exported]
                for x in line["x"]
            ]
            assert line["x"] == [np.mean(steps) for steps in stretches]
            assert line["y"] == pytest.approx([np.mean([exported[n] for n in steps]) for steps in stretches], rel=1e-6)
            assert (line["x"][0] - width <= first, line["x"][-1] + width >= last, len(bands)) == (True, True, width > 1)
            for band in bands:
                assert band["y"][: len(stretches)] == pytest.approx(
                    [max(map(exported.get, each)) for each in stretches]
                )
            assert drawn(page, "tokens")["x"] == [first, last]
        assert (width, line["y"]) == (1, [exported[step] for step in line["x"]])

        drawn(page, "layers/grad_norm/*", lambda chart: chart["x"] == [41_200, 41_300])
        cells = [
            point_at(page, "layers/grad_norm/*", step, row)[1][1:]
            for step, row in ((41_234, 2), (41_235, 2), (41_235, 1))
        ]
        assert cells == [["1", "step 41,234"], ["1,000", "step 41,235"], ["1", "step 41,235"]]
        go_to(page, x=":tokens", **{"zoom.:tokens": f"{7 * 41_200},{7 * 41_300}"})
        line = series(page, "loss", until=lambda found: found["job"]["x"][0] > 100_000)["job"]
        assert line["y"] == [exported[tokens / 7] for tokens in line["x"]]


@pytest.mark.parametrize("is_served", [False, True])
def test_runs_with_the_same_losses_get_the_same_line_whatever_their_lengths(open_page, is_served):
    losses = 1 + 9 * np.exp(-np.arange(20_000) / 100) + np.random.default_rng(0).normal(0, 0.05, 20_000)
    Job("long").steps(losses.tolist()).end()
    Job("short").steps(losses[:2047].tolist()).end()
    Job("ramp").steps([{"ramp": step} for step in range(1, 5001)]).end()
    report()
    with served() as (address, _):
        page = open_page(address if is_served else None)
        for smoothing, count in (("0", 64), ("0.5", 40)):
            page.locator("#smoothing").fill(smoothing)
            drawn(page, "loss", lambda chart, smoothing=smoothing: ("smoothed" in chart["note"]) == (smoothing != "0"))
            long, short = (series(page, "loss")[name] for name in ("long", "short"))
            assert (short["x"][:count], short["y"][:count]) == (
                long["x"][:count],
                pytest.approx(long["y"][:count], rel=1e-5),
            )
            ramp = series(page, "ramp")["ramp"]
            assert ramp["y"] == pytest.approx(ramp["x"], rel=1e-5)


def test_the_best_run_stays_on_the_scale_and_another_axis_drops_no_point(open_page):
    for name, reward in {"a": 1, "b": 2, "best": 5000}.items():
        job = Job(name).add(ev.EpochStart, epoch=1).steps([{"reward": reward}] * 4)
        job.steps([{"reward": reward, "tokens": 50}, {"reward": reward, "tokens": 60}]).add(ev.EpochEnd, epoch=1)
        job.steps([{"reward": reward}] * 3).end()
    report()
    page = open_page()

    assert drawn(page, "reward")["y"][1] > 5000
    for axis, per_step in {"tokens": 10, "epoch": 1 / 6, "time": 1}.items():
        page.select_option("#x-axis", label=axis)
        drawn(page, "reward", lambda chart, axis=axis: chart["xTitle"] == axis.replace("time", "seconds"))
        assert series(page, "reward")["best"]["x"] == pytest.approx([step * per_step for step in range(1, 10)])


def test_a_groups_line_is_the_mean_at_each_place_of_the_axis_and_apart_where_runs_lack_values(open_page):
    for seed, (batch, last) in enumerate([(10, 100), (50, 150)]):
        steps = [{"loss": 500 - tokens + seed, "tokens": tokens} for tokens in range(batch, last + 1, batch)]
        Job("net", config={"seed": seed}).steps(steps).end()
    report()
    page = open_page()
    go_to(page, group="seeds", x=":tokens")

    lines = series(page, "loss", until=lambda found: "net, some runs" in found and found["net"]["x"][0] > 9)
    assert (lines["net"]["x"], lines["net"]["y"]) == ([*range(50, 101, 10)], [500.5 - x for x in range(50, 101, 10)])
    assert [y for y in lines["net, some runs"]["y"] if y == y] == [490, 480, 470, 460, 351]


def test_a_schedule_has_no_spike_and_densely_logged_layers_get_a_whole_column(open_page):
    def logged(step):
        layers = {f"layers/grad_norm/{n}": 100 if step == 12_345 else 1 for n in range(2)}
        has_layers = step % 500 == 0 or 12_340 < step < 12_350
        return {
            "lr": min(step / 300, 1.01 - step / 30_000),
            "stair": 1 + (step < 9000),
            **(layers if has_layers else {}),
        }

    Job("job").steps(list(map(logged, range(1, 20_001)))).end()
    report()
    page = open_page()

    assert [{each["kind"] for each in drawn(page, name)["series"]} for name in ("lr", "stair")] == [
        {"band", "line"}
    ] * 2
    assert min(np.diff(drawn(page, "layers/grad_norm/*")["cells"]["edges"])) > 150
    assert point_at(page, "layers/grad_norm/*", 12_345, 0)[0] == "#fde724"


def test_sliders_superseded_steps_the_parent_and_what_a_report_leaves_out(open_page):
    run_script("""
        import numpy, eventbus
        SECRET_SAUCE = 1
        for name, start, last, status in (("job", 0, 4, "interrupted"), ("job", 2, 5, None), ("branch", 3, 4, None)):
            run = eventbus.track(name, id="a", start_step=start, sinks=[])
            for step in range(start + 1, last + 1):
                print("PRINTED" + "_LINE")
                run.step(loss=step + start / 10)
                run.image("picture", numpy.ones((2, step)))
                run.histogram("weights", numpy.arange(10.0 * step))
                run.sample("in", f"step {step}\\n  indented " + "long " * 400 + "END")
            run.finish(status)
    """)
    report()
    assert [word in Path("report.html").read_text() for word in ("SECRET_SAUCE", "PRINTED_LINE")] == [False, False]
    report("--with-output", "--with-code")
    with served() as (address, _):
        for page in (open_page(), open_page(address)):
            page.select_option("#detailed-run", label="branch")
            page.locator("#about").get_by_role("button", name="a", exact=True).click()
            page.locator("#about h3", has_text="job").wait_for()
            for title in ("picture", "weights", "Samples"):
                page.locator(".gallery", has_text=title).get_by_text("step 5", exact=True).wait_for()
                page.get_by_label(f"Step of {title}").fill("1")
                page.locator(".gallery", has_text=title).get_by_text("step 2", exact=True).wait_for()
            wait_until(lambda page=page: "step.sample" in page.evaluate("location.hash"))
            page.reload()
            wait_until(lambda page=page: page.locator(".gallery img").evaluate("each => each.naturalWidth") == 2)
            assert series(page, "weights", until=lambda found: "step 2" in found)["step 2"]["x"][-1] == 19
            assert page.locator(".sample dd").nth(1).inner_text() == "step 2\n  indented " + "long " * 400 + "END"
            for part, text in {"output": "PRINTED_LINE", "code": "SECRET_SAUCE"}.items():
                page.click(f"#{part} summary")
                page.locator(f"#{part}", has_text=text).wait_for()
            page.check("#superseded")
            lines = series(page, "loss", until=lambda found: len(found) == 3)
            assert (lines["job, superseded attempt 1"]["y"], lines["job"]["y"]) == ([3, 4], [1, 2, 3.2, 4.2, 5.2])
            assert series(page, "loss", "fork")["branch"]["x"] == [3]


def test_nothing_is_cut_in_silence(open_page):
    for number in range(2):
        job = Job(f"job{number}", config={f"setting{n}": number for n in range(50)})
        job.steps([{f"{letter}{other}": 1 for letter in "abcdefghij" for other in "abcdefg"}])
        for count in range(250):
            job.add(ev.Message, text=f"message {count}")
        for count in range(70):
            job.add(ev.Matrix, name=f"matrix{count}", values=[[1]])
        job.end()
    with served() as (address, _):
        page = open_page(address)
        page.get_by_text("Values (70)").wait_for()
        page.get_by_text("Messages (250)").click()
        page.locator("[data-part=messages]", has_text="50 earlier ones are left out").get_by_role("button").click()
        page.get_by_text("message 0").wait_for()
        assert page.inner_text("#more-galleries") == "Show more (58 pictures left)"
        page.click("#more-columns")
        assert (table(page)[0][-1], page.is_hidden("#more-columns")) == ("setting49", True)


def test_a_live_table_keeps_its_order_while_it_is_read_and_a_silent_server_is_not_live(open_page):
    with served() as (address, server):
        page = open_page(address)
        jobs = [Job(name).steps([1]).result(loss=loss) for name, loss in (("first", 1), ("second", 2))]
        page.get_by_role("button", name="second").hover()
        page.locator("tr", has_text="first ★").wait_for()
        jobs[1].steps([1]).result(loss=0.5)
        page.locator("tr", has_text="second ★").wait_for()
        assert [row[0] for row in table(page)[1:]] == ["first", "second ★ best"]
        page.mouse.move(0, 0)
        wait_until(lambda: table(page)[1][0] == "second ★ best")

        os.kill(server.pid, signal.SIGSTOP)
        page.get_by_text("Not live since").wait_for()
        os.kill(server.pid, signal.SIGCONT)
        page.get_by_text("Live", exact=True).wait_for()
