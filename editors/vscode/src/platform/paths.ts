/** Where interpreters live. The platform is a parameter so that each can be tested on any. */
import path from "node:path";

export type Platform = NodeJS.Platform;

const VERSIONED_NAMES = [15, 14, 13, 12, 11, 10].map((minor) => `python3.${minor}`);

function pathsOf(platform: Platform): path.PlatformPath {
  return platform === "win32" ? path.win32 : path.posix;
}

export function isInside(file: string, folder: string, platform: Platform): boolean {
  const paths = pathsOf(platform);
  const relative = paths.relative(folder, file);
  return relative.split(paths.sep)[0] !== ".." && !paths.isAbsolute(relative);
}

/** The paths that a shell would try for these programs, except relative ones. */
export function onSearchPath(names: string[], searchPath: string, platform: Platform): string[] {
  const paths = pathsOf(platform);
  const fileName = (name: string) =>
    platform === "win32" && !/\.exe$/i.test(name) ? `${name}.exe` : name;
  return searchPath
    .split(paths.delimiter)
    .map((folder) => folder.replace(/^"(.*)"$/, "$1"))
    .filter((folder) => paths.isAbsolute(folder))
    .flatMap((folder) => names.map((name) => paths.join(folder, fileName(name))));
}

/** Every Python on the search path, since the first may be the project's old one. */
export function pythonsOnSearchPath(searchPath: string, platform: Platform): string[] {
  // On Windows `python3` is often only an advertisement for the Store.
  const names =
    platform === "win32" ? ["python", "py", "python3"] : ["python3", "python", ...VERSIONED_NAMES];
  return onSearchPath(names, searchPath, platform);
}

/** The places for the interpreter of a virtual or conda environment. */
export function pythonsInEnvironment(environment: string, platform: Platform): string[] {
  const places = platform === "win32" ? ["Scripts/python.exe", "python.exe"] : ["bin/python"];
  return places.map((place) => pathsOf(platform).join(environment, place));
}

export interface Surroundings {
  platform: Platform;
  home: string;
  folder: string | undefined;
  variables: NodeJS.ProcessEnv;
}

/** Expands `~` and the variables of VS Code's settings that need no open editor. */
export function expand(text: string, { home, folder, variables }: Surroundings): string {
  return text
    .replace(/^~(?=$|[\\/])/, () => home)
    .replace(/\$\{(userHome|workspaceFolder|env:([^}]+))\}/g, (whole, key, name?: string) => {
      if (name !== undefined) {
        return variables[name] ?? "";
      }
      return key === "userHome" ? home : (folder ?? whole);
    });
}

/** The files that a setting may mean: a program's name, its path, or an environment's folder. */
export function meaningsOf(setting: string, surroundings: Surroundings): string[] {
  const { platform, folder, home, variables } = surroundings;
  const value = expand(setting, surroundings);
  const place = pathsOf(platform).resolve(folder ?? home, value);
  const programs = /[\\/]/.test(value)
    ? [place]
    : onSearchPath([value], variables.PATH ?? "", platform);
  return [...programs, ...pythonsInEnvironment(place, platform)];
}
