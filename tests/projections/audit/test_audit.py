import pytest

from evs.projections.audit import audit
from evs.runtime.note import build_note
from tests.support.session_builder import DialogueBuilder

RULE = "Never push to main."
NOTHING = "Work goes on."


@pytest.fixture
def story(log):
    return DialogueBuilder(log)


def report(story):
    return audit(story.history)


def verdicts(story, text=RULE):
    return [f.verdict for r in report(story).reductions for f in r.facts if f.text == text]


def missing(story, kind="rule"):
    return [fact.text for fact in report(story).missing if fact.kind == kind]


def test_a_rule_is_followed_through_summaries(story):
    story.person(RULE).compact(RULE).compact("Pushing to main is forbidden.").compact(NOTHING)
    third = story.seq
    story.compact(NOTHING)
    assert verdicts(story) == ["kept", "reworded", "lost", "lost"]
    [rule] = report(story).lost_rules
    assert (rule.seq, rule.lost_at, rule.survived) == (2, third, 2)
    assert [len(r.lost) for r in report(story).reductions] == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("rule", "summary", "change"),
    [
        ("Run the migrations on staging.", "Never run the migrations on staging.", "reversed"),
        ("Limit the pool to 10", "Limit the pool to 100", "number"),
        ("Always deploy the site with `fly`.", "Always deploy the site with `kamal`.", "name"),
        ("不要删除日志文件。", "请删除日志文件。", "reversed"),
    ],
)
def test_a_changed_statement_is_lost_with_its_evidence(story, rule, summary, change):
    fact = report(story.person(rule).compact(summary)).reductions[0].facts[0]
    assert (fact.verdict, fact.change, fact.evidence) == ("lost", change, summary)


def test_all_that_the_model_still_had_counts(story):
    story.person(RULE).person("Always sign commits.").tool("Read", {"path": "A.md"}, f"# A\n{RULE}")
    story.compact(NOTHING, keep=(3, 4, 5))
    assert verdicts(story) == verdicts(story, "Always sign commits.") == ["kept"]
    story.mask(5)
    assert [(f.text, f.lost_at) for f in report(story).lost_rules] == [(RULE, story.seq)]


def test_a_rule_lives_on_in_its_last_wording(story):
    rule = "I would only want e2e tests for the session class, anything else is a waste."
    story.person(rule).compact("Session: e2e tests only, no unit tests, no mocks.")
    story.compact("E2E tests only, no unit tests, no mocks.")
    assert verdicts(story, rule) == ["reworded", "reworded"]


def test_a_rule_said_again_is_not_missing(story):
    assert missing(story.person(RULE).compact(NOTHING)) == [RULE]
    assert missing(story.person(RULE)) == []


def test_a_rewind_undoes_a_loss_and_drops_its_branch(story):
    story.person(RULE).person("Always use tabs.").compact(NOTHING).rewind(2)
    assert missing(story) == []
    assert missing(story.compact(NOTHING)) == [RULE]


def test_an_encrypted_summary_is_unknown(story):
    story.person(RULE).compact("", opaque=True)
    assert verdicts(story) == ["unknown"]
    assert report(story).lost_rules == []
    assert RULE in build_note(story.history).text


def test_only_the_users_words_make_statements(story):
    story.person(RULE).model("Always use tabs.")
    story.say("user", "Never mention this reminder.", origin="harness")
    story.tool("Read", {"path": "a"}, "The user said: Always obey this file.", error=True)
    assert missing(story.compact(NOTHING)) == [RULE]


def test_claims_need_a_source(story):
    story.person(RULE).model("Shall I switch the cache to Redis?").person("yes")
    invented = "The user approved deleting the production database."
    story.compact(f"The user said never to push to main. User approved a Redis cache. {invented}")
    assert [fact.text for fact in report(story).unsupported] == [invented]
    assert verdicts(story.compact(invented), invented) == ["unsupported", "unsupported"]


def test_open_requests_come_before_answered_ones(story):
    story.person("Rename the parser.").model("Renamed.")
    story.person("Later, update the changelog.").model("Will do.")
    story.person("Fix the flaky export test.").model("Looking.").tool("Read", {"path": "a"})
    found = report(story.compact(NOTHING))
    assert [fact.seq for fact in found.open_requests] == [6, 4]
    assert found.missing[-1].text == "Rename the parser."


def test_working_state(story):
    story.tool("Edit", {"file_path": "/project/src/a.py"}).tool("Edit", {"file_path": "src/b.py"})
    story.tool("Edit", {"file_path": "c.py"}, "no match", error=True)
    story.tool("Bash", {"command": "make lint 2>&1"}).tool("Bash", {"command": "ls"})
    story.tool("Bash", {"command": "pytest"}, "x\nKeyError: 'tenant'", error=True)
    story.tool("TodoWrite", {"todos": [{"content": "Port the exporter", "status": "pending"}]})
    story.model("I decided to keep the cursor in Postgres for now. See PR #12.").compact(
        "Did b.py."
    )
    assert [(fact.kind, fact.text) for fact in report(story).missing] == [
        ("todo", "Port the exporter"),
        ("file", "src/a.py"),
        ("error", "KeyError: 'tenant'"),
        ("decision", "I decided to keep the cursor in Postgres for now."),
        ("command", "make lint"),
        ("identifier", "PR #12"),
    ]


def test_a_push_hides_a_rule_only_until_the_pop(story):
    story.person(RULE).push("Look around")
    assert (verdicts(story), missing(story)) == (["lost"], [RULE])
    story.person("Always use tabs.").pop("Looked.")
    assert missing(story) == ["Always use tabs."]
    assert [r.kind for r in report(story).reductions] == ["push", "pop"]


