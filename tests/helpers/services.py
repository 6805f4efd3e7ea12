"""Real servers on loopback, and readers of what the trackers were sent."""

import contextlib
import email
import email.policy
import gzip
import json
import os
import signal
import struct
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

from support import answers, free_port, wait_until


class Receiver(ThreadingHTTPServer):
    """Keeps the body of each POST. With `forwards_to` it is a proxy, and `status` can take either down."""

    daemon_threads = True

    def __init__(self, forwards_to=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.forwards_to, self.status, self.requests, self.refused = forwards_to, 200, [], 0
        self.address = f"127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def messages(self):
        return [json.loads(body) for _, body in self.requests]

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length") or 0))
        status, answer = server.status(body) if callable(server.status) else server.status, b"ok"
        if status == "hang":
            server.refused += 1
            server.closing.wait()
            return
        if status != 200:
            server.refused += 1
        elif server.forwards_to:
            headers = {"Content-Type": self.headers.get("Content-Type", "")}
            request = urllib.request.Request(server.forwards_to + self.path, body or None, headers, method=self.command)
            try:
                answer = urllib.request.urlopen(request).read()
            except urllib.error.HTTPError as error:
                status, answer = error.code, error.read()
        if status == 200:
            server.requests.append((self.path, body))
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_PUT = do_POST


@contextlib.contextmanager
def mail_server():
    """Gives an Apprise URL, and the list that the mails go to."""
    from aiosmtpd.controller import Controller

    mails = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    server = Controller(Handler(), "127.0.0.1", free_port(), server_hostname="localhost", ready_timeout=60)
    server.start()
    try:
        yield f"mailto://127.0.0.1:{server.port}?from=job@example.org&to=a@example.org", mails
    finally:
        server.stop()


class Mlflow:
    """A tracking server, read through its REST interface."""

    def __init__(self, folder):
        self.uri = f"http://127.0.0.1:{free_port()}"
        options = [f"--backend-store-uri=sqlite:///{folder}/mlflow.db", f"--port={self.uri.rpartition(':')[2]}"]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", "--workers=1", *options],
            cwd=folder,
            env={**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self):
        wait_until(lambda: answers(f"{self.uri}/health"), 200)
        return self

    def __exit__(self, *_):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def ask(self, path, body=None, /, **query):
        url = f"{self.uri}/api/2.0/mlflow/{path}?{urlencode(query)}"
        data = body and json.dumps(body).encode()
        return json.load(
            urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"}))
        )

    def runs(self, name):
        """From the oldest, each as one flat dict with its `params` and `tags`."""
        experiments = [each["experiment_id"] for each in self.ask("experiments/search", max_results=99)["experiments"]]
        found = self.ask("runs/search", {"experiment_ids": experiments, "filter": f"run_name = '{name}'"})
        return [
            {
                **run["info"],
                **{
                    part: {each["key"]: each.get("value") for each in run["data"].get(part, ())}
                    for part in ("params", "tags", "metrics")
                },
            }
            for run in reversed(found.get("runs", []))
        ]

    def history(self, run, key):
        points = self.ask("metrics/get-history", run_id=run["run_id"], metric_key=key, max_results=25_000)
        return sorted((each["step"], each["value"], each["timestamp"]) for each in points.get("metrics", ()))

    def images(self, run):
        files = self.ask("artifacts/list", run_id=run["run_id"], path="images").get("files", ())
        return [each["path"] for each in files if each["path"].endswith(".png")]


class FakeWandb(Receiver):
    """Answers wandb's client when that searches, resumes and uploads. It was never compared with the service."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _WandbHandler
        self.runs = {}
        """By id, from the oldest."""
        self.environment = {"WANDB_MODE": "online", "WANDB_BASE_URL": f"http://{self.address}"}
        self.environment["WANDB_API_KEY"] = "a" * 40

    def answer(self, query, asked):
        project = {"id": "1", "name": "project", "entity": {"id": "1", "name": "team"}}
        if "upsertBucket" in query:
            run = self.runs.setdefault(asked["name"], {"history": [], "summary": "{}", "exit_code": None})
            run["config"] = asked.get("config") or run["config"]
            return {"upsertBucket": {"bucket": {**self._node(asked["name"]), "project": project}, "inserted": True}}
        if "RunResumeStatus" in query:
            return {"model": {**project, "bucket": self._node(asked["name"]) if asked["name"] in self.runs else None}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        if "ProjectType" in query or "RunType" in query:  # an old client asks which fields there are
            return {"ProjectType": {"fields": []}, "RunType": {"fields": []}}
        if "RunStoppedStatus" in query:
            return {"project": {"run": {"stopped": False}}}
        if "runs(" in query:
            ids = [each for each in reversed(self.runs) if self._matches(each, json.loads(asked["filters"]))]
            runs = {"edges": [{"node": self._node(each), "cursor": each} for each in ids]}
            runs["pageInfo"] = {"endCursor": None, "hasNextPage": False}
            return {"project": {"runCount": len(ids), "runs": runs} if self.runs else None}
        if "run(" in query:
            return {"project": {"run": self._node(asked["name"])}}
        viewer = {"id": "1", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": {**viewer, "email": None}, "serverInfo": {"features": []}}

    def _matches(self, run_id, filters):
        fields = {f"config.{name}": each["value"] for name, each in json.loads(self.runs[run_id]["config"]).items()}
        return any(each.items() <= {**fields, "name": run_id}.items() for each in filters["$or"])

    def _node(self, run_id):
        run = self.runs[run_id]
        return {
            "id": run_id,
            "name": run_id,
            "projectId": "1",
            "state": "finished",
            "tags": [],
            "sweepName": None,
            "eventsTail": "[]",
            "config": run["config"],
            "summaryMetrics": run["summary"],
            "wandbConfig": '{"t": 1}',
            "historyLineCount": len(run["history"]),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "historyTail": json.dumps(list(map(json.dumps, run["history"][-1:]))),
        }

    def stream(self, run_id, sent):
        run, files = self.runs[run_id], sent.get("files", {})
        if history := files.get("wandb-history.jsonl"):
            run["history"][history["offset"] :] = map(json.loads, history["content"])
        if summary := files.get("wandb-summary.json"):
            run["summary"] = summary["content"][-1]
        run["exit_code"] = sent.get("exitcode", run["exit_code"])


class _WandbHandler(_Handler):
    def do_POST(self):
        body, data = self.rfile.read(int(self.headers["Content-Length"])), {}
        sent = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
        if (status := self.server.status) != 200:
            self.server.refused += 1
        elif self.path.endswith("/file_stream"):
            self.server.stream(self.path.split("/")[-2], sent)
        else:
            data = self.server.answer(sent["query"], sent.get("variables"))
        answer = json.dumps({"data": data}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


def wandb_runs(folder="wandb"):
    """What each offline run has recorded, from the oldest."""
    runs = [_wandb_run(path) for path in Path(folder).glob("offline-run-*/*.wandb")]
    return sorted((run for run in runs if "time" in run), key=lambda run: run["time"])


def _wandb_run(path):
    def values(items):
        return {each.key or ".".join(each.nested_key): json.loads(each.value_json) for each in items}

    run = {"history": [], "config": {}, "summary": {}, "exit_code": None, "folder": path.parent}
    for record in _wandb_records(path.read_bytes()):
        kind = record.WhichOneof("record_type")
        if kind == "run":
            about = record.run
            run.update(id=about.run_id, name=about.display_name, group=about.run_group, tags=list(about.tags))
            run.update(project=about.project, time=about.start_time.ToMicroseconds())
        elif kind == "history":
            run["history"].append(values(record.history.item))
        elif kind in ("config", "summary"):
            run[kind].update(values(getattr(record, kind).update))
        elif kind == "exit":
            run["exit_code"] = record.exit.exit_code
    return run


def _wandb_records(data):
    """The file is in LevelDB's log format: blocks of 32 KiB, and records that are cut to fit them."""
    from wandb.proto.wandb_internal_pb2 import Record

    at, parts = 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) in range(1, 7):
            at += room
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        parts, at = parts + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""
