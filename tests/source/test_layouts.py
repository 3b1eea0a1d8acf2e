"""However a program is saved or laid out, its findings are the same, and its fixes are right."""

import ast
import random
import re

import pytest
from tests.source.corpus import check_everything, faulty_programs, in_memory

from torchsleuth.engine.fixing import fixed_contents
from torchsleuth.source.parsing.lexing import strings_and_comments
from torchsleuth.source.reading import decode

_BLOCK = r"(?:if|for|while|with|try|else|elif|except|finally|def|class|async)\b|@"


def with_tabs(text):
    return re.sub(r"(?m)^(?:    )+", lambda indent: "\t" * (len(indent[0]) // 4), text)


def with_two_spaces(text):
    return re.sub(r"(?m)^(?:    )+", lambda indent: indent[0][::2], text)


def with_form_feeds(text):
    return re.sub(r"(?m)^(?=\w)", "\f", text).replace("\n\n", "\n\f\n")


def with_semicolons(text):
    """`ast.unparse` leaves each simple statement on a line of its own."""
    lines = []
    for line in ast.unparse(ast.parse(text)).split("\n"):
        pair = f"{lines[-1] if lines else ''}\n{line}"
        if re.fullmatch(rf"( *)(?!{_BLOCK})\S.*\n\1(?!{_BLOCK})\S.*", pair):
            lines[-1] += f"; {line.strip()}"
        else:
            lines.append(line)
    return "\n".join(lines)


def with_one_line_bodies(text):
    lone_body = rf":\n( +)(?!{_BLOCK})(\S.*)(?!\n+\1)$"
    return re.sub(lone_body, r": \2", with_semicolons(text), flags=re.MULTILINE)


def with_continuations(text):
    return _in_code(text, lambda code: code.replace(" = ", " = \\\n  "))


def with_comments_in_brackets(text):
    return _in_code(text, lambda code: code.replace("(", "(  # é (\n").replace(")", "\n)"))


def with_other_letters(text):
    """Wide characters come before most columns that matter."""
    return re.sub(r"(?m)^( *)(\w+ = )", r"\1größe = 合计 = \2", ast.unparse(ast.parse(text)))


def _in_code(text, change):
    parts, done = [], 0
    for piece in strings_and_comments(text):
        parts += (change(text[done : piece.start]), text[piece.start : piece.end])
        done = piece.end
    return "".join(parts) + change(text[done:])


def saved_by_windows(text):
    return decode("a.py", text.replace("\n", "\r\n").encode("utf-8-sig"))


def saved_with_lone_cr(text):
    return decode("a.py", text.rstrip().replace("\n", "\r").encode())


# These leave every fix possible. Under the others, a rule may withhold one.
SAVINGS = (saved_by_windows, saved_with_lone_cr, with_tabs, with_two_spaces, with_form_feeds)
LAYOUTS = (with_semicolons, with_one_line_bodies, with_continuations, with_comments_in_brackets)
WAYS = (*SAVINGS, *LAYOUTS, with_other_letters)


def meaning(path, text):
    if not path.endswith(".py"):
        return text
    text = re.sub(r"größe = 合计 = ", "", text)
    compile(text, path, "exec")
    return re.sub(r"(\\t| )+", " ", ast.dump(ast.parse(text)))  # Docstrings are indented too.


def outcome(files):
    """The findings' rules, and what each fix makes of the program."""
    project = in_memory(files)
    report = check_everything(project)
    assert report.problems == ()
    fixes = {
        (finding.rule, *(meaning(*pair) for pair in sorted(contents.items())))
        for finding in report.findings
        for fix in finding.fixes
        if (contents := fixed_contents(fix.edits, project))
    }
    return sorted(finding.rule for finding in report.findings), fixes


def compare(files, ways):
    rules, fixes = outcome(files)
    for way in ways:
        changed = {path: way(text) for path, text in files.items() if path.endswith(".py")}
        new_rules, new_fixes = outcome(files | changed)
        assert new_rules == rules, way.__name__
        assert new_fixes == fixes if way in SAVINGS else new_fixes <= fixes, way.__name__


@pytest.mark.parametrize("name", faulty_programs())
def test_findings_and_fixes_do_not_depend_on_the_layout(name):
    compare(faulty_programs()[name], random.Random(name).sample(WAYS, 2))


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("eval-with-gradients-0", with_form_feeds),
        ("inplace-autograd-4", with_form_feeds),
        ("device-mismatch-3", with_semicolons),
        ("discarded-result-1", with_semicolons),
    ],
)
def test_layouts_that_once_mattered(name, way):
    compare(faulty_programs()[name], [way])
