"""The entailment model in PyTorch, frozen, with a low-rank correction to learn on each matrix.

On a CPU this trains twice as fast as `transformers` with `peft`: it projects the positions once,
and runs the last layer for the first token alone.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from evs.projections.audit.semantic.entailment import MATRICES

_LAYERS, _HEADS, _WIDTH = 12, 12, 768
_FIRST_ADAPTED = 2
_RANK, _GAIN = 4, 2
_HALF = torch.bfloat16


class Adapted(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = weight.to(_HALF), bias.to(_HALF)
        rows, columns = weight.shape
        if rank:
            self.down = nn.Parameter(torch.randn(rank, columns) / columns**0.5)
            self.up = nn.Parameter(torch.zeros(rows, rank))
        self.rank = rank

    def forward(self, values: Tensor) -> Tensor:
        flat = values.flatten(0, -2)
        result = functional.linear(flat, self.weight, self.bias)
        if self.rank:
            few = functional.linear(flat, self.down.to(_HALF))
            result = torch.addmm(result, few, self.up.to(_HALF).T, alpha=_GAIN)
        return result.unflatten(0, values.shape[:-1])


class Network(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        stored = load_file(folder / "model.safetensors")
        self.base = {name.removeprefix("deberta."): value for name, value in stored.items()}
        self.layers = nn.ModuleList(self._adapted(layer) for layer in range(_LAYERS))
        self.head = nn.Parameter(torch.zeros(3, _WIDTH))
        offsets = self._normed(self.base["encoder.rel_embeddings.weight"].float(), "encoder")
        self.positions = [
            [
                self._dense(offsets, f"encoder.layer.{layer}.{name}")
                .view(-1, _HEADS, _WIDTH // _HEADS)
                .permute(1, 2, 0)
                .contiguous()
                for name in MATRICES["attend"][:2]
            ]
            for layer in range(_LAYERS)
        ]

    def corrections(self) -> dict[str, Tensor]:
        """All that was learnt. Each matrix is to be corrected by `up @ down`."""
        return {
            name: (value.detach() * (_GAIN if name.endswith("up") else 1)).half()
            for name, value in self.named_parameters()
        }

    def forward(self, batch: list[list[int]]) -> Tensor:
        length = -(-max(map(len, batch)) // 4) * 4  # each new shape costs a compilation
        ids = torch.tensor([row + [0] * (length - len(row)) for row in batch])
        padding = torch.where(ids == 0, -1e4, 0.0)[None, :, None, :]
        words = self.base["embeddings.word_embeddings.weight"][ids].float()
        hidden = self._normed(words, "embeddings").to(_HALF)
        for layer, matrices in enumerate(self.layers):
            name = f"encoder.layer.{layer}"
            mixed = self._attention(matrices["attend"](hidden), padding, layer)
            if layer == _LAYERS - 1:
                mixed, hidden = mixed[:, :1], hidden[:, :1]
            hidden = self._normed(matrices["merge"](mixed) + hidden, f"{name}.attention.output")
            wide = functional.gelu(matrices["widen"](hidden))
            hidden = self._normed(matrices["narrow"](wide) + hidden, f"{name}.output")
        pooled = functional.gelu(self._dense(hidden[:, 0].float(), "pooler.dense"))
        return self._dense(pooled, "classifier") + pooled @ self.head.T

    def _attention(self, projected: Tensor, padding: Tensor, layer: int) -> Tensor:
        count, length, _ = projected.shape
        parts = projected.view(count, length, 3, _HEADS, -1).permute(2, 3, 0, 1, 4)
        query, key, value = parts.float().contiguous()
        steps = torch.arange(length)
        apart = (steps[:, None] - steps + length - 1).expand(_HEADS, count, length, length)

        def by_offset(content: Tensor, table: Tensor, index: Tensor) -> Tensor:
            middle = table.shape[-1] // 2
            near = table[:, :, middle - length + 1 : middle + length]
            return (content.flatten(1, 2) @ near).unflatten(1, (count, length)).gather(-1, index)

        as_query, as_key = self.positions[layer]
        scores = (
            query @ key.mT + by_offset(query, as_key, apart) + by_offset(key, as_query, apart.mT).mT
        )
        mixed = (scores / (3 * query.shape[-1]) ** 0.5 + padding).softmax(-1) @ value
        return mixed.permute(1, 2, 0, 3).reshape(count, length, -1).to(_HALF)

    def _adapted(self, layer: int) -> nn.ModuleDict:
        def joined(names: list[str], part: str) -> Tensor:
            return torch.cat([self.base[f"encoder.layer.{layer}.{name}.{part}"] for name in names])

        rank = _RANK if layer >= _FIRST_ADAPTED else 0
        return nn.ModuleDict(
            {
                role: Adapted(joined(names, "weight"), joined(names, "bias"), rank)
                for role, names in MATRICES.items()
            }
        )

    def _dense(self, values: Tensor, name: str) -> Tensor:
        return functional.linear(values, *self._pair(name, values))

    def _normed(self, values: Tensor, name: str) -> Tensor:
        weight, bias = self._pair(f"{name}.LayerNorm", values)
        return functional.layer_norm(values, (_WIDTH,), weight, bias, 1e-7)

    def _pair(self, name: str, like: Tensor) -> list[Tensor]:
        return [self.base[f"{name}.{part}"].to(like.dtype) for part in ("weight", "bias")]
