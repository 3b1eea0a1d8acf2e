"""Text from logs and source stays text in every format."""

from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from torchsleuth.engine.report import Report
from torchsleuth.findings import Evidence, Finding, Location, Related, Stop
from torchsleuth.reports.ci_formats import concise_lines, github_lines
from torchsleuth.reports.html import html_report
from torchsleuth.reports.markdown import markdown_report
from torchsleuth.reports.redaction import redacted
from torchsleuth.reports.terminal import terminal_text
from torchsleuth.source.project import Project

HOSTILE = (
    "<script>x</script><img src=x> [go](command:quit) `a``b` ``` \x1b[2J\x1b]0;t\x07 [bold]b[/]"
    '\n::error::forged\n# title " onload="x'
)


@pytest.fixture
def hostile(write_project):
    name = 'a"<b>.py'
    place = Location(name, 1, 1, 1, 5)
    finding = Finding(
        "unrecognized-error",
        HOSTILE,
        place,
        label=HOSTILE,
        related=(Related(place, HOSTILE),),
        trail=(Stop(place, HOSTILE, HOSTILE), Stop(place, "` <img src=x> `", "\n::error::\x07")),
        evidence=(Evidence("log", HOSTILE),),
        advice=(HOSTILE,),
    )
    return Report((finding,)), Project(write_project({name: HOSTILE}))


def markup_in(html):
    found = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag, *dict(attributes)])
    parser.feed(html)
    return found


def test_the_terminal_gets_no_escape_codes_or_forged_lines(hostile):
    report, project = hostile
    for text in (
        terminal_text(report, project).plain,
        "\n".join(concise_lines(report, str)),
        "\n".join(github_lines(report, str)),
    ):
        assert "[bold]b[/]" in text
        assert not {"\x1b", "\x07"} & set(text) and "\n::error" not in text


def test_markdown_renders_no_foreign_markup(hostile):
    rendered = MarkdownIt().render(markdown_report(*hostile))
    assert markup_in(rendered) == {"h3", "p", "code", "pre", "class", "strong", "ul", "li", "sub"}


def test_html_holds_no_foreign_markup(hostile):
    page = html_report(*hostile)
    assert not markup_in(page) & {"script", "img", "b", "onload", "src"}
    assert "&lt;script&gt;" in page and "default-src 'none'" in page


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/ada/run/train.py"', 'File "~/run/train.py"'),
        ("/Users/ada/train.py and /root/data", "~/train.py and ~/data"),
        ("/gpfs/home2/ada/train.py", "~/train.py"),
        (r"C:\Users\Ada King\train.py", r"~\train.py"),
        ("https://ada:hunter22@example.org/x", "https://<removed>@example.org/x"),
        ("WANDB_API_KEY=abcdef123 python train.py", "WANDB_API_KEY=<removed> python train.py"),
        ("--hub_token abcdef123 --lr 1", "--hub_token <removed> --lr 1"),
        ('login(token="abcdef123")', 'login(token="<removed>")'),
        ("ghp_" + "x1" * 18, "<removed>"),
        ('pad_token="[PAD]", max_tokens=4096', 'pad_token="[PAD]", max_tokens=4096'),
        ("data/users/train.csv", "data/users/train.csv"),
    ],
)
def test_redaction(text, expected):
    assert redacted(text) == expected
