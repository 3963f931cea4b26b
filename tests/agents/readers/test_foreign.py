import pytest

from evs.agents.importer.batch import import_paths
from tests.support.imports import write_lines

LINE = {"uuid": "u", "parentUuid": None, "sessionId": "s", "type": "user"}
INIT = {"type": "system", "subtype": "init", "uuid": "u", "session_id": "s"}


@pytest.mark.parametrize(
    ("agent", "record"),
    [
        ("Qwen Code", LINE | {"message": {"role": "user", "parts": [{"text": "Hi."}]}}),
        ("Qwen Code", LINE | {"type": "system", "systemPayload": {}}),
        ("Qwen Code", INIT | {"qwen_code_version": "0.21.0"}),
        ("Qwen Code", {"sessionId": "s", "projectHash": "h", "messages": [{"type": "qwen"}]}),
        ("iFlow CLI", LINE | {"sessionId": "session-1", "message": {"content": "Hi."}}),
    ],
)
def test_a_lookalikes_log_is_refused_by_name(log, tmp_path, agent, record):
    [result] = import_paths(log, [write_lines(tmp_path / "chat.jsonl", [record])])
    assert (result.status, log.sessions()) == ("failed", [])
    assert f"a log of {agent}" in result.error
