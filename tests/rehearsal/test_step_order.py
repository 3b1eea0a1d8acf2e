"""Routes to the faults in a step's order, its schedule and its modes, and what looks like them.

A line that ends in `# RULE` is where that rule's warning belongs, and there may be no other.
"""

import re
from textwrap import dedent

import pytest
from tests.support.rehearsing import loud, rehearse

pytestmark = pytest.mark.stacks

RULES = {
    *("gradients-wiped", "clipping-misplaced", "schedule-misstepped", "missing-zero-grad"),
    *("eval-never-undone", "eval-with-dropout", "nan-loss"),
}
SET_UP = """
from torch.optim import lr_scheduler as lr
torch.manual_seed(0)
def net(inputs=4, outputs=1):
    return nn.Sequential(
        nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, outputs)
    )
X, Y = torch.randn(400, 4), 5 * torch.randn(400, 1)
loader = DataLoader(TensorDataset(X, Y), batch_size=8, shuffle=True)
held_out = DataLoader(TensorDataset(X[:32] + 1, Y[:32]), batch_size=8)
model = net()
opt = torch.optim.SGD(model.parameters(), lr=0.01)
clip = nn.utils.clip_grad_norm_
def train_on(x, y):
    opt.zero_grad()
    F.mse_loss(model(x), y).backward()
    opt.step()
"""
GAN = """
critic = net(1)
opt_d = torch.optim.SGD(critic.parameters(), lr=0.01)
"""
LIGHTNING = """
import lightning as L
class Base(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = model
    def training_step(self, batch, index):
        return F.mse_loss(self.net(batch[0]), batch[1])
    def validation_step(self, batch, index):
        self.log("loss", F.mse_loss(self.net(batch[0]), batch[1]))
    def configure_optimizers(self):
        return opt
def fit(module, **options):
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
    L.Trainer(max_epochs=10, accelerator="cpu", **quiet, **options).fit(module, loader, held_out)
"""
BERT = """
import transformers as T
sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
model = T.BertForSequenceClassification(T.BertConfig(vocab_size=20, **sizes))
rows = [dict(input_ids=torch.randint(1, 20, (6,)), labels=n % 2) for n in range(200)]
def trainer(**options):
    arguments = T.TrainingArguments(
        "out", num_train_epochs=5, report_to=[], save_strategy="no", eval_strategy="epoch",
        gradient_accumulation_steps=2, use_cpu=True, disable_tqdm=True,
    )
    return T.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:16], **options)
"""


def case(name, text, start=""):
    return pytest.param(SET_UP + start + dedent(text), id=name)


