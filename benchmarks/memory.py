"""Peak memory after 1 and after 10 million steps of one run."""

import sys
import tempfile

from measure import on_a_terminal, peak_mib, verdict

import eventbus


def main() -> bool:
    peaks = []
    with tempfile.TemporaryDirectory() as folder, on_a_terminal():
        sinks = ["tqdm", "terminal", f"tensorboard:{folder}"]
        with eventbus.track(sinks=sinks, total_steps=10_000_000) as run:
            for step in range(1, 10_000_001):
                run.step(loss=1 / step, accuracy=0.5, lr=1e-3)
                if step % 5000 == 0:
                    run.evaluated("val", loss=1 / step)
                if step in (1_000_000, 10_000_000):
                    peaks.append(peak_mib())
    growth = peaks[1] / peaks[0]
    return verdict("peak memory", f"{peaks[0]:.0f} MiB, then {peaks[1]:.0f} MiB: {growth:.2f}x", growth < 1.1, "1.1x")


if __name__ == "__main__":
    sys.exit(not main())
