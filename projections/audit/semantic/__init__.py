"""The `semantic` extra: two small multilingual models, run on NumPy alone.

They are read from the disk, and are downloaded only when the caller asks for it outright.
"""

import os
from collections.abc import Callable, Hashable, Iterable
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from evs.errors import EvsError
from evs.projections.audit.semantic.models import ENTAILMENT, SENTENCES

if TYPE_CHECKING:
    from evs.projections.audit.semantic.embedding import SentenceModel
    from evs.projections.audit.semantic.entailment import EntailmentModel, Reading
    from evs.projections.audit.semantic.layers import Array

_PACKAGES = ("safetensors", "tokenizers", "huggingface_hub", "numpy")
_RESULTS_KEPT = 20_000

_Input = TypeVar("_Input", bound=Hashable)
_Result = TypeVar("_Result")


class Semantics:
    """Each model is loaded when it is first needed, and is asked nothing twice."""

    def __init__(self, sentences: Path, entailment: Path) -> None:
        self._sentences_folder, self._entailment_folder = sentences, entailment
        self._vectors: dict[str, Array] = {}
        self._readings: dict[tuple[str, str], Reading] = {}

    def cosines(self, text: str, others: Iterable[str]) -> list[float]:
        """How near in meaning each of the others is, from -1 to 1."""
        own, *rest = _remembered(self._vectors, [text, *others], self._sentences.embed)
        return [float(own @ vector) for vector in rest]

    def readings(self, pairs: list[tuple[str, str]]) -> "list[Reading]":
        """What each line does to the statement that it is paired with."""
        return _remembered(self._readings, pairs, self._entailment.read)

    @cached_property
    def _sentences(self) -> "SentenceModel":
        from evs.projections.audit.semantic.embedding import SentenceModel

        return _loaded(SentenceModel, self._sentences_folder)

    @cached_property
    def _entailment(self) -> "EntailmentModel":
        from evs.projections.audit.semantic.entailment import EntailmentModel

        return _loaded(EntailmentModel, self._entailment_folder)


def is_installed() -> bool:
    return all(map(find_spec, _PACKAGES))


def lacks_model() -> bool:
    """The extra is installed, and only a download keeps it from being used."""
    return is_installed() and not _is_off() and semantics(None) is None


def semantics(wanted: bool | None) -> Semantics | None:
    """None uses the models if they are on this machine. True fetches them if need be, or fails."""
    if wanted is False or (wanted is None and (_is_off() or not is_installed())):
        return None
    if not is_installed():
        raise EvsError("To match by meaning, install evs with its `semantic` extra.")
    sentences, entailment = (m.fetch() if wanted else m.find() for m in (SENTENCES, ENTAILMENT))
    return _shared(sentences, entailment) if sentences and entailment else None


_shared = cache(Semantics)


def _is_off() -> bool:
    return os.environ.get(SENTENCES.setting) == "off"


def _remembered(
    known: dict[_Input, _Result],
    inputs: list[_Input],
    run: Callable[[list[_Input]], list[_Result]],
) -> list[_Result]:
    found = {each: result for each in inputs if (result := known.get(each)) is not None}
    new = [each for each in dict.fromkeys(inputs) if each not in found]
    found.update(zip(new, run(new), strict=True))
    if len(known) > _RESULTS_KEPT:
        known.clear()
    known.update(found)
    return [found[each] for each in inputs]


def _loaded(model: Callable[[Path], _Result], folder: Path) -> _Result:
    try:
        return model(folder)
    except Exception as error:  # tokenizers raises plain Exception
        raise EvsError(
            f"The model in {folder} cannot be read ({error}). Delete it, or use --no-semantic."
        ) from error