GRADIENTS = [
    case("wiped by hand", """
        for x, y in loader:
            F.mse_loss(model(x), y).backward()
            for p in model.parameters():
                p.grad.data.zero_()  # gradients-wiped
            opt.step()
    """),
    case("master copies, clipped after the model's gradients are cleared", """
        copies = [p.detach().clone().requires_grad_() for p in model.parameters()]
        opt = torch.optim.SGD(copies, lr=0.01)
        for x, y in loader:
            F.mse_loss(model(x), y).backward()
            for p, copy in zip(model.parameters(), copies):
                copy.grad = p.grad.clone()
            model.zero_grad()
            clip(copies, 1.0)
            opt.step()
            for p, copy in zip(model.parameters(), copies):
                p.data.copy_(copy)
    """),
    case("wiped between two losses", """
        for x, y in loader:
            F.mse_loss(model(x), y).backward()
            model.zero_grad()  # gradients-wiped
            F.l1_loss(model(x), y).backward()
            opt.step()
            opt.zero_grad()
    """),
    case("wiped under accelerate", """
        from accelerate import Accelerator
        accelerator = Accelerator(gradient_accumulation_steps=4, cpu=True)
        model, opt, loader = accelerator.prepare(model, opt, loader)
        for x, y in loader:
            with accelerator.accumulate(model):
                opt.zero_grad()  # gradients-wiped
                accelerator.backward(F.mse_loss(model(x), y))
                opt.step()
    """),
    case("cleared once an epoch", """
        for epoch in range(5):
            opt.zero_grad()
            for x, y in loader:
                F.mse_loss(model(x), y).backward()
                clip(model.parameters(), 1.0)
                opt.step()  # missing-zero-grad
    """),
    case("never cleared without an optimizer", """
        del opt
        import gc; gc.collect()
        for x, y in loader:
            F.mse_loss(model(x), y).backward()
            with torch.no_grad():
                for p in model.parameters():
                    p -= 1e-3 * p.grad  # missing-zero-grad
    """),
    case("a critic steps on the generator's pass", """
        for x, y in loader:
            (critic(model(x).detach()).mean() - critic(y).square().mean()).backward()
            opt_d.step()  # missing-zero-grad
            opt_d.zero_grad()
            (-critic(model(x)).square().mean()).backward()
            opt.step()
            opt.zero_grad()
    """, GAN),
    case("the second optimizer is never cleared", """
        for x, y in loader:
            opt.zero_grad()
            F.mse_loss(critic(model(x)), y).backward()
            opt.step()
            opt_d.step()  # missing-zero-grad
    """, GAN),
    case("clipped after the step", """
        for x, y in loader:
            train_on(x, y)
            clip(model.parameters(), 1.0)  # clipping-misplaced
    """),
    case("a spent generator", """
        weights = model.parameters()
        for x, y in loader:
            opt.zero_grad()
            F.mse_loss(model(x), y).backward()
            clip(weights, 1.0)  # clipping-misplaced
            opt.step()
    """),
    case("another model is clipped", """
        teacher = net()
        for x, y in loader:
            opt.zero_grad()
            F.mse_loss(model(x), y).backward()
            clip(teacher.parameters(), 1.0)  # clipping-misplaced
            opt.step()
    """),
    case("each micro-batch is clipped", """
        for n, (x, y) in enumerate(loader):
            F.mse_loss(model(x), y).backward()
            clip(model.parameters(), 0.1)  # clipping-misplaced
            if n % 4 == 3:
                opt.step()
                opt.zero_grad()
    """),
    case("healthy: a GAN with several critic steps", """
        for n, (x, y) in enumerate(loader):
            opt_d.zero_grad()
            critic(y).square().mean().backward()
            critic(model(x).detach()).abs().mean().backward()
            clip(critic.parameters(), 1.0)
            opt_d.step()
            if n % 2:
                opt.zero_grad()
                critic(model(x)).square().mean().backward()
                opt.step()
            if n % 10 == 9:
                with torch.no_grad():
                    print((model(X[:8]) - Y[:8]).abs().mean())
    """, GAN),
    case("healthy: SAM", """
        for x, y in loader:
            F.mse_loss(model(x), y).backward()
            moves = [0.01 * p.grad for p in model.parameters()]
            for p, move in zip(model.parameters(), moves):
                p.data.add_(move)
            opt.zero_grad()
            F.mse_loss(model(x), y).backward()
            for p, move in zip(model.parameters(), moves):
                p.data.sub_(move)
            opt.step()
            opt.zero_grad()
    """),
    case("healthy: clipped parts summed by hand", """
        for x, y in loader:
            sums = [torch.zeros_like(p) for p in model.parameters()]
            for part in (slice(4), slice(4, 8)):
                opt.zero_grad()
                F.mse_loss(model(x[part]), y[part]).backward()
                clip(model.parameters(), 0.1)
                for total, p in zip(sums, model.parameters()):
                    total += p.grad
            for total, p in zip(sums, model.parameters()):
                p.grad = total
            opt.step()
    """),
    case("healthy: a window left over", """
        for epoch in range(12):
            opt.zero_grad()
            for n, (x, y) in enumerate(held_out):
                F.mse_loss(model(x), y).backward()
                if n % 3 == 2:
                    clip(model.parameters(), 1.0)
                    opt.step()
                    opt.zero_grad()
    """),
    case("healthy: LBFGS", """
        opt = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=3)
        def closure():
            opt.zero_grad()
            loss = F.mse_loss(model(X), Y)
            loss.backward()
            clip(model.parameters(), 1.0)
            return loss
        for step in range(10):
            opt.step(closure)
    """),
    case("healthy: an update by hand", """
        del opt
        import gc; gc.collect()
        for x, y in loader:
            model.zero_grad()
            F.mse_loss(model(x), y).backward()
            clip(model.parameters(), 0.25)
            for p in model.parameters():
                p.data.add_(p.grad, alpha=-0.01)
    """),
    case("healthy: a scaler that skips at first", """
        model.cuda()
        scaler = torch.amp.GradScaler()
        for x, y in loader:
            with torch.autocast("cuda"):
                loss = F.mse_loss(model(x.cuda()), y.cuda())
            scaler.scale(loss).backward()
            scaler.unscale_(opt)
            clip(model.parameters(), 1.0)
            scaler.step(opt)
            scaler.update()
            opt.zero_grad()
    """),
]  # fmt: skip

