/** Regenerates docs/images by debugging and rehearsing the examples in real VS Code. */
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import type { Editor } from "./rig/editor";
import { ENVIRONMENT, REPOSITORY } from "./rig/places";
import { Window } from "./rig/window";

const IMAGES = path.join(REPOSITORY, "docs", "images");
const SETTINGS = {
  "workbench.colorTheme": "Dark Modern",
  "torchsleuth.notifyOnFailure": false,
  "breadcrumbs.enabled": false,
  "editor.hover.above": false,
  "editor.occurrencesHighlight": "off",
  "editor.stickyScroll.enabled": false,
};

async function capture(editor: Editor, name: string): Promise<void> {
  await editor.page.mouse.move(20, 600);
  // Nothing announces that a hover or a theme has finished painting.
  await editor.page.waitForTimeout(1500);
  await editor.page.screenshot({ path: path.join(IMAGES, `${name}.png`) });
}

async function widenSidebar({ page }: Editor, pixels: number): Promise<void> {
  const edge = await page
    .locator(".part.sidebar")
    .evaluate((part) => part.getBoundingClientRect().right);
  await page.mouse.move(edge, 400);
  await page.mouse.down();
  await page.mouse.move(edge + pixels, 400, { steps: 2 });
  await page.mouse.up();
}

async function debug(editor: Editor, project: string): Promise<void> {
  const data = path.join(project, "data.py");
  await editor.open(data);
  await editor.command("torchsleuth.failures.focus");
  await widenSidebar(editor, 110);
  await editor.terminal(project);
  await editor.type("python train.py");
  await editor.row("out of range").waitFor();
  await editor.command("torchsleuth.replayOnCpu");
  await editor.row("Replay: reproduced").waitFor();
  await editor.row(/Tried, passed.*labels/).waitFor();
  await editor.row(/Tried, passed.*outputs/).waitFor();
  await editor.command("notifications.clearAll");
  await editor.open(data, "torch.randint");
  await editor.hover("model.py");
  await capture(editor, "diagnosis");

  await editor.command("editor.action.hideHover");
  await editor.command("workbench.action.closePanel");
  await editor.configure("workbench.colorTheme", "Light Modern");
  await editor.command("torchsleuth.showReport");
  await editor.report().locator("h1").first().waitFor();
  await editor.command("workbench.action.closeSidebar");
  await capture(editor, "report");
}

async function rehearse(editor: Editor, project: string): Promise<void> {
  await editor.configure("torchsleuth.gpuMemory", "24GB");
  await editor.open(path.join(project, "train.py"), "optimizer =");
  await editor.command("torchsleuth.failures.focus");
  await editor.lens("Rehearse").click();
  await editor.choice("python train.py").click();
  await editor.row("Will it learn?").waitFor();
  await editor.command("torchsleuth.showReport");
  await editor.report().locator(".fix", { hasText: "passed" }).waitFor();
  await editor.notification("Will it learn?");
  await editor.command("notifications.clearAll");
  await editor.command("workbench.action.closeSidebar");
  await capture(editor, "rehearsal");
}

async function inExample(name: string, tour: typeof debug): Promise<void> {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), "demo-"));
  const folder = path.join(root, name);
  fs.cpSync(path.join(REPOSITORY, "examples", name), folder, { recursive: true });
  // Through a link, the traceback does not show where this checkout is.
  fs.symlinkSync(ENVIRONMENT, path.join(root, "venv"));
  const python = path.join(root, "venv", "bin", "python");
  const settings = { ...SETTINGS, "torchsleuth.python": python };
  const window = new Window({ root, python, open: { folder }, asksForTrust: false, settings });
  try {
    const editor = await window.open();
    await tour(editor, folder).catch(async (error: unknown) => {
      console.error(await editor.page.locator("body").innerText());
      throw error;
    });
  } finally {
    await window.close();
    fs.rmSync(root, { recursive: true, force: true, maxRetries: 10 });
  }
}

void inExample("ratings", debug).then(() => inExample("finetune", rehearse));
