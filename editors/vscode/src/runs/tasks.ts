/** Knows which task a terminal is running, which the terminal itself does not say. */
import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import { expand } from "../platform/paths";
import { surroundingsOf, workspaceFolders } from "../settings";

const ATTEMPTS = 40;
const PAUSE_MILLISECONDS = 50;

export class Tasks implements vscode.Disposable {
  private readonly processes = new WeakMap<vscode.TaskExecution, number>();
  private readonly subscription = vscode.tasks.onDidStartTaskProcess(({ execution, processId }) => {
    this.processes.set(execution, processId);
  });

  /** Finds a terminal's task by polling, as output starts before the process is announced. */
  async runningIn(terminal: vscode.Terminal): Promise<vscode.Task | undefined> {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      await sleep(PAUSE_MILLISECONDS);
      const pid = await terminal.processId;
      const executions = vscode.tasks.taskExecutions;
      const found = executions.find((execution) => pid && this.processes.get(execution) === pid);
      if (found || executions.every((execution) => this.processes.has(execution))) {
        return found?.task;
      }
    }
    return undefined;
  }

  dispose(): void {
    this.subscription.dispose();
  }
}

/** A process task's words, unless one is a variable such as `${file}` that only VS Code knew. */
export function argvOf({ scope, execution }: vscode.Task): string[] | undefined {
  if (!(execution instanceof vscode.ProcessExecution)) {
    return undefined;
  }
  const surroundings = surroundingsOf(typeof scope === "object" ? scope : workspaceFolders()[0]);
  const argv = [execution.process, ...execution.args].map((word) => expand(word, surroundings));
  return argv.some((word) => word.includes("${")) ? undefined : argv;
}
