/** Opens a copy of the bundled example, which the walkthrough debugs. */
import fs from "node:fs/promises";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import { workspaceFolders } from "../settings";

const RESUMED = "resumedWalkthrough";

function exampleFolder(context: vscode.ExtensionContext): vscode.Uri {
  return vscode.Uri.file(path.join(context.globalStorageUri.fsPath, "ratings"));
}

export async function openExample(context: vscode.ExtensionContext): Promise<void> {
  const copy = exampleFolder(context);
  // An earlier copy is kept, with whatever the user has changed in it.
  await fs.cp(context.asAbsolutePath("bundled/example"), copy.fsPath, {
    recursive: true,
    force: false,
  });
  if (vscode.workspace.getWorkspaceFolder(copy)) {
    await vscode.window.showTextDocument(vscode.Uri.joinPath(copy, "train.py"));
  } else {
    const forceNewWindow = workspaceFolders().length > 0;
    await vscode.commands.executeCommand("vscode.openFolder", copy, { forceNewWindow });
  }
}

/** Ticks the walkthrough's last step. */
export function watchForPassingRun(): vscode.Disposable {
  return vscode.window.onDidEndTerminalShellExecution(({ execution, exitCode }) => {
    if (exitCode === 0 && /python.*\btrain\.py\b/.test(execution.commandLine.value)) {
      void vscode.commands.executeCommand("setContext", "torchsleuth.hasPassed", true);
    }
  });
}

/** In the window that has just opened the example, carries the walkthrough on beside its code. */
export async function resumeWalkthrough(context: vscode.ExtensionContext): Promise<void> {
  const folder = exampleFolder(context);
  if (!vscode.workspace.getWorkspaceFolder(folder) || context.workspaceState.get(RESUMED)) {
    return;
  }
  await context.workspaceState.update(RESUMED, true);
  await vscode.window.showTextDocument(vscode.Uri.joinPath(folder, "train.py"));
  const step = { category: `${context.extension.id}#start`, step: "run" };
  await untilRegistered(`${step.category}#${step.step}`);
  await vscode.commands.executeCommand("workbench.action.openWalkthrough", step, true);
}

/**
 * VS Code reads the extensions' walkthroughs only once one is asked for, and until it has, it opens
 * its own in place of ours. Unticking a step starts that reading, and fails until it is done.
 */
async function untilRegistered(stepId: string): Promise<void> {
  for (let attempt = 0; attempt < 30; attempt++) {
    try {
      await vscode.commands.executeCommand("welcome.markStepIncomplete", stepId);
      return;
    } catch {
      await sleep(200);
    }
  }
}
