/** The rows of the Failures view: each run's causes, and under a cause its fixes and fallout. */
import path from "node:path";
import * as vscode from "vscode";
import type { Location } from "vscode-languageclient";
import type { Answer, Finding, Fix, Replay, Run, Target } from "../protocol";
import { moment, shortCommand } from "../text";
import { Item } from "./item";

type Look = [icon: string, colour?: string];

const SOURCES: Record<Run["kind"], string> = {
  terminal: "terminal",
  task: "checklist",
  debug: "debug-alt",
  notebook: "notebook",
  log: "output",
  text: "clippy",
  recording: "record",
  rehearsal: "beaker",
};

const SEVERITIES: Record<Finding["severity"], Look> = {
  error: ["error", "problemsErrorIcon.foreground"],
  warning: ["warning", "problemsWarningIcon.foreground"],
  hint: ["info", "problemsInfoIcon.foreground"],
};

const UNTRIED: Look = ["lightbulb", "editorLightBulb.foreground"];
const WORKED: Look = ["arrow-circle-right", "testing.iconPassed"];
const EDITED: Look = ["edit", "descriptionForeground"];

const CERTAINTIES: Record<Finding["certainty"], string> = {
  proven: "",
  likely: "likely",
  unknown: "line not known yet",
};

/** The outcomes' icons. Only a pass gets a tick, and an inconclusive one a question mark. */
const OUTCOMES: Partial<Record<string, Look>> = {
  passed: ["pass-filled", "testing.iconPassed"],
  completed: ["circle-large-outline"],
  reproduced: ["debug-restart", "testing.iconFailed"],
  failed: ["debug-restart", "testing.iconFailed"],
  "next-failure": ["warning", "problemsWarningIcon.foreground"],
};

const ANSWERS: Record<Answer["status"], Look> = {
  passed: ["pass-filled", "testing.iconPassed"],
  failed: ["error", "testing.iconFailed"],
  "not-checked": ["circle-slash", "descriptionForeground"],
};

export function runItem(run: Run, isLatest: boolean): Item {
  const isReplaying = run.state === "replaying";
  const icon = isReplaying ? "loading~spin" : SOURCES[run.kind];
  const label = run.kind === "text" ? `From ${run.title}` : shortCommand(run.title);
  const item = new Item(label, icon, undefined, { runId: run.runId });
  // Change the id once the row has children, or VS Code would keep it folded.
  item.id = run.causes.length || run.replay || run.rehearsal ? run.runId : `${run.runId}/empty`;
  const command = run.commandLine === run.title ? "" : (run.commandLine ?? "");
  item.tooltip = [run.title, command].filter(Boolean).join("\n");
  const isRehearsal = run.kind === "rehearsal";
  const state = isRehearsal && isReplaying ? "rehearsing" : run.state;
  item.description = joined(
    moment(run.startedAt),
    state === "ended" ? "" : state,
    shortCommand(command),
  );
  const causes = run.causes.map((cause) => causeItem(cause, run));
  const verdict = run.replay ? [verdictItem(run.replay, run)] : [];
  const answers = run.rehearsal?.answers.map((answer) => answerItem(answer, run)) ?? [];
  const whenIdle = isRehearsal ? "rehearsed" : "idle";
  const changeable = !isReplaying && run.canReplay && run.kind !== "notebook";
  return item
    .offering({ run: true, changeable, [whenIdle]: !isReplaying, replaying: isReplaying })
    .holding([...verdict, ...answers, ...causes], isLatest ? "Expanded" : "Collapsed");
}

/** An answer's row. It is marked as stale once the rehearsed code has been edited. */
function answerItem({ title, status, text, details, failedBy }: Answer, run: Run): Item {
  const { runId, rehearsal } = run;
  const [icon, colour] = rehearsal?.stale ? EDITED : ANSWERS[status];
  const item = new Item(title, icon, colour, { runId });
  const said = outcomeOf({ outcome: status });
  item.description = joined(rehearsal?.stale ? `${said} before an edit` : said, failedBy || text);
  item.tooltip = [text, ...details].join("\n");
  item.command = { title: "Show", command: "torchsleuth.showReport", arguments: [{ runId }] };
  return item.offering({ verdict: true });
}

function verdictItem(replay: Replay, { runId }: Run): Item {
  const [icon, colour] = lookOf(replay);
  const failed = replay.editWorked ? "your edit worked, next failure below" : "a new failure";
  const said = replay.outcome === "next-failure" ? failed : outcomeOf(replay);
  const item = new Item(`Replay: ${said}`, icon, colour, { runId });
  item.description = item.tooltip = replay.summary;
  item.command = { title: "Show", command: "torchsleuth.showReport", arguments: [{ runId }] };
  return item.offering({ verdict: true });
}

