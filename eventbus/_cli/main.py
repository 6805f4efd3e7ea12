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
from eventbus._bus.sink_names import split_names
from eventbus._record.timing import HEARTBEAT_SECONDS, SILENCE_SECONDS
from eventbus._support.optional import require
from eventbus._support.secrets import redact
from eventbus._view.format import one_line
from eventbus._view.paths import FOLDER_VARIABLE, default_folder
from eventbus._view.urls import place_of

_USUAL = "(default: EVENTBUS_DIR, or else runs)"
_RUN = "its name, its id or the start of that, or its file or folder"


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
    parser = argparse.ArgumentParser(prog="eventbus", description="Watch, compare and replay training runs.")
    parser.add_argument("--version", action="version", version=f"eventbus {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, purpose, add_flags in (
        ("run", "start a command, and watch it with no change to its code", _run_flags),
        ("import", "record the runs in TensorBoard folders", _import_flags),
        ("runs", "list runs, best first", _runs_flags),
        ("show", "tell one run's story, or what it recorded at a step", _show_flags),
        ("diff", "say what differs between two runs", _diff_flags),
        ("label", "rename, tag or annotate a run", _label_flags),
        ("rm", "delete runs", _rm_flags),
        ("serve", "show runs on a live page", _serve_flags),
        ("report", "save that page as one file", _report_flags),
        ("export", "write the metrics, one row a step", _export_flags),
        ("watch", "follow runs into sinks, and report any that dies", _watch_flags),
        ("replay", "send recorded runs through sinks", _replay_flags),
        ("stop", "ask a running job to save and stop", _stop_flags),
        ("sinks", "list the sinks, their options and what they lack here", _sinks_flags),
        ("demo", "train a small network on handwritten digits", _demo_flags),
    ):
        add_flags(commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}."))
    return parser


def _run_flags(parser: argparse.ArgumentParser) -> None:
    _add_sinks(parser, "auto")
    parser.add_argument("--name", help="the run's name (default: the script's)")
    parser.add_argument("--id", help="the run's id, by which a requeued job finds its run")
    parser.add_argument("--folder", help=f"where the run is recorded {_USUAL}")
    parser.add_argument("--group", help="a label that related runs share")
    parser.add_argument("--tags", nargs="+", metavar="TAG")
    parser.add_argument("--config", metavar="FILE", help="a JSON, TOML or YAML file of settings to record")
    parser.add_argument("--monitor", metavar="METRIC", help="the metric that best follows (default: the val loss)")
    parser.add_argument("--mode", choices=("min", "max"), help="whether its lowest or its highest value is best")
    read = "take numbers from printed lines, as in 'iter {step}: loss {loss}'; may be repeated"
    parser.add_argument("--read", action="append", default=[], metavar="PATTERN", help=read)
    parser.add_argument("--sync-stop", action="store_true", help="has no effect: ranks always stop together")
    parser.add_argument("--no-output", action="store_true", help="do not keep what the command prints")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    parser.set_defaults(command=_run)


def _import_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="folders that hold them, at any depth")
    parser.add_argument("--folder", type=place_of, default=default_folder(), help=f"where to record {_USUAL}")
    parser.add_argument("--group", help="a label that related runs share")
    parser.add_argument("--tags", nargs="+", default=[], metavar="TAG")
    parser.add_argument("--monitor", metavar="METRIC", help="the metric that best follows (default: the val loss)")
    parser.add_argument("--mode", choices=("min", "max"), help="whether its lowest or its highest value is best")
    parser.set_defaults(command=_import)


