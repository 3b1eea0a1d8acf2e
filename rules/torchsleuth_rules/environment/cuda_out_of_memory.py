from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.engine.rule import Failure, Measured, Rule, Signature
from torchsleuth.findings import Evidence, Finding
from torchsleuth.findings.phrases import size_text
from torchsleuth_rules.environment.fitting.findings import misfits
from torchsleuth_rules.environment.memory import (
    GpuMemory,
    allocation_evidence,
    refused_tensor,
    related_allocations,
    size_in,
)

_CONTEXT_BYTES = 2**30  # About what a process's own CUDA context and libraries take.
_NOTABLE_SHARE = 0.1


class CudaOutOfMemory(Rule):
    """The GPU has no room for the next tensor.

    The message's figures tell three cases apart: another process holds the memory, torch has it
    reserved but in pieces that are too small, or the work is simply too large. The line that
    fails is only the last to ask.

    A rehearsal counts every tensor that would be on the card, and holds the peak against
    `--gpu-memory`. The finding is on the first of these that applies:

    - the line that keeps more with each turn of a loop, if that fills the card before the loop
      ends. A list that is emptied in time, or whose length is held to a limit, is no leak.
      Losses that are added up for one backward pass count too;
    - the model, if its weights, gradients and optimizer state leave no room for any batch;
    - a call that records a graph through which no backward pass goes;
    - a result many times as large as its operands, if tensors of its size are half of the peak;
    - data that is half of the peak;
    - the batch size, whose largest value that fits is found by rehearsing up to three others.
    """

    name = "cuda-out-of-memory"
    question = "fit"
    advice = (
        "Lower the batch size, and accumulate gradients to make up for it.",
        "Evaluate under `torch.no_grad()`, and keep `loss.item()`, not `loss`, for statistics.",
        "Use mixed precision or activation checkpointing.",
    )
    signatures = (
        Signature("(?:CUDA|HIP|XPU|MPS backend) out of memory"),
        Signature(
            r"(?:CUDA error|runtime error \(2\)|error=2|\[CUDA\]) ?: out of "
            r"memory|cudaErrorMemoryAllocation",
            priority=1,
        ),
    )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        return misfits(self, measured)

    def diagnose(self, failure: Failure) -> Finding | None:
        message = " ".join(failure.incident.message.split())
        memory = GpuMemory.read(message)
        evidence = [Evidence("log", str(memory))] if memory else []
        headline, advice = _reading(memory) if memory else _without_figures(message)
        is_this_line = memory is not None and memory.requested > memory.capacity
        shape, sizes = (
            refused_tensor(failure, memory.requested) if memory and is_this_line else ("", [])
        )
        return self.finding(
            f"{headline}: its shape is {shape}" if shape else headline,
            failure.site,
            certainty="likely" if is_this_line else "unknown",
            related=[*sizes, *related_allocations(failure.observation)],
            evidence=[*evidence, *allocation_evidence(failure.observation)],
            advice=advice,
        )


def _reading(memory: GpuMemory) -> tuple[str, tuple[str, ...]]:
    requested, capacity = size_text(memory.requested), size_text(memory.capacity)
    if memory.requested > memory.capacity:
        return f"one tensor of {requested} is larger than the whole GPU, which has {capacity}", (
            "Check this line's shapes: an unintended broadcast, or attention over a very long "
            "input, multiplies two large sizes.",
        )
    others = memory.elsewhere - _CONTEXT_BYTES
    if others > _NOTABLE_SHARE * memory.capacity and others + memory.free >= memory.requested:
        held = f"{size_text(memory.elsewhere)} of its {capacity}"
        return f"the GPU is out of memory, and another process seems to hold {held}", (
            "Look for it with `nvidia-smi`: an earlier run or a notebook may still be alive.",
            "With several ranks, check that each selects its own GPU before it uses CUDA, and "
            "loads checkpoints with `map_location`.",
        )
    if memory.spare >= max(memory.requested, _NOTABLE_SHARE * memory.capacity):
        spare = f"{size_text(memory.spare)} is reserved but unused"
        return f"GPU memory is fragmented: {spare}, yet no piece holds {requested}", (
            "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, or before torch 2.1, "
            "`max_split_size_mb:128`.",
            "Pad or bucket inputs to a few sizes, so that freed blocks can be used again.",
        )
    held = f"tensors hold {size_text(memory.allocated)} of {capacity}"
    return f"the work does not fit on the GPU: {held}, and {requested} more was needed", ()


def _without_figures(message: str) -> tuple[str, tuple[str, ...]]:
    if requested := size_in("Tried to allocate {}", message):
        return f"the GPU has no room for {size_text(requested)} more", ()
    look = "Check with `nvidia-smi` that no other process has filled the GPU."
    return "the GPU is out of memory", (look, *CudaOutOfMemory.advice)
