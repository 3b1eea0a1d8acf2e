"""Failures outside torch, and following lines as they run."""

from torchsleuth.replay.observations import parse_line_values, parse_observation


def test_the_arguments_of_a_call(any_prober):
    seen = any_prober.run("""
        def draw(batch):
            rows = batch.size(0)
            return np.random.randint(0,
                                     high=rows - 1)

        draw(torch.ones(1, 4))
    """).observation
    assert (seen.call, seen.operation) == ("np.random.randint", "")
    high = seen.operand("high")
    assert (high.expression, high.scalar) == ("rows - 1", 0)
    assert high.definitions[0].expression == "batch.size(0)"
    assert seen.value("batch").shape == (1, 4)


def test_an_assertions_operands(any_prober):
    seen = any_prober.run("""
        tables, features = nn.ModuleList([nn.Tanh()]), torch.ones(2, 768).split(1, dim=1)
        assert len(tables) == len(features)
    """).observation
    assert (seen.operand("left").scalar, seen.operand("right").scalar) == (1, 768)


def test_a_swallowed_error_is_described_without_running_any_code(any_prober):
    run = any_prober.run("""
        class Statistics:
            words, calls = 0, []

            @property
            def correct(self):
                self.calls.append("property")
                return 3

            def __len__(self):
                self.calls.append("len")
                return 1

            def accuracy(self, api_key="hunter2"):
                try:
                    return self.correct * len(self) / self.words
                except ZeroDivisionError as error:
                    return inspector.describe(error)

        result = [Statistics().accuracy(), Statistics.calls]  # caller
    """)
    document, calls = run.result
    seen = parse_observation(document)
    assert calls == ["property", "len"]
    assert (seen.operand("right").expression, seen.operand("right").scalar) == ("self.words", 0)
    assert seen.stack[0].line == run.line("caller")
    assert "hunter2" not in str(document)


def test_watching_a_line(any_prober):
    run = any_prober.run("""
        def score(ids):
            return F.embedding(ids, torch.rand(3, 2))

        watch = inspector.watch(__file__, score.__code__.co_firstlineno + 1)
        for ids in ([0, 1], [0, 2], [0, 1], [0, 3]):
            try:
                score(torch.tensor(ids))
            except IndexError as error:
                failed = inspector.describe(error)["fingerprint"]
        watch.close()
        score(torch.tensor([0]))
        lookups = [run[1:] for run in watch.executions if run[0] == "embedding"]
        result = [watch.reached, lookups, failed]
    """)
    reached, executions, failed = run.result
    prints = [fingerprint for fingerprint, _ in executions]
    assert (reached, [completed for _, completed in executions]) == (4, [True, True, True, False])
    assert prints[0] == prints[2] != prints[1]
    assert prints[3] == failed


def test_capturing_a_half_built_module(any_prober):
    run = any_prober.run("""
        class Tables(nn.ModuleList):
            def __init__(self, rows):
                self.rows = rows
                super().__init__()

        capture = inspector.capture()
        Tables(3)
        result = [value["text"] for line in capture.close() for value in line["values"]]
    """)
    assert (run.error, run.result) == (None, ["3", "3"])


def test_capturing_lines(any_prober):
    run = any_prober.run("""
        def forward(x):
            x = torch.cat([x,  # joined
                           x])
            return x.sum()  # returned

        capture = inspector.capture()
        forward(torch.ones(2, 3))
        result = capture.close()
    """)
    captured = {line.location.line: line.values for line in parse_line_values(run.result)}
    assert list(captured) == [run.line("joined"), run.line("returned")]
    (value,) = captured[run.line("joined")]
    assert (value.expression, value.text) == ("x", "float32[4, 3] equal to 1")
