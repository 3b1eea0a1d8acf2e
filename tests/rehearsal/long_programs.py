"""Programs that would run for hours, of which a rehearsal has to see every phase."""

from textwrap import dedent

SET_UP = """
import itertools
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

class Rows(Dataset):
    def __init__(self, length):
        self.length = length
    def __len__(self):
        return self.length
    def __getitem__(self, index):
        time.sleep(0.0002)
        return torch.randn(4), index % 2

def loader(length=4_000_003, **options):
    return DataLoader(Rows(length), batch_size=4, **options)

def learn(x=None, y=None):
    if x is None:
        x, y = torch.randn(4, 4), torch.tensor([0, 1, 0, 1])
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.item()

def saw(*what):
    print("saw", *what)
"""


def program(text):
    return SET_UP + dedent(text)


# Each with what it has to print.
PHASES = {
    "epochs": (
        """
        step, history = 0, []
        for epoch in range(300):
            for i, (x, y) in enumerate(loader(40_003)):
                loss = learn(x, y)
                step += 1
                if len(x) < 4:
                    saw("short", i)
                if step % 250_000 == 0:
                    saw("step", step)
            history.append(loss)
            if epoch >= 50 and epoch % 20 == 0:
                saw("late", epoch, len(history))
            if epoch in (123, 200):
                saw("milestone", epoch)
        saw("end", epoch, step, len(history))
        """,
        ["short 10000", "step 250000", "late 60 61", "milestone 123", "end 299 3000300 300"],
    ),
    "a trainer's own counter": (
        """
        class Trainer:
            def __init__(self):
                self.state = {"step": 0}
            def batches(self):
                while True:
                    yield from loader(403)
            def every(self, steps):
                return not self.state["step"] % steps
            def fit(self, most):
                batches = self.batches()
                while self.state["step"] < most:
                    learn(*next(batches))
                    self.state["step"] += 1
                    if self.every(7_000):
                        saw("validation", self.state["step"])
                    if self.every(1_000):
                        if self.state["step"] > 500_500:
                            saw("checkpoint", self.state["step"])
        trainer = Trainer()
        trainer.fit(900_001)
        saw("end", trainer.state["step"])
        """,
        ["validation 7000", "checkpoint 501000", "end 900001"],
    ),
    "progress bar, zip and workers": (
        """
        from tqdm import tqdm
        def main():
            seen = 0
            pairs = zip(loader(400_003, num_workers=2), loader(800_000))
            for i, ((x, y), _) in tqdm(enumerate(pairs, 1), disable=None):
                learn(x, y)
                seen += len(x)
            saw("end", i, len(x), seen)
        main()
        """,
        ["end 100001 3 400003"],
    ),
    "break from an endless loop": (
        """
        def main():
            count = 0
            while True:
                for x, y in loader(4_000):
                    learn(x, y)
                    count += 1
                    if count == 777_777:
                        return count
        saw("end", main())
        """,
        ["end 777777"],
    ),
    "cycle and islice": (
        """
        for step, (x, y) in enumerate(itertools.islice(itertools.cycle(loader(40)), 500_000)):
            learn(x, y)
            if (step + 1) % 200_000 == 0:
                saw("sample", step)
        saw("end", step)
        """,
        ["sample 199999", "end 499999"],
    ),
    "batches sliced in a generator": (
        """
        X, Y = torch.randn(400_001, 4), torch.arange(400_001) % 2
        def batches():
            for start in range(0, len(X), 4):
                yield X[start : start + 4], Y[start : start + 4]
        for epoch in range(1, 51):
            losses = [learn(x, y) for x, y in batches()]
        saw("end", epoch, len(losses))
        """,
        ["end 50 100001"],
    ),
    "accumulation": (
        """
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=250_000)
        updates = 0
        for epoch in range(10):
            for i, (x, y) in enumerate(loader(400_000)):
                F.cross_entropy(model(x), y).backward()
                if (i + 1) % 4 == 0:
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule.step()
                    updates += 1
                    if updates % 60_000 == 0:
                        saw("update", updates)
        saw("end", updates, schedule.last_epoch)
        """,
        ["update 60000", "end 250000 250000"],
    ),
    "a stream with no end": (
        """
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                while True:
                    yield torch.randn(4), random.randrange(2)
        for step, (x, y) in enumerate(DataLoader(Stream(), batch_size=4)):
            learn(x, y)
            if step and step % 30_000 == 0:
                saw("checkpoint", step)
        saw("end")
        """,
        ["checkpoint 30000", "end"],
    ),
    "a cursor that wraps": (
        """
        class Tokens:
            def __init__(self):
                self.rows, self.at = torch.randn(40_000, 4), 0
            def take(self):
                x = self.rows[self.at : self.at + 4].view(4, 4)
                self.at += 4
                if self.at + 4 > len(self.rows):
                    self.at = 0
                    saw("wrap")
                return x, torch.tensor([0, 1, 0, 1])
        tokens = Tokens()
        for step in range(1_000_000):
            learn(*tokens.take())
        saw("end", step)
        """,
        ["wrap", "end 999999"],
    ),
    "long validation": (
        """
        def validate():
            guesses, labels, joined = [], [], torch.zeros(0, 2)
            with torch.no_grad():
                for x, y in loader(16_003):
                    guesses.append(model(x))
                    labels.extend(y.tolist())
                    joined = torch.cat([joined, guesses[-1]])
            saw("validated", len(torch.cat(guesses)), len(labels), len(joined))
        validate()
        for epoch in range(100):
            for x, y in loader():
                learn(x, y)
            validate()
        with torch.no_grad():
            saw("end", len(torch.cat([model(x) for x, _ in loader(40_001)])))
        """,
        ["validated 16003 16003 16003", "end 40001"],
    ),
    "generation, folds and phases": (
        """
        model.cuda()
        for fold in range(5):
            for epoch in range(40):
                for phase in ("train", "val"):
                    for x, y in loader(8_003):
                        with torch.set_grad_enabled(phase == "train"):
                            loss = F.cross_entropy(model(x.cuda()), y.cuda())
                        if phase == "train":
                            optimizer.zero_grad()
                            loss.backward()
                            optimizer.step()
        text = torch.zeros(1, 4, device="cuda")
        with torch.no_grad():
            for _ in range(50_000):
                text = torch.cat([text, model(text[:, -4:])[:, :1]], dim=1)
        saw("end", fold, epoch, text.shape[1])
        """,
        ["end 4 39 50004"],
    ),
    "prepared data stays whole": (
        """
        with torch.no_grad():
            encoder = nn.Linear(1, 4)
            rows = [encoder(torch.tensor([float(n)])) for n in range(300)]
        saw("distinct", len({row[0].item() for row in rows}))
        for epoch in range(1_000):
            order = []
            for n in range(500):
                order.append(str(n))
            learn()
        saw("end", len(set(order)))
        """,
        ["distinct 300", "end 500"],
    ),
    "a buffer's warm-up": (
        """
        buffer = []
        for step in range(5_000_000):
            with torch.no_grad():
                state = torch.randn(4)
                buffer.append((state, model(state).argmax()))
            if step > 15_000 and step % 4 == 0:
                states, actions = zip(*random.sample(buffer, 4))
                learn(torch.stack(states), torch.stack(actions))
            if step % 1_000_000 == 0:
                saw("target", step)
        saw("end", step)
        """,
        ["target 1000000", "end 4999999"],
    ),
    "early stopping's patience": (
        """
        best, stale = 0.0, 0
        for epoch in range(5_000):
            loss = learn()
            if loss < best:
                best, stale = loss, 0
            else:
                stale += 1
            if stale >= 100:
                break
            if epoch == 4_000:
                saw("late")
        """,
        ["late"],
    ),
}

