"""What the founding rules say once a replay has seen values that the source cannot know."""

from textwrap import dedent

import pytest
from tests.support.analysis import project_at
from tests.support.probe_fixtures import prober  # noqa: F401
from tests.support.probing import PREAMBLE

from torchsleuth import logs
from torchsleuth.engine.engine import Engine
from torchsleuth.replay.result import ReplayedFailure, ReplayResult


@pytest.fixture
def replayed(prober, write_project):  # noqa: F811
    """The first finding for a program, which must be on the line that ends in `# blame`."""

    def replay(source, device=None):
        probed = prober.run(source, device)
        root = write_project({"train.py": PREAMBLE + dedent(source)})
        failure = ReplayedFailure(logs.read_text(probed.traceback)[0], probed.observation)
        result = ReplayResult("failed", "start", device or "cpu", "", failures=(failure,))
        report = Engine().explain_replay(result, project_at(root))
        assert not report.problems
        assert report.findings[0].location.line == probed.line("blame")
        return report.findings[0]

    return replay


def evidence(finding):
    return [line.message for line in finding.evidence]


def titles(finding):
    return [fix.title for fix in finding.fixes]


LABELS = """
    import json
    head = nn.Linear(3, 5){head}
    grades = torch.tensor(json.loads("{grades}")){entry}
    F.cross_entropy(head(torch.randn(4, 3)), grades)
"""


def test_labels_without_a_zero_are_blamed_and_both_fixes_are_offered(replayed):
    finding = replayed(LABELS.format(head="", entry="  # blame", grades=[1, 2, 4, 5]))
    assert finding.message == "label 5 is out of range for 5 classes (valid: 0 to 4)"
    assert "1 of 4 labels is invalid: `grades[3]` = 5" in evidence(finding)
    assert finding.related[0].message == "another suspect: `head` produces 5 scores per sample"
    assert titles(finding) == ["Shift the labels to start at 0", "Give `head` 6 outputs"]


@pytest.mark.parametrize(
    ("grades", "label"),
    [
        ([3, 5], "the labels come from here, 5 among them"),
        ([1, 2, 4, 5], "the labels come from here, 5 among them"),
        ([1, 2, 4, 5, 3] * 4, "the labels seem to count from 1"),
    ],
)
def test_counting_from_one_is_concluded_only_from_enough_labels(replayed, grades, label):
    text = LABELS.format(head="", entry="  # blame", grades=grades)
    finding = replayed(text.replace("randn(4,", f"randn({len(grades)},"))
    assert finding.label == label
    assert ("counting from 1" in str(evidence(finding))) == (len(grades) == 20)
    assert titles(finding) == ["Shift the labels to start at 0", "Give `head` 6 outputs"]


def test_a_zero_in_the_rest_of_the_labels_outweighs_a_batch_of_two(replayed):
    text = LABELS.format(head="  # blame", entry="", grades=[5, 3, 0, 1, 2, 4])
    finding = replayed(text.replace("(4, 3)), grades", "(2, 3)), grades[:2]"))
    assert titles(finding) == ["Give `head` 6 outputs"]


def test_a_few_high_labels_show_no_other_first_number(replayed):
    finding = replayed(LABELS.format(head="  # blame", entry="", grades=[2, 3, 4, 6]))
    assert "count from" not in str(finding)
    assert titles(finding) == ["Give `head` 7 outputs"]


def test_two_labels_are_not_taken_for_a_black_and_white_mask(replayed):
    text = LABELS.format(head="", entry="", grades=[0, 255]).replace("randn(4,", "randn(2,")
    finding = replayed(text.replace(", grades)", ", grades)  # blame"))
    assert "brightness" not in str(finding)
    assert titles(finding) == ["Set `ignore_index=255`"]


def test_labels_with_a_zero_put_the_blame_on_the_layer(replayed):
    finding = replayed(LABELS.format(head="  # blame", entry="", grades=[0, 2, 6, 5]))
    assert titles(finding) == ["Give `head` 7 outputs"]


def test_a_size_from_the_command_line_replaces_the_default(replayed):
    finding = replayed("""
        import argparse, json
        parser = argparse.ArgumentParser()
        parser.add_argument("--classes", type=int, default=5)
        options = parser.parse_args(json.loads('["--classes", "3"]'))
        head = nn.Linear(3, options.classes)  # blame
        F.cross_entropy(head(torch.randn(7, 3)), torch.arange(7))
    """)
    assert finding.message == "label 3 is out of range for 3 classes (valid: 0 to 2)"


def test_a_black_and_white_mask_is_mapped_and_never_ignored_or_given_classes(replayed):
    finding = replayed("""
        import json
        image = torch.tensor(json.loads("[[[0, 255], [255, 0]]]"), dtype=torch.uint8)
        mask = image.long()  # blame
        F.cross_entropy(nn.Conv2d(1, 2, 1)(torch.randn(1, 1, 2, 2)), mask)
    """)
    assert (finding.rule, titles(finding)) == ("class-target-range", ["Map the mask to 0 and 1"])


def test_a_measurement_overrules_where_the_source_has_the_labels_come_from(replayed):
    finding = replayed("""
        import json
        grades = torch.tensor([int(word) for word in json.loads('["0", "1"]')])
        shifted = grades - 2  # blame
        F.cross_entropy(nn.Linear(3, 2)(torch.randn(2, 3)), eval("shifted"))
    """)
    assert finding.message == "label -2 is out of range for 2 classes (valid: 0 to 1)"


