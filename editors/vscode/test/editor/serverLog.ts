/** A crash in a rule or in blame only makes a finding vaguer, so the other tests may not notice it. */
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { workspace } from "./session";

const CRASH = /Traceback \(most recent call last\)| crashed at |edits could not be tried/;

test("nothing crashed in the server", () => {
  const folder = path.join(workspace.root, "data", "logs");
  const lines = fs
    .readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith("torchsleuth.log"))
    .flatMap((file) => fs.readFileSync(path.join(folder, file), "utf8").split("\n"));
  assert.ok(lines.some((line) => line.includes("Starting the server")));
  assert.deepEqual(
    lines.filter((line) => CRASH.test(line)),
    [],
  );
});