def _runs_flags(parser: argparse.ArgumentParser) -> None:
    _add_paths(parser)
    for flag, placeholder, purpose in (
        ("--name", "PATTERN", "only runs with this name or id, or a name like 'bert-*'"),
        ("--tag", "TAG", "only runs with this tag"),
        ("--status", "STATUS", "only runs with this status, or one of several such as running,stalled"),
        ("--where", "CONDITION", "only runs with, for example, lr=3e-4, lr=0.1,0.01 or 'val/loss<0.3'"),
        ("--group-by", "KEY", "one row for each value of a setting or column, with the mean and spread"),
        ("--show", "METRIC", "show this metric's last value; it may be a pattern"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=placeholder, help=purpose)
    parser.add_argument("--monitor", metavar="METRIC", help="rank by this metric, and not by each run's own")
    parser.add_argument("--mode", choices=("min", "max"), help="whether its lowest or its highest value is best")
    parser.add_argument("--at-best", action="store_true", help="show metrics at each run's best step, not its last")
    parser.add_argument("--seeds", action="store_true", help="one row for runs that differ only in their seed")
    parser.add_argument("--sort", metavar="KEY", help="a setting, metric or column, from the lowest (default: best)")
    parser.add_argument("--reverse", action="store_true")
    parser.add_argument("--format", choices=("table", "json", "csv"), default="table")
    parser.add_argument("--watch", action="store_true", help="keep the table up to date until Ctrl-C")
    parser.set_defaults(command=_runs)


def _show_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN)
    parser.add_argument(
        "--step", type=_count, metavar="N", help="the values, alerts and printed lines around this step"
    )
    parser.add_argument("--output", action="store_true", help="all that it printed")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.set_defaults(command=lambda o: _command("show.show")(o.run, o.step, o.format, output=o.output))


def _diff_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs=2, metavar="RUN", help=_RUN)
    parser.set_defaults(command=lambda o: _command("diff.diff")(*o.runs))


def _label_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN)
    parser.add_argument("--name", help="the name that views show; an empty one brings the recorded name back")
    parser.add_argument("--tag", action="extend", nargs="+", default=[], help="add tags")
    parser.add_argument("--untag", action="extend", nargs="+", default=[], metavar="TAG", help="take tags away")
    parser.add_argument("--note", help="replace its note")
    parser.set_defaults(command=lambda o: _command("tidy.label")(o.run, o.name, o.tag, o.untag, o.note))


def _rm_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=_RUN)
    parser.add_argument("--yes", action="store_true", help="do not ask first")
    parser.set_defaults(command=lambda o: _command("tidy.remove")(o.runs, is_sure=o.yes))


def _serve_flags(parser: argparse.ArgumentParser) -> None:
    _add_paths(parser)
    parser.add_argument("--port", type=_port, help="default: 8765, or a free one if that is taken")
    parser.set_defaults(command=lambda o: _command("page.serve")(o.paths, o.port))


def _report_flags(parser: argparse.ArgumentParser) -> None:
    _add_paths(parser, "files")
    parser.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="default: %(default)s")
    parser.add_argument("--with-output", action="store_true", help="include what the runs printed")
    parser.add_argument("--with-code", action="store_true", help="include their scripts and uncommitted changes")
    parser.set_defaults(
        command=lambda o: _command("page.report")(o.files, o.output, with_output=o.with_output, with_code=o.with_code)
    )


def _export_flags(parser: argparse.ArgumentParser) -> None:
    _add_paths(parser, "file")
    output = "a .csv, .json, .jsonl, .yaml, .xlsx or .parquet file (default: standard output)"
    parser.add_argument("-o", "--output", type=lambda text: None if text == "-" else Path(text), help=output)
    formats = ("csv", "json", "jsonl", "yaml", "xlsx", "parquet")
    parser.add_argument("--format", choices=formats, help="default: the output's extension, or csv")
    parser.add_argument("--config", action="store_true", help="add each run's id, status and settings to its rows")
    parser.add_argument("--superseded", action="store_true", help="include the steps that a resume has repeated")
    metrics = "only these names or patterns, such as 'val/*'"
    parser.add_argument("--metrics", action="extend", nargs="+", metavar="METRIC", help=metrics)
    parser.set_defaults(
        command=lambda o: _command("export.export")(
            o.file, o.output, o.format, with_config=o.config, superseded=o.superseded, metrics=o.metrics
        )
    )


