"""The list and the saved page take any events."""

import json
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from strategies import any_event

from eventbus._browse.catalog import Catalog
from eventbus._cli.main import main
from eventbus._page.saved import saved_page
from eventbus._record.writing import encode


@seed(5)
@settings(max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(any_event(), min_size=1, max_size=25))
def test_any_events_can_be_listed_and_reported(events):
    path = Path(f"{time.time_ns()}.jsonl")
    path.write_bytes(encode(events))

    assert main(["runs", str(path)]) == main(["runs", str(path), "--seeds", "--format", "json"]) == 0
    page = saved_page(Catalog([path]), "any")
    for part in page.split('<script type="application/json"')[1:]:
        json.loads(part.partition(">")[2].partition("</script>")[0], parse_constant=pytest.fail)
