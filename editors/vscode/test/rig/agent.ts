/** Calls the extension's tools through the API, as VS Code's agent does. */
import type { CancellationTokenSource } from "vscode";
import type { Editor } from "./editor";

/** Outlives one evaluation in the extension host. */
type Host = typeof globalThis & { lastCall?: CancellationTokenSource };

export function callTool(editor: Editor, tool: string, input: object): Promise<string> {
  return editor.evaluate(
    async (vscode, { name, input }) => {
      const { token } = ((globalThis as Host).lastCall = new vscode.CancellationTokenSource());
      const { content } = await vscode.lm.invokeTool(name, { input }, token);
      return content.map(({ value }) => value).join("");
    },
    { name: `torchsleuth_${tool}`, input },
  );
}

export async function stopTool(editor: Editor): Promise<void> {
  await editor.evaluate(() => (globalThis as Host).lastCall?.cancel());
}

/** Outside a chat, a tool's confirmation is a dialog. */
export async function confirm(editor: Editor, text: string, button: string): Promise<void> {
  const dialog = editor.page.locator(".monaco-dialog-box", { hasText: text });
  await dialog.getByRole("button", { name: button }).click();
}
