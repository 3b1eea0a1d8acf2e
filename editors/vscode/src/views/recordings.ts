/** The Recordings view. It is read from disk only while it is on screen. */
import * as vscode from "vscode";
import type { Recording } from "../protocol";
import type { Server } from "../server/server";
import { messageOf, moment, shortCommand } from "../text";
import { Item, ItemTree } from "./item";

export class Recordings implements vscode.Disposable {
  private readonly tree = new ItemTree("torchsleuth.recordings");
  private readonly subscriptions: vscode.Disposable[];

  constructor(private readonly server: Server) {
    const refresh = () => this.refresh();
    this.subscriptions = [
      this.tree,
      this.tree.view.onDidChangeVisibility(refresh),
      server.on("runsChanged", refresh),
      vscode.window.onDidEndTerminalShellExecution(refresh),
    ];
  }

  async refresh(): Promise<void> {
    if (!this.tree.view.visible) {
      return;
    }
    try {
      const { recordings } = await this.server.execute("listRecordings");
      this.tree.view.message = undefined;
      this.tree.show(recordings.map(recordingItem));
    } catch (error) {
      this.tree.view.message = messageOf(error);
    }
  }

  dispose(): void {
    vscode.Disposable.from(...this.subscriptions).dispose();
  }
}

function recordingItem({ id, folder, command, startedAt, failed, summary, size }: Recording): Item {
  const colour = failed ? "testing.iconFailed" : "descriptionForeground";
  const item = new Item(shortCommand(command), "record", colour, { recording: id, folder });
  item.description = `${moment(startedAt)} · ${size} · ${summary}`;
  item.tooltip = `${command}\n${summary}\n${id}`;
  return item.offering({ recording: true });
}
