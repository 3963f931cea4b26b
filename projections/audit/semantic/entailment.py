"""The entailment model, a DeBERTa: slow, but it reads a line and a statement side by side.

As published, it takes most rewordings of a rule for unrelated. The adapter beside this file, which
`python -m training` makes, corrects its matrices for that.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from evs.projections.audit.semantic.layers import (
    Array,
    Vocabulary,
    Weights,
    attended,
    gelu,
    in_batches,
)

ADAPTER = Path(__file__).with_name("adapter.safetensors")
MATRICES = {
    "attend": [f"attention.self.{part}_proj" for part in ("query", "key", "value")],
    "merge": ["attention.output.dense"],
    "widen": ["intermediate.dense"],
    "narrow": ["output.dense"],
}
"""The matrices of a layer that each of the adapter's corrections covers, one below the other."""

# Together under the 128 tokens within which the model tells distances exactly.
_LINE_MAX_TOKENS, _STATEMENT_MAX_TOKENS = 72, 52
_REACH = 128


class Reading(NamedTuple):
    """The log probability of each thing that a line may do to a statement."""

    keeps: float
    ignores: float
    changes: float


def pair_ids(vocabulary: Vocabulary, line: str, statement: str) -> list[int]:
    return vocabulary.ids((line, _LINE_MAX_TOKENS), (statement, _STATEMENT_MAX_TOKENS))


class EntailmentModel:
    def __init__(self, folder: Path) -> None:
        self._vocabulary = Vocabulary(folder)
        self._weights = weights = Weights(folder, prefix="deberta.", epsilon=1e-7)
        table = weights["encoder.rel_embeddings.weight"]
        middle = len(table) // 2
        offsets = weights.normed(table[middle - _REACH : middle + _REACH], "encoder")
        self._offsets = [  # from the published matrices, as in training
            [weights.heads(offsets, f"encoder.layer.{n}.{name}") for name in MATRICES["attend"][:2]]
            for n in range(weights.depth)
        ]
        self._adapt({name: np.asarray(value, "f") for name, value in load_file(ADAPTER).items()})

    def read(self, pairs: list[tuple[str, str]]) -> list[Reading]:
        """Each pair is a summary's line and a statement."""
        rows = [pair_ids(self._vocabulary, *pair) for pair in pairs]
        return [Reading(*map(float, each)) for each in in_batches(rows, self._classified)]

    def _adapt(self, adapter: dict[str, Array]) -> None:
        self._weights["classifier.weight"] += adapter["head"]
        for layer in range(self._weights.depth):
            for role, names in MATRICES.items():
                if (up := adapter.get(f"layers.{layer}.{role}.up")) is not None:
                    down = adapter[f"layers.{layer}.{role}.down"]
                    for name, rows in zip(names, np.split(up, len(names)), strict=True):
                        self._weights[f"encoder.layer.{layer}.{name}.weight"] += rows @ down

    def _classified(self, batch: list[list[int]]) -> Array:
        weights = self._weights
        hidden, present = weights.words(batch)
        hidden = weights.normed(hidden, "embeddings")
        for layer in range(weights.depth):
            mixed = self._attention(hidden, present, layer)
            if layer == weights.depth - 1:  # only the first token is classified
                mixed, hidden = mixed[:, :1], hidden[:, :1]
            hidden = weights.after_attention(mixed, hidden, f"encoder.layer.{layer}")
        scores = weights.dense(gelu(weights.dense(hidden[:, 0], "pooler.dense")), "classifier")
        logs: Array = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        return logs

    def _attention(self, hidden: Array, present: Array, layer: int) -> Array:
        """Two tokens attend by their contents, and by each one's content and their distance."""
        query, key, value = (
            self._weights.heads(hidden, f"encoder.layer.{layer}.{name}")
            for name in MATRICES["attend"]
        )
        length = hidden.shape[1]
        near = slice(_REACH - length + 1, _REACH + length)
        as_query, as_key = (each[:, near].swapaxes(1, 2) for each in self._offsets[layer])
        steps = np.arange(length)
        apart = steps[:, None] - steps + length - 1
        scores = query @ key.swapaxes(2, 3)
        scores += (query @ as_key)[:, :, steps[:, None], apart]
        scores += (key @ as_query)[:, :, steps, apart]
        return attended(scores / (3 * query.shape[-1]) ** 0.5, value, present)
