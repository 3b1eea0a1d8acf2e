/** Offers VS Code's agent the tools of `torchsleuth mcp`. The manifest describes them. */
import path from "node:path";
import * as vscode from "vscode";
import { isInside } from "../platform/paths";
import type { Interpreters } from "../server/interpreters";
import { serverCommand } from "../server/launch";
import { folderOf, settings } from "../settings";
import { withoutIcons, withoutLinks } from "../text";
import { answerTo } from "./call";

interface Input {
  folder?: string;
  command?: string;
  patch?: string;
  paths?: unknown;
  logs?: unknown;
}

interface Tool {
  name: string;
  activity: string;
  /** Only for a tool that runs code: what it runs when it is given no command. */
  defaultRun?: string;
}

const TOOLS: Tool[] = [
  { name: "check", activity: "Checking the source" },
  { name: "explain", activity: "Explaining the failure" },
  { name: "replay", activity: "Replaying", defaultRun: "the last recorded failure" },
  { name: "rehearse", activity: "Rehearsing", defaultRun: "the last recorded run" },
];

export function offerTools(
  home: string,
  interpreters: Interpreters,
  log: vscode.LogOutputChannel,
): vscode.Disposable[] {
  // Before VS Code 1.95 there is no agent to offer the tools to.
  if (!("LanguageModelToolResult" in vscode)) {
    return [];
  }

  async function invoke(tool: Tool, input: Input, token: vscode.CancellationToken) {
    const { folder, root } = placeOf(input);
    const card = tool.name === "rehearse" ? { gpu_memory: settings().get("gpuMemory") } : {};
    const call = {
      tool: tool.name,
      arguments: { ...card, ...input, folder: undefined },
      root,
      python: interpreters.forTraining(folder),
      allow_network: settings().get<boolean>("allowNetwork"),
    };
    const remarks = unsavedIn(root);
    const command = await serverCommand(home, interpreters, "tool");
    if (token.isCancellationRequested) {
      throw new vscode.CancellationError();
    }
    const options = { location: vscode.ProgressLocation.Window, title: tool.activity };
    const text = await vscode.window.withProgress(options, (progress) => {
      const show = (step: string) => progress.report({ message: withoutIcons(withoutLinks(step)) });
      return answerTo(call, command, log, show, token);
    });
    const answer = new vscode.LanguageModelTextPart([text, ...remarks].join("\n\n"));
    return new vscode.LanguageModelToolResult([answer]);
  }

  return TOOLS.map((tool) =>
    vscode.lm.registerTool<Input>(`torchsleuth_${tool.name}`, {
      prepareInvocation: ({ input }) => ({
        invocationMessage: tool.activity,
        confirmationMessages: confirmation(tool, input, placeOf(input).root),
      }),
      invoke: ({ input }, token) => invoke(tool, input, token),
    }),
  );
}

/** Returns the folder to work in, which must be in the workspace that the user has trusted. */
function placeOf(input: Input): { folder: vscode.WorkspaceFolder; root: string } {
  if (!vscode.workspace.isTrusted) {
    throw new Error("torchsleuth's tools work only in a trusted workspace.");
  }
  const current = folderOf();
  if (current === undefined) {
    throw new Error("torchsleuth's tools need an open folder.");
  }
  const root = path.resolve(current.uri.fsPath, input.folder ?? "");
  const folder = folderHolding(root);
  // The tools that read these do not ask first.
  for (const name of [input.paths, input.logs].flat()) {
    if (typeof name === "string") {
      folderHolding(path.resolve(root, name));
    }
  }
  return { folder, root };
}

function folderHolding(file: string): vscode.WorkspaceFolder {
  const folder = vscode.workspace.getWorkspaceFolder(vscode.Uri.file(file));
  if (folder === undefined) {
    throw new Error(`${JSON.stringify(file)} is outside the workspace.`);
  }
  return folder;
}

/** Builds the confirmation. The model's text goes in code blocks, so it cannot become a link. */
function confirmation(
  { name, defaultRun }: Tool,
  { command, patch }: Input,
  root: string,
): vscode.PreparedToolInvocation["confirmationMessages"] {
  if (defaultRun === undefined) {
    return undefined;
  }
  const message = new vscode.MarkdownString();
  // A dialog shows it as plain text, in which only this line end parts a block from what follows.
  const show = (lead: string, text: string, language: string) =>
    message.appendMarkdown(lead).appendCodeblock(`${text.trimEnd()}\n`, language);
  if (command) {
    show("This runs:", command, "sh");
  } else {
    message.appendMarkdown(`This runs the command of ${defaultRun}. `);
  }
  show("In the folder:", root, "text");
  if (patch) {
    show("With this edit, which is not saved:", patch, "diff");
  }
  const network = settings().get("allowNetwork") ? "it may upload" : "its uploads are held back";
  message.appendMarkdown(`What the run writes is discarded, and ${network}.`);
  return { title: `Run your code to ${name} it?`, message };
}

function unsavedIn(root: string): string[] {
  const names = [...vscode.workspace.textDocuments, ...vscode.workspace.notebookDocuments]
    .filter(({ isDirty, uri }) => isDirty && uri.scheme === "file")
    .filter(({ uri }) => isInside(uri.fsPath, root, process.platform))
    .map(({ uri }) => JSON.stringify(path.relative(root, uri.fsPath)));
  return names.length > 0 ? [`Unsaved changes were not read, in ${names.join(", ")}.`] : [];
}
