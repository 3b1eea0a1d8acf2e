/** The commands that replay a run. */
import * as vscode from "vscode";
import { messageOf } from "../text";
import { running, tell, UserError } from "../messages";
import type { Notifications, Run, Target } from "../protocol";
import { PYTHON_DEBUGGERS } from "../runs/debugSessions";
import type { Server } from "../server/server";
import { folderOf } from "../settings";
import type { Failures } from "../views/failures";
import { announceVerdict, pickFix } from "./fixes";
import { type CommandPrompt, requireTrust } from "./training";

type Replaying = "replay" | "tryFix" | "replayToCursor" | "debugFailingStep";

const TITLES: Record<Replaying, string> = {
  replay: "Replay: which command ran into this failure?",
  tryFix: "Try This Fix: which command runs this code?",
  replayToCursor: "Replay to Cursor: which command runs this file?",
  debugFailingStep: "Debug Failing Step: which command ran into this failure?",
};

const DEBUGGER_EXTENSION = "ms-python.debugpy";

export class Replayer {
  constructor(
    private readonly server: Server,
    private readonly failures: Failures,
    private readonly prompt: CommandPrompt,
  ) {}

  async replay(target: Target): Promise<void> {
    await this.run("replay", target);
  }

  async withAnotherCommand(target: Target): Promise<void> {
    const run = this.failedRun(target);
    if (!run || run.kind === "notebook") {
      throw new UserError("There is no failed command to change.");
    }
    await this.run("replay", { runId: run.runId }, run.commandLine ?? "");
  }

  async tryFix(target: Target): Promise<void> {
    const fix = target.fix === undefined ? await pickFix(this.server, "try") : target;
    if (fix) {
      await this.run("tryFix", fix);
    }
  }

  async toCursor(target: Target): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    const cursor = { uri: editor?.document.uri.toString(), line: editor?.selection.active.line };
    if (target.uri === undefined && editor?.document.languageId !== "python") {
      throw new UserError("Put the cursor on a line of a Python file first.");
    }
    await this.run("replayToCursor", { ...cursor, ...target });
  }

  async debug(target: Target): Promise<void> {
    requireTrust();
    if (installedDebugger() === undefined) {
      throw new UserError("Debug Failing Step needs the Python Debugger extension.", {
        "Show Extension": running("workbench.extensions.search", `@id:${DEBUGGER_EXTENSION}`),
      });
    }
    await this.run("debugFailingStep", target);
  }

  async attach({ runId, host, port, cwd }: Notifications["debugReady"]): Promise<void> {
    const configuration = {
      name: "Failing step",
      type: installedDebugger() ?? "debugpy",
      request: "attach",
      connect: { host, port },
      subProcess: false,
    };
    let isAttached = false;
    try {
      isAttached = await vscode.debug.startDebugging(folderOf(vscode.Uri.file(cwd)), configuration);
    } catch (error) {
      tell("error", `The debugger could not attach: ${messageOf(error)}`);
    }
    if (!isAttached) {
      await this.server.execute("cancel", { runId });
    }
  }

  /** With a `current` command, the user is asked to edit it first. */
  private async run(command: Replaying, target: Target, current?: string): Promise<void> {
    requireTrust();
    const place = target.folder ?? target.uri ?? this.failedRun(target)?.folder;
    const folder = folderOf(place === undefined ? undefined : vscode.Uri.parse(place));
    const request = { folder: folder?.uri.toString(), ...target };
    let reply = current === undefined ? await this.server.execute(command, request) : undefined;
    if (reply === undefined || reply.status === "needsCommand") {
      const { commands } = await this.server.execute("listCommands", { folder: request.folder });
      const offers = { likely: reply?.commands ?? [], others: commands, current };
      const commandLine = await this.prompt.pick(TITLES[command], folder, offers);
      if (commandLine === undefined) {
        return;
      }
      reply = await this.server.execute(command, { ...request, commandLine });
      await this.prompt.note(folder, commandLine, reply);
    }
    if (reply.status === "done") {
      announceVerdict(reply, target);
    }
  }

  /** With no run named, the latest failure is meant, whichever folder the editor is in. */
  private failedRun(target: Target): Run | undefined {
    return this.failures.runs.find(
      ({ kind, runId }) => kind !== "rehearsal" && runId === (target.runId ?? runId),
    );
  }
}

function installedDebugger(): string | undefined {
  const types = vscode.extensions.all.flatMap(({ packageJSON }) => {
    const { contributes } = packageJSON as { contributes?: { debuggers?: { type: string }[] } };
    return contributes?.debuggers?.map(({ type }) => type) ?? [];
  });
  return PYTHON_DEBUGGERS.find((type) => types.includes(type));
}
