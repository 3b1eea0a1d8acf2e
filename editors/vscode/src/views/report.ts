/** Shows a run's report in one panel beside the code, and keeps it up to date. */
import { randomUUID } from "node:crypto";
import path from "node:path";
import * as vscode from "vscode";
import { tell } from "../messages";
import type { Report } from "../protocol";
import type { Server } from "../server/server";
import { messageOf } from "../text";
import { pageFor, type PageMessage, type Place } from "./reportPage";

export class ReportPanel implements vscode.Disposable {
  private panel: vscode.WebviewPanel | undefined;
  private report: Report | undefined;
  private readonly subscriptions: vscode.Disposable[];

  constructor(private readonly server: Server) {
    this.subscriptions = [
      server.on("showReport", (report) => this.show(report)),
      server.on("reportChanged", (report) => this.renew(report)),
      // A new server knows nothing of the run, so the report could no longer follow it.
      server.onDidStart(() => void this.panel?.dispose()),
    ];
  }

  dispose(): void {
    vscode.Disposable.from(...this.subscriptions).dispose();
    this.panel?.dispose();
  }

  private show(report: Report): void {
    if (this.panel && report.runId === this.report?.runId) {
      this.renew(report);
    } else {
      this.report = report;
      this.panel ??= this.create();
      this.panel.webview.html = pageFor(report.html, randomUUID());
    }
    this.panel.reveal(this.panel.viewColumn);
  }

  private renew(report: Report | undefined): void {
    this.report = report;
    void this.panel?.webview.postMessage(report?.html);
  }

  private create(): vscode.WebviewPanel {
    const panel = vscode.window.createWebviewPanel(
      "torchsleuth.report",
      "torchsleuth Report",
      columnBeside(vscode.window.tabGroups.activeTabGroup.viewColumn),
      {
        enableScripts: true,
        enableForms: false,
        enableFindWidget: true,
        retainContextWhenHidden: true,
        localResourceRoots: [],
      },
    );
    panel.webview.onDidReceiveMessage((message: PageMessage) =>
      message === "loaded" ? this.renew(this.report) : this.open(message),
    );
    panel.onDidDispose(() => {
      this.panel = undefined;
      // This fails if the server has stopped, but then it follows no report anyway.
      this.server.execute("closeReport").catch(() => undefined);
    });
    return panel;
  }

  private async open(place: Place): Promise<void> {
    const selection = new vscode.Range(place.line - 1, 0, place.line - 1, 0);
    const viewColumn = columnBeside(this.panel?.viewColumn);
    const root = vscode.Uri.parse(this.report?.root ?? "").fsPath;
    try {
      const uri = await documentAt(vscode.Uri.file(path.resolve(root, place.path)), place.cell);
      // A preview tab would replace the walkthrough, whose tab is a preview too.
      const options = { selection, viewColumn, preview: false };
      await vscode.commands.executeCommand("vscode.open", uri, options);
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

/** Chooses another column, an existing one if possible, as a third is too narrow to read. */
function columnBeside(column: vscode.ViewColumn | undefined): vscode.ViewColumn {
  const { all, activeTabGroup } = vscode.window.tabGroups;
  const others = all.filter((group) => group.viewColumn !== column);
  const withCode = others.find((group) => group.activeTab?.input instanceof vscode.TabInputText);
  const fresh = activeTabGroup.tabs.length ? vscode.ViewColumn.Beside : vscode.ViewColumn.Active;
  return (withCode ?? others[0])?.viewColumn ?? fresh;
}
