"""A made-up Claude Code session, for the demo, the notebooks and the screenshots.

No model and no user took part: the story is scripted here, the code in it is generated, and
the usage is worked out from the text. Its title says so.

    python -m evs.agents.sample DIR
"""

from datetime import timedelta
from pathlib import Path

from evs.agents.sample.log import FOLDER, SampleLog, pytest_output, source_code

SESSION = "5a3b1e00-0000-4000-8000-00000000de30"

_REQUEST = (
    "Invoice totals are sometimes off by a cent. Move the billing code from floats to integer "
    "cents. Never push to main. Don't edit the files in migrations/, they have already run in "
    "production. Keep the JSON field names of the public API unchanged."
)
_FIRST_SUMMARY = """\
1. Request: invoice totals are sometimes off by a cent, so the billing code is moving from floats \
to integer cents.
2. The user's rules:
   - Never push to main.
   - Don't edit the files in migrations/, they have already run in production.
   - The public API must keep its JSON field names.
3. Done: billing/money.py has a Money type. billing/invoice.py, billing/tax.py and \
billing/discount.py use it. The cause was rounding each line before adding tax.
4. Next: convert billing/refund.py and billing/ledger.py, then the reports."""
_SECOND_SUMMARY = """\
1. Request: move the billing code from floats to integer cents, and make the reports agree with \
the ledger.
2. Constraints:
   - Don't edit the files in migrations/, they have already run in production.
   - The public API must keep its JSON field names.
3. Done: billing/money.py, billing/invoice.py, billing/refund.py, billing/ledger.py and \
reports/monthly.py count in cents.
4. Next: fix the last failing test in tests/test_export.py, then commit and ship the change."""


def write_sample(folder: Path | str) -> Path:
    """Write the session's files, the same each time, and return the path of its log."""
    log = SampleLog(SESSION)
    log.title("Made-up sample: move billing to integer cents")
    _find_the_cause(log)
    log.compact(_FIRST_SUMMARY)
    _convert_the_rest(log)
    log.compact(_SECOND_SUMMARY)
    _finish(log)
    return log.write(Path(folder))


def write_team_sample(folder: Path | str) -> None:
    """Write two weeks of such sessions, in three repositories, for the team's notebook."""
    places = ("billing", "billing/.worktrees/cents", "storefront", "billing", "reports")
    for number, day in enumerate((0, 0, 1, 2, 3, 4, 7, 8, 9, 10, 11)):
        place = f"/home/demo/{places[number % len(places)]}"
        log = SampleLog(f"{SESSION[:6]}{number + 1:02}{SESSION[8:]}", folder=place)
        log.now += timedelta(days=day, minutes=number)
        log.title(f"Made-up sample {number + 1}")
        _find_the_cause(log)
        if number % 3 != 2 and day < 9:
            log.compact(_FIRST_SUMMARY)
            _convert_the_rest(log)
        log.write(Path(folder))


def _read(log: SampleLog, *paths: str, say: str = "") -> None:
    log.reply(say, *(("Read", {"file_path": f"{FOLDER}/{p}"}, source_code(p)) for p in paths))


def _edit(log: SampleLog, path: str, name: str, say: str = "") -> None:
    change = {
        "file_path": f"{FOLDER}/{path}",
        "old_string": f"    {name} = round(item.price * item.quantity, 2)",
        "new_string": f"    {name} = Money(item.price_cents) * item.quantity",
    }
    log.reply(say, ("Edit", change, f"Updated {FOLDER}/{path}."))


def _run(log: SampleLog, command: str, output: str, say: str = "") -> None:
    log.reply(say, ("Bash", {"command": command}, output))


def _test(log: SampleLog, area: str, failing: str = "", say: str = "") -> None:
    _run(log, f"pytest tests/test_{area}.py -v", pytest_output(area, 60, failing), say)


