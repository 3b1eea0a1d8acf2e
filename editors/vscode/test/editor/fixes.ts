/** Trying and applying fixes, in a program with a second fault behind its first. */
import assert from "node:assert/strict";
import fs from "node:fs";
import { eventually } from "../rig/waiting";
import { scenario, step, workspace } from "./session";

const layers = workspace.odd("layers.py");
const saved = () => fs.readFileSync(layers, "utf8");
const RIGHT = "Change `FEATURES` to `HIDDEN`";
const [BROKEN, MENDED] = ["Linear(FEATURES, CLASSES)", "Linear(HIDDEN, CLASSES)"];

scenario("the palette offers the fixes that were found before any run", async (editor) => {
  await editor.open(layers);
  await editor.mark("layers.py");
  await editor.palette("torchsleuth: Try This Fix");
  await editor.choice(RIGHT).waitFor();
  assert.match(await editor.choice("").innerText(), /HIDDEN.*layers\.py:7/s);
  await editor.page.keyboard.press("Escape");
});

step("another suspect is one click away", async (editor) => {
  await editor.terminal(workspace.odd());
  await editor.type("python layers.py");
  await editor.row("Other suspects").waitFor();
  await editor.row(/^layers\.py:6/).click();
  await eventually("the suspect", async () => (await editor.cursor()).text?.startsWith("body ="));
});

step("a right fix with a second fault behind it is said to have worked", async (editor) => {
  // VS Code drops a click that comes while it redraws the view, as it does when the run ends.
  await eventually("the replay to start", async () => {
    await editor.page.keyboard.press("Escape");
    await editor.press(editor.row(RIGHT), "Try This Fix");
    const status = editor.page.locator(".statusbar-item", { hasText: /torchsleuth: replaying/i });
    await status.waitFor({ timeout: 5000 });
    return true;
  });
  const verdict = await editor.notification("worked");
  assert.match(await verdict.innerText(), /next failure is at layers\.py:17/);
  await editor.row("Tried, worked").waitFor();
  await editor.row("Next failure").waitFor();
});

step("the next failure is shown, and the fix can then be applied", async (editor) => {
  await editor.pressInNotification("worked", "Show Next Failure");
  await eventually("the next failure", async () => (await editor.cursor()).text?.includes("save"));
  await editor.pressInNotification("worked", "Apply Fix");
  await eventually("the saved fix", () => saved().includes(MENDED));
  // The rival of a fix that was applied is no longer offered.
  await editor.row("Change `12`").waitFor({ state: "hidden" });
});

step("after a wrong edit, the new failure's fix is judged against that failure", async (editor) => {
  await editor.type("python layers.py");
  await editor.row(/^layers\.py:17.*missing/).waitFor();
  await editor.replace(layers, MENDED, BROKEN);
  await editor.command("workbench.action.files.saveAll");
  await editor.palette("torchsleuth: Replay on CPU");
  await editor.row("Replay: a new failure").waitFor();
  // This also ends the replay's own trials.
  await editor.press(editor.row(RIGHT), "Try This Fix");
  await editor.notification("Your edit may have caused a new failure. layers.py:7");
  const verdict = await editor.notification("worked");
  assert.match(await verdict.innerText(), /next failure is at layers\.py:17/);
  await editor.command("notifications.clearAll");
});

step("the light bulb gives the verdict, and marks it as old after an edit", async (editor) => {
  await editor.open(layers, "FEATURES, CLASSES)");
  await editor.lightBulb("Tried, worked");
  await editor.replace(layers, "lr=0.1", "lr=0.2");
  await editor.lightBulb("Tried before an edit, worked");
});

step("a fix does not save the user's own unsaved changes unasked", async (editor) => {
  const before = saved();
  await editor.quickFix(RIGHT);
  await editor.notification("not saved yet");
  assert.equal(saved(), before);
  await editor.pressInNotification("not saved yet", "Save with My Changes");
  await eventually("both edits", () => saved().includes(MENDED) && saved().includes("lr=0.2"));
});

scenario("a fix in a notebook's cell is shown and saved", async (editor) => {
  const file = workspace.odd("labels.ipynb");
  const sources = [
    "import torch\nhead = torch.nn.Linear(8, 5)",
    "labels = torch.tensor([1, 2, 3, 4, 5])",
    "torch.nn.functional.cross_entropy(head(torch.randn(5, 8)), labels)",
  ];
  const cell = { cell_type: "code", execution_count: null, metadata: {}, outputs: [] };
  const cells = sources.map((source) => ({ ...cell, source }));
  const metadata = { language_info: { name: "python" } };
  fs.writeFileSync(file, JSON.stringify({ nbformat: 4, nbformat_minor: 4, metadata, cells }));
  await editor.evaluate(async ({ Uri, window, workspace: files }, name) => {
    await window.showNotebookDocument(await files.openNotebookDocument(Uri.file(name)));
  }, file);
  await editor.mark("labels.ipynb");
  await editor.open(layers);
  await editor.palette("torchsleuth: Apply This Fix");
  await editor.choice("labels.ipynb:cell 1:2").click();
  await eventually("the saved cell", () => fs.readFileSync(file, "utf8").includes("Linear(8, 6)"));
  await eventually("the cell", async () => (await editor.cursor()).file === "labels.ipynb");
});
