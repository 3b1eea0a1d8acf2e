/** The tools for VS Code's agent. */
import assert from "node:assert/strict";
import fs from "node:fs";
import { callTool, confirm, stopTool } from "../rig/agent";
import { processesWith } from "../rig/processes";
import { writeFile } from "../rig/profile";
import { eventually } from "../rig/waiting";
import { scenario, step, workspace } from "./session";

const folder = workspace.odd("agent");
const script = workspace.odd("agent", "train.py");
const SOURCE = "import torch\n\nrows = torch.ones(6).view(4, 2)\n";
const FIX = `--- a/train.py
+++ b/train.py
@@
-rows = torch.ones(6).view(4, 2)
+rows = torch.ones(6).view(3, 2)
`;

scenario("the agent checks without asking, and only inside the workspace", async (editor) => {
  writeFile(script, SOURCE);
  await editor.open(script);
  await editor.replace(script, "rows", "table");
  const checked = await callTool(editor, "check", { folder });
  assert.match(checked, /^error \S+ at train\.py:3 /m);
  assert.match(checked, /Unsaved changes were not read, in "train\.py"/);
  await editor.command("workbench.action.files.revert");
  await assert.rejects(callTool(editor, "check", { folder: ".." }), /outside the workspace/);
  await assert.rejects(callTool(editor, "check", { paths: [".."] }), /outside the workspace/);
  await assert.rejects(callTool(editor, "explain", { logs: ["../a.log"] }), /outside the/);
  await assert.rejects(callTool(editor, "explain", { logs: ["missing.log"] }), /missing\.log/);
});

step("the agent's patch is replayed once the user agrees", async (editor) => {
  const command = "python train.py";
  const refused = assert.rejects(callTool(editor, "rehearse", { folder, command }), /Cancel/);
  await confirm(editor, "Run your code to rehearse it?", "Cancel");
  await refused;
  const verdict = callTool(editor, "replay", { folder, command, patch: FIX });
  await confirm(editor, "view(3, 2)", "Yes");
  assert.match(await verdict, /^outcome: passed /);
  assert.equal(fs.readFileSync(script, "utf8"), SOURCE);
});

scenario("stopping the agent ends its replay's processes", async (editor) => {
  const tag = `${workspace.root}-agent`;
  const command = `python endless.py ${tag}`;
  const call = callTool(editor, "replay", { folder: workspace.odd(), command });
  const cancelled = assert.rejects(call, /Cancel/);
  await confirm(editor, tag, "Yes");
  await eventually("the child", () => processesWith(tag, "child").length > 0);
  await stopTool(editor);
  await cancelled;
  await eventually("the processes to end", () => processesWith(tag).length === 0);
});
