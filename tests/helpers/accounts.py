"""Reads a run's account in each of the ways in which a user meets it."""

import pytest

from eventbus._companion.commands import replay
from eventbus._record.catalog import Catalog
from eventbus._record.folds import Folds
from eventbus.testing import Recorder


def parts(account):
    return pytest.approx({use: seconds for use, seconds in account.seconds.items() if seconds > 1e-4}, abs=1e-4)


def catalog_of(path):
    catalog = Catalog([path])
    catalog.refresh()
    return catalog


def on_the_page(path="runs"):
    return Folds().account_of(catalog_of(path).runs[-1].main)


def on_replay(path="runs"):
    replay(catalog_of(path), [recorder := Recorder()])
    return recorder.state._account