TRAINING = """
for epoch in range(2_000):
    right = total = 0
    for x, y in loader():
        learn(x, y)
        right += int((model(x).argmax(1) == y).sum())
        total += len(y)
    accuracy = right / total
"""


def after_training(before, each_epoch, after):
    body = "".join(f"    {line}\n" for line in dedent(each_epoch).strip().splitlines())
    return SET_UP + dedent(before) + TRAINING + body + dedent(after) + '\nsaw("end")\n'


# These fail only because turns were left out.
ARTEFACTS = {
    "an assert on accuracy": after_training("", "", "assert accuracy > 0.9, accuracy"),
    "the best model's file": after_training(
        "",
        """
        if accuracy > 0.9:
            torch.save(model.state_dict(), "best.pt")
        """,
        'model.load_state_dict(torch.load("best.pt"))',
    ),
    "the best model's state": after_training(
        "best = None",
        """
        if accuracy > 0.9:
            best = model.state_dict()
        """,
        "model.load_state_dict(best)",
    ),
    "an epoch's checkpoint": after_training(
        "", 'torch.save(model.state_dict(), f"epoch-{epoch}.pt")', 'torch.load("epoch-700.pt")'
    ),
    "a dict by epoch": after_training("scores = {}", "scores[epoch] = accuracy", "scores[1500]"),
    "a list by epoch": after_training("scores = []", "scores.append(accuracy)", "scores[1500]"),
    "an uneven list against all epochs": after_training(
        "scores = {}", "scores[epoch] = accuracy", "np.array([*scores.values()]) + np.ones(2_000)"
    ),
    "no confident prediction": after_training(
        "",
        "",
        """
        sure = [row for row in model(x).softmax(1) if row.max() > 0.999]
        torch.stack(sure)
        """,
    ),
    "predictions by name": after_training(
        "",
        "",
        """
        guesses = {}
        with torch.no_grad():
            for i, (x, _) in enumerate(loader(400)):
                guesses[f"batch {i}"] = model(x)
        torch.cat([*guesses.values()]) - torch.zeros(400, 2)
        """,
    ),
}

