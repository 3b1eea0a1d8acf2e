// Gathers what the .vsix carries besides the extension's own code: the server with its
// dependencies, the example project and the licence. PYTHON names an interpreter that has pip.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

const extension = path.resolve(import.meta.dirname, "..");
const repository = path.resolve(extension, "..", "..");
const bundled = path.join(extension, "bundled");
const libs = path.join(bundled, "libs");
const requirements = path.join(extension, "python", "requirements.txt");
const python = process.env.PYTHON ?? (process.platform === "win32" ? "python" : "python3");

// psutil is compiled, so each system gets a copy of its own, in the folder that launch.py adds.
// The values are the wheel's platform, and the modules that only some systems need.
const SYSTEMS = {
  "linux-x86_64": ["manylinux2014_x86_64", "linux|posix"],
  "linux-aarch64": ["manylinux2014_aarch64", "linux|posix"],
  "darwin-x86_64": ["macosx_11_0_x86_64", "osx|posix"],
  "darwin-arm64": ["macosx_11_0_arm64", "osx|posix"],
  "win-amd64": ["win_amd64", "windows"],
  "win-arm64": ["win_arm64", "windows"],
};
// A Python without the GIL cannot load those copies. torch is built for it on these systems.
const FREE_THREADED = ["linux-x86_64", "linux-aarch64", "darwin-arm64", "win-amd64"];
// The stubs that jedi needs for imports, classes and paths. The rest is thousands of files.
const STUBS = [
  ...["builtins", "typing", "typing_extensions", "types", "abc", "_typeshed", "collections"],
  ...["_collections_abc", "os", "posixpath", "ntpath", "genericpath", "sys", "VERSIONS"],
];
const UNUSED = [
  /^(bin|psutil)\//,
  /^jedi\/third_party\/(django-stubs|typeshed\/stubs)\//,
  new RegExp(`^jedi/third_party/typeshed/stdlib/(?!(${STUBS.join("|")})\\b)`),
  // rich highlights Python with its own theme and renderer.
  /^pygments\/(lexers|styles|formatters)\/(?!__init__|_mapping|python)/,
  // Compiled speed-ups fit one platform and one Python; each has a pure fallback.
  /\.(so|pyd|dylib)$/,
  // pip records where the checkout was, and a long list of files that only uninstalling needs.
  /(direct_url\.json|RECORD)$/,
];

function install(target, ...what) {
  const options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--no-deps"];
  execFileSync(python, ["-m", "pip", "install", ...options, "--target", target, ...what], {
    stdio: "inherit",
  });
}

// Empty folders go too, since Python would import them as packages.
function prune(top, patterns) {
  for (const name of fs.readdirSync(top, { recursive: true }).sort().reverse()) {
    const entry = path.join(top, name);
    const isUnused = fs.statSync(entry).isDirectory()
      ? fs.readdirSync(entry).length === 0
      : patterns.some((pattern) => pattern.test(name.replaceAll(path.sep, "/")));
    if (isUnused) {
      fs.rmSync(entry, { recursive: true });
    }
  }
}

function installServer() {
  install(libs, "--requirement", requirements, repository);
  prune(libs, UNUSED);
}

function installPsutil(system) {
  const [platform, modules] = SYSTEMS[system];
  const target = path.join(bundled, "native", system);
  const wheel = ["--only-binary=:all:", `--platform=${platform}`, "--constraint", requirements];
  install(target, ...wheel, "--python-version=3.10", "psutil");
  if (FREE_THREADED.includes(system)) {
    // The two wheels differ only in the compiled file, whose name says which Python it is for.
    const other = `${target}-free-threaded`;
    install(other, ...wheel, "--python-version=3.14", "--abi=cp314t", "psutil");
    fs.cpSync(other, target, { recursive: true, force: false });
    fs.rmSync(other, { recursive: true });
  }
  prune(target, [/\.dist-info\//, new RegExp(`^psutil/_ps(?!util_|${modules})`)]);
}

function copyExample() {
  fs.cpSync(path.join(repository, "examples", "ratings"), path.join(bundled, "example"), {
    recursive: true,
    filter: (file) => !/^(\.|__pycache__$)/.test(path.basename(file)),
  });
}

fs.rmSync(bundled, { recursive: true, force: true });
installServer();
Object.keys(SYSTEMS).forEach(installPsutil);
copyExample();
fs.copyFileSync(path.join(repository, "LICENSE"), path.join(extension, "LICENSE"));
