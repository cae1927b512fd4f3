"""Scaling back what a stage changed."""

import torch

from ...rollouts.model.adapter import Adapter


def scale_back(candidate: Adapter, parent: Adapter | None, scale: float) -> Adapter:
    """Towards the parent, not the base, so that what earlier stages learnt is kept whole."""
    if parent is None:
        return candidate.scaled(scale)
    if not scale:
        return parent
    between = {name: torch.lerp(parent.tensors[name].to(own), own, scale) for name, own in candidate.tensors.items()}
    return Adapter(candidate.config, between)
