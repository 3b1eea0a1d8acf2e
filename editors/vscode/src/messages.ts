/** Every notification goes through here, so that none can carry a link from a log. */
import * as vscode from "vscode";
import { withoutLinks } from "./text";

export type Level = "error" | "warning" | "information";
export type Buttons = Record<string, () => unknown>;

const SHOW = {
  error: vscode.window.showErrorMessage,
  warning: vscode.window.showWarningMessage,
  information: vscode.window.showInformationMessage,
};

export async function ask(
  level: Level,
  message: string,
  choices: string[],
): Promise<string | undefined> {
  return SHOW[level](withoutLinks(message), ...choices);
}

/** Shows a message without waiting for an answer, which may never come. */
export function tell(level: Level, message: string, buttons: Buttons = {}): void {
  void ask(level, message, Object.keys(buttons)).then((choice) => choice && buttons[choice]?.());
}

export function running(command: string, ...parameters: unknown[]): () => unknown {
  return () => vscode.commands.executeCommand(command, ...parameters);
}

export function openingSetting(name: string): Buttons {
  return { "Open Setting": running("workbench.action.openSettings", name) };
}

/** A failure that the user can act on, with the buttons that help. */
export class UserError extends Error {
  constructor(
    message: string,
    readonly buttons: Buttons = {},
  ) {
    super(message);
  }
}
