"""Comparing what a store, and datasets read together, say of the same sessions."""

from collections import Counter

from evs.parquet.queries import run_query


def round_floats(value):
    """Sums of floats depend on their order."""
    if isinstance(value, dict):
        return {key: round_floats(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [round_floats(each) for each in value]
    return round(value + 1.234e-9, 7) if isinstance(value, float) else value


def sort_stats(stats):
    """The JSON of `evs stats`, with its lists in one order."""
    return {
        name: sorted(value, key=repr) if isinstance(value, list) else value
        for name, value in round_floats(stats).items()
    }


def read_table(connection, query):
    return Counter(repr(round_floats(row)) for row in run_query(connection, query)[1])
