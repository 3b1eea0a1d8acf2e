/** Shows and saves files for the server. */
import * as vscode from "vscode";
import type { ShowDocumentParams, ShowDocumentResult } from "vscode-languageclient";

/** Opens a file in a column of code, so that it covers neither the walkthrough nor a report. */
export async function showDocument({
  uri,
  selection,
}: ShowDocumentParams): Promise<ShowDocumentResult> {
  const file = vscode.Uri.parse(uri);
  const editors = vscode.window.visibleTextEditors.filter(({ viewColumn }) => viewColumn);
  const showing = editors.find(({ document }) => document.uri.toString() === file.toString());
  const { start, end } = selection ?? {};
  await vscode.commands.executeCommand("vscode.open", file, {
    viewColumn: (showing ?? editors[0])?.viewColumn,
    preview: false,
    selection:
      start && end && new vscode.Range(start.line, start.character, end.line, end.character),
  });
  return { success: true };
}

export async function saveFiles({ uris }: { uris: string[] }): Promise<boolean> {
  const wanted = uris.map((uri) => vscode.Uri.parse(uri).toString());
  const { textDocuments, notebookDocuments } = vscode.workspace;
  const unsaved = [...textDocuments, ...notebookDocuments].filter(
    ({ uri, isDirty }) => isDirty && wanted.includes(uri.toString()),
  );
  return (await Promise.all(unsaved.map(async (document) => document.save()))).every(Boolean);
}
