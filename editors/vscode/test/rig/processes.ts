import fs from "node:fs";

/** The ids of the processes that have all of these arguments. */
export function processesWith(...words: string[]): string[] {
  return fs
    .readdirSync("/proc")
    .filter((pid) => words.every((word) => argumentsOf(pid).includes(word)));
}

function argumentsOf(pid: string): string[] {
  try {
    return fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0");
  } catch {
    return [];
  }
}
