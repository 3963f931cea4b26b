"""Every text that a user hands over is decoded in the same way."""

import pytest

import evs
from evs.errors import EvsError
from evs.providers.models import load_model_catalog
from evs.runtime.system.sources import instruction_file

TEXT = "Nettoie les données."


@pytest.fixture
def inputs(run, tmp_path, monkeypatch):
    """For each input: its text, and a function that says whether its bytes were read rightly."""

    def save(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    def read_prices(data):
        monkeypatch.setenv("EVS_MODELS", str(save("models.toml", data)))
        return load_model_catalog().window("données", 0, 0) == 1234

    def read_policies(data):
        return evs.Policies.load(save("policies.toml", data)).budget == 12345

    def append(data):
        run("append", "-s", "job", input=data)
        return evs.open().session("job").context().items[-1].text == TEXT

    return [
        (TEXT, lambda data: instruction_file(save("AGENTS.md", data)).load() == TEXT),
        ('[[model]]\nname = "données"\nwindow = 1234\n', read_prices),
        (f"# {TEXT}\nbudget = 12345\n", read_policies),
        (TEXT, append),
        (f"SELECT '{TEXT}' AS t", lambda data: run.json("sql", "-", input=data) == [{"t": TEXT}]),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_every_input_reads_the_same_encodings(inputs, encoding):
    assert [text for text, reads in inputs if not reads(text.encode(encoding))] == []


def test_every_input_reports_what_is_not_text(inputs):
    for text, reads in inputs:
        # The `run` fixture asserts success, and repeats the command's error.
        with pytest.raises((EvsError, AssertionError), match="is not UTF-8"):
            reads(text.encode() + b"\x81")


def test_every_input_names_the_stray_byte_that_made_it_guess(inputs, caplog):
    for number, (text, reads) in enumerate(inputs, 1):
        caplog.clear()
        comment = b"--" if text.startswith("SELECT") else b"#"
        reads(b"\n" * number + comment + b" don\x92t\n" + text.encode())
        (warning,) = caplog.messages
        assert f"(byte 0x92 on line {number + 1}), so it was read as Windows-1252" in warning


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_piped_words_are_the_same_with_any_line_ends(run, end):
    run("append", "-s", "job", input=f"One.{end}Two.{end}".encode())
    assert evs.open().session("job").context().items[-1].text == "One.\nTwo."
