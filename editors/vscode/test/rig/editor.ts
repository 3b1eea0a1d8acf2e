/** What a user does and sees. Clicks and keys go through the page; set-up goes through the API. */
import type { FrameLocator, Locator, Page } from "playwright-core";
import type { Driver } from "./driver";
import { eventually } from "./waiting";

export interface Mark {
  file: string;
  line: number;
  rule: string;
  severity: string;
  message: string;
  /** The underlined text. */
  text: string;
}

/** How long one attempt at a gesture may take before it is made again. */
const BRIEFLY = { timeout: 5000 };

export class Editor {
  readonly evaluate: Driver["evaluate"];

  constructor(
    readonly page: Page,
    driver: Driver,
  ) {
    this.evaluate = driver.evaluate.bind(driver);
  }

  async command(id: string, ...parameters: unknown[]): Promise<void> {
    await this.evaluate(
      async (vscode, call) => {
        await vscode.commands.executeCommand(call.id, ...call.parameters);
      },
      { id, parameters },
    );
  }

  async palette(title: string): Promise<void> {
    await eventually(`"${title}" in the palette`, async () => {
      await this.command("workbench.action.quickOpen", `>${title}`);
      await this.choice(title).click(BRIEFLY);
      return true;
    });
  }

  choice(text: string): Locator {
    return this.page
      .locator(".quick-input-list .monaco-list-row:visible", { hasText: text })
      .first();
  }

  async input(title: string): Promise<Locator> {
    await this.page.locator(".quick-input-title:visible", { hasText: title }).waitFor();
    return this.page.locator(".quick-input-box input");
  }

  async configure(name: string, value: unknown): Promise<void> {
    await this.evaluate(
      (vscode, change) =>
        vscode.workspace.getConfiguration().update(change.name, change.value, true),
      { name, value },
    );
  }

  /** Opens a file with the cursor at the start of `text`. */
  async open(file: string, text = ""): Promise<void> {
    await this.evaluate(
      async (vscode, place) => {
        const document = await vscode.workspace.openTextDocument(place.file);
        const position = document.positionAt(document.getText().indexOf(place.text));
        const selection = new vscode.Range(position, position);
        await vscode.window.showTextDocument(document, {
          selection,
          viewColumn: vscode.ViewColumn.One,
        });
      },
      { file, text },
    );
  }

  /** Edits without saving. */
  async replace(file: string, before: string, after: string): Promise<void> {
    await this.evaluate(
      async (vscode, change) => {
        const document = await vscode.workspace.openTextDocument(change.file);
        const start = document.getText().indexOf(change.before);
        const end = document.positionAt(start + change.before.length);
        const edit = new vscode.WorkspaceEdit();
        edit.replace(document.uri, new vscode.Range(document.positionAt(start), end), change.after);
        if (start < 0 || !(await vscode.workspace.applyEdit(edit))) {
          throw new Error(`could not replace ${change.before}`);
        }
      },
      { file, before, after },
    );
  }

  textOf(file: string): Promise<string> {
    return this.evaluate(
      async (vscode, name) => (await vscode.workspace.openTextDocument(name)).getText(),
      file,
    );
  }

  marks(): Promise<Mark[]> {
    return this.evaluate((vscode) => {
      const all = vscode.languages.getDiagnostics().flatMap(([uri, diagnostics]) =>
        diagnostics
          .filter(({ source }) => source === "torchsleuth")
          .map(async ({ range, code, severity, message }) => ({
            file: uri.path.split("/").at(-1) ?? "",
            line: range.start.line + 1,
            rule: String(typeof code === "object" ? code.value : code),
            severity: vscode.DiagnosticSeverity[severity],
            message,
            text: (await vscode.workspace.openTextDocument(uri)).getText(range),
          })),
      );
      return Promise.all(all);
    });
  }

  mark(file: string, matches: (mark: Mark) => boolean = () => true): Promise<Mark> {
    return eventually(`a mark in ${file}`, async () =>
      (await this.marks()).find((mark) => mark.file === file && matches(mark)),
    );
  }

  async unmarked(file: string): Promise<void> {
    await eventually(`no mark in ${file}`, async () =>
      (await this.marks()).every((mark) => mark.file !== file),
    );
  }

  /** The hover at the cursor, once it has this text. */
  hover(text: string | RegExp): Promise<Locator> {
    const hover = this.page.locator(".monaco-editor .monaco-hover:visible", { hasText: text });
    return eventually(`a hover with ${String(text)}`, async () => {
      await this.command("editor.action.hideHover");
      await this.command("editor.action.showHover", { focus: "noAutoFocus" });
      await hover.waitFor(BRIEFLY);
      return hover;
    });
  }

