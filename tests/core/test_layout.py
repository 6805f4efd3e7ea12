import ast
import re
from importlib import import_module

import pytest
from support import ROOT, run_script

from eventbus._capture import sharding
from eventbus.adapters import _samples


def imports(path):
    tree = ast.parse(path.read_text())
    for_type_checkers = {
        inner
        for node in ast.walk(tree)
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for statement in node.body
        for inner in ast.walk(statement)
    }
    for node in set(ast.walk(tree)) - for_type_checkers:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def sources(folder):
    paths = [path for path in (ROOT / folder).rglob("*.py") if path.resolve().is_relative_to(ROOT.resolve() / folder)]
    assert paths
    return paths


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("eventbus", r"eventbus\.(adapters|sinks)\b|transformers|lightning|pytorch_lightning"),
        ("adapters", r"eventbus\.sinks\b"),
        ("sinks", r"eventbus\.adapters\b|eventbus\.sinks\.(?!{own}\b|_)|torch\b"),
    ],
)
def test_layers_import_only_the_core(folder, forbidden):
    for path in sources(folder):
        own = path.relative_to(ROOT / folder).parts[0].removesuffix(".py")
        assert not [name for name in imports(path) if re.match(forbidden.format(own=own), name)], path


@pytest.mark.parametrize("folder", ["adapters", "sinks"])
def test_built_ins_use_only_what_third_parties_get_and_the_views(folder):
    modules = {f"eventbus{name}": import_module(f"eventbus{name}") for name in ("", ".events", ".extending")}
    public = {
        "eventbus.__version__",
        *modules,
        *(f"{name}.{each}" for name, module in modules.items() for each in module.__all__),
    }
    for path in sources(folder):
        ours = [name for name in imports(path) if name.split(".")[0] == "eventbus"]
        assert [name for name in ours if name not in public and name.split(".")[1] not in ("_view", folder)] == [], path


def test_adapters_agree_with_the_core_on_what_they_cannot_import_from_it():
    assert _samples._SHARD_MARKS == sharding.MARKS


def test_the_file_and_the_state_know_nothing_of_delivery():
    for path in (*sources("eventbus/_record"), *sources("eventbus/_state")):
        assert not [name for name in imports(path) if re.match(r"eventbus\._(delivery|run|monitor)\b", name)], path


def test_the_state_knows_nothing_of_views():
    for path in sources("eventbus/_state"):
        assert not [name for name in imports(path) if name.startswith("eventbus._view")], path


def test_support_needs_no_other_part():
    for path in sources("eventbus/_support"):
        assert not [name for name in imports(path) if re.match(r"eventbus\.(?!_support\.)", name)], path


def test_adapters_is_not_a_package_that_would_shadow_adapterhub():
    assert not (ROOT / "adapters" / "__init__.py").exists()


def test_importing_and_tracking_load_nothing_heavy():
    result = run_script("""
        import sys, eventbus
        with eventbus.track(sinks=["tqdm", "terminal", "jsonl"]) as run:
            run.step(loss=1)
        heavy = {"torch", "numpy", "discord", "tensorboardX", "scipy", "matplotlib", "IPython"}
        sys.exit(sorted(heavy & set(sys.modules)) or 0)
    """)

    assert result.returncode == 0, result.stderr