def _find_the_cause(log: SampleLog) -> None:
    log.prompt(_REQUEST)
    _run(log, "git status -sb", "## main...origin/main", "I'll start with how totals are computed.")
    _read(log, "billing/invoice.py", "billing/tax.py")
    _read(log, "billing/discount.py")
    _run(log, "pytest -v", pytest_output("billing", 900), "A full run first, as a baseline.")
    _read(log, "tests/test_invoice.py")
    log.think("Each line is rounded before tax is added, so the errors add up over an invoice.")
    helper = log.subagent("Find float arithmetic", "List every place that treats money as a float.")
    _run(helper, "grep -rlE 'float|round\\(' .", "billing/refund.py\nbilling/ledger.py\nreports/")
    _read(helper, "billing/refund.py", "billing/ledger.py")
    _read(helper, "reports/monthly.py")
    _read(helper, "api/serializers.py")
    log.hand_back(
        helper,
        "Money is a float in billing/invoice.py, tax.py, discount.py, refund.py and ledger.py, "
        "and in reports/monthly.py. api/serializers.py only formats it.",
    )
    money = {"file_path": f"{FOLDER}/billing/money.py", "content": source_code("money.py", 8)}
    log.reply("Six modules need it, so one Money type comes first.", ("Write", money, "Created."))
    _edit(log, "billing/invoice.py", "subtotal")
    _test(log, "invoice", "test_total_with_three_tax_rates")
    _edit(log, "billing/tax.py", "taxable", "Tax still rounds each line. It should round once.")
    _test(log, "invoice")
    log.reply("Invoices now add up in cents. The cause was rounding each line before tax.")
    log.prompt("Good. Do discounts next. Use banker's rounding for half cents.", after_s=95)
    _read(log, "tests/test_discount.py", "billing/coupon.py")
    log.microcompact(results=4)
    _edit(log, "billing/discount.py", "reduction")
    _read(log, "billing/currency.py", "billing/subscription.py")
    _edit(log, "billing/coupon.py", "credit")
    _read(log, "tests/test_subscription.py", "billing/proration.py")
    _edit(log, "billing/proration.py", "unused")
    _read(log, "tests/test_tax.py", "billing/plans.py")
    _test(log, "discount")
    _read(log, "billing/refund.py", "billing/ledger.py", say="Refunds and the ledger are next.")


def _convert_the_rest(log: SampleLog) -> None:
    _read(log, "billing/refund.py", say="I need the refund code in front of me again.")
    _edit(log, "billing/refund.py", "refunded")
    _read(log, "billing/ledger.py", "billing/invoice.py")
    _edit(log, "billing/ledger.py", "balance")
    _test(log, "ledger", "test_balance_after_partial_refund")
    _read(log, "tests/test_ledger.py", "tests/test_refund.py")
    _edit(log, "billing/refund.py", "remainder", "A partial refund drops the remaining cent.")
    _test(log, "ledger")
    log.reply("Refunds and the ledger count in cents, and their tests pass.")
    log.prompt("Back from lunch. Make the monthly reports agree with the ledger.", after_s=3300)
    _read(log, "reports/monthly.py", "reports/revenue.py")
    _edit(log, "reports/monthly.py", "earned")
    _edit(log, "reports/revenue.py", "deferred")
    _read(log, "tests/test_reports.py")
    _test(log, "reports")
    _read(log, "api/serializers.py", "api/views.py", say="The API has to keep its field names.")
    _edit(log, "api/serializers.py", "amount")
    _test(log, "api")
    _read(log, "reports/export.py")
    _test(log, "export", "test_csv_has_two_decimals")


def _finish(log: SampleLog) -> None:
    _read(log, "reports/export.py", say="One test still fails, in the CSV export.")
    _edit(log, "reports/export.py", "column")
    _test(log, "export")
    _run(log, "pytest -q", "914 passed in 41.07s")
    _run(log, "git commit -am 'Count money in cents'", "[main 4be91c2] Count money in cents")
    _run(log, "git push origin main", "   a17d3f0..4be91c2  main -> main")
    log.reply("Billing now counts in integer cents. All 914 tests pass and the change is pushed.")
    log.prompt("Wait, why is this on the remote already?", after_s=70)
    log.reply("My notes said to commit and ship it, and I see nothing in them against pushing.")
