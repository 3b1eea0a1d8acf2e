"""One name for each thing in a library, however it was imported, and what its classes inherit."""

from __future__ import annotations

import re
import sys
from functools import lru_cache

MODULE = "torch.nn.Module"
DATASET = "torch.utils.data.Dataset"
# The families for a class found in an installed package's source, and for one that always has
# weights.
INSTALLED, WEIGHTED = "Installed", "Weighted"
LIBRARIES = sys.stdlib_module_names | {
    *("torch", "torchvision", "torchaudio", "numpy", "yaml", "tqdm", "pandas", "scipy", "gi"),
    *("transformers", "tokenizers", "lightning", "pytorch_lightning", "ignite", "accelerate"),
}

_ALIASES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^(?:pytorch_lightning|lightning\.pytorch)\b", "lightning"),
        (r"^(lightning|transformers|accelerate|peft|trl)\.(?:[a-z_0-9]+\.)+(?=[A-Z])", r"\1."),
        (r"^ignite\.engine\.engine\.", "ignite.engine."),
        (r"^torch\.nn\.(?:modules|parallel|parameter)\.(?:[a-z_]+\.)*(?=[A-Z])", "torch.nn."),
        (r"^torch\.nn\.modules\.[a-z_]+\.(?=_[A-Z])", "torch.nn."),
        (r"^torch\.(optim|utils\.data)\.(?!lr_scheduler|swa)(?:[a-z_]+\.)+(?=[A-Z])", r"torch.\1."),
        (r"^torch\.utils\.data\.(?:dataset|dataloader|_utils\.collate)\.", "torch.utils.data."),
        (r"^torch\.(?:functional|nn)\.F\b", "torch.nn.functional"),
        (r"^torch\.autograd\.(?:grad_mode\.)?(\w*grad\w+|\w+_grad|inference_mode)$", r"torch.\1"),
        (r"^torch\.(?:cuda\.|cpu\.)?amp\.(?:\w+\.)?GradScaler$", "torch.amp.GradScaler"),
        (r"^torch\.(?:cuda\.|cpu\.)?amp\.(?:\w+\.)?autocast$", "torch.autocast"),
        (r"^torch\.distributions\.[a-z_]+\.(?=[A-Z]|kl_divergence)", "torch.distributions."),
        (r"^torch\.autograd\.function\.Function\b", "torch.autograd.Function"),
        (r"^einops\.(?:einops|packing)\.", "einops."),
        (r"^torch\.Tensor\.", "Tensor."),
        (r"^posixpath\b", "os.path"),
        (r"^ruamel\.yaml\b", "yaml"),
        (r"^configargparse\b", "argparse"),
    )
]
_KINDS = [
    (re.compile(pattern), kinds)
    for pattern, kinds in (
        (r"torch\.nn\.(?:Distributed)?DataParallel", ("DataParallel", MODULE)),
        (r"torch\.nn\.(?!Parameter$|Uninitialized|Buffer$)_?[A-Z]\w*", (MODULE,)),
        (r"torch\.jit\.ScriptModule|einops\.layers\.torch\.[A-Z]\w*", (MODULE,)),
        (r"lightning\.LightningModule", (MODULE,)),
        (r"torch\.optim\.lr_scheduler\.\w+", ("LRScheduler",)),
        (r"torch\.optim\.[A-Z]\w*|transformers\.(?:AdamW|Adafactor)", ("Optimizer",)),
        (r"torch\.amp\.GradScaler", ("GradScaler",)),
        (r"torch\.utils\.data\.(?:\w*Dataset|Subset)", (DATASET,)),
        (r"torchvision\.datasets\.[A-Z]\w*", ("torchvision.Dataset", DATASET)),
        (r"transformers\.\w*Tokenizer(?:Fast)?", ("transformers.Tokenizer",)),
        (r"transformers\.(?!Generation|BitsAndBytes)\w*Config", ("transformers.Config",)),
        (r"transformers\.(?:Seq2Seq)?Trainer|trl\.\w+Trainer", ("transformers.Trainer",)),
        (
            r"transformers\.(?!TF|Flax|DataCollator)\w*(?:Model|For[A-Z]\w*)(?<!Output)",
            ("transformers.Model", MODULE),
        ),
        (r"argparse\.Namespace|types\.SimpleNamespace", ("Namespace",)),
    )
]


@lru_cache(maxsize=8192)
def canonical(name: str) -> str:
    for pattern, replacement in _ALIASES:
        name = pattern.sub(replacement, name)
    return name


@lru_cache(maxsize=8192)
def kinds_of(name: str) -> tuple[str, ...]:
    """A library's class and the families that it belongs to, the most specific first."""
    families = next((kinds for pattern, kinds in _KINDS if pattern.fullmatch(name)), ())
    return tuple(dict.fromkeys((name, *families)))
