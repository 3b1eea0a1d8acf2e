from __future__ import annotations

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Operation
from torchsleuth.source.values import Instance, Span
from torchsleuth_rules.support.blame import failing_operations
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.names import LOADER
from torchsleuth_rules.support.wording import code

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

    def diagnose(self, failure: Failure) -> Finding | None:
        loaders = failing_operations(failure, LOADER)
        search = next(filter(None, map(_file_search, loaders)), None)
        if search is not None:
            message = f"the dataset holds no samples: {code(search)} most likely matches no file"
            return self.finding(message, search.location)
        return self.finding("the dataset holds no samples", failure.site, certainty="unknown")


def _file_search(loader: Operation) -> Span | None:
    """The one call in the dataset's class that lists files."""
    dataset = loader.value("dataset")
    if not isinstance(dataset, Instance) or dataset.cls is None:
        return None
    found = calls_in(dataset.cls.span, "glob", "iglob", "rglob", "listdir")
    return found[0] if len(found) == 1 else None