def _watch_flags(parser: argparse.ArgumentParser) -> None:
    _add_paths(parser, "file")
    _add_sinks(parser, "auto")
    silence = "a run is dead after this long with no heartbeat (default: %(default)g)"
    parser.add_argument("--timeout", type=_seconds, default=SILENCE_SECONDS, metavar="SECONDS", help=silence)
    parser.add_argument("--forever", action="store_true", help="after the last run's end, wait for the next")
    parser.set_defaults(command=lambda o: _command("play.watch")(o.file, _sinks(o), o.timeout, forever=o.forever))


def _replay_flags(parser: argparse.ArgumentParser) -> None:
    # No default: replaying every old run to a chat or a tracker is not something to do by accident.
    parser.add_argument("file", type=place_of, nargs="+", metavar="PATH", help="event files, or folders of them")
    _add_sinks(parser, "auto")
    parser.set_defaults(command=lambda o: _command("play.replay")(o.file, _sinks(o)))


def _stop_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="its name, its id or its event file")
    parser.add_argument("--folder", type=place_of, default=default_folder(), help=f"where to look {_USUAL}")
    parser.set_defaults(command=lambda o: _command("stop.stop")(o.run, o.folder))


def _sinks_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=lambda o: _command("sink_list.list_sinks")())


def _demo_flags(parser: argparse.ArgumentParser) -> None:
    _add_sinks(parser, "auto tensorboard")
    parser.add_argument("--epochs", type=_positive, default=12, help="default: %(default)s")
    parser.set_defaults(command=_demo)


def _add_paths(parser: argparse.ArgumentParser, name: str = "paths") -> None:
    purpose = f"event files, folders, URLs, or names or ids of runs {_USUAL}"
    parser.add_argument(name, type=place_of, nargs="*", default=[default_folder()], metavar="PATH", help=purpose)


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


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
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
    from eventbus._support.inherited import ID_VARIABLE

    words = options.words
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise ValueError("give the command after two dashes, as in: eventbus run -- python train.py")
    if options.id:
        os.environ[ID_VARIABLE] = options.id
    if options.folder:
        os.environ[FOLDER_VARIABLE] = options.folder
    names = "name", "group", "tags", "config", "monitor", "mode"
    chosen = {name: value for name in names if (value := getattr(options, name))}
    if options.no_output:
        if options.read:
            raise ValueError("--read needs the output, so it cannot go with --no-output")
        chosen["output"] = False
    return run(words, _sinks(options), chosen, options.read)


def _import(options: argparse.Namespace) -> int:
    require("importing", "tensorboard", "tensorboardX", "crc32c")
    chosen = {name: getattr(options, name) for name in ("group", "tags", "monitor", "mode")}
    return _command("importing.import_runs")(options.paths, options.folder, chosen)


def _runs(options: argparse.Namespace) -> int:
    from eventbus._browse.judging import Choice
    from eventbus._cli.runs import Query, list_runs

    query = Query(
        names=options.name,
        tags=options.tag,
        statuses=[each for listed in options.status for each in listed.split(",")],
        conditions=options.where,
        sort=options.sort,
        reverse=options.reverse,
        seeds=options.seeds,
        group_by=[each for listed in options.group_by for each in listed.split(",")],
        show=options.show,
        at_best=options.at_best,
        choice=Choice(options.monitor, options.mode),
    )
    return list_runs(options.paths, query, options.format, is_live=options.watch)


def _demo(options: argparse.Namespace) -> int:
    from eventbus._bus.registry import make_sinks

    require("the demo", "demo", "torch", "sklearn")
    make_sinks(_sinks(options))  # a mistake shows before the seconds that importing torch takes
    _command("demo.train")(_sinks(options), options.epochs)
    return 0
