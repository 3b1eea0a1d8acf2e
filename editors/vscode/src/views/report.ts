/** Shows replay reports in one panel beside the code. */
import { randomUUID } from "node:crypto";
import path from "node:path";
import * as vscode from "vscode";
import { tell } from "../messages";
import type { Report } from "../protocol";
import type { Server } from "../server/server";
import { messageOf } from "../text";
import { pageFor, type Place } from "./reportPage";

export class ReportPanel implements vscode.Disposable {
  private panel: vscode.WebviewPanel | undefined;
  private root = "";
  private readonly subscription: vscode.Disposable;

  constructor(server: Server) {
    this.subscription = server.on("showReport", (report) => this.show(report));
  }

  dispose(): void {
    this.subscription.dispose();
    this.panel?.dispose();
  }

  private show({ html, root }: Report): void {
    this.root = vscode.Uri.parse(root).fsPath;
    this.panel ??= this.create();
    this.panel.webview.html = pageFor(html, randomUUID());
    this.panel.reveal();
  }

  private create(): vscode.WebviewPanel {
    const panel = vscode.window.createWebviewPanel(
      "torchsleuth.report",
      "torchsleuth Report",
      vscode.ViewColumn.Beside,
      { enableScripts: true, enableForms: false, enableFindWidget: true, localResourceRoots: [] },
    );
    panel.webview.onDidReceiveMessage((place: Place) => this.open(place));
    panel.onDidDispose(() => (this.panel = undefined));
    return panel;
  }

  private async open(place: Place): Promise<void> {
    const selection = new vscode.Range(place.line - 1, 0, place.line - 1, 0);
    const { One, Beside } = vscode.ViewColumn;
    const viewColumn = this.panel?.viewColumn === One ? Beside : One;
    try {
      const uri = await documentAt(
        vscode.Uri.file(path.resolve(this.root, place.path)),
        place.cell,
      );
      await vscode.commands.executeCommand("vscode.open", uri, { selection, viewColumn });
    } catch (error) {
      tell("warning", `Could not open ${place.path}: ${messageOf(error)}`);
    }
  }
}

async function documentAt(file: vscode.Uri, cell: number): Promise<vscode.Uri> {
  return cell === 0
    ? file
    : (await vscode.workspace.openNotebookDocument(file)).cellAt(cell - 1).document.uri;
}
