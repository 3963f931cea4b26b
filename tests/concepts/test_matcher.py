"""Whatever shows a verdict gets it from one matcher, which depends on the events alone."""

import evs
from evs.agents.sample import write_sample
from evs.cli.web.session_cache import SessionCache


def test_the_command_library_viewer_and_dataset_give_the_same_verdicts(run, log, tmp_path):
    sample = write_sample(tmp_path)
    printed = run.json("audit", sample)
    expected = sorted(
        (r["seq"], f["text"], f["verdict"]) for r in printed["reductions"] for f in r["facts"]
    )
    assert {"kept", "lost"} <= {verdict for *_, verdict in expected}
    for report in (evs.audit_session(sample), SessionCache(log).audit(printed["session"])):
        found = [(r.seq, f.text, f.verdict) for r in report.reductions for f in r.facts]
        assert sorted(found) == expected
    rows = run.json("sql", "select reduction_seq, text, verdict from facts")
    assert sorted(tuple(row.values()) for row in rows) == expected
    assert run.json("audit", sample, "--no-semantic") == printed
