"""Projections take prices and the time as arguments: none reads the settings or the clock."""

import ast

from tests.support.requirements import CHECKOUT

IMPURE = {"load_model_catalog", "window_of", "environ", "getenv", "now", "today", "time_ns"}


def test_no_projection_names_the_settings_or_the_clock():
    paths = sorted((CHECKOUT / "projections").rglob("*.py"))
    assert paths
    found = [
        f"{path.name}:{node.lineno}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if (isinstance(node, ast.alias) and node.name in IMPURE)
        or (isinstance(node, ast.Attribute) and node.attr in IMPURE)
        or (isinstance(node, ast.Call) and ast.unparse(node.func) == "time.time")
    ]
    assert found == []
