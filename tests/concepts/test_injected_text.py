"""What an agent injects is not the user's, whether it is read from its log or from a request."""

import pytest

from evs.agents.readers.any_agent import is_injected
from evs.agents.readers.codex.items import origin_of
from evs.eventstore.messages import Message


@pytest.mark.parametrize("tag", ["skill", "hook_prompt", "user_shell_command", "turn_aborted"])
def test_a_rollout_and_a_raw_request_agree_on_codexs_tags(tag):
    message = Message.of("user", f"<{tag}>Always run the linter.</{tag}>")
    assert origin_of({"type": "message"}, message) == "harness"
    assert is_injected(message)


def test_a_prompt_that_only_opens_with_such_a_tag_is_the_users():
    assert not is_injected(Message.of("user", "<image>\nWhat is in this picture?"))
