"""Finds out how a script's loss over a micro-batch follows from its losses over the parts.

Cutting a micro-batch keeps the gradient only if each piece has the right weight, and a script does not say whether it
sums, or averages over samples or tokens. Some losses, such as contrastive ones, cannot be cut at all.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from autoscale_train.draws import generator_states, seeded

WHOLE = "whole"
SUM = "sum"
SAMPLES = "samples"
IGNORED_LABEL = -100


def _labels(batch: Any, first: int) -> float:
    labels = (
        batch.get("labels") if isinstance(batch, Mapping) else batch[-1] if isinstance(batch, list | tuple) else None
    )
    if not isinstance(labels, torch.Tensor) or labels.is_floating_point() or (first and labels.ndim < 2):
        return 0
    return float(labels[..., first:].ne(IGNORED_LABEL).sum())


# The means that are not over samples, each with the number of a batch's terms. A causal model skips the first label.
COUNTS: dict[str, Callable[[Any], float]] = {
    "labels": lambda batch: _labels(batch, 0),
    "next labels": lambda batch: _labels(batch, 1),
}


def find_reduction(
    samples: list[Any], collate: Callable[[list[Any]], Any], loss: Callable[[Any], float], tolerance: float
) -> str:
    """Computes the loss of two or more samples, and of two parts of them, and names the rule that joins the three."""
    cut = max(1, len(samples) // 3)  # With equal parts, a mean over tokens would look more like one over samples.
    before = generator_states()
    batch = collate(samples)
    if generator_states() == before:
        parts = [collate(samples[:cut]), collate(samples[cut:])]
    else:  # Collated again, the parts would be masked in other places.
        parts = [{key: rows[part] for key, rows in batch.items()} for part in (slice(cut), slice(cut, None))]

    counts = {name: [count(part) for part in parts] for name, count in COUNTS.items()}
    counts[SAMPLES] = [cut, len(samples) - cut]
    weights = {name: [each / sum(both) for each in both] for name, both in counts.items() if sum(both)} | {SUM: [1, 1]}
    whole, *losses = map(loss, [batch, *parts])
    errors = {
        name: abs(sum(weight * value for weight, value in zip(both, losses, strict=True) if weight) / whole - 1)
        for name, both in weights.items()
    }
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] <= tolerance else WHOLE


def tolerance_for(model: torch.nn.Module, mixed_precision: bool) -> float:
    """How far rounding alone may move a loss, as a part of it."""
    parameters = list(model.parameters())
    convolves = any(parameter.ndim > 2 for parameter in parameters)  # cuDNN does that in TF32 by default.
    tf32 = any(parameter.is_cuda for parameter in parameters) and (convolves or torch.backends.cuda.matmul.allow_tf32)
    return 1e-2 if mixed_precision or tf32 or any(each.element_size() < 4 for each in parameters) else 1e-5


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Turns off dropout and gradients, and afterwards puts back the model's modes and buffers, and the generators."""
    modes = {module: module.training for module in model.modules()}
    buffers = [(buffer, buffer.to("cpu", copy=True)) for buffer in model.buffers()]
    devices = {parameter.device for parameter in model.parameters() if parameter.is_cuda}
    with torch.no_grad(), torch.random.fork_rng(devices), seeded(0):
        for module in modes:
            module.training = False
        try:
            yield
        finally:
            for module, training in modes.items():
                module.training = training
            for buffer, saved in buffers:
                if not torch.equal(buffer.cpu(), saved):
                    buffer.copy_(saved)
