/** The Explain Traceback commands, one for each place that a traceback can come from. */
import * as vscode from "vscode";
import { UserError } from "../messages";
import type { Target } from "../protocol";
import type { Server } from "../server/server";
import { folderOf } from "../settings";
import { revealCause } from "../views/failures";

export class Explainer {
  constructor(private readonly server: Server) {}

  /** Explains the selection if there is one, and otherwise a source that the user picks. */
  async traceback(): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    if (editor && !editor.selection.isEmpty) {
      await this.text(editor.document.getText(editor.selection), "selection");
      return;
    }
    const sources = [{ label: "$(clippy) Clipboard", explain: () => this.clipboard() }];
    if (vscode.window.activeTerminal) {
      sources.push({ label: "$(terminal) Terminal", explain: () => this.terminal() });
    }
    if (editor && editor.document.languageId !== "python") {
      sources.push({ label: "$(file) This file", explain: () => this.document(editor.document) });
    }
    sources.push({ label: "$(folder-opened) Log file...", explain: () => this.file() });
    const source = await vscode.window.showQuickPick(sources, {
      title: "Explain the traceback in",
    });
    await source?.explain();
  }

  async clipboard(): Promise<void> {
    await this.text(await vscode.env.clipboard.readText(), "clipboard");
  }

  /** A terminal's text can only be read by copying it, so the clipboard is put back afterwards. */
  async terminal(): Promise<void> {
    if (!vscode.window.activeTerminal) {
      throw new UserError("No terminal is open.");
    }
    const { clipboard } = vscode.env;
    const before = await clipboard.readText();
    let text: string;
    try {
      await clipboard.writeText("");
      for (const step of ["selectAll", "copySelection", "clearSelection"]) {
        await vscode.commands.executeCommand(`workbench.action.terminal.${step}`);
      }
      text = await clipboard.readText();
    } finally {
      await clipboard.writeText(before);
    }
    await this.text(text, "terminal");
  }

  async file(clicked?: unknown): Promise<void> {
    const options = { title: "Explain a log", openLabel: "Explain", defaultUri: folderOf()?.uri };
    const uri =
      clicked instanceof vscode.Uri ? clicked : (await vscode.window.showOpenDialog(options))?.[0];
    if (uri) {
      await this.explain({ uri: uri.toString(), folder: folderOf(uri)?.uri.toString() });
    }
  }

  private async document(document: vscode.TextDocument): Promise<void> {
    const isOnDisk = document.uri.scheme === "file" && !document.isDirty;
    await (isOnDisk ? this.file(document.uri) : this.text(document.getText(), "editor"));
  }

  private async text(text: string, place: string): Promise<void> {
    if (text.trim() === "") {
      throw new UserError(`There is no text in the ${place}.`);
    }
    await this.explain({ text, title: `the ${place}`, folder: folderOf()?.uri.toString() });
  }

  private async explain(target: Target): Promise<void> {
    const { run } = await this.server.execute("explain", target);
    if (run && run.causes.length > 0) {
      await revealCause(run);
    }
  }
}
