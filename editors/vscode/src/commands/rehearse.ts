/** Rehearse: chooses the training command, and tells the four answers. */
import * as vscode from "vscode";
import { type Buttons, running, tell } from "../messages";
import type { Reply, Run, Target } from "../protocol";
import type { Server } from "../server/server";
import { folderOf } from "../settings";
import { revealCause } from "../views/failures";
import { type CommandPrompt, requireTrust } from "./training";

export async function rehearse(
  server: Server,
  prompt: CommandPrompt,
  target: Target,
): Promise<void> {
  requireTrust();
  const isKnown = target.runId !== undefined || target.commandLine !== undefined;
  const place = target.folder ?? target.uri;
  const folder = folderOf(place === undefined ? undefined : vscode.Uri.parse(place));
  const request = { folder: folder?.uri.toString(), ...target };
  let reply = isKnown ? await server.execute("rehearse", request) : undefined;
  if (reply === undefined || reply.status === "needsCommand") {
    const uri = target.uri ?? openScriptIn(folder);
    const { commands } = await server.execute("listCommands", { ...request, uri });
    const commandLine = await prompt.pick("Rehearse", folder, {
      likely: target.uri === undefined ? commands : [],
      others: commands,
      script: target.uri,
    });
    if (commandLine === undefined) {
      return;
    }
    reply = await server.execute("rehearse", { ...request, commandLine });
    await prompt.note(folder, commandLine, reply);
  }
  if (reply.status === "done" && reply.run) {
    announce(reply, reply.run);
  }
}

function openScriptIn(folder: vscode.WorkspaceFolder | undefined): string | undefined {
  const uri = vscode.window.activeTextEditor?.document.uri;
  const isScript = uri?.scheme === "file" && uri.path.endsWith(".py");
  const isInside = isScript && folder && vscode.workspace.getWorkspaceFolder(uri) === folder;
  return isInside ? uri.toString() : undefined;
}

function announce({ message }: Reply, run: Run): void {
  const { runId, rehearsal } = run;
  const hasFailed = rehearsal?.answers.some(({ status }) => status === "failed");
  const buttons: Buttons = hasFailed ? { "Go to Line": () => revealCause(run) } : {};
  buttons["Show Report"] = running("torchsleuth.showReport", { runId });
  const isGood = rehearsal?.outcome === "completed" && !hasFailed;
  tell(isGood ? "information" : "warning", message, buttons);
}
