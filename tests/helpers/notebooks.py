"""Real kernels, a real JupyterLab and a real browser."""

import contextlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support import answers, free_port, wait_until


def notebook(*cells):
    kernel = {"name": "python3", "display_name": "Python 3"}
    sources = [textwrap.dedent(cell).strip() for cell in cells]
    return nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, sources)), metadata={"kernelspec": kernel}
    )


class Client(NotebookClient):
    """Keeps each update of an output, with the cell that was running."""

    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data":
            self.updates.append((index, message["header"]["date"], message["content"]["data"].get("text/html", "")))
        return super().process_message(message, cell, index)


def execute(document, **options):
    client = Client(document, timeout=200, store_widget_state=False, **options)
    client.updates = []
    client.execute()
    return document, client.updates


@contextlib.contextmanager
def browser_page(**options):
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])
        page = browser.new_page(**{"viewport": {"width": 1100, "height": 1400}, **options})
        page.set_default_timeout(60_000)
        yield page
        browser.close()


@contextlib.contextmanager
def jupyterlab():
    """Serves the current folder, and gives its address."""
    address, home = f"http://127.0.0.1:{free_port()}", str(Path("jupyter").absolute())
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={address.rpartition(':')[2]}"),
        *("--IdentityProvider.token=test", "--LabApp.expose_app_in_browser=True", "--LabApp.news_url=None"),
        *("--LabApp.extension_manager=readonly", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"),
    ]
    env = {**os.environ, "JUPYTER_CONFIG_DIR": home, "JUPYTER_DATA_DIR": home}
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: answers(f"{address}/api"))
            yield address
        finally:
            server.kill()  # it can hang in an orderly shutdown, and its kernels end when it does


def open_in_lab(page, address, name):
    page.goto(f"{address}/doc/tree/{name}?token=test")
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'")


def command(page, name, arguments=None):
    page.evaluate("([name, options]) => { jupyterapp.commands.execute(name, options) }", [name, arguments or {}])
