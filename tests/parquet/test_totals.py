"""The dataset against independent counts, and in a second engine."""

import os
import shutil
from importlib.util import find_spec

import duckdb
import pytest

from evs.agents.importer.batch import import_paths
from evs.agents.sample import write_sample
from evs.parquet.queries import connect_dataset
from evs.parquet.writer import export_dataset
from evs.projections.dataset.schema import TABLES
from evs.projections.stats import compute_stats, rank_loads
from evs.providers.models import load_model_catalog
from tests.support.priced_sessions import worked
from tests.support.requirements import CORPUS, corpus_facts, count_progress, require

USAGE = {
    "uncached_input": "input_tokens",
    "cache_read": "cache_read_tokens",
    "cache_write": "cache_write_tokens",
    "output": "output_tokens",
}


@pytest.mark.corpus
def test_the_corpus_adds_up_to_its_independent_counts(log, tmp_path):
    import_paths(log, [CORPUS])
    export_dataset(log, tmp_path, content="raw")
    files = list(corpus_facts().values())
    # A fork's file repeats its parent's calls, and the facts give its own apart.
    calls = sum(f["extra"].get("own_model_calls", f["model_calls"]) for f in files)
    usages = [f["extra"].get("own_usage", f["usage"]) for f in files if f["usage"]]
    tokens = [sum(usage[name] for usage in usages) for name in USAGE]
    for name in corpus_facts("claude-code"):
        path = CORPUS / name
        more, _, *used = count_progress(path, path.with_suffix("").rglob("*.jsonl"))
        calls, tokens = calls + more, [*map(sum, zip(tokens, used, strict=True))]

    sums = ", ".join(f"sum({column})" for column in USAGE.values())
    for table, number in (("calls", "count(*)"), ("sessions", "sum(calls)")):
        query = f"SELECT {number}, {sums} FROM '{tmp_path}/{table}/**/*.parquet'"
        assert duckdb.sql(query).fetchall() == [(calls, *tokens)]
    db = connect_dataset(tmp_path)
    compactions = sum(facts["compactions"] for facts in files)
    assert db.sql("SELECT count(*) FROM compactions").fetchall() == [(compactions,)]

    parts = compute_stats(log, load_model_catalog()).breakdown
    assert [getattr(parts.total, column) for column in USAGE.values()] == tokens
    assert db.sql("SELECT sum(cost) FROM calls").fetchall() == [(pytest.approx(parts.total.cost),)]
    fill = db.sql("SELECT category, tokens FROM window_fill WHERE tokens > 0").fetchall()
    assert dict(fill) == parts.categories
    for view, loads in (("tool_load", parts.tools), ("file_load", parts.files)):
        top = [(name, load.results, load.carried_tokens) for name, load in rank_loads(loads, 5)]
        assert db.sql(f"FROM {view} LIMIT 5").fetchall() == top


@pytest.mark.slow
def test_spark_gets_duckdbs_totals(log, tmp_path, monkeypatch):
    has_java = shutil.which("java") or os.environ.get("JAVA_HOME")
    require(find_spec("pyspark") and has_java, "needs PySpark and Java 17 or later")
    from pyspark.sql import SparkSession

    import_paths(log, [write_sample(tmp_path / "logs")])
    worked(log, "in another month")
    out = tmp_path / "out"
    export_dataset(log, out, content="raw")
    rows = " UNION ALL ".join(f"SELECT '{name}' AS name, month FROM {name}" for name in TABLES)
    queries = [
        f"SELECT name, month, count(*) FROM ({rows}) GROUP BY name, month ORDER BY name, month",
        "SELECT sum(input_tokens), sum(cache_read_tokens), sum(cache_write_tokens), "
        "sum(output_tokens), round(sum(cost), 6), max(time), "
        "sum(tokens_by_tool['Read']) FROM calls",
    ]
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setenv("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1")  # starts sooner
    monkeypatch.chdir(tmp_path)
    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    with builder.config("spark.sql.shuffle.partitions", 1).getOrCreate() as spark:
        db = duckdb.connect()
        for name in TABLES:
            spark.read.parquet(str(out / name)).createTempView(name)
            db.execute(f"CREATE VIEW {name} AS FROM '{out}/{name}/**/*.parquet'")
        for query in queries:
            assert list(map(tuple, spark.sql(query).collect())) == db.sql(query).fetchall()
