/** Forwards what Python programs print, and what they raise, under the debugger. */
import * as vscode from "vscode";
import { commandOf, type ExceptionInfo, type Launch, tracebackOf } from "./launches";
import { type Receiver, RunStream } from "./stream";

export const PYTHON_DEBUGGERS = ["debugpy", "python"];

type AdapterMessage =
  | { event: "output"; body: { category?: string; output: string } }
  | { event: "exited"; body: { exitCode: number } }
  | { event?: undefined; command: string; body?: ExceptionInfo };

export function watchDebugSessions(receiver: Receiver): vscode.Disposable {
  const registrations = PYTHON_DEBUGGERS.flatMap((type) => [
    vscode.debug.registerDebugConfigurationProvider(type, { resolveDebugConfiguration }),
    vscode.debug.registerDebugAdapterTrackerFactory(type, {
      createDebugAdapterTracker: (session) =>
        session.configuration.request === "launch" ? track(session, receiver) : undefined,
    }),
  ]);
  return vscode.Disposable.from(...registrations);
}

/** Has debugpy send a copy of the output, as no extension can read the debugger's terminal. */
function resolveDebugConfiguration(
  _folder: unknown,
  configuration: vscode.DebugConfiguration,
): vscode.DebugConfiguration {
  return configuration.request === "launch"
    ? { redirectOutput: true, ...configuration }
    : configuration;
}

function track(session: vscode.DebugSession, receiver: Receiver): vscode.DebugAdapterTracker {
  const launch = session.configuration as Launch;
  const stream = new RunStream(receiver, {
    kind: "debug",
    title: session.name,
    cwd: launch.cwd ?? session.workspaceFolder?.uri.fsPath,
    ...commandOf(launch),
  });
  return {
    onDidSendMessage(message: AdapterMessage) {
      if (message.event === "output") {
        if (message.body.category === "stdout" || message.body.category === "stderr") {
          stream.write(message.body.output);
        }
      } else if (message.event === "exited") {
        void stream.end(message.body.exitCode);
      } else if (isFatal(message)) {
        // The traceback is printed only after Continue, and never after Stop.
        stream.write(tracebackOf(message.body));
        void stream.end(1);
      }
    },
    onWillStopSession: () => void stream.end(undefined),
    onExit: () => void stream.end(undefined),
  };
}

function isFatal(message: {
  command: string;
  body?: ExceptionInfo;
}): message is { command: string; body: ExceptionInfo } {
  return message.command === "exceptionInfo" && message.body?.breakMode === "unhandled";
}
