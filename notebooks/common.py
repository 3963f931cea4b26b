"""What every notebook starts with: DuckDB over a dataset's Parquet files, and one chart style."""

import glob
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import duckdb
import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

BLUE, ORANGE, GREEN, RED, PURPLE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
SKY, GREY = "#56b4e9", "#b8bcc2"
SIMULATED_SESSIONS = 3
LEAVES_OUT = "coalesce(bool_or(cost_at_least OR unpriced_calls > 0), false)"
"""Over rows of `sessions`: the sum of their costs is a lower bound."""
TOKENS = EngFormatter(sep="")
SHARE = PercentFormatter(xmax=1, decimals=0)

plt.rcParams.update(
    {
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titleweight": "bold",
        "legend.frameon": False,
        "text.parse_math": False,  # a dollar sign in a label is a dollar sign
    }
)


def connect(dataset: str | Path | None) -> duckdb.DuckDBPyConnection:
    """A view for each table of the folder that `evs export` wrote, or of the sample for None."""
    folder = Path(_sample().name, "dataset") if dataset is None else Path(dataset).expanduser()
    tables = sorted({file.parent.parent for file in folder.glob("*/*/*.parquet")})
    if not tables:
        raise FileNotFoundError(f"{folder} holds no dataset. Write one with `evs export`.")
    db = duckdb.connect()
    for table in tables:
        db.read_parquet(f"{glob.escape(str(table))}/**/*.parquet").create_view(table.name)
    return db


def connect_team(datasets: str | Path | list[str] | None) -> duckdb.DuckDBPyConnection:
    """The tables of one export or of several, with what they share counted once."""
    import evs

    return evs.connect(Path(_team_sample().name, "dataset") if datasets is None else datasets)


def dollars(amount: float | None, at_least: bool = False) -> str:
    """A cost as text. It says "at least" if it leaves out calls, output or fees."""
    if amount is None or amount != amount:  # pandas turns a null into NaN
        return "unknown"
    return f"{'at least ' if at_least else ''}${amount:,.2f}"


def sample_store() -> Path:
    """The store that the sample dataset was exported from."""
    return Path(_sample().name, "evs.db")


def simulated(db: duckdb.DuckDBPyConnection, dataset: str | Path | None) -> None:
    """Unless `evs simulate --save` wrote `simulations`, work it out for the longest sessions.

    The view `curves` has those rows too, with the baselines and further settings of each policy.
    """
    tables = {name for (name,) in db.sql("SHOW TABLES").fetchall()}
    if "simulations" not in tables:
        tables |= _simulate(db, dataset)
    parts = [f"FROM {name}" for name in ("simulations", "baselines", "sweeps") if name in tables]
    db.sql(f"CREATE VIEW curves AS {' UNION ALL BY NAME '.join(parts)}")


def _simulate(db: duckdb.DuckDBPyConnection, dataset: str | Path | None) -> set[str]:
    from evs.eventstore.log import Log
    from evs.parquet.simulations import to_table, to_tables
    from evs.runtime.policies import Collapse, Mask
    from evs.runtime.simulation import Variant, baselines, simulate, variants

    sweeps = [
        *variants(["mask"], sweep=("mask.at_tokens", [80_000])),
        *variants(["summary"], sweep=("summary.at_tokens", [50_000, 90_000])),
        *variants(["frames", "frames+mask"], sweep=("frames.outline_tokens", [12_000])),
    ]
    for tokens in (15_000, 50_000, 80_000):
        layers = [Collapse(at=0.8, at_tokens=tokens, limit_tokens=2 * tokens), Mask()]
        sweeps.append(Variant("collapse+mask", layers, swept=("collapse.at_tokens", tokens)))
    longest = f"SELECT session FROM sessions ORDER BY calls DESC LIMIT {SIMULATED_SESSIONS}"
    names = {name for (name,) in db.sql(longest).fetchall()}
    with Log(sample_store() if dataset is None else None) as log:
        streams = [stream for stream in log.sessions() if stream.session in names]
        if names and not streams:
            raise LookupError(f"Run `evs simulate --all --save {dataset}` where its store is.")
        tables = to_tables(list(simulate(log, streams, [*variants(), *baselines()])))
        tables["sweeps"] = to_table(list(simulate(log, streams, sweeps)))
    for name, table in tables.items():
        db.register(name, table)
    return set(tables)


def chart(title: str, x: str = "", y: str = "", height: float = 3.4) -> Axes:
    _, axes = plt.subplots(figsize=(9, height))
    axes.set(title=title, xlabel=x, ylabel=y)
    return axes


def bar_chart(title: str, x: str, bars: int) -> Axes:
    """Axes for horizontal bars, the first at the top."""
    axes = chart(title, x, height=1.3 + 0.32 * bars)
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    return axes


def legend(axes: Axes, reverse: bool = False) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=reverse)


@cache
def _sample() -> "tempfile.TemporaryDirectory[str]":
    from evs.agents.sample import write_sample

    return _export(write_sample)


@cache
def _team_sample() -> "tempfile.TemporaryDirectory[str]":
    from evs.agents.sample import write_team_sample

    return _export(write_team_sample)


def _export(write: Callable[[Path], object]) -> "tempfile.TemporaryDirectory[str]":
    """Made-up logs, imported and exported in a folder that goes when the kernel does."""
    import evs

    scratch = tempfile.TemporaryDirectory(prefix="evs-sample-")
    folder = Path(scratch.name)
    write(folder / "logs")
    evs.import_logs(folder / "logs", store=folder / "evs.db")
    evs.export(folder / "dataset", store=folder / "evs.db")
    return scratch
