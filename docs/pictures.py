"""Makes the manual's pictures from real runs. It needs the dev extra and Chromium."""

import contextlib
import html
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
import pyte

DOCS = Path(__file__).resolve().parent
sys.path[:0] = [str(DOCS.parent / each) for each in ("tests", "tests/helpers")]

from notebooks import browser_page, execute  # noqa: E402
from support import run_in_terminal  # noqa: E402

COLOURS = {"green": "#56d07a", "cyan": "#5cd5e0", "blue": "#6cb2ff", "red": "#ff8080", "brown": "#e6b04c"}


def terminal(page) -> None:
    """The demo's screen, as of its last bar in the sixth epoch."""
    written = run_in_terminal(
        [sys.executable, "-m", "eventbus", "demo", "--sinks", "auto", "--epochs", "40"], columns=110
    )
    screen = pyte.Screen(110, 60)
    pyte.Stream(screen).feed(written[: written.index("\r", written.index("Epoch ", written.index(" 4/40 ")))])
    lines = [[screen.buffer[row][column] for column in range(110)] for row in range(screen.cursor.y + 1)]
    spans = (
        "".join(
            f'<span style="color:{COLOURS.get(each.fg, "inherit")};font-weight:{700 if each.bold else 400}">'
            f"{html.escape(each.data)}</span>"
            for each in line
        )
        for line in lines
    )
    style = "display:inline-block;margin:0;padding:14px;background:#11151a;color:#e6eaef;font:13px/1.35 monospace"
    page.set_content(f'<pre style="{style}">$ eventbus demo\n{chr(10).join(spans)}</pre>')
    page.locator("pre").screenshot(path=DOCS / "terminal.png")


def sweep(page) -> None:
    def start(rate: float, seed: int, *more: str) -> subprocess.Popen:
        command = [sys.executable, DOCS.parent / "examples/sweep.py", f"--lr={rate}", f"--seed={seed}", *more]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL)

    for rate in (0.3, 0.03, 0.003):
        start(rate, 1).wait()
        job = start(rate, 2)
        while rate == 0.03 and len(list(Path("checkpoints/lr0.03-seed2").glob("epoch-*"))) < 7:
            time.sleep(0.01)
        if rate == 0.03:
            job.kill()
        job.wait()
    subprocess.run([sys.executable, "-m", "eventbus", "report"], check=True)
    page.goto(Path("report.html").absolute().as_uri())
    page.locator("#smoothing").fill("0.4")
    page.wait_for_timeout(2000)
    page.screenshot(path=DOCS / "page.png")


def notebook(page) -> None:
    document, _ = execute(nbformat.read(DOCS.parent / "examples/notebook.ipynb", as_version=4))
    output = document.cells[-1].outputs[0].data["text/html"]
    page.set_content(f'<main style="width:680px;padding:12px;font-family:sans-serif">{output}</main>')
    page.locator("main").screenshot(path=DOCS / "notebook.png")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    with browser_page(viewport={"width": 1400, "height": 880}) as browser:
        for draw in (terminal, sweep, notebook):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                draw(browser)
