/** From a workspace that is not trusted, and names its own interpreter, to one that trains. */
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { callTool } from "../rig/agent";
import type { Editor } from "../rig/editor";
import { EXTENSION } from "../rig/places";
import { eventually } from "../rig/waiting";
import { step, workspace } from "./session";

const scores = workspace.odd("scores.py");

async function forgetSetting(editor: Editor, name: string): Promise<void> {
  await editor.evaluate(
    (vscode, key) => vscode.workspace.getConfiguration().update(key, undefined, false),
    name,
  );
}

step("the package is small, and needs nothing installed", async (editor) => {
  assert.ok(fs.statSync(path.join(EXTENSION, "torchsleuth.vsix")).size < 5_000_000);
  await editor.open(scores);
  await editor.status("torchsleuth").locator(".codicon-flame").waitFor();
});

step("a fault is underlined as it is typed, after emoji and in half-typed code", async (editor) => {
  await editor.replace(scores, "torch.sigmoid(head(features))", "head(features)");
  await editor.replace(scores, "backward()\n", "backward()\n\ndef evaluate(model,\n");
  const mark = await editor.mark("scores.py");
  assert.equal(mark.rule, "bce-input-range");
  assert.match(mark.text, /^(head\(features\)|probabilities|loss_function\(.*\))$/);
  await editor.command("workbench.action.files.revert");
  await editor.unmarked("scores.py");
});

step("an untrusted workspace runs nothing, not even its interpreter", async (editor) => {
  assert.equal(await editor.evaluate((vscode) => vscode.workspace.isTrusted), false);
  for (const command of ["rehearse", "replayOnCpu", "runWithRecording", "debugFailingStep"]) {
    await editor.command("notifications.clearAll");
    await editor.command(`torchsleuth.${command}`, { commandLine: workspace.oldPython });
    await editor.notification("Restricted Mode does not allow");
  }
  for (const tool of ["check", "replay"]) {
    await assert.rejects(callTool(editor, tool, {}), /only in a trusted workspace/);
  }
  assert.ok(!fs.existsSync(workspace.oldPythonRan));
});

step("once trusted, a server interpreter that is too old is named", async (editor) => {
  await editor.pressInNotification("Restricted Mode does not allow", "Manage Workspace Trust");
  await editor.page
    .locator(".workspace-trust-editor .monaco-button", { hasText: /^Trust$/ })
    .click();
  await editor.notification("which is not Python 3.10 or newer");
  await editor.command("notifications.clearAll");
});

step("a project whose own Python is too old gets a server all the same", async (editor) => {
  await forgetSetting(editor, "torchsleuth.server.python");
  await editor.open(workspace.ratings("data.py"));
  await editor.mark("data.py");
});

step("the Python extension's selection is followed", async (editor) => {
  await forgetSetting(editor, "torchsleuth.python");
  await eventually("the Python extension", async () => {
    await editor.command("python.select", workspace.python);
    return true;
  });
  await editor.palette("torchsleuth: Run with Recording");
  const input = await editor.input("Run with Recording");
  assert.ok((await input.inputValue()).includes(workspace.python));
  await input.press("Escape");
});
