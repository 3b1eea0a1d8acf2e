/** Shows observed values as decorations, as inlay hints would be cut to 43 characters. */
import * as vscode from "vscode";
import type { Observed } from "../protocol";
import type { Server } from "../server/server";
import { settings } from "../settings";

export function showObserved(server: Server): vscode.Disposable {
  const decoration = vscode.window.createTextEditorDecorationType({
    after: { margin: "0 0 0 2em", fontStyle: "italic" },
  });
  let observed: Observed[] = [];

  function draw(): void {
    const shown = settings().get("inlayHints.observed") ? observed : [];
    for (const editor of vscode.window.visibleTextEditors) {
      const { document } = editor;
      const here = shown.filter(
        ({ uri, range }) =>
          vscode.Uri.parse(uri).toString() === document.uri.toString() &&
          range.start.line < document.lineCount,
      );
      editor.setDecorations(
        decoration,
        here.map((value) => optionsFor(value, document)),
      );
    }
  }

  return vscode.Disposable.from(
    decoration,
    server.on("observed", ({ values }) => {
      observed = values;
      draw();
    }),
    vscode.window.onDidChangeVisibleTextEditors(draw),
    vscode.workspace.onDidChangeConfiguration(draw),
  );
}

function optionsFor(
  { range, text, stale }: Observed,
  document: vscode.TextDocument,
): vscode.DecorationOptions {
  const { end } = document.lineAt(range.start.line).range;
  const after = {
    contentText: `${stale ? "observed before an edit" : "observed"} · ${text}`,
    color: new vscode.ThemeColor(stale ? "disabledForeground" : "editorInfo.foreground"),
  };
  return { range: new vscode.Range(end, end), renderOptions: { after } };
}
