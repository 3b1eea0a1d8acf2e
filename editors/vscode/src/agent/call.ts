/** One call of a tool, in a process of its own. The other end is `torchsleuth/tools/process.py`. */
import { spawn } from "node:child_process";
import readline from "node:readline";
import * as vscode from "vscode";
import type { Executable } from "vscode-languageclient/node";

export interface Call {
  tool: string;
  arguments: object;
  root: string;
  python: string | undefined;
  allow_network: boolean | undefined;
}

type Message = { progress: string } | { text: string; is_error: boolean };

export function answerTo(
  call: Call,
  { command, args = [], options }: Executable,
  log: vscode.LogOutputChannel,
  progress: (message: string) => void,
  token: vscode.CancellationToken,
): Promise<string> {
  return new Promise((resolve, reject) => {
    const child = spawn(command, args, { cwd: options?.cwd, windowsHide: true });
    child.on("error", reject);
    child.stdin.on("error", reject).write(`${JSON.stringify(call)}\n`);
    // Closing the child's input ends it, and everything that it started.
    const cancellation = token.onCancellationRequested(() => child.stdin.end());
    readline.createInterface(child.stderr).on("line", (line) => log.warn(line));
    readline.createInterface(child.stdout).on("line", (line) => {
      const message = JSON.parse(line) as Message;
      if ("progress" in message) {
        progress(message.progress);
      } else if (message.is_error) {
        reject(new Error(message.text));
      } else {
        resolve(message.text);
      }
    });
    child.on("close", () => {
      cancellation.dispose();
      const crash = new Error("torchsleuth ended unexpectedly. Its log says why.");
      reject(token.isCancellationRequested ? new vscode.CancellationError() : crash);
    });
  });
}
