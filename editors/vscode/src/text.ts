/** Keeps text from logs and source plain in the places where VS Code would interpret it. */

const ZERO_WIDTH_SPACE = "\u200b";

/** Breaks up `[label](command:...)`, which a notification would turn into a command link. */
export function withoutLinks(text: string): string {
  return text.replaceAll("](", `]${ZERO_WIDTH_SPACE}(`);
}

/** Breaks up `$(name)`, which the status bar, quick picks and code lenses draw as an icon. */
export function withoutIcons(text: string): string {
  return text.replaceAll("$(", `$${ZERO_WIDTH_SPACE}(`);
}

/** Drops the interpreter's folders, which would hide the script's name in a narrow view. */
export function shortCommand(command: string): string {
  return command.replace(/^(?:\w:)?[\\/]\S*[\\/](?=python\S* )/, "");
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** The time alone for today, and otherwise the day too. */
export function moment(milliseconds: number): string {
  const date = new Date(milliseconds);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? {} : ({ month: "short", day: "numeric" } as const);
  return date.toLocaleString(undefined, { ...day, hour: "numeric", minute: "2-digit" });
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
