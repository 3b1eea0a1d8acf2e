import ast

import pytest

from torchsleuth.findings import apply_edits
from torchsleuth.source.syntax import Syntax
from torchsleuth_rules.support import arguments, edits, literals, statements


def edited(text, target, change):
    """`text` after `change` is given the innermost node that reads `target`."""
    syntax = Syntax("a.py", text, ast.parse(text))
    nodes = (n for n in ast.walk(syntax.tree) if isinstance(n, ast.expr | ast.stmt))
    span = syntax.span([node for node in nodes if syntax.text_of(node) == target][-1])
    fix = edits.make_fix("title", change(span))
    if fix is None:
        return None
    result = apply_edits(text, fix.edits)
    ast.parse(result)
    return result


@pytest.mark.parametrize(
    ("text", "target", "template", "expected"),
    [
        ("y = a + b", "a + b", "{}.long()", "y = (a + b).long()"),
        ("y = f(a)  # why", "f(a)", "{}.long()", "y = f(a).long()  # why"),
        ("y = a * 2", "a", "{} - 1", "y = (a - 1) * 2"),
        ("y = 2 - a", "a", "{} - 1", "y = 2 - (a - 1)"),
        ("y = (a + b).sum()", "a + b", "{} - 1", "y = (a + b - 1).sum()"),
        ("y = -a", "-a", "{}.abs()", "y = (-a).abs()"),
        ("y = a if c else b", "a if c else b", "{} - 1", "y = (a if c else b) - 1"),
        ("é = 'é' + a", "a", "str({})", "é = 'é' + str(a)"),
        ("y = 1", "1", "{}.real", "y = (1).real"),
    ],
)
def test_wrapping_adds_only_the_parentheses_needed(text, target, template, expected):
    assert edited(text, target, lambda span: edits.wrap(span, template)) == expected


@pytest.mark.parametrize(
    ("text", "target", "amount", "expected"),
    [
        ("f(5)", "5", 1, "f(6)"),
        ("f(n)", "n", -1, "f(n - 1)"),
        ("f(n - 1)", "n - 1", 1, "f(n)"),
        ("f(n + 1)", "n + 1", 1, "f(n + 2)"),
        ("y = 2 * n", "n", 1, "y = 2 * (n + 1)"),
        ("y = (a or b) - 1", "(a or b) - 1", 2, "y = (a or b) + 1"),
    ],
)
def test_shifting_folds_constants(text, target, amount, expected):
    assert edited(text, target, lambda span: edits.shift(span, amount)) == expected


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("import torch as t\n", "import torch as t\ny = t.nn.functional.relu(x)"),
        ("import torch.nn.functional as F\n", "import torch.nn.functional as F\ny = F.relu(x)"),
        ("from torch import nn\n", "from torch import nn\ny = nn.functional.relu(x)"),
        ('"""Doc."""\n', '"""Doc."""\nimport torch\ny = torch.nn.functional.relu(x)'),
        ("import os\n", "import os\nimport torch\ny = torch.nn.functional.relu(x)"),
        (
            "def f():\n    import torch\n",
            "import torch\ndef f():\n    import torch\ny = torch.nn.functional.relu(x)",
        ),
    ],
)
def test_names_are_spelled_through_the_files_imports(head, expected):
    template = "{torch.nn.functional.relu}({})"
    assert edited(head + "y = x", "x", lambda span: edits.wrap(span, template)) == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("f()", "f(k=1)"),
        ("f(a)", "f(a, k=1)"),
        ("f(a, 0)", "f(a, 1)"),
        ("f(k=0)", "f(k=1)"),
        ("f((a + b))", "f((a + b), k=1)"),
        ("f(\n    a,  # why\n)", "f(\n    a,  # why\n    k=1,\n)"),
        ("f(\n    a  # why (not)\n)", "f(\n    a, k=1  # why (not)\n)"),
        ("f(**options)", None),
        ("f(x for x in y)", None),
    ],
)
def test_setting_an_argument(call, expected):
    assert edited(call, call, lambda span: arguments.set_argument(span, "k", "1", 1)) == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [("f(k=1)", "f()"), ("f(a, k=1)", "f(a)"), ("f(k=1, b=2)", "f(b=2)"), ("f((a), k=1)", None)],
)
def test_removing_an_argument(call, expected):
    assert edited(call, call, lambda span: arguments.remove_argument(span, "k")) == expected


def test_statements_take_the_blocks_indentation_and_line_ends():
    text = "if c:\r\n\tx = 1  # why\r\n"
    after = edited(text, "1", lambda span: statements.insert_after(span, "if x:\n    y()"))
    assert after == "if c:\r\n\tx = 1  # why\r\n\tif x:\r\n\t\ty()\r\n"
    before = edited(text, "1", lambda span: statements.insert_before(span, "y()"))
    assert before == "if c:\r\n\ty()\r\n\tx = 1  # why\r\n"


def test_a_statement_that_shares_its_line_is_left_alone():
    assert edited("if c: x = 1", "1", lambda span: statements.insert_after(span, "y()")) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if c:\n    x = 1\n", "if c:\n    pass\n"),
        ("x = 1\ny = 2\n", "y = 2\n"),
        ("x = 1  # why\ny = 2\n", "# why\ny = 2\n"),
    ],
)
def test_deleting_a_statement(text, expected):
    assert edited(text, "1", statements.delete_statement) == expected


def test_indenting_leaves_strings_as_they_are():
    text = 'x = f(1,\n  """a\nb""")\n'
    result = edited(text, "1", lambda span: statements.indent_under(span, span, "with g():"))
    assert result == 'with g():\n    x = f(1,\n      """a\nb""")\n'


def test_a_new_literal_keeps_the_quotes_and_the_meaning():
    assert edited("x = 'a'", "'a'", lambda span: literals.set_literal(span, "b")) == "x = 'b'"
    assert edited("x = 2 ** 2", "2 ** 2", lambda span: literals.set_literal(span, -1)) == "x = -1"


@pytest.mark.parametrize("loading", ['load(f"{args.folder}/best.pt")', "load({args.key})"])
def test_braces_in_quoted_code_are_no_library_names(loading):
    def change(span):
        return edits.replace(span, f"{{math.prod}}({span.text})")

    assert edited(f"y = {loading}", loading, change) == f"import math\ny = math.prod({loading})"


def test_only_real_line_ends_count_inside_a_call():
    call = "f('a\u2028b\x0c', c,\n  d, e=1)"
    assert edited(call, call, lambda span: arguments.remove_argument(span, "e")) == call.replace(
        ", e=1", ""
    )


def test_a_form_feed_before_a_statement_is_no_indentation():
    text = "\ffor row in rows:\n\f    use(row)\n"
    result = edited(text, text[1:-1], lambda span: statements.indent_under(span, span, "if ready:"))
    assert result == "\fif ready:\n    for row in rows:\n\f        use(row)\n"
