/** The server's additions to LSP, as far as this client uses them. See docs/lsp.md. */
import type { Location, Range } from "vscode-languageclient";

export type Device = "cpu" | "cuda" | "simulated-cuda";
export type Variables = Record<string, string>;

export interface RunStart {
  kind: "terminal" | "task" | "debug" | "notebook";
  title?: string;
  commandLine?: string;
  argv?: string[];
  env?: Variables;
  cwd?: string;
  python?: string;
  cell?: string;
}

export interface Run {
  runId: string;
  kind: RunStart["kind"] | "log" | "text" | "recording" | "rehearsal";
  title: string;
  folder: string;
  state: "running" | "ended" | "replaying";
  startedAt: number;
  commandLine?: string | null;
  exitCode: number | null;
  canReplay: boolean;
  causes: Finding[];
  replay: Replay | null;
  rehearsal?: Rehearsal | null;
}

export interface Rehearsal {
  outcome: string;
  summary: string;
  stale: boolean;
  answers: Answer[];
}

export interface Answer {
  title: string;
  status: "passed" | "failed" | "not-checked";
  text: string;
  details: string[];
  failedBy: string;
}

export interface Finding {
  findingId: string;
  rule: string;
  message: string;
  severity: "error" | "warning" | "hint";
  certainty: "proven" | "likely" | "unknown";
  count: number;
  edited: boolean;
  location: Location | null;
  place: string;
  raisedAt: Location | null;
  related: { location: Location | null; message: string; isSuspect: boolean }[];
  trail: { location: Location | null; expression: string; value: string }[];
  evidence: { witness: "source" | "log" | "replay" | "rehearsal"; message: string }[];
  advice: string[];
  fixes: Fix[];
  fallout: Finding[];
}

export interface Fix {
  title: string;
  label: string;
  location: Location | null;
  place: string;
  safety: "safe" | "unsafe";
  assumption: string | null;
  outcome: string | null;
  tried: Replay | null;
  nextFailure: NextFailure | null;
}

export interface ListedFix extends Fix {
  findingId: string;
  fix: number;
  runId: string | null;
  folder: string;
  canTry: boolean;
}

export type NextFailure = Pick<Finding, "message" | "location" | "place">;

export interface Replay {
  outcome: string;
  summary: string;
  notes: string[];
  device: string;
  editWorked: boolean;
}

export interface Recording {
  id: string;
  folder: string;
  command: string;
  startedAt: number;
  failed: boolean;
  summary: string;
  size: string;
}

export interface Reply {
  status: "done" | "cancelled" | "refused" | "needsCommand";
  message: string;
  run: Run | null;
  replay?: Replay | null;
  /** With `needsCommand`, the known commands that reach the file. */
  commands?: string[];
  nextFailure?: NextFailure | null;
}

export interface Report {
  runId: string;
  title: string;
  html: string;
  root: string;
}

export interface Observed {
  uri: string;
  range: Range;
  text: string;
  stale: boolean;
}

export interface Status {
  state: "ready" | "indexing" | "replaying" | "error";
  message: string;
  causes: number;
  activity?: string | null;
}

export interface RecordingEnvironment {
  set: Variables;
  prepend: Variables;
}

/** What a command acts on. */
export interface Target {
  runId?: string;
  findingId?: string;
  fix?: number;
  recording?: string;
  folder?: string;
  device?: Device;
  commandLine?: string;
  uri?: string;
  line?: number;
  text?: string;
  title?: string;
}

/** Each of the server's commands, without its prefix, and its result. */
export interface Commands {
  explain: Reply;
  replay: Reply;
  rehearse: Reply;
  listCommands: { commands: string[] };
  tryFix: Reply;
  replayToCursor: Reply;
  debugFailingStep: Reply;
  cancel: null;
  listFixes: { fixes: ListedFix[] };
  applyFix: { applied: boolean };
  finishFix: null;
  dismiss: null;
  markdownReport: { markdown: string } | null;
  showReport: null;
  closeReport: null;
  listRecordings: { recordings: Recording[] };
  removeRecording: { removed: boolean };
  recordingEnvironment: RecordingEnvironment;
}

/** Each of the server's notifications, without its prefix, and its parameters. */
export interface Notifications {
  runsChanged: { runs: Run[] };
  status: Status;
  observed: { values: Observed[] };
  debugReady: { runId: string; host: string; port: number; cwd: string };
  showReport: Report;
  reportChanged: Report;
}
