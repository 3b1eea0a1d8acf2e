/** Which run is which, and the command that replays it. */
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import type { Editor } from "../rig/editor";
import { eventually } from "../rig/waiting";
import { scenario, step, workspace } from "./session";

const divide = workspace.odd("divide.py");
const runs = (editor: Editor) =>
  editor.page.locator('.sidebar [aria-label="Failures"] .monaco-list-row[aria-level="1"]');
const badge = (editor: Editor) =>
  editor.page.locator('.activitybar .badge[aria-label^="torchsleuth"]:visible');

async function enter(editor: Editor, title: string, command: string): Promise<void> {
  const input = await editor.input(title);
  await input.fill(command);
  await input.press("Enter");
}

async function runToEnd(editor: Editor, command: string, output: string): Promise<void> {
  await editor.type(`clear; ${command}`);
  await editor.terminalText(new RegExp(`${output}.*\\$\\s*$`)).waitFor();
}

scenario("a recorded run starts unfolded", async (editor) => {
  await editor.open(divide);
  await editor.palette("torchsleuth: Run with Recording");
  await enter(editor, "Run with Recording", `${workspace.python} divide.py`);
  await editor.row("`count` is still 0").waitFor();
  await editor.terminalText(/ZeroDivisionError.*\$\s*$/).waitFor();
});

step("the same fault under another spelling of its command keeps one row", async (editor) => {
  await editor.type("clear; python -u ./divide.py");
  await editor.row("python -u ./divide.py").waitFor();
  await eventually("one row", async () => (await runs(editor).count()) === 1);
});

step("the badge and the status bar count the same failures", async (editor) => {
  await editor.status("1 failure").waitFor();
  assert.equal(await badge(editor).innerText(), "1");
  await editor.replace(divide, "total / count", "total / max(count, 1)");
  await editor.status("failure").waitFor({ state: "hidden" });
  await badge(editor).waitFor({ state: "hidden" });
  await editor.open(divide);
  await editor.command("workbench.action.files.revert");
});

step("the failure goes when the plain command passes", async (editor) => {
  fs.writeFileSync(workspace.odd("count.txt"), "4");
  await editor.type("clear; python divide.py");
  await editor.row("").waitFor({ state: "hidden" });
  await editor.unmarked("divide.py");
  fs.rmSync(workspace.odd("count.txt"));
});

scenario("a finished nohup.out is not running", async (editor) => {
  fs.rmSync(workspace.odd(".torchsleuth"), { recursive: true, force: true });
  const { stderr } = spawnSync(workspace.python, ["divide.py"], { cwd: workspace.odd() });
  fs.writeFileSync(workspace.odd("nohup.out"), stderr);
  assert.doesNotMatch(await editor.row("nohup.out").innerText(), /running/);
});

step("a mistyped command is offered for correction, and not kept", async (editor) => {
  await editor.press(editor.row("nohup.out"), "Replay");
  await editor.input("Replay");
  assert.ok(await editor.choice("train.py").isHidden(), "a script that is not there is offered");
  await enter(editor, "Replay", "python divdie.py");
  await editor.notification("can't open file divdie.py");
  await editor.command("notifications.clearAll");
  await editor.press(editor.row("nohup.out"), "Replay");
  assert.equal(await (await editor.input("Replay")).inputValue(), "python divdie.py");
  await enter(editor, "Replay", "python divide.py");
  await editor.row("Replay: reproduced").waitFor();
  await editor.status("replaying").waitFor({ state: "hidden" });
});

step("a run's command can be changed", async (editor) => {
  await editor.command("notifications.clearAll");
  await editor.row("nohup.out").click({ button: "right" });
  const entry = editor.page.getByRole("menuitem", { name: "Replay with Another Command" });
  await entry.hover();
  await editor.page.keyboard.press("Enter");
  assert.equal(await (await editor.input("Replay")).inputValue(), "python divide.py");
  await enter(editor, "Replay", "python divide.py --again");
  await editor.row(/nohup\.out.*divide\.py --again/).waitFor();
  await editor.status("replaying").waitFor({ state: "hidden" });
  fs.rmSync(workspace.odd("nohup.out"));
});

scenario("Replay to Cursor asks, rather than run the last script", async (editor) => {
  fs.writeFileSync(workspace.odd("plot.py"), "print('plotted')\n");
  await editor.terminal(workspace.odd());
  await runToEnd(editor, "python plot.py", "plotted");
  await editor.open(workspace.odd("scores.py"), "targets = ");
  await editor.palette("torchsleuth: Replay to Cursor");
  await editor.choice("python plot.py").waitFor();
  await (await editor.input("Replay to Cursor")).fill("scores");
  await editor.page.locator(".quick-input-list .focused", { hasNotText: "python" }).waitFor();
  await editor.choice("python scores.py").click();
  await editor.notification(/Replay to scores\.py:7.*python scores\.py/);
  await editor.notification(/python scores\.py.*targets: float32\[8, 1\]/);
  await editor.annotation(/observed.*targets/);
  await editor.row("").waitFor({ state: "hidden" });
});

step("it keeps to that command, and says when a line holds no tensors", async (editor) => {
  await editor.command("notifications.clearAll");
  await editor.open(workspace.odd("scores.py"), "loss_function = ");
  await editor.palette("torchsleuth: Replay to Cursor");
  await editor.notification(/python scores\.py.*scores\.py:5.*holds no tensors/);
});

step("a clipboard with no failure is named in plain words", async (editor) => {
  await editor.evaluate((vscode) => vscode.env.clipboard.writeText("epoch 1 done"));
  await editor.command("torchsleuth.explainClipboard");
  await editor.notification("No failure was found in the clipboard.");
});
