"""What every notebook starts with: DuckDB over a dataset's Parquet files, and one chart style."""

import glob
import tempfile
from functools import cache
from pathlib import Path

import duckdb
import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter

BLUE, ORANGE, GREEN, RED, PURPLE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
SKY, GREY = "#56b4e9", "#b8bcc2"
SIMULATED_SESSIONS = 3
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
    """A made-up session, imported and exported in a folder that goes when the kernel does."""
    import evs
    from evs.agents.sample import write_sample

    scratch = tempfile.TemporaryDirectory(prefix="evs-sample-")
    folder = Path(scratch.name)
    evs.import_logs(write_sample(folder / "logs"), store=folder / "evs.db")
    evs.export(folder / "dataset", store=folder / "evs.db")
    return scratch
