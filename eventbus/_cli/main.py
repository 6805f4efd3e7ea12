"""Parses the command line, and turns expected failures into one-line messages."""

import argparse
import contextlib
import math
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

from eventbus import __version__
from eventbus._delivery.sink_names import split_names
from eventbus._recording.timing import HEARTBEAT_SECONDS, SILENCE_SECONDS
from eventbus._support.optional import require
from eventbus._support.secrets import redact
from eventbus._view.format import one_line


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        status: int = options.command(options)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (ValueError, ImportError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        print(f"eventbus: {one_line(redact(cause))}", file=sys.stderr)
        return 2
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="eventbus", description="Watch, replay and report training runs.")
    parser.add_argument("--version", action="version", version=f"eventbus {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    launch = commands.add_parser("run", help="start a command, and watch it with no change to its code")
    _add_sinks(launch, "auto")
    launch.add_argument("--name", help="the run's name (default: the script's)")
    launch.add_argument("--id", help="the run's id, by which a requeued job finds its run")
    launch.add_argument("--group", help="a label that related runs share")
    launch.add_argument("--tags", nargs="+", metavar="TAG")
    launch.add_argument("--sync-stop", action="store_true", help="let several processes vote on a stop at each step")
    launch.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    launch.set_defaults(command=_run)

    halt = commands.add_parser("stop", help="ask a running job to save and stop")
    halt.add_argument("run", metavar="RUN", help="its name, its id or its event file")
    halt.add_argument("--folder", type=Path, default=Path("runs"), help="where to look for it (default: %(default)s)")
    halt.set_defaults(command=lambda o: _command("stop.stop")(o.run, o.folder))

    demo = commands.add_parser("demo", help="train a small network on handwritten digits")
    _add_sinks(demo, "auto tensorboard jsonl")
    demo.add_argument("--epochs", type=_positive, default=12, help="default: %(default)s")
    demo.set_defaults(command=_demo)

    follow = commands.add_parser("watch", help="follow a growing event file, and report it if the run dies")
    follow.add_argument("file", type=Path, metavar="FILE")
    _add_sinks(follow, "auto")
    silence = "a run is dead after this long with no heartbeat (default: %(default)g)"
    follow.add_argument("--timeout", type=_seconds, default=SILENCE_SECONDS, metavar="SECONDS", help=silence)
    follow.add_argument("--forever", action="store_true", help="after a run's end, wait for the next")
    follow.set_defaults(command=lambda o: _command("play.watch")(o.file, _sinks(o), o.timeout, forever=o.forever))

    again = commands.add_parser("replay", help="send a recorded run through sinks")
    again.add_argument("file", type=Path, metavar="FILE")
    _add_sinks(again, "auto")
    again.set_defaults(command=lambda o: _command("play.replay")(o.file, _sinks(o)))

    page = commands.add_parser("report", help="write one HTML page about one or more runs")
    page.add_argument("files", type=Path, nargs="+", metavar="FILE")
    page.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="default: %(default)s")
    page.set_defaults(command=_report)

    table = commands.add_parser("export", help="write the metrics, one row a step")
    table.add_argument("file", type=Path, metavar="FILE")
    table.add_argument("-o", "--output", type=Path, required=True, help="a .csv, .json, .jsonl, .yaml or .xlsx file")
    table.set_defaults(command=lambda o: _command("export.export")(o.file, o.output))

    listing = commands.add_parser("sinks", help="list the sinks, their options and what they lack here")
    listing.set_defaults(command=lambda o: _command("sink_list.list_sinks")())
    return parser


def _add_sinks(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--sinks",
        nargs="+",
        default=default.split(),
        metavar="NAME[:TARGET]",
        help=f"separated by spaces or commas (default: {default})",
    )


def _sinks(options: argparse.Namespace) -> list[str]:
    return [name for names in options.sinks for name in split_names(names)]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if HEARTBEAT_SECONDS * 2 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(
        f"expected at least two heartbeats, {HEARTBEAT_SECONDS * 2:g} seconds, not {text!r}"
    )


def _command(name: str) -> Callable[..., int]:
    """Imported only when it is needed, so that `run` starts at once."""
    module, _, function = name.partition(".")
    found: Callable[..., int] = getattr(import_module(f"eventbus._cli.{module}"), function)
    return found


def _run(options: argparse.Namespace) -> int:
    from eventbus._launch.start import run

    if not (words := options.words[options.words[:1] == ["--"] :]):
        raise ValueError("give the command after two dashes, as in: eventbus run -- python train.py")
    if options.id:
        os.environ["EVENTBUS_ID"] = options.id
    labels = {name: value for name in ("group", "tags", "sync_stop") if (value := getattr(options, name))}
    return run(words, _sinks(options), options.name, labels)


def _report(options: argparse.Namespace) -> int:
    require("the report", "export", "PIL")
    return _command("report.report")(options.files, options.output)


def _demo(options: argparse.Namespace) -> int:
    from eventbus._delivery.registry import make_sinks

    require("the demo", "demo", "torch", "sklearn")
    make_sinks(_sinks(options))  # a mistake shows before the seconds that importing torch takes
    _command("demo.train")(_sinks(options), options.epochs)
    return 0
