"""Adapters that are more than plain LoRA. peft merges each into a model of its own, which gets an engine of its own."""

import hashlib
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...verifiers.base import InputError
from ..engine import Completion, Continuation, Engine, Generate, Request
from ..model.adapter import Adapter
from ..model.loading import ModelSource
from ..policy import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from .engine import EmbeddedEngine
from .sampling import Decode
from .weights import rounded

_PICKLED_WEIGHTS = "adapter_model.bin"
_SPARE = (".modules_to_save.weight", ".original_module.weight")
_TRIAL_TOKENS = 16
# Of the logits' size. Rounding in fp32 moves them far less.
_MERGE_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class MergedAdapter(Adapter):
    """Only a `MergedEngines` can run it."""

    folder: Path

    @cached_property
    def version(self) -> str:
        content = hashlib.sha256((self.folder / ADAPTER_CONFIG).read_bytes())
        content.update(_weights_file(self.folder).read_bytes())
        return content.hexdigest()[:16]

    @classmethod
    def load(cls, folder: Path) -> "MergedAdapter":
        from peft import PeftConfig, load_peft_weights

        _weights_file(folder)  # Or peft would look for it on the Hub.
        with _refusing(folder):
            config = PeftConfig.from_pretrained(str(folder))
            if config.task_type not in (None, "CAUSAL_LM"):
                raise ValueError(f"Its task_type is {config.task_type}, so it writes no text.")
            if config.is_prompt_learning or config.is_adaption_prompt or config.peft_type == "XLORA":
                raise ValueError("Its kind is more than a change to the weights.")
            return cls(config.to_dict(), load_peft_weights(str(folder), device="cpu"), folder)


def _weights_file(folder: Path) -> Path:
    for name in (ADAPTER_WEIGHTS, _PICKLED_WEIGHTS):
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder} has no {ADAPTER_WEIGHTS}. Name the folder that the adapter was saved in.")


@contextmanager
def _refusing(folder: Path) -> Iterator[None]:
    """peft's many kinds have no error type in common, and warn of what is checked here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except MemoryError:
        raise
    except Exception as error:
        reason = textwrap.shorten(str(error), 300)
        raise InputError(f"The adapter in {folder} cannot be merged into its base model. {reason}") from error


@dataclass(frozen=True)
class MergedSource(ModelSource):
    adapter: MergedAdapter

    def load_stock(self) -> Any:
        model = ModelSource(self.name, self.revision, torch.device("cpu"), torch.float32).load_stock()
        with _refusing(self.adapter.folder), torch.no_grad():
            model = _merged(model, self.adapter)
        # Only the parameters: buffers, such as rotary frequencies, stay in fp32 in the base too.
        for parameter in model.parameters():
            parameter.data = rounded(parameter.data, self.dtype)
        model.config.dtype = self.dtype
        return model.to(self.device)


def _merged(model: Any, adapter: MergedAdapter) -> Any:
    from peft import PeftModel

    if rows := _saved_vocabulary(model, adapter.tensors):
        model.resize_token_embeddings(rows, mean_resizing=False)
    head = model.get_output_embeddings()
    wrapped: Any = PeftModel.from_pretrained(model, adapter.folder, torch_device="cpu")
    # Loaded again to learn what did not fit. peft's strict check refuses its own spare copies of resized embeddings.
    loaded = wrapped.load_adapter(str(adapter.folder), "default", torch_device="cpu")
    if unplaced := [*loaded.missing_keys, *(key for key in loaded.unexpected_keys if not key.endswith(_SPARE))]:
        raise ValueError(f"Its config and its weights disagree on {unplaced[0]}.")
    tokens = torch.arange(_TRIAL_TOKENS)[None]
    expected = wrapped.eval()(input_ids=tokens).logits
    # A change to tied embeddings is no change to the head, nor the other way round, unless the adapter has both.
    head.weight = nn.Parameter(head.weight.clone())
    merged = wrapped.merge_and_unload()
    # Weights that are not finite get through, for the gate to reject.
    if (merged(input_ids=tokens).logits - expected).norm() > _MERGE_TOLERANCE * expected.norm():
        raise ValueError("Once merged by peft, it no longer computes the same.")
    return merged


def _saved_vocabulary(model: Any, tensors: Mapping[str, Tensor]) -> int | None:
    """A trainer that adds tokens saves the embeddings at their new size."""
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    layers = [name for name, layer in model.named_modules() if layer in ends]
    names = [f"base_model.model.{layer}.{part}" for layer in layers for part in ("weight", "base_layer.weight")]
    return next((len(tensors[name]) for name in names if name in tensors), None)


class MergedEngines:
    """One engine for the base model with any plain LoRA, and one for each merged adapter."""

    def __init__(self, base: ModelSource, adapters: Sequence[MergedAdapter], decode: Decode) -> None:
        self._merged = {
            version: EmbeddedEngine(MergedSource(**vars(base), adapter=adapter).load(), decode)
            for version, adapter in {adapter.version: adapter for adapter in adapters}.items()
        }
        self._base = EmbeddedEngine(base.load(), decode)
        self._engines: list[Engine] = [self._base, *self._merged.values()]

    @property
    def context_length(self) -> int:
        return min(engine.context_length for engine in self._engines)

    @contextmanager
    def session(self) -> Iterator[Generate]:
        """Open on every engine until its first request, so that batches do not depend on when that comes."""
        with ExitStack() as stack:
            stacks = {engine: stack.enter_context(ExitStack()) for engine in self._engines}
            sessions = {engine: own.enter_context(engine.session()) for engine, own in stacks.items()}

            async def generate(request: Request) -> Completion:
                chosen, adapter = self._route(request.adapter)
                for other in [engine for engine in sessions if engine is not chosen]:
                    del sessions[other]
                    stacks[other].close()
                return await sessions[chosen](replace(request, adapter=adapter))

            yield generate

    def paused(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def score(self, continuations: Sequence[Continuation], adapter: Adapter | None) -> list[list[float]]:
        engine, adapter = self._route(adapter)
        return await engine.score(continuations, adapter)

    def _route(self, adapter: Adapter | None) -> tuple[Engine, Adapter | None]:
        return (self._merged[adapter.version], None) if isinstance(adapter, MergedAdapter) else (self._base, adapter)
