"""Every value in the files of random programs' own loggers is in our record. LOGGER_SEEDS=100:400 tries others."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from launching import RUNS, run
from logger_programs import Programs
from services import wandb_runs
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import eventbus
from eventbus._cli.main import main
from eventbus._record.catalog import Catalog
from eventbus._record.table import MetricTable

WRITERS = """
import multiprocessing, time, tensorboardX, torch.utils.tensorboard as torch_board
class FileWriter(tensorboardX.FileWriter):
    def __init__(self, *args, filename_suffix="", **options):  # in 2.6.2, add_scalars writes over its own files
        super().__init__(*args, filename_suffix=filename_suffix or f"-{time.time_ns()}", **options)
tensorboardX.writer.FileWriter = FileWriter
def in_child(work):
    (process := multiprocessing.get_context("fork").Process(target=work)).start()
    process.join()
    assert process.exitcode == 0
"""


class Found(NamedTuple):
    run: object
    name: str
    step: int
    is_superseded: bool


def seeds(count):
    return range(*map(int, os.environ.get("LOGGER_SEEDS", str(count)).split(":")))


def launch(head, programs):
    code, _, errors = run(head + "\n".join(programs.lines))
    assert (code, "eventbus:" in errors) == (0, False), errors


def recorded(folder):
    """Where each generated value is."""
    catalog, found = Catalog([folder]), {}
    catalog.refresh()
    for each in catalog.runs:
        for row in MetricTable([each], superseded=True):
            for name, value in row.items():
                if name != "time" and isinstance(value, float) and value % 1 == 0.5:
                    assert value not in found
                    found[value] = Found(each, name, row["step"], row["superseded"])
    return found


def board_steps():
    loaders = [LegacyEventFileLoader(str(path)) for path in Path("tb").rglob("*tfevents*")]
    pairs = [(value, event.step) for loader in loaders for event in loader.Load() for value in event.summary.value]
    return {value.simple_value: step for value, step in pairs if value.HasField("simple_value")}


def values_by_run(found, programs):
    runs = defaultdict(list)
    for value, place in sorted(found.items()):
        if programs.meant[value].run not in programs.maybe_requeued:
            assert not place.is_superseded, value
            runs[place.run].append(value)
    return sorted((each.main.start.config["log_dir"], values) for each, values in runs.items())


def test_the_hooks_and_the_import_have_every_value_of_a_writers_files():
    programs = Programs()
    for seed in seeds(20):
        programs.add_writers(seed)
    launch(WRITERS, programs)
    assert main(["import", "tb", "--folder", "imported"]) == 0
    theirs, heard, imported = board_steps(), recorded(RUNS), recorded("imported")

    # In a file, steps that are all 0 look like none.
    stepped = {each.run for each in programs.meant.values() if each.step}
    assert theirs.keys() == programs.meant.keys()
    for ours in (heard, imported):
        assert ours.keys() == theirs.keys()
        for value, found in ours.items():
            meant = programs.meant[value]
            assert (found.run.main.start.config["log_dir"], found.name) == (meant.run, meant.name), value
            if meant.step is not None and (ours is heard or meant.run in stepped):
                assert found.step == theirs[value], value
    assert values_by_run(imported, programs) == values_by_run(heard, programs)


def test_the_hooks_have_every_value_of_wandbs_files():
    programs = Programs()
    for seed in seeds(8):
        programs.add_wandb(seed)
    launch("import wandb\n", programs)
    heard, listed = recorded(RUNS), {each["name"]: each for each in eventbus.read_runs()}

    assert [each["name"] for each in wandb_runs()] == [f"wandb-{seed}" for seed in seeds(8)]
    assert len(listed) == len(eventbus.read_runs()) == len(seeds(8))
    for theirs in wandb_runs():
        ours = listed[theirs["name"]]
        assert (ours["status"], ours["config/size"]) == ("finished", theirs["config"].get("size", 0))
        assert theirs["history"]
        earlier_update = 0
        for row in theirs["history"]:
            for key in row.keys() - {"update", "_step", "_runtime", "_timestamp"}:
                found, meant = heard[row[key]], programs.meant[row[key]]
                assert (found.run.name, found.name) == (theirs["name"], meant.name), row
                assert meant.step is None or found.step == row["_step"], row
                if key == "val.acc" and row.get("update", 0) > earlier_update:
                    # Of several updates in one row, wandb keeps only the last.
                    assert found.step in range(earlier_update + 100, row["update"] + 1, 100), row
            earlier_update = row.get("update", earlier_update)
