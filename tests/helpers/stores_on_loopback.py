"""A real S3 server on loopback, and a relay in front of it that counts, delays or drops requests."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import subprocess
import threading
import uuid
from pathlib import Path

import pytest
from support import free_port, wait_until

KEY, SECRET, READERS_KEY = "made-up-key", "made-up-secret-0123456789", "made-up-reader"
_REQUEST = re.compile(rb"(GET|PUT|HEAD|POST|DELETE) (\S+) HTTP/1")


def program(name):
    """A missing one fails in CI, and skips elsewhere."""
    if (path := shutil.which(name)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


class Seaweed:
    def __init__(self, folder):
        ports = set()
        while len(ports) < 8:
            ports.add(free_port())
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, ports, strict=True))
        self.port = ports["s3.port"]
        identities = [
            {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": actions}
            for name, actions in {KEY: ["Admin", "Read", "List", "Write"], READERS_KEY: ["Read", "List"]}.items()
        ]
        Path(folder, "s3.json").write_text(json.dumps({"identities": identities}))
        options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
        options += ["-s3", "-s3.config=s3.json", "-dir=.", "-volume.max=500", "-master.volumeSizeLimitMB=64"]
        options += ["-volume.minFreeSpace=1MiB", "-master.raftHashicorp", "-master.electionTimeout=1s"]
        options += [f"-{name}={port}" for name, port in ports.items()]
        self._process = subprocess.Popen(
            [program("weed"), "server", *options], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def __enter__(self):
        import s3fs

        options = {"config_kwargs": {"retries": {"max_attempts": 0}}, "use_listings_cache": False}
        self.files = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=f"http://127.0.0.1:{self.port}", **options)
        self.bucket = wait_until(self._writable_bucket, 120)
        return self

    def _writable_bucket(self):
        with contextlib.suppress(Exception):
            self.files.mkdir(bucket := f"b{uuid.uuid4().hex}")
            self.files.pipe_file(f"{bucket}/probe", b"0" * 10_000)
            return bucket

    def new_url(self):
        return f"s3://{self.bucket}/{uuid.uuid4().hex[:8]}"

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()


class Relay:
    def __init__(self, port, delay=0.0):
        self.requests, self.is_down = [], False
        self._port, self._delay, self._loop = port, delay, asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        endpoint = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.environment = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}

    async def _serve(self, reader, writer):
        with contextlib.suppress(asyncio.CancelledError):
            answers, to_server = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(self._pass_on(reader, to_server, True), self._pass_on(answers, writer, False))

    async def _pass_on(self, reader, writer, is_from_client):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while (data := await reader.read(2**16)) and not self.is_down:
                if is_from_client and (request := _REQUEST.match(data)):
                    self.requests.append((request[1].decode(), request[2].decode()))
                    await asyncio.sleep(self._delay)
                writer.write(data)
                await writer.drain()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        async def close():
            self._server.close()
            for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
