"""Each case has a fresh process, since an import draws only once."""

import pytest
from notebooks import execute, notebook
from support import run_in_terminal, script

WATCHED = """
import pickle, random
import numpy as np
{imports}

def states():
    return random.getstate(), pickle.dumps(np.random.get_state()), {more_state}

before = states()
import eventbus
with eventbus.track("digits", sinks={sinks}, config={config}) as run:
    for epoch in run.epochs(2):
        for step in run.batches(range(3)):
            run.step(loss=1 / (step + 1))
        run.evaluated("val", loss=0.5)
    run.image("image", {arrays}.ones((3, 8, 8)))
    run.matrix("matrix", {arrays}.eye(5))
    run.histogram("histogram", {arrays}.ones(5))
    run.sample("in", "a b", "a c")
    run.alert("look")
    run.checkpoint_saved("last.pt")
import filelock, platformdirs, psutil, pynvml, tempfile
with tempfile.TemporaryDirectory() as folder, filelock.FileLock(folder + "/lock"):
    platformdirs.user_cache_dir()
assert states() == before
"""


def watched(sinks, config=None, *, with_torch=False):
    if with_torch:
        parts = {"imports": "import torch", "more_state": "torch.get_rng_state().tolist()", "arrays": "torch"}
    else:
        parts = {"imports": "", "more_state": "", "arrays": "np"}
    return WATCHED.format(sinks=sinks, config=repr(config), **parts)


@pytest.mark.parametrize(
    ("config", "text", "with_torch"), [("a.yaml", "a: 1", False), ("a.json", "{}", False), ("a.toml", "", True)]
)
def test_a_script_keeps_its_generators_to_itself(config, text, with_torch, tmp_path):
    (tmp_path / config).write_text(text)
    sinks = ["tqdm", "terminal", "jsonl", "tensorboard"]

    assert "finished" in run_in_terminal(script(watched(sinks, config, with_torch=with_torch)))


def test_a_notebook_keeps_its_generators_to_itself():
    _, updates = execute(notebook(watched({"notebook": {"controls": True}})))

    assert any("curves of the run" in markup for _, _, markup in updates)
