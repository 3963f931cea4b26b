from datetime import date

import pytest

from evs.agents.proxy.matching import Circumstances, compare_requests, excerpt_mismatch

HERE = Circumstances("/ci/app", "/home/app", date(2026, 3, 1), date(2026, 5, 9))


def said(text):
    return {"messages": [{"role": "user", "content": text}]}


def output(text):
    return {"messages": [{"role": "tool", "tool_call_id": "c", "content": text}]}


@pytest.mark.parametrize(
    ("make", "old", "new", "kind"),
    [
        (
            said,
            "17aee91f-81e9-45fd-93ac-291fc1b13ed3",
            "01a2aba5-d18a-7bf1-883b-8cba3af8abfb",
            "id",
        ),
        (said, "ses_d545a917efferx9Zr3YIP7qzlM", "ses_d545a0000fferAAZr3YIP7qzlM", "id"),
        (said, "commit 1234567 init", "commit 9ab01cd init", "id"),
        (said, "/tmp/tmpab_12cd9/x", "/tmp/tmpzzzzzzzz/x", "id"),
        (said, "http://127.0.0.1:41001/v1", "http://127.0.0.1:39877/v1", "id"),
        (said, "x-anthropic-billing-header: cch=1;", "x-anthropic-billing-header: cch=22;", "id"),
        (output, "Chunk ID: 83c730\n", "Chunk ID: 111111\n", "id"),
        (said, "at 2026-03-01T10:00:00.123Z.", "at 2026-05-09T11:30:07Z.", "time"),
        (said, "at 1772359200.25", "at 1778326207.5", "time"),
        (said, "Today's date: Sun Mar 01 2026", "Today's date: Sat May 09 2026", "time"),
        (said, "<current_date>2020-01-01<", "<current_date>2021-01-01<", "time"),
        (said, "Log of 2026-03-01", "Log of 2026-05-09", "time"),
        (output, "a.py Mar  1 10:00", "a.py May  9 11:30", "time"),
        (output, "3 passed in 0.12s, 9 ms", "3 passed in 1.5s, 110 ms", "time"),
        (said, "Read /ci/app/a.py in -ci-app", "Read /home/app/a.py in -home-app", "folder"),
    ],
)
def test_what_changes_on_every_run_is_a_variation(make, old, new, kind):
    found = compare_requests(make(old), make(new), HERE)
    assert (found.difference, {variation.kind for variation in found.variations}) == (None, {kind})


@pytest.mark.parametrize(
    ("make", "old", "new"),
    [
        (said, "Pay 1234567 cents", "Pay 1234568 cents"),
        (said, "Book it for 2026-07-01", "Book it for 2026-07-02"),
        (said, "Wait 5 seconds", "Wait 10 seconds"),
        (said, "Meet at 10:30", "Meet at 11:30"),
        (said, "Call get_internationalisation", "Call get_institutionalisation"),
        (said, "Read /ci/application", "Read /home/application"),
        (output, "3 passed in 0.12s", "2 passed in 0.12s"),
        (output, "done 10:00:00", "done 10:00:01 with errors"),
    ],
)
def test_what_may_be_the_task_is_a_difference(make, old, new):
    assert compare_requests(make(old), make(new), HERE).difference.place == "messages[0].content"


def test_the_first_difference_is_in_the_prompts_order_and_after_any_ids():
    old = {"temperature": 0, "user": "a", **said("At 10:00:00, " + "x " * 50 + "three apples")}
    new = {"temperature": 1, "user": "b", **said("At 10:00:09, " + "x " * 50 + "four apples")}
    found = compare_requests(old, new, HERE).difference
    recorded, sent = excerpt_mismatch(found, HERE)
    assert found.place == "messages[0].content"
    assert recorded.endswith('x three apples"') and sent.endswith('x four apples"')
    found = compare_requests(old, old | {"seed": 1}, HERE).difference
    assert (found.place, *excerpt_mismatch(found, HERE)) == ("seed", "(nothing)", "1")


def test_an_excerpt_holds_no_piece_of_a_secret():
    key = "ghp_" + "R4nd0mZq7Xk2Lm9Pw3Tb8Vc5Yh1Jd6Fs0GaE"
    found = compare_requests(output(f"TOKEN={key} ok"), output(f"TOKEN={key} failed"), HERE)
    recorded, sent = excerpt_mismatch(found.difference, HERE)
    assert sent.endswith('] failed"') and key[-8:] not in recorded + sent


def test_results_may_come_in_another_order():
    a, b = ({"type": "tool_result", "tool_use_id": name, "content": name} for name in "ab")
    mark = {"cache_control": {"type": "ephemeral"}}
    found = compare_requests(said([a, b | mark]), said([b, a | mark]), HERE)
    assert (found.difference, [v.kind for v in found.variations]) == (None, ["order"])
