/** The walkthrough's own buttons, from the crash to a run that passes. */
import assert from "node:assert/strict";
import fs from "node:fs";
import type { Editor } from "../rig/editor";
import { eventually } from "../rig/waiting";
import { scenario, step, workspace } from "./session";

const data = workspace.ratings("data.py");
const saved = () => fs.readFileSync(data, "utf8");

async function follow(editor: Editor, id: string, button: string): Promise<void> {
  const part = editor.page.locator(`.getting-started-step[data-step-id$="#${id}"]`);
  const link = part.locator(".monaco-button", { hasText: button });
  await eventually(`the walkthrough's ${button}`, async () => {
    await part.locator(".step-title").click({ timeout: 5000 });
    await link.click({ timeout: 5000 });
    return true;
  });
}

function done(editor: Editor, id: string): Promise<void> {
  return editor.page.locator(`[data-done-step-id$="#${id}"].complete`).waitFor();
}

async function train(editor: Editor, id: string): Promise<void> {
  await follow(editor, id, "Run with Recording");
  await (await editor.input("Run with Recording")).press("Enter");
}

scenario(
  "the walkthrough's fix passes, and changes no file until it is applied",
  async (editor) => {
    const before = saved();
    await editor.open(workspace.ratings("train.py"));
    await editor.walkthrough("run");
    await train(editor, "run");
    await editor.row("out of range").waitFor();
    await follow(editor, "fix", "Try a Fix");
    // Each fix has its own place, though both are for the one finding.
    await editor.choice("model.py:8").waitFor();
    await editor.choice("data.py:").click();
    await editor.notification("The fix passed");
    await editor.row("Tried, passed").waitFor();
    assert.deepEqual([saved(), await editor.textOf(data)], [before, before]);
  },
);

step("Apply Fix shows the edit, in a file that was closed, and saves it", async (editor) => {
  await editor.command("welcome.markStepIncomplete", "torchsleuth.torchsleuth#start#fix");
  await editor.pressInNotification("The fix passed", "Apply Fix");
  await eventually("the saved fix", () => saved().includes(" - 1"));
  await eventually("the edit", async () => (await editor.cursor()).text?.endsWith(" - 1"));
  await done(editor, "fix");
});

step("the walkthrough ends with a run that passes", async (editor) => {
  await train(editor, "pass");
  await editor.terminalText(/epoch 2: loss/).waitFor();
  await done(editor, "pass");
  await editor.row("").waitFor({ state: "hidden" });
});

step("the example can be broken again", async (editor) => {
  await editor.open(data);
  await editor.replace(data, " - 1", "");
  await editor.command("workbench.action.files.save");
  await editor.mark("data.py");
});
