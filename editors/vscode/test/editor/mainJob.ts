/** Crash, diagnosis, replay and fix, on the example project. */
import assert from "node:assert/strict";
import fs from "node:fs";
import type { Mark } from "../rig/editor";
import { processesWith } from "../rig/processes";
import { eventually } from "../rig/waiting";
import { scenario, step, workspace } from "./session";

const data = workspace.ratings("data.py");
/** The labels' trouble starts where the stars are drawn, or where they become labels. */
const GUILTY = /^(stars|labels) = /;
let guilty: Mark;

scenario("a crash in the terminal marks the guilty line, in another file", async (editor) => {
  await editor.terminal(workspace.ratings());
  await editor.type("python train.py");
  await editor.row("python train.py").waitFor();
  await editor.status("1 failure").waitFor();
  await editor.pressInNotification("data.py:", "Show");
  await eventually("the guilty line", async () => GUILTY.test((await editor.cursor()).text ?? ""));
  guilty = await editor.mark("data.py", ({ severity }) => severity === "Error");
  const marks = (await editor.marks()).filter(({ rule }) => rule === "class-target-range");
  assert.deepEqual(marks, [guilty]);
});

step("the hover explains it, and links the related lines", async (editor) => {
  await editor.open(data, guilty.text);
  const hover = await editor.hover(/model\.py/);
  assert.match(await hover.innerText(), /5/);
  await hover.locator("a", { hasText: "model.py" }).first().click();
  await eventually("the layer", async () => (await editor.cursor()).file === "model.py");
});

step("the mark follows edits", async (editor) => {
  await editor.open(data);
  await editor.replace(data, "N_FEATURES = 12", "# Per review.\nN_FEATURES = 12");
  await editor.mark("data.py", ({ line }) => line === guilty.line + 1);
  await editor.row(`data.py:${guilty.line + 1}`).waitFor();
});

step("a replay from the code lens asks to save, and reports the values", async (editor) => {
  // A lens that VS Code is just replacing ignores the click.
  await eventually("the question", async () => {
    await editor.lens("Replay on CPU").click();
    await editor.page.getByRole("button", { name: /^Save/ }).first().waitFor({ timeout: 30_000 });
    return true;
  });
  await editor.pressInNotification(/save/i, /^Save/);
  await editor.row("Replay: reproduced").waitFor();
  // The finding is shown again once edits have been tried, and has to stay on its line.
  await editor.status("replaying").waitFor({ state: "hidden" });
  await editor.row(`data.py:${guilty.line + 1}`).waitFor();
  await editor.open(data, guilty.text);
  await editor.hover(/targets\[\d+\] = 5/);
  assert.match(fs.readFileSync(data, "utf8"), /# Per review/);
});

step("observed values appear on the lines that ran, and go stale with an edit", async (editor) => {
  const train = workspace.ratings("train.py");
  await editor.open(train);
  await editor.annotation(/observed · .*targets/);
  await editor.replace(train, "lr=0.01", "lr=0.02");
  await editor.annotation(/observed before an edit/);
  await editor.command("workbench.action.files.revert");
});

step("with no GPU, a CUDA replay says so and offers another device", async (editor) => {
  await editor.command("notifications.clearAll");
  await editor.palette("torchsleuth: Replay on CUDA");
  const offer = await editor.notification(/GPU|CUDA device/);
  await offer.getByRole("button", { name: /CPU/ }).waitFor();
  await editor.command("notifications.clearAll");
});

step("the report draws the evidence, and its links work by keyboard", async (editor) => {
  await editor.press(editor.row("python train.py"), "Show Report");
  const link = editor.report().locator('a[data-path="model.py"]').first();
  assert.match(await editor.report().locator(".verdict").innerText(), /reproduced/i);
  await link.press("Enter");
  await eventually("the layer", async () => (await editor.cursor()).text?.startsWith("self.head"));
  await editor.command("workbench.action.closeEditorsInOtherGroups");
});

step("the report can be copied", async (editor) => {
  await editor.press(editor.row("python train.py"), "Copy Report");
  await eventually("the report on the clipboard", async () =>
    (await editor.evaluate((vscode) => vscode.env.clipboard.readText())).includes(
      `data.py:${guilty.line + 1}`,
    ),
  );
});

step("Debug Failing Step stops on the failing line", async (editor) => {
  await editor.palette("torchsleuth: Debug Failing Step");
  await editor.page.locator(".debug-top-stack-frame-line").waitFor();
  assert.match((await editor.cursor()).text ?? "", /cross_entropy/);
  await editor.command("torchsleuth.cancel");
  await editor.debuggerGone();
  await editor.command("torchsleuth.failures.focus");
  await editor.status("1 failure").waitFor();
});

step(
  "the light bulb says which fix the replay has tried, and saves the one taken",
  async (editor) => {
    await editor.command("notifications.clearAll");
    await editor.open(data, guilty.text);
    const before = fs.readFileSync(data, "utf8");
    await editor.quickFix("Tried, passed");
    await editor.unmarked("data.py");
    const fixed = before.replace(guilty.text, `${guilty.text} - 1`);
    await eventually("the saved fix", () => fs.readFileSync(data, "utf8") === fixed);
    await editor.replace(data, `${guilty.text} - 1`, guilty.text);
    await editor.command("workbench.action.files.save");
  },
);

scenario("Cancel ends a replay with its whole process tree", async (editor) => {
  const tag = `${workspace.root}-endless`;
  await editor.open(workspace.odd("endless.py"));
  await editor.evaluate(
    (vscode, commandLine) =>
      void vscode.commands.executeCommand("torchsleuth.replay", { commandLine }),
    `python endless.py ${tag}`,
  );
  await eventually("the child", () => processesWith(tag, "child").length > 0);
  await editor.status("replaying").waitFor();
  await editor.pressInNotification(/Replay/, "Cancel");
  await eventually("the processes to end", () => processesWith(tag).length === 0);
  await editor.status("replaying").waitFor({ state: "hidden" });
});
