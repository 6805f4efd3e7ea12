import json
import math
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from recorded import Job
from stores_on_loopback import program
from support import answers, free_port, wait_until

import eventbus
from eventbus.sinks.prometheus import exporter


def scraped(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        return [
            sample for family in text_string_to_metric_families(answer.read().decode()) for sample in family.samples
        ]


def test_prometheus_scrapes_a_job_and_watch():
    own, watched, api = free_port(), free_port(), free_port()
    targets = [{"targets": [f"127.0.0.1:{own}", f"127.0.0.1:{watched}"]}]
    config = {"scrape_configs": [{"job_name": "training", "scrape_interval": "1s", "static_configs": targets}]}
    Path("prometheus.yml").write_text(json.dumps(config))
    Job('far "away"', began=time.time() - 40).steps([math.nan])

    def query(text):
        with urllib.request.urlopen(
            f"http://127.0.0.1:{api}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
        ) as answer:
            return {each["metric"].get("run"): float(each["value"][1]) for each in json.load(answer)["data"]["result"]}

    commands = [
        [
            program("prometheus"),
            "--config.file=prometheus.yml",
            f"--web.listen-address=127.0.0.1:{api}",
            "--storage.tsdb.path=db",
        ],
        [sys.executable, "-m", "eventbus", "watch", "runs", "--sinks", f"prometheus:{watched}"],
    ]
    processes = [subprocess.Popen(each, stderr=subprocess.DEVNULL) for each in commands]
    try:
        with eventbus.track("job", sinks=f"prometheus:{own}", total_steps=10, folder="other", system=0.2) as run:
            run.step(loss=2)
            run.step(loss=1.5)
            run.evaluated("val", loss=1.75)
            run.alert("look", rule="mine")
            wait_until(lambda: answers(f"http://127.0.0.1:{api}/-/ready"))
            wait_until(lambda: query("eventbus_step") == {"job": 2, 'far "away"': 1} and query("eventbus_system"))
            assert query("eventbus_step / eventbus_planned_steps") == {"job": 0.2}
            assert query('eventbus_metric{metric="val/loss"}') == query("eventbus_best") == {"job": 1.75}
            assert math.isnan(query('eventbus_metric{metric="loss"}')['far "away"'])
            assert query('eventbus_alerts_total{rule="mine"}') == {"job": 1}
            assert 39 < query("eventbus_seconds_since_step")['far "away"'] < 200
        wait_until(lambda: query('eventbus_run_info{status="finished"}') == {"job": 1})
        assert list(query("eventbus_seconds_since_step")) == ['far "away"']
    finally:
        for each in processes:
            each.kill()
            each.wait()
    sockets = psutil.net_connections()
    listening = [each.laddr.ip for each in sockets if each.status == "LISTEN" and each.laddr.port == own]
    assert listening == ["127.0.0.1"]


def test_the_number_of_series_is_bounded_and_says_what_it_leaves_out(monkeypatch):
    monkeypatch.setattr(exporter, "MOST_RUNS", 3)
    with eventbus.Bus(f"prometheus:{(port := free_port())}", strict=True) as bus:
        for number in range(5):
            with eventbus.track(f"job{number}", bus=bus, folder=False, system=False) as run:
                run.step({f"metric{each}": each for each in range(500)})
                for each in range(40):
                    run.alert("look", rule=f"rule{each}")

    samples = scraped(port)
    left_out = {each.labels["kind"]: each.value for each in samples if each.name == "eventbus_left_out"}
    assert (left_out, {each.labels.get("run") for each in samples}) == (
        {"runs": 2, "metrics": 488},
        {None, "job2", "job3", "job4"},
    )
    assert sum(each.value for each in samples if each.name == "eventbus_alerts_total") == 120
    assert len(samples) < 3 * 40


def test_a_port_that_is_taken_costs_only_a_warning(warned):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        eventbus.track(sinks=f"prometheus:{taken.getsockname()[1]}").finish()

    assert ["cannot be listened on" in each for each in warned()] == [True]


@pytest.mark.parametrize("target", ["soon", "70000", "http://localhost:1/metrics"])
def test_a_bad_target_is_refused(target):
    with pytest.raises(ValueError, match="must be a port"):
        eventbus.track(sinks=f"prometheus:{target}")
