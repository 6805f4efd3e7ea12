"""Parses the command line, and turns expected failures into one-line messages."""

import argparse
import sys
from collections.abc import Sequence

from eventbus import __version__
from eventbus._optional import require
from eventbus._registry import make_sinks, split_names
from eventbus._view.format import one_line


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        status: int = options.command(options)
    except KeyboardInterrupt:
        return 130
    except (ValueError, ImportError, OSError) as error:
        print(f"eventbus: {one_line(str(error))}", file=sys.stderr)
        return 2
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="eventbus", description="Watch, replay and report training runs.")
    parser.add_argument("--version", action="version", version=f"eventbus {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="train a small network on handwritten digits")
    _add_sinks(demo, "auto tensorboard jsonl")
    demo.add_argument("--epochs", type=_positive, default=12, help="default: %(default)s")
    demo.set_defaults(command=_demo)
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


def _demo(options: argparse.Namespace) -> int:
    require("the demo", "demo", "torch", "sklearn")
    make_sinks(_sinks(options))  # a mistake shows before the seconds that importing torch takes
    from eventbus._cli.demo import train

    train(_sinks(options), options.epochs)
    return 0
