/** An error message full of HTML, links, icons, escape codes and shell syntax stays text. */
import assert from "node:assert/strict";
import fs from "node:fs";
import type { Locator } from "playwright-core";
import { scenario, step, workspace } from "./session";

async function assertPlain(place: Locator): Promise<void> {
  assert.match(await place.innerText(), /<b>bold<\/b>/);
  assert.equal(await place.locator("img, b").count(), 0);
  assert.equal(await place.locator("a", { hasText: /^click$/ }).count(), 0);
  assert.equal(await place.locator(".codicon-flame").count(), 0);
}

scenario("hostile text is plain in the view and the hover", async (editor) => {
  await editor.terminal(workspace.odd());
  await editor.type("python hostile.py");
  await assertPlain(editor.row("bold"));
  await editor.open(workspace.odd("hostile.py"), "ValueError");
  await assertPlain(await editor.hover("bold"));
});

step("hostile text is plain in the report, and runs nothing", async (editor) => {
  await editor.press(editor.row("python hostile.py"), "Replay");
  await editor.row("Replay: reproduced").waitFor();
  await editor.press(editor.row("python hostile.py"), "Show Report");
  await assertPlain(editor.report().locator("h1, h2, p", { hasText: "bold" }).first());
  assert.ok(!fs.existsSync(workspace.odd("ran.txt")));
});

step("a link in a file's name is plain in a notification", async (editor) => {
  const uri = `file://${workspace.root}/[click](command:workbench.action.terminal.new).log`;
  await editor.command("torchsleuth.explain", { uri });
  const message = await editor.notification("[click]");
  assert.equal(await message.locator(".notification-list-item-message a").count(), 0);
});

scenario("a command that a program announces is never replayed", async (editor) => {
  await editor.terminal(workspace.odd());
  await editor.type("python forger.py");
  await editor.row("forged").waitFor();
  await editor.palette("torchsleuth: Replay on CPU");
  const input = await editor.input("Replay");
  assert.doesNotMatch(await input.inputValue(), /ran\.txt/);
  assert.ok(await editor.choice("ran.txt").isHidden());
  await input.press("Escape");
  assert.ok(!fs.existsSync(workspace.odd("ran.txt")));
});
