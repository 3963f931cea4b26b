"""The limits in the environment hold for the commands and the library alike."""

import pytest

import evs


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "large.bin").write_bytes(bytes(3 << 20))
    monkeypatch.chdir(tmp_path)


def test_both_skip_a_file_over_the_limit(run, monkeypatch):
    monkeypatch.setenv("EVS_SNAPSHOT_FILE_MIB", "1")
    run("snapshot", "capture")
    evs.Workspace().capture()
    evs.Workspace(file_max_bytes=4 << 20).capture()
    taken = evs.Workspace().snapshots()
    assert [bool(s.files.manifest.why_skipped("large.bin")) for s in taken] == [True, True, False]


def test_both_refuse_a_limit_that_is_no_number(run, monkeypatch):
    monkeypatch.setenv("EVS_SNAPSHOT_BUDGET_MIB", "1GB")
    assert "whole number of MiB" in run("snapshot", "capture", status=1).stderr
    with pytest.raises(evs.EvsError, match="EVS_SNAPSHOT_BUDGET_MIB must be a whole number"):
        evs.Workspace()
