import * as vscode from "vscode";
import type { Location } from "vscode-languageclient";
import type { Target } from "../protocol";

/** A row of a view. Labels and tooltips are strings, which VS Code never interprets. */
export class Item extends vscode.TreeItem {
  children: Item[] = [];

  constructor(
    label: string,
    icon: string,
    colour?: string,
    /** What the row's buttons act on. */
    readonly target: Target = {},
  ) {
    super(label);
    this.tooltip = label;
    this.iconPath = new vscode.ThemeIcon(icon, colour && new vscode.ThemeColor(colour));
  }

  holding(children: Item[], state: "Expanded" | "Collapsed"): this {
    this.children = children;
    this.collapsibleState = vscode.TreeItemCollapsibleState[children.length > 0 ? state : "None"];
    return this;
  }

  opening(location: Location | null): this {
    this.command = location ? openCommand(location) : undefined;
    return this;
  }

  /** Sets the `contextValue` words that the menus in package.json look for. */
  offering(traits: Record<string, boolean>): this {
    this.contextValue = Object.keys(traits)
      .filter((trait) => traits[trait])
      .join(" ");
    return this;
  }
}

export function openCommand({ uri, range: { start } }: Location): vscode.Command {
  const position = new vscode.Position(start.line, start.character);
  const options = { selection: new vscode.Range(position, position) };
  return { title: "Open", command: "vscode.open", arguments: [vscode.Uri.parse(uri), options] };
}

export async function open(location: Location): Promise<void> {
  const { command, arguments: parameters = [] } = openCommand(location);
  await vscode.commands.executeCommand(command, ...(parameters as unknown[]));
}

/** A view of rows that are replaced whole. */
export class ItemTree implements vscode.TreeDataProvider<Item>, vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<undefined>();
  readonly onDidChangeTreeData = this.changed.event;
  readonly view: vscode.TreeView<Item>;
  private roots: Item[] = [];

  constructor(id: string) {
    this.view = vscode.window.createTreeView(id, { treeDataProvider: this });
  }

  show(roots: Item[]): void {
    if (roots.length > 0 || this.roots.length > 0) {
      this.roots = roots;
      this.changed.fire(undefined);
    }
  }

  getChildren(item?: Item): Item[] {
    return item?.children ?? this.roots;
  }

  getTreeItem(item: Item): Item {
    return item;
  }

  dispose(): void {
    this.view.dispose();
    this.changed.dispose();
  }
}
