/** Choosing a fix, and saying what a replay showed with the next step as a button. */
import * as vscode from "vscode";
import { type Buttons, running, tell, UserError } from "../messages";
import type { ListedFix, Reply, Target } from "../protocol";
import type { Server } from "../server/server";
import { withoutIcons } from "../text";
import { open } from "../views/item";

export async function applyFix(server: Server, target: Target): Promise<void> {
  const fix = target.fix === undefined ? await pickFix(server, "apply") : target;
  if (fix && (await server.execute("applyFix", fix)).applied) {
    // The walkthrough does not hear of a command that a notification's button runs.
    await vscode.commands.executeCommand("setContext", "torchsleuth.hasAppliedFix", true);
  }
}

/** Offers the fixes of failures, and then those of the source check, the active file's first. */
export async function pickFix(
  server: Server,
  purpose: "try" | "apply",
): Promise<Target | undefined> {
  const isUsable = (fix: ListedFix) => (purpose === "try" ? fix.canTry : fix.location !== null);
  const { fixes } = await server.execute("listFixes");
  const active = vscode.window.activeTextEditor?.document.uri.toString();
  const isHere = ({ location }: ListedFix) =>
    location !== null && vscode.Uri.parse(location.uri).toString() === active;
  const rank = (fix: ListedFix) => (fix.runId !== null ? 0 : isHere(fix) ? 1 : 2);
  const usable = fixes.filter(isUsable).sort((one, other) => rank(one) - rank(other));
  const choices = usable.map((listed) => {
    const { label, place, assumption, runId, folder, findingId, fix, title } = listed;
    return {
      label: withoutIcons(label),
      description: withoutIcons(place),
      detail: assumption ? withoutIcons(`Assumes: ${assumption}`) : "",
      target: { runId: runId ?? undefined, folder, findingId, fix, title },
    };
  });
  if (choices.length === 0) {
    throw new UserError(`There is no fix to ${purpose}.`);
  }
  const title =
    purpose === "try"
      ? "Replay with a fix, without changing your files"
      : "Apply a fix and save it";
  return (await vscode.window.showQuickPick(choices, { title, matchOnDescription: true }))?.target;
}

export function announceVerdict({ message, run, replay, nextFailure }: Reply, asked: Target): void {
  const worked = replay?.outcome === "passed" || replay?.editWorked === true;
  const buttons: Buttons = {};
  if (asked.fix === undefined) {
    buttons["Show Report"] = running("torchsleuth.showReport", { runId: run?.runId });
  } else if (worked) {
    buttons["Apply Fix"] = running("torchsleuth.applyFix", asked);
  } else {
    buttons["Try Another Fix"] = running("torchsleuth.tryFix");
  }
  const next = nextFailure?.location;
  if (next) {
    buttons[worked ? "Show Next Failure" : "Show Failure"] = async () => {
      await open(next);
      // Pressing a button closes the notification, so show it again for its other button.
      announceVerdict({ status: "done", message, run, replay }, asked);
    };
  }
  tell(worked || replay?.outcome === "completed" ? "information" : "warning", message, buttons);
}