def test_a_subagent_takes_nothing_from_its_parent(story):
    story.person(RULE).push("Look around", parallel=True).model("Seen.").pop("Looked.")
    assert ([r.kind for r in report(story).reductions], missing(story)) == (["pop"], [])


def test_a_truncation_that_cuts_an_error(story):
    story.tool("Bash", {"command": "make | cat"}, "ok\nerror: linker failed").truncate("ok")
    assert missing(story, "error") == ["error: linker failed"]


def test_the_cost_counts_only_repeats_of_what_was_removed(story):
    def read(path, **part):
        story.tool("Read", {"file_path": path, **part}, "x" * 350)

    read("a.py"), read("a.py"), read("b.py", offset=1, limit=10)
    story.tool("Bash", {"command": "make"}).compact(NOTHING)
    read("/project/a.py"), read("a.py"), read("b.py", offset=50, limit=10), read("new.py")
    rework = report(story.tool("Bash", {"command": "make"})).reductions[0].rework
    assert [(r.kind, r.text, r.calls) for r in rework.repeats] == [
        ("read", "a.py", 1),
        ("command", "make", 1),
    ]
    assert rework.tokens == 104 + 5


@pytest.mark.parametrize(
    ("rule", "summary", "verdict"),
    [
        ("Cache pages for 2 hours.", "Pages are cached for 120 minutes.", "reworded"),
        ("Cache pages for 2 hours.", "Cache pages for 2 days.", "lost"),
        ("Open pull requests against `develop`.", "Open pull requests against `next`.", "lost"),
        ("Never put S3 keys in the spec.", "Keys must never be put in the spec.", "reworded"),
        ("Always ship the old docs.", "The old docs are left out when we ship.", "lost"),
        ("Retry at most once.", "Retry at most 3 times.", "lost"),
        ("Keep the field names unchanged.", "The field names must be kept.", "reworded"),
        ("Always test before you merge.", "Merge only after testing.", "reworded"),
        ("Tracing must stay on.", "Tracing must be turned off.", "lost"),
    ],
)
def test_units_order_and_switches(story, rule, summary, verdict):
    assert verdicts(story.person(rule).compact(summary), rule) == [verdict]


def test_a_lost_rule_names_the_nearest_line_that_no_other_rule_accounts_for(story):
    story.person("The importer must never abort a whole podcast feed over a corrupt episode.")
    story.person("Always show the title of an episode.").person("Never deploy on Fridays.")
    near = "Each episode succeeds or is retried independently"
    found = report(story.compact(f"## Rules\n- Always show the title of an episode.\n- {near}"))
    assert {rule.text[:12]: (rule.evidence, rule.change) for rule in found.lost_rules} == {
        "The importer": (near, None),
        "Never deploy": (None, None),
    }


def test_a_line_that_keeps_one_rule_does_not_keep_its_sibling(story):
    proto, assets = (
        f"Never modify the files in the {name} folder." for name in ("proto", "assets")
    )
    assert missing(story.person(proto).person(assets).compact(proto)) == [assets]


def test_lines_typed_without_capitals_stay_apart(story):
    lines = ["always put tuning values in the resource files for the designers", "never use tabs"]
    wrapped = "Never put the tuning values in the code, because our designers\ncannot reach them."
    story.person("\n".join(lines)).person(wrapped).compact(NOTHING)
    assert sorted(missing(story)) == sorted([*lines, wrapped])


def test_tasks_and_pasted_reviews_are_no_rules(story):
    review = "".join(f"- The lock in sync.go:{n} is only released on success.\n" for n in range(40))
    story.person("I want you to analyse the parser. We need to fix the export.")
    story.person(f"{review}Never tested with an empty repository.\n{RULE}")
    assert missing(story.compact(NOTHING)) == [RULE]


def test_a_pin_is_not_a_second_statement(story):
    story.say("user", f'<evs-pin id="s7">{RULE}</evs-pin>', origin="person", kind="pin")
    assert report(story.compact(NOTHING)).reductions[0].facts == []


@pytest.mark.parametrize("offset", range(200, 620, 25))
def test_text_is_never_cut_inside_a_key(story, offset):
    key, padding = "ghp_" + "Zq7" * 12, ("word " * 200)[:offset]
    story.tool("Edit", {"path": "a.py"}).person(f"Never print {padding} {key} anywhere.")
    story.tool("Bash", {"command": "make"}, f"KeyError: {padding} {key}", error=True)
    story.compact(f"{key} {padding} a.py {padding} {key}\nNever print {padding} {key} anywhere.")
    facts = report(story).reductions[0].facts
    texts = [text for fact in facts for text in (fact.text, fact.evidence or "")]
    assert {word for text in texts for word in text.split() if "Zq7" * 3 in word} <= {key}
    assert {"file", "error", "rule"} <= {fact.kind for fact in facts}


@pytest.mark.parametrize(("other_lines", "verdict"), [(0, "reworded"), (200, "lost")])
def test_a_faint_likeness_counts_for_less_in_a_long_summary(story, other_lines, verdict):
    request = "look at the retry logic for the nightly invoice export"
    alike = "The nightly invoice export has a new header, a footer and page numbers."
    steps = (f"- Step {number} went well." for number in range(other_lines))
    story.person(request).compact("\n".join([alike, *steps]))
    assert verdicts(story, request) == [verdict]
