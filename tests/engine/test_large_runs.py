"""A run in a large project is explained from its own script, and from the rest only if need be."""

from tests.engine.test_editing import FILES, LAYERS
from tests.support.analysis import places, project_at

from torchsleuth import logs
from torchsleuth.engine.engine import Engine

WRONG = {**FILES, "layers.py": LAYERS.replace("(3, 1)", "(4, 1)")}
MESSAGE = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (8x3 and 4x1)\n"


class Watched(Engine):
    def __init__(self):
        super().__init__()
        self.judged = set()

    def _judge_here(self, project, units, blames):
        self.judged.update(unit.path for unit in units)
        return super()._judge_here(project, units, blames)


def explained(root, *frames):
    lines = "".join(f'  File "{path}", line {line}, in {name}\n' for path, line, name in frames)
    log, engine = f"Traceback (most recent call last):\n{lines}{MESSAGE}", Watched()
    report = engine.explain(logs.read_text(log, engine.recognizes), project_at(root))
    return places(report.findings), engine.judged


def test_other_scripts_are_not_analysed(write_project):
    found, judged = explained(write_project(WRONG), ("train.py", 4, "<module>"))
    assert (found, judged) == (["matmul-shape-mismatch layers.py:4"], {"train.py"})


def test_they_are_when_the_script_cannot_be_followed(write_project):
    files = {
        "launch.py": "import torch, steps\n\ngetattr(steps, input())(input(), input())\n",
        "steps.py": "import torch\n\ndef apply(layer, x):\n    return layer(x)\n",
        "train.py": "import torch, layers, steps\nsteps.apply(layers.head(), torch.ones(8, 3))\n",
    }
    root = write_project(WRONG | files)
    found, judged = explained(root, ("launch.py", 3, "<module>"), ("steps.py", 4, "apply"))
    assert found == ["matmul-shape-mismatch layers.py:4"]
    assert "train.py" in judged
