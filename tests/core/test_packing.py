"""What ranks post, as rank 0 reads it."""

from array import array

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from eventbus._monitor import store
from eventbus._monitor.packing import pack, unpack
from eventbus._monitor.peers import Peers
from eventbus._monitor.tally import Place

NEWLINES = array("d", b"\n" * 8)[0]


def post(rank, names, rows, *, counts_from_zero=False):
    state = {"rank": rank, "reached": max(rows), "in_pass": False, "end": None, "work": {}}
    table = [(Place(step, "step", "", step, 0), array("d", values).tobytes()) for step, values in rows.items()]
    return pack({**state, "counts_from_zero": counts_from_zero}, {tuple(names): table})


@seed(1)
@given(st.lists(st.text(min_size=1, max_size=4), max_size=3, unique=True), st.data())
def test_posts_that_are_joined_give_each_rank_its_own_values_at_their_steps(names, data):
    row = st.lists(st.floats() | st.just(NEWLINES), min_size=len(names), max_size=len(names))
    ranks = data.draw(st.lists(st.dictionaries(st.integers(1, 3), row, min_size=1), min_size=1, max_size=5))
    peers = Peers(0)

    peers.read(unpack(b"".join(post(rank, names, rows) for rank, rows in enumerate(ranks, 1))))

    assert peers.reached == {rank: max(rows) for rank, rows in enumerate(ranks, 1)}
    assert {place.step: sorted(tally.rows[tuple(names)]) for place, tally in peers.tallies.items()} == {
        step: sorted(array("d", rows[step]).tobytes() for rows in ranks if step in rows) for step in set().union(*ranks)
    }


def test_the_same_heading_is_another_step_for_a_rank_that_counts_from_zero():
    peers = Peers(100)

    peers.read(unpack(post(1, ["loss"], {101: [1.0]}, counts_from_zero=True) + post(2, ["loss"], {101: [3.0]})))

    merged = {place.step: tally.merge({}, takes_all=True) for place, tally in peers.tallies.items()}
    assert merged == {201: {"loss": (1.0, 1)}, 101: {"loss": (3.0, 1)}}


@pytest.mark.parametrize(("now", "tick"), [(1000.1, 1002), (1001.9, 1002), (1002, 1004)])
def test_ranks_that_began_at_different_times_call_the_store_together(monkeypatch, now, tick):
    monkeypatch.setattr(store, "time", lambda: now)

    assert now + store.seconds_to_tick(2.0) == pytest.approx(tick, abs=1e-6)
