/** What the commands that run the user's code have in common. */
import path from "node:path";
import * as vscode from "vscode";
import { running, UserError } from "../messages";
import { commandLineOf, type Shell } from "../platform/quoting";
import { withoutIcons } from "../text";

const LAST_COMMAND = "lastCommand";

export function requireTrust(): void {
  if (!vscode.workspace.isTrusted) {
    throw new UserError("This runs the project's code, which Restricted Mode does not allow.", {
      "Manage Workspace Trust": running("workbench.trust.manage"),
    });
  }
}

/** Asks for the training command. What it suggests was typed by the user, or is the open file. */
export class CommandPrompt {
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

  /** Offers the `earlier` commands, and the one that starts `script`. Any other can be typed. */
  async pick(
    title: string,
    folder: vscode.WorkspaceFolder | undefined,
    earlier: string[],
    script?: string,
  ): Promise<string | undefined> {
    const shell = process.platform === "win32" ? "cmd" : "posix";
    const file = script && folder ? pathIn(folder, vscode.Uri.parse(script)) : scriptIn(folder);
    const plain = commandLineOf(["python", file], shell);
    const known = [...earlier, this.state.get<string>(keyOf(folder)) ?? plain];
    const isMeant = (line: string) => script === undefined || line.includes(path.basename(file));
    const answer = await pickOrType(title, [
      ...new Set([...known.filter(isMeant), plain, ...known]),
    ]);
    if (answer !== undefined) {
      await this.state.update(keyOf(folder), answer);
    }
    return answer;
  }
}

function keyOf(folder: vscode.WorkspaceFolder | undefined): string {
  return `${LAST_COMMAND} ${folder?.uri.toString() ?? ""}`;
}

function pickOrType(title: string, lines: string[]): Promise<string | undefined> {
  const picker = vscode.window.createQuickPick<vscode.QuickPickItem & { line: string }>();
  const edit = { iconPath: new vscode.ThemeIcon("edit"), tooltip: "Edit" };
  const offer = (typed: string) => {
    const offered = typed === "" ? lines : [typed, ...lines.filter((line) => line !== typed)];
    picker.items = offered.map((line) => ({
      line,
      label: withoutIcons(line),
      alwaysShow: line === typed,
      buttons: [edit],
    }));
  };
  picker.title = title;
  picker.placeholder = "Choose the command that starts training, or type it";
  picker.ignoreFocusOut = true;
  offer("");
  return new Promise((resolve) => {
    picker.onDidChangeValue((value) => offer(value.trim()));
    picker.onDidTriggerItemButton(({ item }) => (picker.value = `${item.line} `));
    picker.onDidAccept(() => {
      resolve(picker.selectedItems[0]?.line);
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
  const isScript = document?.uri.scheme === "file" && document.getText().includes("__main__");
  if (!folder || !isScript || document.languageId !== "python") {
    return "train.py";
  }
  return pathIn(folder, document.uri);
}

function pathIn(folder: vscode.WorkspaceFolder, file: vscode.Uri): string {
  // A file's name must not pass for one of Python's options.
  return path.relative(folder.uri.fsPath, file.fsPath).replace(/^-/, "./-");
}
