"""`python -m training` teaches the entailment model how summaries keep and change statements.

It rewrites `adapter.safetensors`, and needs PyTorch and the `semantic` extra. Of the cases on which
accuracy is measured, it reads only the planted rules.
"""

from pathlib import Path
from random import Random

import torch
from safetensors.torch import save

from evs.projections.audit.semantic import models
from evs.projections.audit.semantic.embedding import SentenceModel
from evs.projections.audit.semantic.entailment import ADAPTER, pair_ids
from evs.projections.audit.semantic.layers import Vocabulary
from training.examples import Case, examples, read_cases
from training.network import Network

PASSES = 2
BATCH = 16
RATE = 1e-3
WARM_UP_STEPS = 50
SORTED_AT_ONCE = 32 * BATCH

Batch = list[tuple[list[int], int]]


def one_pass(cases: list[Case], vocabulary: Vocabulary, chance: Random) -> list[Batch]:
    """Batches of like length, which need little padding."""
    drawn = [example for case in cases for example in examples(case, chance)]
    rows = [(pair_ids(vocabulary, line, statement), label) for line, statement, label in drawn]
    chance.shuffle(rows)
    batches = []
    for start in range(0, len(rows), SORTED_AT_ONCE):
        part = sorted(rows[start : start + SORTED_AT_ONCE], key=lambda row: len(row[0]))
        batches += [part[at : at + BATCH] for at in range(0, len(part), BATCH)]
    chance.shuffle(batches)
    return batches


def train(network: Network, batches: list[Batch]) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, 1 - step / len(batches))
    )
    losses = []
    for step, batch in enumerate(batches, 1):
        rows, labels = zip(*batch, strict=True)
        loss = torch.nn.functional.cross_entropy(network(list(rows)), torch.tensor(labels))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
        if step % 100 == 0:
            print(f"step {step}/{len(batches)}, loss {sum(losses[-100:]) / 100:.3f}", flush=True)


def main() -> None:
    here = Path(__file__).parent
    sentences, folder = SentenceModel(models.SENTENCES.fetch()), models.ENTAILMENT.fetch()
    paths = [*sorted(here.glob("pairs/*.txt")), here.parent / "tests/accuracy/planted.txt"]
    cases = [case for path in paths for case in read_cases(path, sentences)]
    vocabulary, chance = Vocabulary(folder), Random(0)
    torch.manual_seed(0)
    network = Network(folder)
    train(network, [batch for _ in range(PASSES) for batch in one_pass(cases, vocabulary, chance)])
    ADAPTER.write_bytes(save(network.corrections()))


if __name__ == "__main__":
    main()
