"""Which rank is named, and why, from what the ranks show of themselves."""

import math
import random

import pytest

from eventbus import events as ev
from eventbus._monitor.laggards import laggards
from eventbus._monitor.reports import RankReports
from eventbus._monitor.roster import Roster
from eventbus._monitor.spread import rows, spread
from eventbus._monitor.straggler import Straggler, Totals
from eventbus._view import phrases


def findings(batch, ranks=4, windows=12, rule=None):
    """`batch(rank, window)` gives the seconds of data, forward and backward, and whether forward has a collective."""
    rule, totals, found = rule or Straggler(Straggler.Options()), dict.fromkeys(range(ranks), (0,) * 7), []
    for window in range(windows):
        positions = {rank: {"host": f"n{rank // 2}", "phases": each} for rank, each in totals.items()}
        found += [(window, each.level, each.text) for each in rule.compare(positions)]
        for rank in totals:
            data, forward, backward, is_shared = batch(rank, window)
            new = Totals(5, 10, 10 * data, 10, 10 * forward, 10 * backward, 10 * is_shared)
            totals[rank] = [old + more for old, more in zip(totals[rank], new, strict=True)]
    return found


USUAL = (0.01, 0.1, 0.3, False)


def test_a_rank_that_is_slow_from_the_first_step_is_named_once_and_so_is_its_recovery():
    assert findings(lambda rank, window: (0.2, 0.1, 0.1, False) if rank == 3 and window < 6 else USUAL) == [
        (4, "warning", "slow data on rank 3 on n1: it waits 200 ms for a batch, against 10 ms on other ranks; a whole batch takes 500 ms"),  # noqa: E501
        (10, "info", "keeping up again: rank 3 on n1"),
    ]  # fmt: skip


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_slow_host_that_is_half_of_the_job_is_one_alert(is_shared):
    ((_, _, text),) = findings(lambda rank, _: (0.01, 0.3, 0.1, is_shared) if rank < 2 else USUAL)

    assert text.startswith("slow computing on rank 0 on n0, rank 1 on n0: the slowest takes 300 ms for a forward pass")


def test_a_rank_that_waits_in_its_forward_pass_is_not_blamed():
    assert findings(lambda rank, _: (0.01, 0.3, 0.1, True) if rank else (0.01, 0.1, 0.1, True), ranks=2) == []

    # Rank 0 waits for rank 5 as it broadcasts, and the others wait in their backward pass.
    odd = {0: (0.01, 0.3, 0.1, True), 5: (0.21, 0.1, 0.1, True)}
    found = findings(lambda rank, _: odd.get(rank, (0.01, 0.1, 0.3, True)), ranks=8)
    assert [text.partition(":")[0] for _, _, text in found] == ["slow data on rank 5 on n2"]


@pytest.mark.parametrize(
    ("rank", "slow", "windows", "lost"),
    [(2, (0.21, 0.1), 6, 12), (0, (0.01, 0.4), 6, 18), (0, (0.21, 0.1), 6, 0), (2, (0.21, 0.1), 3, 0)],
)
def test_a_named_ranks_delay_is_counted_from_its_beginning_unless_it_is_rank_zeros_own_data(rank, slow, windows, lost):
    rule = Straggler(Straggler.Options())
    findings(lambda each, window: (*slow, 0.1, False) if each == rank and window < windows else USUAL, rule=rule)

    assert rule.lost_seconds == pytest.approx(lost)


def test_noise_and_hiccups_are_no_straggler():
    noise = random.Random(0)

    def batch(rank, window):
        hiccup = 0.3 if window % 50 in (rank, rank + 1) else 0
        return 0.01 * noise.uniform(0, 3) + hiccup, 0.1 * noise.uniform(0.7, 1.4), 0.3, False

    assert findings(batch, ranks=16, windows=500) == []


def at(place, **more):
    return {"host": "h", "step": 5, "collectives": {}, "place": place, "stack": f"stack {place}", **more}


def test_a_stall_groups_all_ranks_by_where_they_are():
    positions = {rank: at("in the loader" if rank == 17 else "in all_reduce") for rank in range(64)}

    assert laggards(positions, 64, []) == (
        "63 ranks in all_reduce; rank 17 on h in the loader.\nRank 17 is at:\nstack in the loader"
    )
    assert (
        laggards(positions, 66, [17]) == "63 ranks in all_reduce; rank 17 on h with no sign of life; 2 not reporting."
    )
    assert laggards(dict.fromkeys(range(4), at("in barrier")), 4, []) == "All 4 ranks in barrier."
    assert "; 59 ranks in other places; " in laggards({rank: at(f"in {rank}") for rank in range(64)}, 64, [])


def test_the_rank_that_holds_up_other_groups_is_named():
    chain = [{"all": 9, "a": 4}, {"all": 9, "a": 3, "b": 7}, {"all": 9, "b": 6}]
    positions = {rank: at("in wait", collectives=counts) for rank, counts in enumerate(chain)}

    assert laggards(positions, 3, []).startswith("All 3 ranks in wait. Behind the others: rank 2 on h, at step 5.\n")


def test_silence_goes_by_our_own_clock_and_a_rank_that_has_ended_is_not_silent():
    roster, ended = Roster(), {"beat": 7, "has_ended": True}
    roster.update({0: {"beat": 1e9}, 1: {"beat": 3}, 2: ended}, now=10)
    roster.update({0: {"beat": 1e9}, 1: {"beat": 4}, 2: ended}, now=20)

    assert (roster.silent(15), roster.running()) == ([0], [0, 1])


def test_a_lost_rank_explains_a_broken_connection_but_not_the_schedulers_reason():
    def error_after(status, kind):
        return RankReports().blamed(ev.RunEnd(status=status, error=ev.ErrorInfo(type=kind)), lost="rank 2").error.type

    assert error_after("failed", "DistBackendError") == "RankLost"
    assert error_after("failed", "ValueError") == "ValueError"
    assert error_after("interrupted", "TimeLimit") == "TimeLimit"
    assert RankReports().blamed(ev.RunEnd(status="interrupted"), lost="rank 2").status == "failed"


def test_figures_have_the_middle_the_worst_and_whose_that_is():
    ranks = {rank: {"memory_gib": 9.0 if rank == 70 else 2.0, "gpu_load_percent": 90.0} for rank in range(126)}
    ranks[3]["gpu_load_percent"] = 20.0

    assert phrases.system(spread(ranks)) == [
        "memory 2.00 GiB (rank 70: memory 9.00 GiB)",
        "GPU 90% (rank 3: GPU 20%)",
        "middle and worst of 126 ranks",
    ]
    mapped = rows(ranks, 128)
    assert (mapped["memory_gib"][34:37], mapped["gpu_load_percent"][:3]) == ([2, 9, 2], [90, 20, 90])
    assert math.isnan(mapped["memory_gib"][63])