# These would fail in the real run too, with that error.
CRASHES = {
    "a checkpoint by another name": (
        after_training("", 'torch.save(model.state_dict(), "last.pt")', 'torch.load("final.pt")'),
        "FileNotFoundError",
    ),
    "one epoch too many": (
        after_training(
            "", 'torch.save(model.state_dict(), f"epoch-{epoch}.pt")', 'torch.load("epoch-2000.pt")'
        ),
        "FileNotFoundError",
    ),
    "a misspelt key": (
        after_training('log = {"accuracy": []}', 'log["accuracy"].append(accuracy)', 'log["acc"]'),
        "KeyError",
    ),
    "a list one too short": (
        after_training("scores = []", "scores.append(accuracy)", "scores[2_000]"),
        "IndexError",
    ),
    "a schedule that runs out": (
        after_training(
            "schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=1_500)",
            "schedule.step()",
            "",
        ),
        "ValueError",
    ),
    "a table of rates that runs out": (
        after_training("rates = np.ones(1_500)", "rates[epoch]", ""),
        "IndexError",
    ),
    "a text that outgrows its positions": (
        after_training(
            "",
            "",
            """
            positions, text = nn.Embedding(256, 4), torch.zeros(1, 1)
            with torch.no_grad():
                for _ in range(500):
                    guess = model(positions(torch.arange(text.shape[1])))
                    text = torch.cat([text, guess[-1:, :1]], dim=1)
            """,
        ),
        "IndexError",
    ),
    "a check of the last batch": (
        program("""
        for x, y in loader():
            assert x.shape[0] == 4
            learn(x, y)
        """),
        "AssertionError",
    ),
    "a late term that is not finite": (
        program("""
        for step in range(1_000_000):
            loss = model(torch.randn(4, 4)).square().mean()
            if step >= 600_000:
                loss = loss + (-loss).log() * loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        """),
        "",
    ),
}