EPOCHS = """
scheduler = lr.{}
for epoch in range(30):
    for x, y in loader:
        train_on(x, y)
    {}scheduler.step({}){}
"""
MISSTEPPED = "  # schedule-misstepped"
WARM = "LambdaLR(opt, lambda n: min((n + 1) / 100, (1500 - n) / 1400))"
SCHEDULES = [
    case(name, EPOCHS.format(made, "    " * in_batches, given, MISSTEPPED * is_wrong))
    for name, made, in_batches, given, is_wrong in [
        ("a cosine cycles", "CosineAnnealingLR(opt, 30)", True, "", True),
        ("milestones pass at once", "MultiStepLR(opt, [20])", True, "", True),
        ("a decay collapses", "ExponentialLR(opt, 0.95)", True, "", True),
        ("restarts in batches", "CosineAnnealingWarmRestarts(opt, 10)", True, "", True),
        ("sized for one epoch", "LambdaLR(opt, lambda n: max(0, 1 - n / 50))", True, "", True),
        ("a plateau in batches", "ReduceLROnPlateau(opt, patience=3)", True, "y.mean()", True),
        ("a warm-up in epochs", WARM, False, "", True),
        ("a long cosine in epochs", "CosineAnnealingLR(opt, 1500)", False, "", True),
        ("healthy: a warm-up", WARM, True, "", False),
        ("healthy: a short warm-up", "LinearLR(opt, 0.1, total_iters=10)", True, "", False),
        ("healthy: short cycles", "CyclicLR(opt, 1e-4, 0.01, 10)", True, "", False),
        ("healthy: a decay", "ExponentialLR(opt, 0.7)", False, "", False),
        ("healthy: meant for longer", "CosineAnnealingLR(opt, 200)", False, "", False),
        ("healthy: told the epoch", "CosineAnnealingWarmRestarts(opt, 10)", True, "epoch", False),
        (
            "healthy: one after another",
            "SequentialLR(opt, [lr.LinearLR(opt), lr.CosineAnnealingLR(opt, 25)], [5])",
            *(False, "", False),
        ),
    ]
] + [
    case("never stepped", """
        scheduler = lr.StepLR(opt, 10)  # schedule-misstepped
        for epoch in range(30):
            for x, y in loader:
                train_on(x, y)
    """),
    case("made anew each epoch", """
        for epoch in range(30):
            scheduler = lr.StepLR(opt, 10)  # schedule-misstepped
            for x, y in loader:
                train_on(x, y)
            scheduler.step()
    """),
    case("stepped after training", """
        scheduler = lr.StepLR(opt, 10)  # schedule-misstepped
        for epoch in range(30):
            for x, y in loader:
                train_on(x, y)
        scheduler.step()
    """),
    case("stepped in each micro-batch", """
        scheduler = lr.CosineAnnealingLR(opt, 30 * 25)
        for epoch in range(30):
            for n, (x, y) in enumerate(loader):
                F.mse_loss(model(x), y).backward()
                scheduler.step()  # schedule-misstepped
                if n % 2:
                    opt.step()
                    opt.zero_grad()
    """),
    case("healthy: folds", """
        for fold in range(5):
            opt = torch.optim.SGD(model.parameters(), lr=0.01)
            scheduler = lr.LambdaLR(opt, lambda n: max(0, 1 - n / 150))
            for epoch in range(3):
                for x, y in loader:
                    train_on(x, y)
                    scheduler.step()
    """),
]  # fmt: skip

MODES = [
    case("validation within an epoch", """
        def validate():
            model.eval()  # eval-never-undone
            return sum(F.mse_loss(model(x), y).item() for x, y in held_out)
        for epoch in range(3):
            model.train()
            for n, (x, y) in enumerate(loader):
                train_on(x, y)
                if n % 20 == 19:
                    validate()
    """),
    case("accuracy with dropout", """
        for epoch in range(3):
            for x, y in loader:
                train_on(x, y)
            right = 0
            for x, y in held_out:
                right += ((model(x) > 0) == (y > 0)).sum().item()  # eval-with-dropout
    """),
    case("predictions with batch statistics", """
        model[3].p = 0.0
        for x, y in loader:
            train_on(x, y)
        with torch.inference_mode():
            found = []
            for x, y in held_out:
                found.append(model(x).numpy())  # eval-with-dropout
    """),
    case("a function that ignores the mode", """
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(F.dropout(x, 0.3))  # eval-with-dropout
        model = Net(4, 1)
        opt = torch.optim.SGD(model.parameters(), lr=0.01)
        for x, y in loader:
            train_on(x, y)
        model.eval()
        with torch.no_grad():
            print(((model(X) - Y) ** 2).mean())
    """),
    case("healthy: frozen statistics", """
        for epoch in range(3):
            model.train()
            model[1].eval()
            for x, y in loader:
                train_on(x, y)
            model.eval()
            with torch.no_grad():
                print(F.mse_loss(model(X), Y))
    """),
    case("healthy: a last phase in evaluation mode", """
        for epoch in range(6):
            model.train(epoch < 1)
            for x, y in loader:
                train_on(x, y)
            model.eval()
            with torch.no_grad():
                print(F.mse_loss(model(X), Y))
    """),
    case("healthy: sampling and recalibration", """
        for x, y in loader:
            train_on(x, y)
        torch.optim.swa_utils.update_bn(loader, model)
        with torch.no_grad():
            for x, y in held_out:
                print(F.mse_loss(torch.stack([model(x) for _ in range(8)]).mean(0), y))
    """),
    case("healthy: its own teacher, and acting", """
        for x, y in loader:
            with torch.no_grad():
                action = model(torch.randn(2, 4)).argmax().item()
                guess = model(x + 0.1)
                print(F.mse_loss(guess, y).item())
            train_on(x, guess + y)
            with torch.no_grad():
                print(F.mse_loss(model(x), y).item())
    """),
]  # fmt: skip

