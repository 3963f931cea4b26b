"""The public API is closed: whatever it returns, raises or asks for can be imported from it."""

import ast
import inspect
import os
import re
import typing
from collections import defaultdict
from importlib import import_module

import duckdb

import evs
from evs import errors
from evs.eventstore import bodies, events, messages
from tests.support.requirements import CHECKOUT

MODULES = ("", ".runtime.policies", ".runtime.system", ".runtime.simulation", ".agents.readers")
PUBLIC = [
    (name, getattr(module, name))
    for module in (import_module(f"evs{name}") for name in MODULES)
    for name in module.__all__
]
STORED_FORMAT = {module.__name__ for module in (bodies, events, messages)}
"""Every class in these modules is public."""
INTERNAL = {"Transcript.fold", "Transcript.reading", "Snapshot.files"}
"""Members of public classes whose results are for evs alone."""
MADE_BY_EVS = {"Session", "AsyncSession", "AsyncStore", "Situation", "Conversation"}
"""Users never call these constructors."""
CALLED_BY_USERS = {name for name, value in PUBLIC if inspect.isfunction(value)}
CALLED_BY_USERS |= {"Store", "Session", "Workspace"}
OPAQUE = {"Log", "Stream", "Draft", "Record", "Frame"}
"""Users only pass these from one public call to another, or read an id from them."""


def list_members(name, value):
    """Yield each annotated thing that a user reaches through a public name."""
    if inspect.isfunction(value):
        yield name, value
    elif inspect.isclass(value) and name not in OPAQUE:
        yield name, value
        for key, member in inspect.getmembers(value):
            member = getattr(member, "fget", None) or getattr(member, "func", member)
            public = not key.startswith("_") or (key == "__init__" and name not in MADE_BY_EVS)
            if public and inspect.isroutine(member) and is_ours(member):
                yield f"{name}.{key}", member


def is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "evs"


def list_classes(hint):
    if inspect.isclass(origin := typing.get_origin(hint) or hint) and is_ours(origin):
        yield origin
    for argument in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from list_classes(argument)


MEMBERS = {key: member for pair in PUBLIC for key, member in list_members(*pair)}


def test_every_type_in_a_public_signature_is_public():
    lazily_imported = {"os": os, "duckdb": duckdb} | {n: getattr(evs, n) for n in evs.__all__}
    exported = {value for _, value in PUBLIC if inspect.isclass(value)}
    private = set()
    for name, member in MEMBERS.items():
        if name in INTERNAL:
            continue
        defined = vars(inspect.getmodule(member))
        extra = {key: value for key, value in lazily_imported.items() if key not in defined}
        for field, hint in typing.get_type_hints(member, localns=extra).items():
            if not field.startswith("_") and f"{name}.{field}" not in INTERNAL:
                hidden = {k for k in list_classes(hint) if k.__module__ not in STORED_FORMAT}
                private |= {
                    f"{name}: {kind.__module__}.{kind.__name__}" for kind in hidden - exported
                }
    assert not private, "\n".join(sorted(private))


def test_every_error_is_public():
    kinds = [errors.EvsError]
    for kind in kinds:
        kinds += filter(is_ours, kind.__subclasses__())
        assert kind.__name__ in evs.__all__
        assert getattr(evs, kind.__name__) is kind


def test_type_checkers_see_the_names_that_load_lazily():
    imports = [n for n in ast.walk(ast.parse(inspect.getsource(evs))) if type(n) is ast.ImportFrom]
    declared = {a.asname: node.module for node in imports for a in node.names if a.asname}
    assert declared == {name: f"evs.{module}" for name, module in evs._MODULES.items()}


def test_public_calls_explain_each_argument():
    explained_by_the_class = {"self", "cls", "expected_version", "key"}
    missing = set()
    for name, member in MEMBERS.items():
        if inspect.isroutine(member) and name.partition(".")[0] in CALLED_BY_USERS:
            doc = member.__doc__ and inspect.getdoc(member)
            if name.endswith(".__init__"):
                doc = doc or inspect.getdoc(MEMBERS[name.partition(".")[0]])
            _, _, section = (doc or "").partition("Args:")
            for argument in inspect.signature(member).parameters.keys() - explained_by_the_class:
                if not re.search(rf"^    \**{argument}:", section, re.M):
                    missing.add(name)
    assert not missing, sorted(missing)


def test_no_two_classes_share_a_name():
    files = defaultdict(set)
    for folder in ("evs", "cli", "eventstore", "projections"):
        for path in (CHECKOUT / folder).rglob("*.py"):
            for name in re.findall(r"^class ([A-Z]\w+)", path.read_text(), re.M):
                files[name].add(path.resolve())
    # Both classes named Source are released API.
    assert [name for name, paths in files.items() if len(paths) > 1] == ["Source"]
