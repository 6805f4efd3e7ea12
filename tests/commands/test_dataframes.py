"""What `read_metrics` gives, as pandas takes it."""

import math

import pandas
from recorded import Job
from support import FORMAT_1

import eventbus
from eventbus._cli.main import main


def test_the_table_has_a_row_a_step_and_a_resume_replaces_steps():
    frame = pandas.DataFrame(eventbus.read_metrics(FORMAT_1))

    assert list(frame.columns[:5]) == ["run", "step", "epoch", "time", "loss"]
    assert (list(frame.step), set(frame.run)) == ([1, 2, 3, 4, 5, 6], {"naïve"})
    assert list(frame.loss) == [1, 1 / 2, 1 / 3, 2 / 4, 2 / 5, 2 / 6]
    assert (list(frame["val/accuracy"].dropna()), frame["test/accuracy"].iloc[-1]) == ([0.25, 0.5], 0.75)


def test_parquet_has_the_same_rows_as_read_metrics_and_one_type_for_each_column():
    from pyarrow import parquet

    Job("a", config={"lr": 1, "mixed": "x", "flag": True}).steps([1.5, math.inf]).result(loss=2).end()
    Job("b", config={"lr": 0.5, "mixed": [1], "big": 2**70}).steps([{"other": math.nan}]).end()
    assert main(["export", "--config", "-o", "all.parquet"]) == 0

    table = parquet.read_table("all.parquet")
    rows, expected = table.to_pylist(), eventbus.read_metrics("runs")
    assert [repr({name: row[name] for name in wanted}) for row, wanted in zip(rows, expected, strict=True)] == list(
        map(repr, expected)
    )
    assert (rows[0]["other"], [row["config/mixed"] for row in rows], rows[2]["config/big"]) == (
        None,
        ["x", "x", "[1]"],
        str(2**70),
    )
    assert [str(table.schema.field(name).type) for name in ("step", "config/lr", "config/flag")] == [
        "int64",
        "double",
        "bool",
    ]
