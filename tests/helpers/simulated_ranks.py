"""Ranks as threads, each with its own connection to a real store. A barrier stands for the trainer's collective."""

import threading
import time
from types import SimpleNamespace

import torch.distributed as dist

from eventbus._run.agreement import Agreement
from eventbus._run.ballot import Ballot


class Connection:
    """Calls `before(rank, method, key)` ahead of each use of the store. That may raise or hang, as a cut does."""

    def __init__(self, port, rank, before):
        self._store, self._rank, self._before = dist.TCPStore("127.0.0.1", port), rank, before

    def __getattr__(self, method):
        def call(key, *arguments):
            self._before(self._rank, method, key if isinstance(key, str) else key[0])
            return getattr(self._store, method)(key, *arguments)

        return call


class Ranks:
    def __init__(self, size, before=lambda rank, method, key: None, untracked=()):
        self.server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        self.positions = [SimpleNamespace(step=0) for _ in range(size)]
        self.told, self.stops = [], {}
        self.agreements = {rank: self._agreement(rank, before) for rank in range(size) if rank not in untracked}

    def _agreement(self, rank, before):
        ballot = Ballot(Connection(self.server.port, rank, before), rank, len(self.positions), "run")
        return Agreement(len(self.positions), self.positions[rank], lambda: ballot, self.told.append)

    def train(self, on_step, reads=lambda rank, step: True):
        """Returns the step at which each rank stopped, or None if it went on for a dozen steps after a refusal."""
        size, left, deadline = len(self.positions), [12], time.monotonic() + 60

        def count_down():
            left[0] -= bool(self.told) or time.monotonic() > deadline

        collective = threading.Barrier(size, count_down)

        def loop(rank):
            while left[0] and rank not in self.stops:
                collective.wait()
                step = self.positions[rank].step = self.positions[rank].step + 1
                on_step(rank, step)
                if rank in self.agreements and reads(rank, step) and self.agreements[rank].heed():
                    self.stops[rank] = step

        threads = [threading.Thread(target=loop, args=(rank,), daemon=True) for rank in range(size)]
        for each in threads:
            each.start()
        for each in threads:
            each.join(deadline + 5 - time.monotonic())
            assert not each.is_alive(), f"a rank was left behind: steps {self.positions}, stops {self.stops}"
        for each in self.agreements.values():
            each.close()
        return [self.stops.get(rank) for rank in range(size)]