NOT_FINITE = [
    case("a loss", """
        for x, y in loader:
            opt.zero_grad()
            loss = model(x).log().mean()  # nan-loss
            loss.backward()
            opt.step()
    """),
    case("a gradient", """
        for x, y in loader:
            opt.zero_grad()
            loss = (model(x).relu() * 0).sqrt().mean()  # nan-loss
            loss.backward()
            opt.step()
    """),
    case("every gradient behind a scaler", """
        scaler = torch.amp.GradScaler("cpu")
        for x, y in loader:
            opt.zero_grad()
            out = model(x)
            distances = (out - out.T).square().sqrt()  # nan-loss
            scaler.scale(distances.mean()).backward()
            scaler.step(opt)
            scaler.update()
    """),
]  # fmt: skip

FRAMEWORKS = [
    case("Lightning's interval", """
        class Module(Base):
            def configure_optimizers(self):
                steps = self.trainer.estimated_stepping_batches
                scheduler = lr.OneCycleLR(opt, 0.01, total_steps=steps)
                return [opt], [scheduler]  # schedule-misstepped
        fit(Module())
    """, LIGHTNING),
    case("Lightning's hooks", """
        class Module(Base):
            def training_step(self, batch, index):
                clip(self.parameters(), 1.0)  # clipping-misplaced
                return super().training_step(batch, index)
            def on_train_epoch_end(self):
                self.eval()  # eval-never-undone
                with torch.no_grad():
                    self.net(X)
        fit(Module())
    """, LIGHTNING),
    case("healthy: Lightning", """
        class Module(Base):
            def configure_optimizers(self):
                return [opt], [lr.CosineAnnealingLR(opt, 10)]
        fit(Module(), accumulate_grad_batches=2, gradient_clip_val=0.1)
    """, LIGHTNING),
    case("healthy: the Trainer", "trainer().train()", BERT),
    case("behind the Trainer's filter", """
        def loss_of(outputs, labels, num_items_in_batch):
            return F.nll_loss(outputs.logits.log(), labels)  # nan-loss
        trainer(compute_loss_func=loss_of).train()
    """, BERT),
    case("as it was loaded", """
        model.save_pretrained("saved")
        model = type(model).from_pretrained("saved")  # eval-never-undone
        opt = torch.optim.AdamW(model.parameters())
        for batch in DataLoader(rows, 8):
            model(**batch).loss.backward()
            opt.step()
            opt.zero_grad()
    """, BERT),
]  # fmt: skip


def assert_warned_where_marked(project):
    lines = (project.root / "train.py").read_text().splitlines()
    marks = [(re.search(r"# ([a-z-]+)$", line), n) for n, line in enumerate(lines, 1)]
    found = loud(rehearse(project.root, project.command))
    expected = [(mark[1], line) for mark, line in marks if mark]
    own = [f for f in found if f.rule in RULES or f.raised_at]
    assert sorted((f.rule, f.location.line) for f in own) == sorted(expected), [
        f.message for f in found
    ]


@pytest.mark.parametrize("text", [*GRADIENTS, *SCHEDULES, *MODES, *NOT_FINITE])
def test_a_plain_loop(text, project):
    assert_warned_where_marked(project(text))


@pytest.mark.parametrize("text", FRAMEWORKS)
def test_a_framework(text, real_project):
    assert_warned_where_marked(real_project(text))
