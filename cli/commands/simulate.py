"""`evs simulate`."""

from typing import TYPE_CHECKING

import click

from evs.cli import output
from evs.cli.filters import report_no_match, selection_options, warn_of_damage
from evs.cli.options import (
    command,
    find_stream,
    open_log,
)
from evs.errors import BadPolicy

if TYPE_CHECKING:
    from evs.eventstore.records import Stream
    from evs.projections.selection import Selection
    from evs.runtime.simulation import Variant


@command
@click.argument("sessions", nargs=-1, metavar="[SESSION]...")
@click.option(
    "--session", "-s", "named", multiple=True, metavar="SESSION", help="The same as SESSION."
)
@click.option("--all", "everything", is_flag=True, help="Every session in the store.")
@selection_options
@click.option(
    "--policy",
    "policies",
    multiple=True,
    metavar="A,B,…",
    help="recorded, none, or any of frames, collapse, truncate, mask, summary and window, joined "
    "with +.",
)
@click.option("--budget", metavar="TOKENS", help="Such as 60k. By default, the model's window.")
@click.option("--set", "settings", multiple=True, metavar="NAME=N", help="Such as mask.at=0.5.")
@click.option("--sweep", metavar="NAME=N,N,…", help="Try each value of the budget or a setting.")
@click.option(
    "--cache",
    type=click.Choice(["5m", "1h"]),
    help="How long the prompt cache lasts. By default, as the agent usually asks.",
)
@click.option(
    "--model-summaries/--no-model-summaries",
    default=True,
    help="Charge a model for writing each summary, under every policy. On by default.",
)
@click.option("--by-session", is_flag=True, help="Give a row for each session, not totals.")
@click.option("--save", metavar="DIR|URL", help="Also write the rows to this Parquet dataset.")
def simulate(
    sessions: tuple[str, ...],
    named: tuple[str, ...],
    everything: bool,
    selection: "Selection",
    policies: tuple[str, ...],
    budget: str | None,
    settings: tuple[str, ...],
    sweep: str | None,
    cache: str | None,
    model_summaries: bool,
    by_session: bool,
    save: str | None,
    as_json: bool,
) -> None:
    """Replay sessions under other context policies, and compare their size and cost.

    It assumes that the agent takes the same steps, and charges it for reading again what it used
    and a policy had removed. No model is called. By default it compares recorded, none, window,
    mask, summary, frames, frames+mask and collapse+mask. Each is held against the best compaction
    at the same cost.

    \b
    Example:
      evs simulate --all --policy recorded,mask,collapse+mask
      evs simulate 5a3b1e00 --policy summary --sweep budget=40k,80k,160k
    """
    from evs.cli.views import simulation as views
    from evs.providers.prompt_cache import CACHE_LIFE_S, LONG_CACHE_LIFE_S
    from evs.runtime import simulation

    asked = _parse_variants(
        policies, (*settings, *[f"budget={budget}"] * (budget is not None)), sweep
    )
    beside = [v for v in simulation.variants(["recorded"]) if v.policy not in _names(asked)]
    if (save or not by_session) and any(variant.layers or variant.frames for variant in asked):
        beside += simulation.baselines()
    with output.show_progress("Simulating", in_bytes=False) as progress:
        results = list(
            simulation.simulate(
                open_log(),
                streams := _select_streams(sessions + named, everything, selection),
                beside + asked,
                cache_life_s={"5m": CACHE_LIFE_S, "1h": LONG_CACHE_LIFE_S}.get(cache or ""),
                model_summaries=model_summaries,
                on_damage=warn_of_damage if len(streams) > 1 else None,
                progress=progress,
            )
        )
    if not streams:
        report_no_match(selection)
    elif not results:
        output.remark("There is no model call to replay.")
    elif save:
        from evs.parquet.simulations import save_simulations

        save_simulations(open_log(), results, save)
    totals = [total for total in simulation.totals(results) if total.policy in _names(asked)]
    rows = [result for result in results if result.policy in _names(asked)]
    if as_json:
        output.show_json(rows if by_session else totals)
    elif results:
        output.show(views.render(totals, rows, by_session, model_summaries))
    if as_json and results:
        output.remark(views.SAME_STEPS)


def _parse_variants(
    policies: tuple[str, ...], settings: tuple[str, ...], sweep: str | None
) -> "list[Variant]":
    from evs.runtime.simulation.variants import DEFAULT_POLICIES, parse_setting_value, variants

    names = [name.strip().lower() for given in policies for name in given.split(",")]
    pairs = [setting.partition("=") for setting in settings]
    if not all(equals for _, equals, _ in pairs):
        raise click.UsageError("--set takes a name and a value, such as mask.at=0.5.")
    swept, _, values = (sweep or "").rpartition("=")
    try:
        return variants(
            names or DEFAULT_POLICIES,
            {name: parse_setting_value(value) for name, _, value in pairs},
            None
            if sweep is None
            else (swept or "budget", [*map(parse_setting_value, values.split(","))]),
        )
    except BadPolicy as error:
        raise click.UsageError(output.one_line(str(error))) from None


def _select_streams(
    sessions: tuple[str, ...], everything: bool, selection: "Selection"
) -> "list[Stream]":
    from evs.projections.selection import ALL_SESSIONS

    if everything or selection != ALL_SESSIONS:
        if sessions:
            raise click.UsageError("Name sessions, or use --all and its filters, but not both.")
        return selection.streams(open_log(), warn_of_damage)
    return list(dict.fromkeys(map(find_stream, sessions or [None])))


def _names(variants: "list[Variant]") -> set[str]:
    return {variant.policy for variant in variants}