  /** Opens the light bulb at the cursor, and finds its first action with this text. */
  lightBulb(text: string): Promise<Locator> {
    const rows = this.page.locator(".action-widget .monaco-list-row.action", { hasText: text });
    return eventually(`the quick fix ${text}`, async () => {
      await this.command("hideCodeActionWidget");
      await this.command("editor.action.quickFix");
      await rows.first().waitFor(BRIEFLY);
      return rows.first();
    });
  }

  async quickFix(text = ""): Promise<void> {
    await eventually(`a click on the quick fix ${text}`, async () => {
      const row = await this.lightBulb(text);
      // A transparent layer takes the pointer's first move, so that the list opens unselected.
      await row.hover({ ...BRIEFLY, force: true });
      await row.click(BRIEFLY);
      return true;
    });
  }

  /** Waits for text that is drawn after a line, which is style and not content to the page. */
  async annotation(text: RegExp): Promise<void> {
    await eventually(`the annotation ${String(text)}`, async () => {
      const texts = await this.page
        .locator(".view-line span span")
        .evaluateAll((spans) => spans.map((span) => getComputedStyle(span, "::after").content));
      return texts.some((each) => text.test(each));
    });
  }

  lens(text: string): Locator {
    return this.page.locator(".codelens-decoration a:visible", { hasText: text }).first();
  }

  /** Opens a terminal and waits for its prompt. */
  async terminal(cwd: string): Promise<void> {
    await this.evaluate((vscode, folder) => {
      vscode.window.createTerminal({ cwd: folder }).show();
    }, cwd);
    await eventually("shell integration", () =>
      this.evaluate((vscode) => vscode.window.terminals.at(-1)?.shellIntegration !== undefined),
    );
    await this.terminalText(/\$\s*$/).waitFor();
  }

  async type(line: string): Promise<void> {
    await this.page.locator(".terminal-wrapper.active .xterm-screen").click();
    await this.page.keyboard.insertText(line);
    await this.page.keyboard.press("Enter");
  }

  terminalText(text: string | RegExp): Locator {
    return this.page.locator(".terminal-wrapper.active .xterm-rows", { hasText: text });
  }

  row(text: string | RegExp, view: "Failures" | "Recordings" = "Failures"): Locator {
    return this.page
      .locator(".sidebar .pane", { has: this.page.locator(".pane-header", { hasText: view }) })
      .locator(".monaco-list-row:visible", { hasText: text })
      .first();
  }

  async press(row: Locator, button: string): Promise<void> {
    await eventually(`the button ${button}`, async () => {
      await row.hover(BRIEFLY);
      await row.getByRole("button", { name: button, exact: true }).click(BRIEFLY);
      return true;
    });
  }

  /** Finds it in the notification centre, from which it neither fades nor is crowded out. */
  async notification(text: string | RegExp): Promise<Locator> {
    const item = this.page.locator(".notifications-center .monaco-list-row", { hasText: text });
    return eventually(`the notification ${String(text)}`, async () => {
      await this.command("notifications.showList");
      await item.first().waitFor(BRIEFLY);
      return item.first();
    });
  }

  async pressInNotification(text: string | RegExp, button: string | RegExp): Promise<void> {
    const item = await this.notification(text);
    await item.getByRole("button", { name: button, exact: true }).click();
    await this.command("notifications.hideList");
  }

  /** Opens our walkthrough beside the code, once VS Code has read it. */
  async walkthrough(step: string): Promise<void> {
    const category = "torchsleuth.torchsleuth#start";
    await eventually("the walkthrough", async () => {
      await this.command("welcome.markStepIncomplete", `${category}#${step}`);
      return true;
    });
    await this.command("workbench.action.openWalkthrough", { category, step }, true);
  }

  async debuggerGone(): Promise<void> {
    await eventually("the debug session to end", () =>
      this.evaluate((vscode) => vscode.debug.activeDebugSession === undefined),
    );
  }

  status(text: string | RegExp): Locator {
    return this.page.locator('[id="torchsleuth.torchsleuth.status"]', { hasText: text });
  }

  report(): FrameLocator {
    return this.page.frameLocator("iframe.webview.ready:visible").frameLocator("#active-frame");
  }

  cursor(): Promise<{ file: string | undefined; text: string | undefined }> {
    return this.evaluate(({ window: { activeTextEditor: editor } }) => ({
      file: editor?.document.uri.path.split("/").at(-1),
      text: editor?.document.lineAt(editor.selection.start.line).text.trim(),
    }));
  }
}