def test_a_class_is_not_added_to_a_model_that_was_sized_before_the_count(replayed):
    finding = replayed("""
        import json
        names = json.loads('["a", "b"]')
        head = nn.Linear(3, len(names))
        names.append("c")
        grades = torch.tensor(json.loads("[0, 1, 2]"))  # blame
        F.cross_entropy(head(torch.randn(3, 3)), grades)
    """)
    assert finding.fixes == ()
    assert "`head` produces 2 scores" in finding.related[0].message


def test_an_id_just_past_the_table_gets_one_more_row(replayed):
    finding = replayed("""
        import json
        table = nn.Embedding(200, 4, padding_idx=0)  # blame
        table(torch.tensor(json.loads("[0, 7, 200]")))
    """)
    assert finding.message == "id 200 is outside `table`, which has 200 rows (valid: 0 to 199)"
    assert titles(finding) == ["Give `table` 1 more row"]


def test_a_target_above_one_is_traced_to_its_line(replayed):
    finding = replayed("""
        import json
        rows = json.loads("[[1, 4], [5, 4]]")
        shares = [int(flags) / int(raters) for flags, raters in rows]  # blame
        share = torch.tensor(shares)
        F.binary_cross_entropy(torch.rand(2), share)
    """)
    assert "1 of 2 values is invalid: `share[1]` = 1.25" in evidence(finding)


def test_an_empty_range_sets_the_configured_size_against_the_observed_one(replayed):
    finding = replayed("""
        import argparse, json
        def contrast(rows, options):
            count = rows.size(0)
            return rows[np.random.randint(0, count - 1)].sum()  # blame
        contrast(torch.tensor(json.loads("[[1.0]]")), argparse.Namespace(batch_size=64))
    """)
    assert finding.message == "`np.random.randint` has nothing to draw when `count` is 1"
    assert "`options.batch_size` is configured as 64, but `count` is 1 here" in evidence(finding)


def test_an_assertion_shows_both_sides_and_offers_no_edit(replayed):
    finding = replayed("""
        import json
        tables, features = json.loads("[[0], [1, 2, 3]]")  # blame
        assert len(tables) == len(features)
    """)
    assert finding.message.endswith("`len(tables)` is 1 and `len(features)` is 3")
    assert finding.fixes == ()


def test_a_write_through_an_alias_that_the_source_loses_is_found(replayed):
    finding = replayed("""
        gate = nn.Linear(3, 3)(torch.randn(2, 3)).sigmoid()
        alias = eval("gate")
        alias *= 2  # blame
        gate.sum().backward()
    """)
    assert (finding.rule, finding.certainty) == ("inplace-autograd", "proven")
    assert "`sigmoid` saves it here" in [related.message for related in finding.related]


def test_a_graph_that_is_made_once_is_found_where_the_source_loses_it(replayed):
    finding = replayed("""
        encoder, head = eval("nn.Linear(3, 3), nn.Linear(3, 1)")
        features = encoder(torch.randn(2, 3)).tanh()  # blame
        for _ in range(2):
            head(features).sum().backward()
    """)
    assert titles(finding)[0] == "Detach it from the earlier step"


def test_float16_weights_are_blamed_on_the_cast_and_not_on_a_later_move(replayed):
    finding = replayed("""
        model = nn.Sequential(nn.Embedding(10, 4))
        model.to(torch.float16)  # blame
        model.to("cpu")
        optimizer = torch.optim.AdamW(model.parameters(), eps=eval("1e-8"))
        for step in range(2):
            loss = model(torch.tensor([step])).sum()
            assert loss.isfinite(), "the loss is nan"
            loss.backward()
            optimizer.step()
    """)
    assert finding.message.startswith("`0.weight` is the first to be spoiled: it is float16")
    assert titles(finding) == ["Keep the weights in float32", "Use bfloat16"]


@pytest.mark.parametrize(
    ("computed", "message"),
    [
        ("(x + 20).exp()", "`(x + 20).exp()` overflows float16, which ends at 65,504"),
        (
            "(x + 1e-9).log()",
            "1e-09 is 0 in float16, so it does not keep `(x + 1e-9).log()` finite",
        ),
    ],
)
def test_what_float16_cannot_hold_is_named(computed, message, replayed):
    finding = replayed(f"""
        x = torch.zeros(3, dtype=torch.float16, requires_grad=True)
        y = {computed}  # blame
        assert y.sum().isfinite(), "the loss is inf"
    """)
    assert (finding.message, finding.fixes) == (message, ())


def test_stranded_optimizer_state_stays_on_the_line_that_its_message_is_about(replayed):
    source = """
        net = nn.Linear(4, 4)
        old, new = torch.optim.Adam(net.parameters()), torch.optim.Adam(net.parameters())
        net(torch.ones(4)).sum().backward()
        old.step()
        torch.save(old.state_dict(), "state.pt")
        state = torch.load("state.pt", map_location="cpu")
        new.load_state_dict(state)  # blame
        net.cuda()
        net(torch.ones(4).cuda()).sum().backward()
        new.step()
    """
    assert "optimizer's state on the CPU" in replayed(source, "simulated-cuda").message
