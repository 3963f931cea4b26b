"""Installing, checking and removing the plugin."""

import sys

import pytest

from evs.agents.install import InstallOptions
from evs.agents.opencode import install
from evs.errors import InstallRefused


def state(project):
    check = install.check(project)[0]
    return check.state, check.detail


def test_install_twice_then_uninstall_leaves_the_settings_alone(home, tmp_path, run):
    settings = home / ".config/opencode/opencode.json"
    settings.parent.mkdir(parents=True)
    settings.write_text("// mine\n{}")
    assert state(tmp_path)[0] == "absent"
    run("install", "opencode")
    first = install.plugin_path(None).read_text()
    run("install", "opencode")
    assert install.plugin_path(None).read_text() == first
    assert state(tmp_path)[0] == "ok"
    run("uninstall", "opencode")
    assert install.uninstall(None) == []
    assert [path for path in (home / ".config").rglob("*") if path.is_file()] == [settings]
    assert settings.read_text() == "// mine\n{}"


def test_a_projects_plugin_holds_its_options(tmp_path):
    [change] = install.install(
        InstallOptions(tmp_path, str(tmp_path / 'a "b\\1.db'), True, fold=False)
    )
    text = change.path.read_text()
    assert change.path == tmp_path / ".opencode/plugins/evs.js"
    assert '"--boot"' in text
    assert '"frame_push":' not in text
    assert state(tmp_path)[0] == "ok"
    assert (tmp_path / 'a "b\\1.db').exists()


def test_a_strangers_file_and_a_password_are_refused(tmp_path):
    with pytest.raises(InstallRefused, match="password"):
        install.install(InstallOptions(store="postgresql://me:secret@localhost/evs"))
    path = install.plugin_path(tmp_path)
    path.parent.mkdir(parents=True)
    path.write_text("// mine")
    for refused in (
        lambda: install.install(InstallOptions(tmp_path)),
        lambda: install.uninstall(tmp_path),
    ):
        with pytest.raises(InstallRefused, match="not written by evs"):
            refused()
    assert path.read_text() == "// mine"


@pytest.mark.parametrize(
    ("old", "new", "expected", "cause"),
    [
        (sys.executable, "/gone/python", "failed", "is missing"),
        (sys.executable, "/bin/sh", "warning", "another evs"),
        ("const SETTINGS = {", "const SETTINGS = ", "failed", "is damaged"),
        ("STARTS_MAX = 4", "STARTS_MAX = 5", "warning", "another release"),
        ('"env": {}', '"env": {"EVS_STORE": "/"}', "failed", "does not start"),
        ("\n", "\r\n", "ok", "evs.js"),
    ],
)
def test_doctor_names_what_is_wrong(tmp_path, old, new, expected, cause):
    [change] = install.install(InstallOptions())
    change.path.write_bytes(change.path.read_text().replace(old, new).encode())
    found, detail = state(tmp_path)
    assert (found, cause in detail) == (expected, True), detail
