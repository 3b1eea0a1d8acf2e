/** The one server of this window, across its restarts. */
import * as vscode from "vscode";
import {
  DidChangeConfigurationNotification,
  ExecuteCommandRequest,
  State,
} from "vscode-languageclient/node";
import { running, tell, UserError } from "../messages";
import type { Commands, Notifications, Status, Target } from "../protocol";
import { messageOf } from "../text";
import { Client } from "./client";
import { serverConfiguration } from "./configuration";
import type { Interpreters } from "./interpreters";
import { serverCommand } from "./launch";

const STOP_MILLISECONDS = 10_000;
const RECOVERY = {
  Restart: running("torchsleuth.restart"),
  "Show Logs": running("torchsleuth.showLogs"),
};

export class Server implements vscode.Disposable {
  private client: Promise<Client | undefined> = Promise.resolve(undefined);
  private lastComplaint = "";
  private readonly started = new vscode.EventEmitter<void>();
  readonly onDidStart = this.started.event;
  private readonly emitters: { [K in keyof Notifications]: vscode.EventEmitter<Notifications[K]> } =
    {
      runsChanged: new vscode.EventEmitter(),
      status: new vscode.EventEmitter(),
      observed: new vscode.EventEmitter(),
      debugReady: new vscode.EventEmitter(),
      showReport: new vscode.EventEmitter(),
      reportChanged: new vscode.EventEmitter(),
    };
  private readonly subscriptions: vscode.Disposable[];

  constructor(
    private readonly home: string,
    private readonly interpreters: Interpreters,
    private readonly log: vscode.LogOutputChannel,
  ) {
    const reconfigure = () => void this.reconfigure();
    this.subscriptions = [
      this.started,
      ...Object.values(this.emitters),
      interpreters.onDidChange(reconfigure),
      vscode.workspace.onDidGrantWorkspaceTrust(reconfigure),
      vscode.workspace.onDidChangeWorkspaceFolders(reconfigure),
      vscode.workspace.onDidChangeConfiguration((change) => {
        if (change.affectsConfiguration("torchsleuth.server")) {
          void this.restart();
        } else if (["torchsleuth", "python"].some((name) => change.affectsConfiguration(name))) {
          reconfigure();
        }
      }),
    ];
  }

  on<K extends keyof Notifications>(
    name: K,
    listener: (parameters: Notifications[K]) => unknown,
  ): vscode.Disposable {
    return this.emitters[name].event(listener);
  }

  async execute<K extends keyof Commands>(name: K, target: Target = {}): Promise<Commands[K]> {
    const client = await this.client;
    if (!client?.isRunning()) {
      throw new UserError("The torchsleuth server is not running.", RECOVERY);
    }
    const request = { command: `torchsleuth.${name}`, arguments: [target] };
    return client.sendRequest<Commands[K]>(ExecuteCommandRequest.method, request);
  }

  /** Resolves once the message is written, or dropped because no server is there to read it. */
  async notify(method: string, parameters: object): Promise<void> {
    const client = await this.client;
    if (client?.isRunning()) {
      await client.sendNotification(method, parameters).catch((error: unknown) => {
        this.log.warn(`Could not send ${method}: ${messageOf(error)}`);
      });
    }
  }

  async restart(): Promise<void> {
    this.lastComplaint = "";
    this.client = this.stop().then(() => this.start());
    await this.client;
  }

  async stop(): Promise<void> {
    const client = await this.client;
    await client?.dispose(STOP_MILLISECONDS).catch((error: unknown) => {
      this.log.warn(`The server did not stop cleanly: ${messageOf(error)}`);
    });
  }

  dispose(): void {
    vscode.Disposable.from(...this.subscriptions).dispose();
  }

  private async start(): Promise<Client | undefined> {
    this.showStatus("indexing", "Starting");
    try {
      const command = await serverCommand(this.home, this.interpreters);
      this.log.info(`Starting the server with ${command.command}`);
      const client = new Client(command, () => serverConfiguration(this.interpreters), this.log);
      for (const [name, emitter] of Object.entries(this.emitters)) {
        client.onNotification(`torchsleuth/${name}`, emitter.fire.bind(emitter));
      }
      client.onDidChangeState(({ newState }) => this.followState(newState));
      await client.start();
      return client;
    } catch (error) {
      this.complain(error);
      return undefined;
    }
  }

  private followState(state: State): void {
    if (state === State.Running) {
      this.showStatus("ready", "Ready");
      this.started.fire();
    } else if (state === State.Stopped) {
      this.emitters.runsChanged.fire({ runs: [] });
      this.emitters.observed.fire({ values: [] });
      this.showStatus("error", "The server has stopped.");
    }
  }

  private async reconfigure(): Promise<void> {
    // What changed may be the interpreter that the server was missing.
    this.client = this.client.then((client) => client ?? this.start());
    await this.notify(DidChangeConfigurationNotification.method, {
      settings: serverConfiguration(this.interpreters),
    });
  }

  private complain(error: unknown): void {
    const { message, buttons } =
      error instanceof UserError
        ? error
        : new UserError("The torchsleuth server did not start. Its log says why.", RECOVERY);
    this.log.error(messageOf(error));
    this.showStatus("error", message);
    if (message !== this.lastComplaint) {
      tell("error", message, buttons);
    }
    this.lastComplaint = message;
  }

  private showStatus(state: Status["state"], message: string): void {
    this.emitters.status.fire({ state, message, causes: 0 });
  }
}
