"""What the two models share: a transformer's parts in NumPy, which spares users a framework."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer

Array = NDArray[np.float32]

_HEADS = 12
_BATCH_TOKENS = 512
_WORDS = "embeddings.word_embeddings.weight"


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self._start, self._end = self._tokenizer.encode("").ids

    def ids(self, *parts: tuple[str, int]) -> list[int]:
        """One input made of these texts, each cut to its number of tokens."""
        row, marks = [self._start], (self._start, self._end)
        for text, limit in parts:
            found = self._tokenizer.encode(text.encode("utf-8", "replace").decode()).ids
            # A text that spells out "[SEP]" must not be read as two.
            row += [*[token for token in found if token not in marks][:limit], self._end]
        return row


class Weights(dict[str, Array]):
    """A model's tensors by name, and the layers that they make."""

    def __init__(self, folder: Path, *, prefix: str = "", epsilon: float) -> None:
        open_untyped: Any = safe_open
        self._file = open_untyped(str(folder / "model.safetensors"), "np")
        self._words = self._file.get_slice(prefix + _WORDS)  # most of the file, so read by the row
        self._epsilon = epsilon
        stored = self._file.keys()
        for name in stored:
            if name != prefix + _WORDS:
                self[name.removeprefix(prefix)] = np.asarray(self._file.get_tensor(name), "f")
        self.depth = sum(name.endswith("intermediate.dense.weight") for name in self)

    def words(self, batch: list[list[int]]) -> tuple[Array, Array]:
        """Each token's vector, padded with zeros, and a 1 wherever there is a token."""
        rows = [np.concatenate([self._words[i : i + 1] for i in ids]) for ids in batch]
        vectors = np.zeros((len(rows), max(map(len, rows)), rows[0].shape[1]), np.float32)
        present = np.zeros(vectors.shape[:2], np.float32)
        for at, row in enumerate(rows):
            vectors[at, : len(row)], present[at, : len(row)] = row, 1
        return vectors, present

    def dense(self, values: Array, name: str) -> Array:
        flat = values.reshape(-1, values.shape[-1]) @ self[f"{name}.weight"].T
        flat += self[f"{name}.bias"]
        return flat.reshape(*values.shape[:-1], -1)

    def heads(self, values: Array, name: str) -> Array:
        """A projection, with its axes as head, token and width."""
        return self.dense(values, name).reshape(*values.shape[:-1], _HEADS, -1).swapaxes(-2, -3)

    def normed(self, values: Array, name: str) -> Array:
        centred = values - values.mean(axis=-1, keepdims=True)
        centred /= np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + self._epsilon)
        normed: Array = centred * self[f"{name}.LayerNorm.weight"] + self[f"{name}.LayerNorm.bias"]
        return normed

    def after_attention(self, mixed: Array, hidden: Array, name: str) -> Array:
        """The rest of a layer."""
        merged = self.dense(mixed, f"{name}.attention.output.dense") + hidden
        hidden = self.normed(merged, f"{name}.attention.output")
        wide = gelu(self.dense(hidden, f"{name}.intermediate.dense"))
        return self.normed(self.dense(wide, f"{name}.output.dense") + hidden, f"{name}.output")


def attended(scores: Array, values: Array, present: Array) -> Array:
    scores = scores + (present[:, None, None] - 1) * 1e9
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed: Array = (shares / shares.sum(axis=-1, keepdims=True)) @ values
    return mixed.swapaxes(1, 2).reshape(*present.shape, -1)


def gelu(values: Array) -> Array:
    result: Array = 0.5 * values * (1 + np.tanh(values * (0.7978846 + 0.0356774 * values * values)))
    return result


def in_batches(
    rows: list[list[int]], run: Callable[[list[list[int]]], Iterable[Array]]
) -> list[Array]:
    """A result for each row. Rows of like length are run together, to spare padding."""
    waiting = sorted(range(len(rows)), key=lambda at: -len(rows[at]))
    results: dict[int, Array] = {}
    while len(results) < len(rows):
        start = len(results)
        batch = waiting[start : start + max(1, _BATCH_TOKENS // len(rows[waiting[start]]))]
        results.update(zip(batch, run([rows[at] for at in batch]), strict=True))
    return [results[at] for at in range(len(rows))]
