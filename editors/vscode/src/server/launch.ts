/** Chooses what runs the server, which needs a newer Python than the user's project may have. */
import { execFile } from "node:child_process";
import path from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";
import type { Executable } from "vscode-languageclient/node";
import { openingSetting, UserError } from "../messages";
import { isFile } from "../platform/files";
import { isInside, meaningsOf, pythonsOnSearchPath } from "../platform/paths";
import { settings, surroundingsOf, workspaceFolders } from "../settings";
import type { Interpreters } from "./interpreters";

/** Python's flags that stop environment variables and `.pth` files from running any code. */
const ISOLATED = ["-I", "-S"];
const REQUIRE_NEW_PYTHON = "import sys; print(sys.version_info >= (3, 10))";
const ANSWER_MILLISECONDS = 30_000;

export async function serverCommand(
  home: string,
  interpreters: Interpreters,
  subcommand: "serve" | "tool" = "serve",
): Promise<Executable> {
  // Run from the extension's folder, so that no version manager or path search finds a workspace's
  // file.
  const options = { cwd: home };
  const installed = configured("server.path");
  if (installed !== undefined) {
    return { command: installed, args: [subcommand], options };
  }
  const launcher = path.join(home, "python", "launch.py");
  const command = await serverPython(home, interpreters);
  return { command, args: [...ISOLATED, launcher, subcommand], options };
}

async function serverPython(home: string, interpreters: Interpreters): Promise<string> {
  const chosen = configured("server.python");
  for (const python of chosen === undefined ? candidates(interpreters) : [chosen]) {
    if (await isNewEnough(python, home)) {
      return python;
    }
  }
  throw new UserError(
    chosen === undefined
      ? "torchsleuth needs Python 3.10 or newer for its own server, and found none. Install one, " +
          "or name one in torchsleuth.server.python. Your project can keep its own Python."
      : `torchsleuth.server.python names ${chosen}, which is not Python 3.10 or newer.`,
    openingSetting("torchsleuth.server.python"),
  );
}

function configured(name: string): string | undefined {
  const value = settings().get<string>(name, "");
  if (value === "") {
    return undefined;
  }
  const meanings = meaningsOf(value, surroundingsOf(workspaceFolders()[0]));
  const file = meanings.find((meaning) => isFile(meaning) && mayRun(meaning));
  if (file === undefined && vscode.workspace.isTrusted) {
    throw new UserError(
      `torchsleuth.${name} names ${value}, which was not found.`,
      openingSetting(`torchsleuth.${name}`),
    );
  }
  return file;
}

function candidates(interpreters: Interpreters): string[] {
  const folders = workspaceFolders().length > 0 ? workspaceFolders() : [undefined];
  const all = new Set([
    ...folders.flatMap((folder) => interpreters.selected(folder) ?? []),
    ...pythonsOnSearchPath(process.env.PATH ?? "", process.platform).filter(mayRun),
    ...interpreters.known().filter((python) => !isInWorkspace(python)),
  ]);
  return [...all].filter(isFile);
}

function mayRun(file: string): boolean {
  return vscode.workspace.isTrusted || !isInWorkspace(file);
}

function isInWorkspace(file: string): boolean {
  return workspaceFolders().some((folder) => isInside(file, folder.uri.fsPath, process.platform));
}

async function isNewEnough(python: string, cwd: string): Promise<boolean> {
  try {
    const { stdout } = await promisify(execFile)(python, [...ISOLATED, "-c", REQUIRE_NEW_PYTHON], {
      cwd,
      timeout: ANSWER_MILLISECONDS,
      windowsHide: true,
    });
    return stdout.trim() === "True";
  } catch {
    return false;
  }
}
