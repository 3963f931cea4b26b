"""The dataset as Parquet files, and DuckDB over it. `projections.dataset` defines its tables.

`batches` turns sessions into Arrow batches. `writer` exports them to a `folder`, rewriting the
parts that `plan` picks. `queries` runs SQL over a folder or a store, with the ready `views`.
`simulations` saves the simulator's results, and `reference` generates the column reference.
"""
