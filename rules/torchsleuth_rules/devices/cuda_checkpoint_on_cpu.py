from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.values import Span
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import calls_in, library_name
from torchsleuth_rules.support.places import span_at
from torchsleuth_rules.support.wording import code

_LOADS = ("torch.load", "torch.jit.load")

LOADING = """
import io
import torch

# Saves as a machine with many GPUs would.
torch.serialization.register_package(0, lambda storage: "cuda:63", lambda storage, place: None)
checkpoint = io.BytesIO()
torch.save(torch.ones(2), checkpoint)
checkpoint.seek(0)
weights = torch.load(checkpoint{more})
"""


class CudaCheckpointOnCpu(Rule):
    """A checkpoint saved from a GPU is loaded where that GPU is missing.

    `torch.load` puts each tensor back on the device that it was saved from, unless
    `map_location` names another.
    """

    name = "cuda-checkpoint-on-cpu"
    advice = ("Load with `map_location='cpu'`, then move the model to the device in use.",)
    signatures = (
        Signature("Attempting to deserialize object on (?:a )?CUDA device", operations=("load",)),
    )
    examples = (
        Example(
            bad=LOADING.format(more=""),
            fixed=LOADING.format(more=', map_location="cpu"'),
            raises="Attempting to deserialize object on",
            static=False,
        ),
    )

    def diagnose(self, failure: Failure) -> Finding:
        load = _load_in(span_at(failure.facts, failure.site))
        asked = arguments.argument(load, "map_location", 1)
        if asked is not None:
            message = f"{code(asked)} sends the checkpoint to a GPU that this machine does not have"
        else:
            message = "the checkpoint was saved from a GPU that this machine does not have"
        on_cpu = edits.make_fix(
            "Load it onto the CPU",
            arguments.set_argument(load, "map_location", '"cpu"', 1),
            assumption="what is loaded is then copied or moved to the device in use",
        )
        place = asked or load
        return self.finding(
            message,
            place.location if place else failure.site,
            certainty="proven" if load and not asked else "likely",
            label="restores each tensor's device",
            fixes=[on_cpu],
        )


def _load_in(site: Span | None) -> Span | None:
    loads = [call for call in calls_in(site) if library_name(call) in _LOADS]
    return loads[0] if len(loads) == 1 else None
