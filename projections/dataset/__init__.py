"""The store as tables: their columns (`schema`) and rows (`rows`). `evs.parquet` writes them."""
