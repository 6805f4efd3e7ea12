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
from eventbus._bus import registry, sink_names
from eventbus._cli.main import _parser, main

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


def command_lines(page):
    lines = (shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines())
    return [words[1:] for words in lines if words[0] == "eventbus"]


def test_the_commands_that_compare_runs_work():
    Path("runs").mkdir()
    shutil.copy(FORMAT_1, "runs/job.jsonl")

    assert [main(words) for words in command_lines(ROOT / "docs/comparing.md")] == [0] * 7


def test_every_command_line_is_understood():
    lines = [words for page in PAGES for words in command_lines(page)]

    assert len(lines) > 15
    for words in lines:
        for sink in getattr(_parser().parse_args(words), "sinks", ()):
            sink_names.check_name(sink.partition(":")[0])


def test_every_public_name_is_in_the_manual():
    manual = " ".join(page.read_text(encoding="utf-8") for page in PAGES)
    in_code = " ".join(re.findall("`[^`\n]+`", manual))
    pinned = re.sub(
        r"=[^,)\n]*|-h/--help|/--output|(?<=command)(.*?) (words|paths|files?|run)\b",
        r"\1",
        (ROOT / "tests/public_api.txt").read_text(),
    )
    names = set(re.findall(r"[\w-]+", pinned)) - {"self", "args", "kwargs", "named", "more", "in", "sink", "words"}

    assert sorted(names - set(re.findall(r"[\w-]+", in_code)) - {"command", "-h", "--help"}) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    def anchors(path):
        headings = re.findall("^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
