import * as vscode from "vscode";
import type { Status } from "../protocol";
import type { Server } from "../server/server";
import { counted } from "../text";

export function showStatus(server: Server): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("status", vscode.StatusBarAlignment.Left);
  item.name = "torchsleuth";
  const subscription = server.on("status", (status) => {
    const isAlarming = status.state === "error" || (status.state === "ready" && status.causes > 0);
    const note = vscode.workspace.isTrusted ? "" : " Replay is off in Restricted Mode.";
    item.text = textOf(status);
    item.tooltip = `torchsleuth: ${status.message}${note}`;
    item.command = status.state === "error" ? "torchsleuth.showLogs" : "torchsleuth.failures.focus";
    item.backgroundColor = isAlarming
      ? new vscode.ThemeColor("statusBarItem.errorBackground")
      : undefined;
    item.show();
  });
  return vscode.Disposable.from(item, subscription);
}

function textOf({ state, causes, activity }: Status): string {
  if (state === "error") {
    return "$(warning) torchsleuth";
  }
  if (state === "replaying") {
    return `$(loading~spin) torchsleuth: ${activity ?? state}`;
  }
  const icon = state === "indexing" ? "$(loading~spin)" : "$(flame)";
  return causes > 0 ? `${icon} torchsleuth: ${counted(causes, "failure")}` : `${icon} torchsleuth`;
}
