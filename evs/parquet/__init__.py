"""The dataset as Parquet files, and DuckDB over it. `projections.dataset` defines its tables.

`batches` turns sessions into Arrow batches. `writer` exports them to a `folder`, rewriting only
the parts that changed. `queries` runs SQL over a folder or a store, and holds the ready views.
`simulations` saves the simulator's results, and `reference` generates the column reference.
"""
