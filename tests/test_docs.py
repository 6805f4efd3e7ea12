import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from fake_discord import WEBHOOK_URL
from lightning_modules import Module
from support import FORMAT_1, ROOT
from trainers import hf_trainer, lightning_trainer, loader

import eventbus
from eventbus._cli.main import _parser, main
from eventbus._delivery import registry, sink_names

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def readers_objects(code):
    """What a snippet takes for granted."""
    if "trainer.train()" in code:
        return {"trainer": hf_trainer()}
    if "trainer.fit(" in code:
        return {"trainer": lightning_trainer(), "module": Module(), "train_loader": loader()}
    model, data = torch.nn.Linear(2, 1), [(torch.ones(4, 2), torch.ones(4, 1))] * 3
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return dict(model=model, optimizer=optimizer, loss_of=torch.nn.MSELoss(), train_loader=data, val_loader=data)  # noqa: C408


@pytest.fixture(autouse=True)
def with_discord(discord_server, monkeypatch):
    monkeypatch.setenv("DISCORD_WEBHOOK_URL", WEBHOOK_URL)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "code",
    [pytest.param(code, id=f"{page.stem}-{n}") for page in PAGES for n, code in enumerate(blocks(page, "python"), 1)],
)
def test_a_snippet_runs_without_a_warning(code, warned, monkeypatch):
    monkeypatch.setattr(registry, "registered", {})
    monkeypatch.setattr(sink_names, "registered", registry.registered)
    exec(code, {"eventbus": eventbus, "torch": torch, **readers_objects(code)})

    assert warned() == []


def test_the_command_lines_run():
    Path("runs").mkdir()
    for name in ("job", "other"):
        shutil.copy(FORMAT_1, f"runs/{name}.jsonl")
    (commands,) = blocks(ROOT / "docs/command-line.md", "sh")

    assert [main(shlex.split(line)[1:]) for line in commands.splitlines()] == [0] * 6


def test_the_launchers_command_lines_are_understood():
    (commands,) = blocks(ROOT / "docs/launcher.md", "sh")

    parsed = [_parser().parse_args(shlex.split(line)[1:]) for line in commands.splitlines()]

    assert [each.words[-1] for each in parsed] == ["3", "train.py", "sft.yaml"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))

    assert [each for each in targets if "://" not in each and not (page.parent / each).exists()] == []
