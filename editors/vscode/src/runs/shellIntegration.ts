/** Says, once ever, that a terminal's crashes cannot be seen, and offers what still works. */
import * as vscode from "vscode";
import { openingSetting, running, tell } from "../messages";

const SETTING = "terminal.integrated.shellIntegration.enabled";
const TOLD = "toldOfShellIntegration";
/** How long to wait for shell integration, which heavy start-up files can delay. */
const GRACE_MILLISECONDS = 30_000;

export function watchShellIntegration(state: vscode.Memento): vscode.Disposable {
  function check(terminal: vscode.Terminal): void {
    if (terminal.shellIntegration || terminal.exitStatus || state.get(TOLD)) {
      return;
    }
    void state.update(TOLD, true);
    tell(
      "warning",
      "This terminal has no shell integration, so torchsleuth cannot see its crashes. After one, " +
        "use Explain Traceback in Terminal. Tasks, the debugger and log files work as usual.",
      { "Explain Terminal": running("torchsleuth.explainTerminal"), ...openingSetting(SETTING) },
    );
  }

  return vscode.window.onDidChangeTerminalState((terminal) => {
    if (terminal.state.isInteractedWith && isUsersShell(terminal)) {
      const isEnabled = vscode.workspace.getConfiguration().get<boolean>(SETTING);
      setTimeout(check, isEnabled ? GRACE_MILLISECONDS : 0, terminal).unref();
    }
  });
}

/** Whether the user opened the terminal. Tasks, debuggers and extensions name theirs. */
function isUsersShell({ creationOptions }: vscode.Terminal): boolean {
  return !("pty" in creationOptions) && !creationOptions.name;
}
