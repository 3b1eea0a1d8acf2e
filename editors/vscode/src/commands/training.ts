/** What the commands that run the user's code have in common. */
import path from "node:path";
import * as vscode from "vscode";
import { running, UserError } from "../messages";
import { isFile } from "../platform/files";
import { commandLineOf, type Shell } from "../platform/quoting";
import type { Reply } from "../protocol";
import { withoutIcons } from "../text";

const LAST_COMMAND = "lastCommand";
/** What the server shows in place of a secret. Only the server can run such a command. */
const HIDDEN_SECRET = "removed-secret";
/** A main guard, or a loop or a backward pass at the top level. */
const RUNS_BY_ITSELF = /__main__|^(?:for|while) |^\w.*\.backward\(/m;

export function requireTrust(): void {
  if (!vscode.workspace.isTrusted) {
    throw new UserError("This runs the project's code, which Restricted Mode does not allow.", {
      "Manage Workspace Trust": running("workbench.trust.manage"),
    });
  }
}

interface Offers {
  /** The commands that come first. */
  likely: string[];
  others: string[];
  /** The URI of the script that is meant. */
  script?: string;
  /** The command to edit. */
  current?: string;
}

/** A command that was refused, and why. */
interface Draft {
  line: string;
  problem?: string;
}

/** Asks for the training command. What it suggests was typed by the user, or is the open file. */
export class CommandPrompt {
  /** Each folder's refused command, which is offered for correction the next time. */
  private readonly drafts = new Map<string, Draft>();

  constructor(private readonly state: vscode.Memento) {}

  async ask(
    title: string,
    folder: vscode.WorkspaceFolder | undefined,
    python: string,
    shell: Shell,
  ): Promise<string | undefined> {
    const key = keyOf(folder);
    const answer = await vscode.window.showInputBox({
      title,
      prompt: "The command that starts training, as you would type it in the project's folder.",
      value: this.state.get(key) ?? commandLineOf([python, scriptIn(folder)], shell),
      ignoreFocusOut: true,
      validateInput: (value) => (value.trim() === "" ? "Type a command." : undefined),
    });
    if (answer !== undefined) {
      await this.state.update(key, answer);
    }
    return answer;
  }

  /** Offers the known commands, and the one that starts the script. Any other can be typed. */
  pick(
    title: string,
    folder: vscode.WorkspaceFolder | undefined,
    { likely, others, script, current }: Offers,
  ): Promise<string | undefined> {
    const shell = process.platform === "win32" ? "cmd" : "posix";
    const file = script && folder ? pathIn(folder, vscode.Uri.parse(script)) : scriptIn(folder);
    const exists = folder && isFile(path.join(folder.uri.fsPath, file));
    const plain = exists ? [commandLineOf(["python", file], shell)] : [];
    const last = this.state.get<string>(keyOf(folder));
    const known = last === undefined ? others : [...others, last];
    const starting = known.filter((line) => line.includes(path.basename(file)));
    const lines = [...new Set([...likely, ...starting, ...plain, ...known])];
    const draft = this.drafts.get(keyOf(folder));
    this.drafts.delete(keyOf(folder));
    return pickOrType(title, lines, draft ?? { line: current ?? "" });
  }

  /** Notes how a command fared. Only one that worked is kept across restarts. */
  async note(
    folder: vscode.WorkspaceFolder | undefined,
    line: string,
    { status, message }: Reply,
  ): Promise<void> {
    if (status === "done" && !line.includes(HIDDEN_SECRET)) {
      await this.state.update(keyOf(folder), line);
    } else if (status === "refused") {
      this.drafts.set(keyOf(folder), { line, problem: message });
    }
  }
}

function keyOf(folder: vscode.WorkspaceFolder | undefined): string {
  return `${LAST_COMMAND} ${folder?.uri.toString() ?? ""}`;
}

function pickOrType(title: string, lines: string[], draft: Draft): Promise<string | undefined> {
  const picker = vscode.window.createQuickPick<vscode.QuickPickItem & { line: string }>();
  const edit = { iconPath: new vscode.ThemeIcon("edit"), tooltip: "Edit" };
  const offer = (typed: string) => {
    const offered = typed === "" ? lines : [typed, ...lines.filter((line) => line !== typed)];
    picker.items = offered.map((line) => ({
      line,
      label: withoutIcons(line),
      detail: line === draft.line ? withoutIcons(draft.problem ?? "") : undefined,
      alwaysShow: line === typed || typed === draft.line,
      buttons: [edit],
    }));
  };
  picker.title = title;
  picker.placeholder = "Choose the command that starts training, or type it";
  picker.ignoreFocusOut = true;
  picker.value = draft.line;
  offer(draft.line);
  return new Promise((resolve) => {
    // The list lags behind typing. Until it catches up, its selection is some other command.
    let isBehind = false;
    picker.onDidChangeValue((value) => {
      isBehind = value.trim() !== "";
      offer(value.trim());
    });
    picker.onDidChangeActive(([item]) => (isBehind &&= item?.line !== picker.value.trim()));
    picker.onDidTriggerItemButton(({ item }) => (picker.value = `${item.line} `));
    picker.onDidAccept(() => {
      const chosen = isBehind ? undefined : picker.selectedItems[0];
      resolve(chosen?.line ?? (picker.value.trim() || undefined));
      picker.hide();
    });
    picker.onDidHide(() => {
      resolve(undefined);
      picker.dispose();
    });
    picker.show();
  });
}

function scriptIn(folder: vscode.WorkspaceFolder | undefined): string {
  const document = vscode.window.activeTextEditor?.document;
  const isScript = document?.uri.scheme === "file" && RUNS_BY_ITSELF.test(document.getText());
  if (!folder || !isScript || document.languageId !== "python") {
    return "train.py";
  }
  return pathIn(folder, document.uri);
}

function pathIn(folder: vscode.WorkspaceFolder, file: vscode.Uri): string {
  // A file's name must not pass for one of Python's options.
  return path.relative(folder.uri.fsPath, file.fsPath).replace(/^-/, "./-");
}