function causeItem(cause: Finding, run: Run): Item {
  const target = { runId: run.runId, findingId: cause.findingId };
  const label = cause.place === "" ? cause.message : `${cause.place}  ${cause.message}`;
  const [icon, colour] = cause.edited ? EDITED : SEVERITIES[cause.severity];
  const item = new Item(label, icon, colour, target);
  item.id = `${run.runId}/${cause.findingId}`;
  const isRehearsed = run.kind === "rehearsal";
  const next = `edited, ${isRehearsed ? "rehearse" : "replay"} to verify`;
  const state = cause.edited ? next : CERTAINTIES[cause.certainty];
  item.description = joined(state, cause.rule, repeats(cause));
  item.tooltip = `${cause.message}\n${joined(cause.place, item.description)}`;
  const evidence = cause.evidence.map(({ witness, message }) =>
    detailItem(message, "dash", `from the ${witness}`),
  );
  const trail = cause.trail.map(({ location, expression, value }) =>
    detailItem(`${expression}: ${value}`, "arrow-down", placeOf(location)).opening(location),
  );
  const suspects = cause.related.filter(({ isSuspect }) => isSuspect).map(suspectItem);
  const suspectsItem = detailItem("Other suspects", "search", `${suspects.length}`);
  const details = [
    ...cause.fixes.map((fix, index) =>
      fixItem(fix, { ...target, fix: index, title: fix.title }, isRehearsed),
    ),
    ...(suspects.length > 0 ? [suspectsItem.holding(suspects, "Expanded")] : []),
    ...cause.related
      .filter(({ isSuspect }) => !isSuspect)
      .map(({ location, message }) =>
        detailItem(message, "references", placeOf(location)).opening(location),
      ),
    ...cause.advice.map((advice) => detailItem(advice, "comment", "")),
    ...folded("Trail", "git-commit", trail),
    ...folded("Evidence", "eye", evidence),
    ...folded("Fallout", "list-tree", cause.fallout.map(falloutItem)),
  ];
  return item
    .offering({ cause: true, replayable: !isRehearsed })
    .opening(cause.location)
    .holding(details, "Expanded");
}

function fixItem(fix: Fix, target: Target, isRehearsed: boolean): Item {
  const { title, label, place, location, safety, assumption, outcome, tried, nextFailure } = fix;
  const [icon, colour] = outcome ? lookOf(tried ?? { outcome }) : UNTRIED;
  const item = new Item(label, icon, colour, target);
  // Without a new id, a row that gains its next failure would stay folded.
  item.id = JSON.stringify([target, title, nextFailure !== null]);
  item.description = joined(place, `${safety} fix`);
  const verdict = tried ? [tried.summary, ...tried.notes] : [];
  item.tooltip = [label, place, assumption, ...verdict].filter(Boolean).join("\n");
  const heading = tried?.editWorked ? "Next failure" : "New failure";
  const next = nextFailure && [
    detailItem(`${heading}: ${nextFailure.place}`, "arrow-right", nextFailure.message).opening(
      nextFailure.location,
    ),
  ];
  return item
    .offering({ fix: true, triable: !isRehearsed })
    .opening(location)
    .holding(next ?? [], "Expanded");
}

function suspectItem({ location, message }: Finding["related"][number]): Item {
  const why = message.replace(/^another suspect:? ?/, "");
  const item = detailItem(placeOf(location), "go-to-file", why);
  item.tooltip = message;
  return item.opening(location);
}

function falloutItem(finding: Finding): Item {
  const description = joined(finding.place, repeats(finding));
  return detailItem(finding.message, "indent", description).opening(finding.location);
}

function folded(label: string, icon: string, items: Item[]): Item[] {
  const group = detailItem(label, icon, `${items.length}`).holding(items, "Collapsed");
  return items.length > 0 ? [group] : [];
}

function detailItem(message: string, icon: string, description: string): Item {
  const item = new Item(message, icon, "descriptionForeground");
  item.description = description;
  item.tooltip = `${message}\n${description}`.trim();
  return item;
}

function lookOf({ outcome, editWorked }: { outcome: string; editWorked?: boolean }): Look {
  return editWorked
    ? WORKED
    : (OUTCOMES[outcome] ?? ["question", "problemsWarningIcon.foreground"]);
}

function outcomeOf({ outcome }: Pick<Replay, "outcome">): string {
  return outcome.replaceAll("-", " ");
}

function placeOf(location: Location | null): string {
  return location
    ? `${path.basename(vscode.Uri.parse(location.uri).path)}:${location.range.start.line + 1}`
    : "";
}

function repeats({ count }: Finding): string {
  return count > 1 ? `${count} times` : "";
}

function joined(...parts: string[]): string {
  return parts.filter(Boolean).join(" · ");
}
