from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.suspicions import FAIR

_SEARCHES = ("glob", "iglob", "rglob", "listdir")
_PROGRAM = """\
from torch.utils.data import DataLoader

files = ["cat.JPG", "dog.JPG"]
photos = [name for name in files if name.endswith(".jpg")]
loader = DataLoader(photos, shuffle=True)
"""


class EmptyDataset(Rule):
    """The dataset holds no samples.

    A loader cannot shuffle nothing. A path or a file pattern matched no file, or a filter or a
    split removed every row.
    """

    name = "empty-dataset"
    concerns = "size"
    advice = (
        "Print `len(dataset)`, and check the data path against the folder that the command runs "
        "in.",
        "Check file extensions, filters and the sizes of the splits.",
    )
    signatures = (
        Signature(
            "num_?samples should be a positive integer?(?:al)? value, but got num_?samples ?= ?0"
        ),
        Signature(
            "Found 0 (?:files|images) in subfolders|Found no valid file for the "
            "classes|Couldn.?t find any class folder|With n_?samples=0"
        ),
    )
    examples = (
        Example(
            bad=_PROGRAM,
            fixed=_PROGRAM.replace("name.endswith", "name.lower().endswith"),
            raises="num_samples=0",
            static=False,
        ),
    )

    def diagnose(self, failure: Failure) -> Finding:
        return self.finding("the dataset holds no samples", failure.site, certainty="unknown")

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        if isinstance(site.node, ast.Call) and last_name(site.node) in _SEARCHES:
            yield Suspicion("most likely matches no file", strength=FAIR)
