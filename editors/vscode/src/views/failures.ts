/** The Failures view, and the notice that a run has just failed. */
import * as vscode from "vscode";
import { type Buttons, running, tell } from "../messages";
import type { Finding, Run } from "../protocol";
import type { Server } from "../server/server";
import { settings } from "../settings";
import { counted } from "../text";
import { runItem } from "./failureItems";
import { ItemTree, open } from "./item";

/**
 * The kinds of run whose failures are announced, as the user may be looking elsewhere. A cell shows
 * its own error, and the other kinds were asked for.
 */
const ANNOUNCED: Run["kind"][] = ["terminal", "task", "debug", "log"];

export class Failures implements vscode.Disposable {
  runs: Run[] = [];
  private readonly tree = new ItemTree("torchsleuth.failures");
  private readonly subscription: vscode.Disposable;

  constructor(server: Server) {
    this.subscription = vscode.Disposable.from(
      server.on("runsChanged", ({ runs }) => this.update(runs)),
      // The status bar shows the same count.
      server.on("status", ({ causes }) => {
        this.tree.view.badge = { value: causes, tooltip: counted(causes, "failure") };
      }),
    );
  }

  dispose(): void {
    this.subscription.dispose();
    this.tree.dispose();
  }

  private update(runs: Run[]): void {
    const seen = new Set(this.runs.map((run) => run.runId));
    this.runs = runs;
    // Expand a newly failed run too, which is not first if it started before the others.
    const news = runs.find((run) => !seen.has(run.runId));
    this.tree.show(runs.map((run, index) => runItem(run, index === 0 || run === news)));
    void vscode.commands.executeCommand("setContext", "torchsleuth.hasRuns", runs.length > 0);

    const fresh = runs.find((run) => !seen.has(run.runId) && ANNOUNCED.includes(run.kind));
    const cause = fresh?.causes[0];
    if (fresh && cause && isAboutTraining(cause) && settings().get("notifyOnFailure")) {
      announce(fresh, cause);
    }
  }
}

/** An unrecognised error, such as a typo in some script, is marked but not announced. */
function isAboutTraining({ rule }: Finding): boolean {
  return rule !== "unrecognized-error";
}

function announce(run: Run, { place, message }: Finding): void {
  const buttons: Buttons = { Show: () => revealCause(run) };
  if (run.canReplay && vscode.workspace.isTrusted) {
    buttons.Replay = running("torchsleuth.replay", { runId: run.runId });
  }
  // Use a warning, as VS Code keeps an error with buttons on screen until it is closed.
  tell("warning", place === "" ? message : `${place}: ${message}`, buttons);
}

export async function revealCause(run: Run): Promise<void> {
  await vscode.commands.executeCommand("torchsleuth.failures.focus");
  const location = run.causes[0]?.location;
  if (location) {
    await open(location);
  }
}
