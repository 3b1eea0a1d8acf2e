/** Every command, whether it comes from the palette, a view, a code lens or a quick fix. */
import * as vscode from "vscode";
import { running, tell, UserError } from "../messages";
import type { Target } from "../protocol";
import type { Interpreters } from "../server/interpreters";
import type { Server } from "../server/server";
import { messageOf } from "../text";
import type { Failures } from "../views/failures";
import { Item } from "../views/item";
import type { Recordings } from "../views/recordings";
import { openExample } from "./example";
import { Explainer } from "./explain";
import { applyFix } from "./fixes";
import { runWithRecording } from "./record";
import { rehearse } from "./rehearse";
import { Replayer } from "./replay";
import { CommandPrompt } from "./training";

export interface Parts {
  context: vscode.ExtensionContext;
  log: vscode.LogOutputChannel;
  interpreters: Interpreters;
  server: Server;
  failures: Failures;
  recordings: Recordings;
}

type Handler = (target: Target, clicked: unknown) => unknown;

export function registerCommands(parts: Parts): vscode.Disposable {
  const { context, log, interpreters, server, failures, recordings } = parts;
  const prompt = new CommandPrompt(context.workspaceState);
  const explainer = new Explainer(server);
  const replayer = new Replayer(server, failures, prompt);
  const handlers: Record<string, Handler> = {
    explain: (target) => server.execute("explain", target),
    explainTraceback: () => explainer.traceback(),
    explainClipboard: () => explainer.clipboard(),
    explainTerminal: () => explainer.terminal(),
    explainFile: (_, clicked) => explainer.file(clicked),
    replay: (target) => replayer.replay(target),
    replayOnCpu: (target) => replayer.replay({ ...target, device: "cpu" }),
    replayOnCuda: (target) => replayer.replay({ ...target, device: "cuda" }),
    replayOnSimulatedCuda: (target) => replayer.replay({ ...target, device: "simulated-cuda" }),
    changeCommand: (target) => replayer.withAnotherCommand(target),
    replayToCursor: (target) => replayer.toCursor(target),
    rehearse: (target, clicked) =>
      rehearse(
        server,
        prompt,
        clicked instanceof vscode.Uri ? { uri: clicked.toString() } : target,
      ),
    tryFix: (target) => replayer.tryFix(target),
    debugFailingStep: (target) => replayer.debug(target),
    cancel: (target) => server.execute("cancel", target),
    applyFix: (target) => applyFix(server, target),
    finishFix: (target) => server.execute("finishFix", target),
    dismiss: (target) => server.execute("dismiss", target),
    dismissAll: () => server.execute("dismiss"),
    showReport: (target) => server.execute("showReport", target),
    copyReport: (target) => copyReport(server, target),
    runWithRecording: () => runWithRecording(server, interpreters, prompt),
    refreshRecordings: () => recordings.refresh(),
    removeRecording: (target) => removeRecording(parts, target),
    openExample: () => openExample(context),
    restart: () => server.restart(),
    showLogs: () => log.show(),
  };
  return vscode.Disposable.from(
    server.on("debugReady", (ready) => reporting(log, () => replayer.attach(ready))),
    ...Object.entries(handlers).map(([name, handler]) =>
      vscode.commands.registerCommand(`torchsleuth.${name}`, (clicked: unknown) =>
        reporting(log, () => handler(targetOf(clicked), clicked)),
      ),
    ),
  );
}

/** Reads a command's argument: a view's row, the server's plain data, or a menu's unrelated URI. */
function targetOf(clicked: unknown): Target {
  if (clicked instanceof Item) {
    return clicked.target;
  }
  return clicked instanceof Object && !(clicked instanceof vscode.Uri) ? clicked : {};
}

/** Runs a command and shows its errors itself, as VS Code would leave their links clickable. */
async function reporting(log: vscode.LogOutputChannel, work: () => unknown): Promise<unknown> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof UserError) {
      tell("warning", error.message, error.buttons);
    } else {
      log.error(error instanceof Error ? error : String(error));
      tell("error", messageOf(error), { "Show Logs": running("torchsleuth.showLogs") });
    }
    return undefined;
  }
}

async function copyReport(server: Server, target: Target): Promise<void> {
  const report = await server.execute("markdownReport", target);
  if (report) {
    await vscode.env.clipboard.writeText(report.markdown);
    vscode.window.setStatusBarMessage("$(check) Report copied as Markdown", 4000);
  }
}

async function removeRecording({ server, recordings }: Parts, target: Target): Promise<void> {
  const question = "Delete this recording? Its run could then only be replayed from the start.";
  if (await vscode.window.showWarningMessage(question, { modal: true }, "Delete")) {
    await server.execute("removeRecording", target);
    await recordings.refresh();
  }
}
