/** Faults of the graph: the hover names the tensor, and the quick fix makes the program run. */
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { promisify } from "node:util";
import { EXTENSION } from "../rig/places";
import { eventually } from "../rig/waiting";
import { scenario, workspace } from "./session";

const PROGRAMS = path.join(EXTENSION, "test", "projects", "autograd");
const FAULTS = [
  {
    name: "state.py",
    rule: "backward-twice",
    hover: /\bc`? still carries the graph of an earlier step/,
    fix: "as well",
  },
  {
    name: "critic.py",
    rule: "inplace-autograd",
    hover: /after `?score`? is computed with them/,
    fix: "Compute",
  },
];

for (const { name, rule, hover, fix } of FAULTS) {
  scenario(`${rule} names the tensor, and the fixed program runs`, async (editor) => {
    const file = workspace.odd(name);
    const before = fs.readFileSync(path.join(PROGRAMS, name), "utf8");
    fs.writeFileSync(file, before);
    await editor.open(file);
    const mark = await editor.mark(name);
    assert.equal(mark.rule, rule);
    await editor.open(file, mark.text);
    await editor.hover(hover);
    await editor.quickFix(fix);
    await editor.unmarked(name);
    await editor.command("workbench.action.files.save");
    await eventually("the saved fix", () => fs.readFileSync(file, "utf8") !== before);
    await promisify(execFile)(workspace.python, [file]);
  });
}
