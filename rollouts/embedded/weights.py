"""Putting an adapter into the engine's model without ever changing the base weights."""

from functools import cache
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from ...verifiers.base import InputError
from ..episode import version_of
from ..model.adapter import Adapter, LowRank
from ..model.linear import LINEAR_LAYERS, linear, prepack, weight_of


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


@cache
def _dither(shape: torch.Size, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(1 << 16, shape, generator=generator, dtype=torch.int32).to(device)


def rounded(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """To bf16, up or down in proportion to nearness, by a fixed pattern.

    Most of an adapter's changes are under half a step of bf16, so rounding to the nearest would undo them all together.
    """
    if dtype == torch.bfloat16:
        weight.view(torch.int32).add_(_dither(weight.shape, weight.device)).bitwise_and_(-(1 << 16))
    return weight.to(dtype)


class _AdaptedForward:
    """Stands in for one linear layer's `forward`."""

    def __init__(self, layer: nn.Module, merge: bool) -> None:
        self.base = weight_of(layer).detach()
        self._bias: Any = layer.bias
        self._merge = merge
        self._weight: Tensor = self.base
        self._unmerged: tuple[Tensor, Tensor] | None = None
        self._places: dict[tuple[str, torch.Size], Tensor] = {}

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self._weight, *(self._unmerged or ())

    def adapt(self, change: LowRank | None) -> None:
        weight, self._unmerged = self.base, None
        if change is not None:
            down = change.down.to(weight.device, torch.float32)
            up = change.up.to(weight.device, torch.float32) * change.scale
            if self._merge:
                weight = self._placed("merged", rounded(torch.addmm(weight.float(), up, down), weight.dtype))
            else:
                self._unmerged = (
                    self._placed("down", down.to(weight.dtype, copy=True)),
                    self._placed("up", up.to(weight.dtype)),
                )
        self._weight = prepack(weight) if self._merge else weight

    def _placed(self, part: str, values: Tensor) -> Tensor:
        """On a GPU each version takes the memory of the last, which recorded graphs read by its address."""
        return self._places.setdefault((part, values.shape), values).copy_(values) if values.is_cuda else values

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = linear(inputs, self._weight, self._bias)
        if self._unmerged is not None:
            down, up = self._unmerged
            outputs += linear(linear(inputs, down), up)
        return outputs


class AdaptedWeights:
    """Makes `model` compute with one adapter at a time: merged into a copy of the weights where memory allows."""

    def __init__(self, model: Any, merge: bool | None = None) -> None:
        if merge is None:
            merge = 4 * int(model.get_memory_footprint()) < free_memory(model.device)
        head = model.get_output_embeddings()
        self._layers: dict[str, _AdaptedForward] = {}
        for name, layer in model.named_modules():
            # Subclasses, such as some routers, compute something else.
            if type(layer) in LINEAR_LAYERS and layer is not head:
                layer.forward = self._layers[name] = _AdaptedForward(layer, merge)
        self.head = prepack(head.weight.detach()) if merge else head.weight.detach()
        self._version: str | None = None
        self.addresses = 0
        """Changes when other memory holds the weights in use."""

    def switch(self, adapter: Adapter | None) -> bool:
        """Whether the weights changed."""
        version = version_of(adapter)
        if version == self._version:
            return False
        changes = adapter.changes() if adapter else {}
        for name, change in changes.items():
            if name not in self._layers or self._layers[name].base.shape != (len(change.up), change.down.shape[1]):
                raise InputError(f"The adapter changes {name}, and the model has no such inner layer of that shape.")
        self._version = None
        for name, layer in self._layers.items():
            layer.adapt(changes.get(name))
        self._version = version
        self.addresses = hash(tuple(id(tensor) for layer in self._layers.values() for tensor in layer.tensors))
        return True
