import * as vscode from "vscode";
import { settings, workspaceFolders } from "../settings";
import type { Interpreters } from "./interpreters";

/** The server's configuration, which is always sent whole. */
export function serverConfiguration(interpreters: Interpreters): object {
  const chosen = settings();
  const folders = workspaceFolders().map((folder): [string, object] => [
    folder.uri.toString(),
    { python: interpreters.forTraining(folder) ?? null },
  ]);
  return {
    python: interpreters.forTraining(workspaceFolders()[0]) ?? null,
    folders: Object.fromEntries(folders),
    trusted: vscode.workspace.isTrusted,
    device: chosen.get("device"),
    allowNetwork: chosen.get("allowNetwork"),
    gpuMemory: chosen.get("gpuMemory"),
    inlayHints: {
      memory: chosen.get("inlayHints.memory"),
      inferred: chosen.get("inlayHints.inferred"),
      // The extension draws these itself.
      observed: false,
    },
    codeLens: chosen.get("codeLens"),
    logFiles: chosen.get("logFiles"),
  };
}
