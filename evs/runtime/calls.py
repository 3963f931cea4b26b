"""Record a model call with what it cost."""

from evs.eventstore.events import ModelCalled
from evs.eventstore.records import Draft
from evs.providers.parser import Response
from evs.providers.server_state import list_passes
from evs.runtime.writer import Batch


def record_call(batch: Batch, called: Draft, response: Response | None) -> None:
    """Add a call and its usage, then each call that the provider made inside it."""
    seq = batch.add(called)
    for index, (purpose, model, usage) in enumerate(list_passes(response)):
        if index:
            seq = batch.add(Draft(ModelCalled(model, purpose), None, called.frame))
        batch.add(Draft(usage.reported(seq), None, called.frame))
