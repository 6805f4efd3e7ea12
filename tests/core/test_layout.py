import ast
import re
from functools import cache
from importlib import import_module

import pytest
from support import ROOT, run_script

from eventbus._capture import sharding
from eventbus.adapters import _samples

ORDER = re.findall(r"^\| `eventbus/(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


@cache
def imports(path):
    """All that it imports when it runs, also inside functions."""
    found, pending = [], [ast.parse(path.read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which these tests would miss"
            found += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            pending += node.orelse
        else:
            pending += [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr)]
    return found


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


def packages_imported_by(package):
    paths = [ROOT / "eventbus/events.py"] if package == "events" else sources(f"eventbus/{package}")
    ours = {name.split(".")[1] for path in paths for name in imports(path) if name.startswith("eventbus.")}
    return ours - {package, "__version__"}


def test_the_docs_give_every_package_its_place():
    found = [path.parent.name for path in ROOT.glob("eventbus/_*/__init__.py")]

    assert sorted(ORDER) == sorted([*found, "events"])


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_those_above_it_in_the_docs(package):
    """So no two import each other."""
    assert packages_imported_by(package) - set(ORDER[: ORDER.index(package)]) == set()


def test_only_the_command_line_imports_the_launcher():
    assert [package for package in ORDER if "_launch" in packages_imported_by(package)] == ["_cli"]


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
