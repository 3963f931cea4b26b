"""Policies from a TOML file."""

import pytest

import evs
from evs.errors import BadPolicy
from evs.runtime.policies import Compact, Mask, Policies, RollingSummary, Truncate

FULL = """\
budget = 9000
tokenizer = "builtins:len"
[truncate]
tools = { bash = 300 }
[mask]
keep_tools = ["plan"]
[rolling]
every_tokens = 10
[summariser]
provider = "openai"
model = "small"
api_key_env = "SUMMARY_KEY"
timeout_s = 5
[hooks]
pre_compaction = ["builtins:repr"]
[system]
files = ["AGENTS.md"]
date = true
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_file_sets_what_python_can(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("SUMMARY_KEY", "made-up")
    (tmp_path / "AGENTS.md").write_text("Use tabs.")
    (tmp_path / "evs.toml").write_text(FULL, encoding, newline="\r\n")
    loaded = Policies.load(tmp_path / "evs.toml")
    assert loaded.layers == [Truncate(tools={"bash": 300}), Mask(keep_tools=("plan",)), Compact()]
    assert (loaded.budget, loaded.tokenizer, loaded.pre_compaction) == (9000, len, [repr])
    assert (loaded.summariser.name, loaded.summary_timeout_s) == ("openai:small", 5)
    assert loaded.rolling == RollingSummary(every_tokens=10)
    with evs.open() as store:
        session = store.session("s", policies=tmp_path / "evs.toml")
        session.append({"role": "user", "content": "Hello."})
        assert "Use tabs." in str(session.request("anthropic")["system"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("budget = ", "Invalid value"),
        ("bugdet = 1", "unknown field `bugdet`"),
        ("budget = -5", "budget must be at least 1"),
        ("[mask]\nidle = 3", "has no setting 'idle'. It has at, at_tokens"),
        ("[mask]\nat = 'high'", "in [mask]: Expected `float`"),
        ("[compact]\nat = 90", "at must be from 0.1 to 1"),
        ("layers = ['shrink']", "no layer 'shrink'"),
        ("[window]", "would have no effect"),
        ("[summariser]\nprovider = 'other'", "needs either `function`"),
        ("[summariser]\nfunction = 'json:nothing'", "Cannot import 'json:nothing'"),
        (
            "[summariser]\nprovider='openai'\nmodel='m'\napi_key_env='NO_KEY'",
            "NO_KEY, which is not",
        ),
        pytest.param("a = " + "[" * 5_000, "nested too deeply", id="deep"),
        (None, "No such file"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, text, said):
    file = tmp_path / "evs.toml"
    if text is not None:
        file.write_text(text)
    with pytest.raises(BadPolicy) as raised:
        Policies.load(file)
    assert said in str(raised.value) and str(file) in str(raised.value)


def test_another_package_can_add_a_summariser(tmp_path, monkeypatch):
    (tmp_path / "acme_summaries.py").write_text("def make(model, **_): return lambda _: model")
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[evs.summarisers]\nacme = acme_summaries:make\n")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "evs.toml").write_text("[summariser]\nprovider = 'acme'\nmodel = 'small'")
    assert Policies.load(tmp_path / "evs.toml").summariser(None) == "small"
