/** The language client, with what torchsleuth does differently from the library. */
import * as vscode from "vscode";
import {
  type ApplyWorkspaceEditParams,
  CloseAction,
  type DynamicFeature,
  type ErrorHandler,
  type Executable,
  ExecuteCommandRequest,
  LanguageClient,
  MessageType,
  RevealOutputChannelOn,
  ShowMessageNotification,
  ShowMessageRequest,
  type StaticFeature,
  TextDocumentEdit,
  WorkDoneProgressCreateRequest,
  type WorkspaceMiddleware,
} from "vscode-languageclient/node";
import { ask, type Level, tell } from "../messages";
import { saveFiles, showDocument } from "./documents";
import { ProgressDisplay } from "./progress";

// Without schemes, the terminal's input line would be sent as a Python file too.
const DOCUMENTS = [
  ...["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({ scheme, language: "python" })),
  // The line to change may be in a config.
  { scheme: "file", language: "yaml" },
];

const CAPABILITIES = {
  commandPrompt: true,
  debug: true,
  diagnosticHover: true,
  reports: true,
  saveFiles: true,
  verdicts: true,
};

/** Refuses to edit an unsaved data file: the server's line numbers are those on disk. */
const unlessUnsaved: NonNullable<WorkspaceMiddleware["handleApplyEdit"]> = (params, next) => {
  const unsaved = unsentFiles(params).find((document) => document.isDirty);
  if (unsaved) {
    const name = vscode.workspace.asRelativePath(unsaved.uri);
    tell("warning", `${name} has unsaved changes. Save it, and replay again.`);
    return { applied: false };
  }
  return next(params, new vscode.CancellationTokenSource().token);
};

function unsentFiles({ edit }: ApplyWorkspaceEditParams): vscode.TextDocument[] {
  const uris = (edit.documentChanges ?? [])
    .filter((change) => TextDocumentEdit.is(change))
    .map((change) => vscode.Uri.parse(change.textDocument.uri).toString());
  return vscode.workspace.textDocuments.filter(
    (document) =>
      uris.includes(document.uri.toString()) && !vscode.languages.match(DOCUMENTS, document),
  );
}

export class Client extends LanguageClient {
  constructor(command: Executable, configuration: () => object, log: vscode.LogOutputChannel) {
    super("torchsleuth", "torchsleuth", command, {
      documentSelector: DOCUMENTS,
      initializationOptions: configuration,
      // The caller of `start` reports the failure, once.
      initializationFailedHandler: () => false,
      middleware: { workspace: { handleApplyEdit: unlessUnsaved }, window: { showDocument } },
      outputChannel: log,
      revealOutputChannelOn: RevealOutputChannelOn.Never,
    });
    this.registerFeature(this.additions());
    this.showMessagesAsPlainText();
    this.onRequest("torchsleuth/saveFiles", saveFiles);
  }

  /** The extension registers the commands itself, so that they answer while the server is down. */
  override registerFeature(feature: StaticFeature | DynamicFeature<unknown>): void {
    const method = "registrationType" in feature && feature.registrationType.method;
    if (method !== ExecuteCommandRequest.method) {
      super.registerFeature(feature);
    }
  }

  /** Only logs errors. The library's notifications repeat ours, and leave links clickable. */
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }

  /** A server that crashed is started again, but not one that never came up. */
  override createDefaultErrorHandler(maxRestartCount?: number): ErrorHandler {
    const usual = super.createDefaultErrorHandler(maxRestartCount);
    return {
      error: usual.error.bind(usual),
      closed: () => (this.initializeResult ? usual.closed() : { action: CloseAction.DoNotRestart }),
    };
  }

  private additions(): StaticFeature {
    const progress = new ProgressDisplay(this);
    return {
      fillClientCapabilities: (capabilities) => {
        capabilities.experimental = { torchsleuth: CAPABILITIES };
      },
      initialize: () => {
        this.onRequest(WorkDoneProgressCreateRequest.type, ({ token }) => progress.follow(token));
      },
      getState: () => ({ kind: "static" }),
      clear: () => progress.finishAll(),
    };
  }

  private showMessagesAsPlainText(): void {
    this.onNotification(ShowMessageNotification.type, ({ type, message }) => {
      tell(levelOf(type), message);
    });
    this.onRequest(ShowMessageRequest.type, async ({ type, message, actions = [] }) => {
      const titles = actions.map((action) => action.title);
      const choice = await ask(levelOf(type), message, titles);
      return actions.find((action) => action.title === choice) ?? null;
    });
  }
}

function levelOf(type: MessageType): Level {
  if (type === MessageType.Error) {
    return "error";
  }
  return type === MessageType.Warning ? "warning" : "information";
}
