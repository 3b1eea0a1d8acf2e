import * as vscode from "vscode";
import { offerTools } from "./agent/tools";
import { resumeWalkthrough, watchForPassingRun } from "./commands/example";
import { registerCommands } from "./commands/register";
import { watchDebugSessions } from "./runs/debugSessions";
import { watchNotebooks } from "./runs/notebooks";
import { recordEveryRun } from "./runs/recorder";
import { watchShellIntegration } from "./runs/shellIntegration";
import { watchTerminals } from "./runs/terminals";
import { Interpreters } from "./server/interpreters";
import { Server } from "./server/server";
import { Failures } from "./views/failures";
import { showObserved } from "./views/observed";
import { Recordings } from "./views/recordings";
import { ReportPanel } from "./views/report";
import { showStatus } from "./views/status";

let server: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel("torchsleuth", { log: true });
  const interpreters = new Interpreters(log);
  server = new Server(context.extensionPath, interpreters, log);
  const failures = new Failures(server);
  const recordings = new Recordings(server);
  context.subscriptions.push(
    log,
    interpreters,
    server,
    failures,
    recordings,
    new ReportPanel(server),
    showStatus(server),
    showObserved(server),
    watchTerminals(server),
    watchDebugSessions(server),
    watchNotebooks(server),
    watchForPassingRun(),
    watchShellIntegration(context.globalState),
    recordEveryRun(server, context.environmentVariableCollection, log),
    registerCommands({ context, log, interpreters, server, failures, recordings }),
    ...offerTools(context.extensionPath, interpreters, log),
  );
  void server.restart();
  void resumeWalkthrough(context);
}

export async function deactivate(): Promise<void> {
  await server?.stop();
}
