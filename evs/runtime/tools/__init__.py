"""The tools that a model calls: their registry, and the code that answers them."""
