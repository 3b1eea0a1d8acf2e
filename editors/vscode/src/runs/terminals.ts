/** Forwards what runs in the integrated terminal, tasks included. */
import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import {
  extraVariables,
  type Program,
  programOf,
  pythonOf,
  startedBy,
} from "../platform/processes";
import type { RunStart } from "../protocol";
import { type Receiver, RunStream } from "./stream";
import { argvOf, Tasks } from "./tasks";

/** How long to wait between a stream's end and its exit code, which come in either order. */
const STRAGGLER_MILLISECONDS = 2000;

interface Watched {
  terminal: vscode.Terminal;
  stream: RunStream;
  drained: Promise<void>;
}

export function watchTerminals(receiver: Receiver): vscode.Disposable {
  const tasks = new Tasks();
  const watched = new Map<vscode.TerminalShellExecution, Watched>();

  async function finish(execution: vscode.TerminalShellExecution, exitCode: number | undefined) {
    const run = watched.get(execution);
    watched.delete(execution);
    if (run) {
      await Promise.race([run.drained, sleep(STRAGGLER_MILLISECONDS)]);
      await run.stream.end(exitCode);
    }
  }

  return vscode.Disposable.from(
    tasks,
    vscode.window.onDidStartTerminalShellExecution(({ terminal, execution }) => {
      // Output that arrives before `read` is called is lost, so nothing may be awaited first.
      const output = execution.read();
      const stream = new RunStream(receiver, describe(terminal, execution, tasks));
      watched.set(execution, { terminal, stream, drained: drain(output, stream) });
    }),
    vscode.window.onDidEndTerminalShellExecution(({ execution, exitCode }) =>
      finish(execution, exitCode),
    ),
    vscode.window.onDidCloseTerminal((closed) => {
      for (const [execution, { terminal }] of watched) {
        if (terminal === closed) {
          void finish(execution, undefined);
        }
      }
    }),
  );
}

async function drain(output: AsyncIterable<string>, stream: RunStream): Promise<void> {
  for await (const text of output) {
    stream.write(text);
  }
}

async function describe(
  terminal: vscode.Terminal,
  { commandLine, cwd }: vscode.TerminalShellExecution,
  tasks: Tasks,
): Promise<RunStart> {
  const [task, job] = await Promise.all([tasks.runningIn(terminal), inspect(terminal, startedBy)]);
  const program = task ? await inspect(terminal, programOf) : job;
  const argv = task && argvOf(task);
  // A program can print the sequence that announces a command, but not the shell's secret.
  const isGenuine =
    commandLine.isTrusted &&
    commandLine.confidence === vscode.TerminalShellExecutionCommandLineConfidence.High;
  return {
    kind: task ? "task" : "terminal",
    title: task?.name ?? (commandLine.value || terminal.name),
    commandLine: isGenuine && !argv ? commandLine.value : undefined,
    argv,
    cwd: cwd?.fsPath ?? startingFolderOf(terminal),
    python: program && pythonOf(program),
    env: program && extraVariables(program, process.env),
  };
}

/**
 * The folder that a terminal was opened in, for a command that starts before the shell reports one.
 */
function startingFolderOf({ creationOptions }: vscode.Terminal): string | undefined {
  const cwd = "cwd" in creationOptions ? creationOptions.cwd : undefined;
  return typeof cwd === "string" ? cwd : cwd?.fsPath;
}

async function inspect(
  terminal: vscode.Terminal,
  read: (pid: number) => Promise<Program | undefined>,
): Promise<Program | undefined> {
  const pid = await terminal.processId;
  return pid === undefined ? undefined : read(pid);
}
