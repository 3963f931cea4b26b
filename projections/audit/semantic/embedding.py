"""The sentence model, a MiniLM: quick, but it tells only that two texts are on one subject."""

from pathlib import Path

import numpy as np

from evs.projections.audit.semantic.layers import Array, Vocabulary, Weights, attended, in_batches

_SENTENCE_MAX_TOKENS = 62


class SentenceModel:
    def __init__(self, folder: Path) -> None:
        self._vocabulary, self._weights = Vocabulary(folder), Weights(folder, epsilon=1e-12)

    def embed(self, texts: list[str]) -> list[Array]:
        """A unit vector for each text."""
        rows = [self._vocabulary.ids((text, _SENTENCE_MAX_TOKENS)) for text in texts]
        return in_batches(rows, self._pooled)

    def _pooled(self, batch: list[list[int]]) -> Array:
        weights = self._weights
        hidden, present = weights.words(batch)
        hidden += weights["embeddings.position_embeddings.weight"][: hidden.shape[1]]
        hidden += weights["embeddings.token_type_embeddings.weight"][0]
        hidden = weights.normed(hidden, "embeddings")
        for layer in range(weights.depth):
            name = f"encoder.layer.{layer}"
            query, key, value = (
                weights.heads(hidden, f"{name}.attention.self.{part}")
                for part in ("query", "key", "value")
            )
            scores = query @ key.swapaxes(2, 3) / query.shape[-1] ** 0.5
            hidden = weights.after_attention(attended(scores, value, present), hidden, name)
        summed = (hidden * present[:, :, None]).sum(axis=1)
        unit: Array = summed / np.linalg.norm(summed, axis=1, keepdims=True)
        return unit
