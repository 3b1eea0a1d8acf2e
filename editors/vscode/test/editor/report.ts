/** One report on the example project, open from the crash until the run passes and is dismissed. */
import assert from "node:assert/strict";
import type { Editor } from "../rig/editor";
import { eventually } from "../rig/waiting";
import { scenario, step, workspace } from "./session";

const data = workspace.ratings("data.py");
const NARROW_PIXELS = 300;

function shown(editor: Editor, selector: string, text: string | RegExp = "") {
  return editor.report().locator(selector, { hasText: text }).first();
}

function columns(editor: Editor): Promise<number> {
  return editor.evaluate((vscode) => vscode.window.tabGroups.all.length);
}

async function rewrite(editor: Editor, before: string, after: string): Promise<void> {
  await editor.replace(data, before, after);
  await editor.evaluate((vscode) => vscode.workspace.saveAll(false));
}

scenario("from the walkthrough, the report opens in a column that is there", async (editor) => {
  const button = editor.page.locator(".getting-started-step .monaco-button", {
    hasText: "Show Report",
  });
  await editor.open(workspace.ratings("train.py"));
  await editor.walkthrough("replay");
  await editor.terminal(workspace.ratings());
  await editor.type("python train.py");
  await editor.row("out of range").waitFor();
  await button.click();
  await shown(editor, "h1", "out of range").waitFor();
  assert.equal(await columns(editor), 2);
  assert.ok(await button.isVisible());
  assert.match(await shown(editor, "h2").innerText(), /^Fix/);
});

step("an open report follows a replay, and leaves the focus where it is", async (editor) => {
  await editor.command("workbench.action.terminal.focus");
  await editor.command("torchsleuth.replayOnCpu");
  await shown(editor, ".verdict", "reproduced").waitFor();
  await shown(editor, ".fix", "with this edit: passed").waitFor();
  await shown(editor, ".notice", "Replaying").waitFor({ state: "hidden" });
  assert.equal(await editor.page.locator(".xterm-helper-textarea:focus").count(), 1);
  await editor.command("notifications.clearAll");
  await editor.command("workbench.action.closePanel");
});

step("the report's trail gives each step's value, and links its line", async (editor) => {
  const steps = editor.report().locator(".trail li");
  assert.match(await steps.first().innerText(), /data\.py:\d+[^]*randint[^]*1 to 5/);
  assert.match(await steps.last().innerText(), /train\.py:16[^]*cross_entropy[^]*\(16, 5\)/);
  await steps.last().locator("a").click();
  await eventually("the crash", async () => (await editor.cursor()).text?.startsWith("loss ="));
  assert.equal(await columns(editor), 2);
  assert.ok(await editor.page.locator(".tab", { hasText: /Welcome|Walkthrough/ }).isVisible());
});

step("in the report, the other suspects are one click away", async (editor) => {
  const suspect = shown(editor, ".suspects a", "model.py");
  assert.ok(await suspect.isHidden());
  await shown(editor, "summary", "Other suspects").click();
  await suspect.click();
  await eventually("the layer", async () => (await editor.cursor()).text?.startsWith("self.head"));
});

step("a narrow report has readable charts, and nothing off its side", async (editor) => {
  const groups = [{ size: NARROW_PIXELS }, { size: 750 }];
  await editor.command("vscode.setEditorLayout", { orientation: 0, groups });
  const page = shown(editor, "html");
  await eventually("a narrow pane", () =>
    page.evaluate((html, most) => html.clientWidth <= most, NARROW_PIXELS + 10),
  );
  const beyond = await page.evaluate((html) =>
    Array.from(html.querySelectorAll("main *"))
      .filter((part) => part.getBoundingClientRect().right > html.clientWidth)
      .map((part) => part.outerHTML),
  );
  assert.deepEqual(beyond, []);
  const label = await shown(editor, ".histogram .label.invalid", "5").boundingBox();
  assert.ok(label && label.height >= 12);
  assert.equal(await shown(editor, ".fix ins mark").textContent(), " - 1");
});

step("an edit makes the report old, and it keeps its place", async (editor) => {
  const link = shown(editor, ".trail a");
  const line = Number(await link.getAttribute("data-line"));
  await link.evaluate((element) => element.scrollIntoView({ block: "center" }));
  await editor.replace(data, "N_FEATURES = 12", "EPOCHS = 3\nN_FEATURES = 12");
  await shown(editor, ".notice", /Out of date.*data\.py/).waitFor();
  await shown(editor, ".trail a", `data.py:${line + 1}`).waitFor();
  assert.ok(await shown(editor, ".fix", "passed").isHidden());
  assert.ok(await shown(editor, ".suspects").isVisible());
  const view = await link.evaluate((element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return { isScrolled: scrollY > 0, hasLink: top > 0 && bottom < innerHeight };
  });
  assert.deepEqual(view, { isScrolled: true, hasLink: true });
  await rewrite(editor, "EPOCHS = 3\n", "");
  await shown(editor, ".notice", "Out of date").waitFor({ state: "hidden" });
});

step("a small recording's size is not rounded to nothing", async (editor) => {
  await editor.command("torchsleuth.recordings.focus");
  await editor.row(/train\.py.* [1-9][\d.]* KiB/, "Recordings").waitFor();
});

step("the report follows its command to a pass, a new failure and a dismissal", async (editor) => {
  await rewrite(editor, "randint(1, 6", "randint(0, 5");
  await editor.terminal(workspace.ratings());
  await editor.type("python train.py");
  await shown(editor, "h1", "The failure is gone").waitFor();
  assert.doesNotMatch(await shown(editor, "body").innerText(), /reproduced|Out of date/);
  await rewrite(editor, "randint(0, 5", "randint(1, 6");
  await editor.type("python train.py");
  await shown(editor, "h1", "out of range").waitFor();
  await editor.command("torchsleuth.dismissAll");
  await shown(editor, "h1", "Dismissed").waitFor();
});
