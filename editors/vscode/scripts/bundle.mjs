// Gathers what the .vsix carries besides the extension's own code: the server with its
// dependencies, the example project and the licence. PYTHON names an interpreter that has pip.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

const extension = path.resolve(import.meta.dirname, "..");
const repository = path.resolve(extension, "..", "..");
const bundled = path.join(extension, "bundled");
const libs = path.join(bundled, "libs");
const python = process.env.PYTHON ?? (process.platform === "win32" ? "python" : "python3");

// jedi's stubs for other people's packages are thousands of files that the server never reads.
const UNUSED = ["bin", "jedi/third_party/django-stubs", "jedi/third_party/typeshed/stubs"];
// Compiled speed-ups fit one platform and one Python; each has a pure fallback.
const COMPILED = /\.(so|pyd|dylib)$/;
// pip records where the checkout was, and a long list of files that only uninstalling needs.
const BUILD_RECORD = /(direct_url\.json|RECORD)$/;
const OTHER_LANGUAGES = /^pygments[\\/]lexers[\\/](?!__init__|_mapping|python)/;

function installServer() {
  const requirements = path.join(extension, "python", "requirements.txt");
  const options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--no-deps"];
  const what = ["--requirement", requirements, repository];
  execFileSync(python, ["-m", "pip", "install", ...options, "--target", libs, ...what], {
    stdio: "inherit",
  });
}

function prune() {
  for (const folder of UNUSED) {
    fs.rmSync(path.join(libs, folder), { recursive: true, force: true });
  }
  for (const file of fs.readdirSync(libs, { recursive: true })) {
    if ([COMPILED, BUILD_RECORD, OTHER_LANGUAGES].some((pattern) => pattern.test(file))) {
      fs.rmSync(path.join(libs, file));
    }
  }
}

function copyExample() {
  fs.cpSync(path.join(repository, "examples", "ratings"), path.join(bundled, "example"), {
    recursive: true,
    filter: (file) => !/^(\.|__pycache__$)/.test(path.basename(file)),
  });
}

fs.rmSync(bundled, { recursive: true, force: true });
installServer();
prune();
copyExample();
fs.copyFileSync(path.join(repository, "LICENSE"), path.join(extension, "LICENSE"));
