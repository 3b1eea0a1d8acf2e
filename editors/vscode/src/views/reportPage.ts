/** Prepares the server's report for a webview: nothing loads, and only our one script runs. */

export interface Place {
  path: string;
  line: number;
  /** From 1, or 0 outside notebooks. */
  cell: number;
}

/** The page asks for the latest report when it has loaded, and for a place when it is clicked. */
export type PageMessage = "loaded" | Place;

/**
 * A newer report replaces only the elements that differ. That keeps the scroll position, the
 * keyboard's focus, and the sections that the user has opened or closed.
 */
const SCRIPT = `
const editor = acquireVsCodeApi();
const opened = new Map();

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-path]");
  const section = event.target.closest("summary")?.parentElement;
  if (link) {
    event.preventDefault();
    event.stopPropagation();
    const { path, line, cell } = link.dataset;
    editor.postMessage({ path, line: Number(line) || 1, cell: Number(cell) || 0 });
  } else if (section) {
    opened.set(section.dataset.name, !section.open);
  }
}, true);

function renew(shown, newer) {
  if (shown.isEqualNode(newer)) {
    return;
  }
  const hasText = (element) => element.childNodes.length > element.children.length;
  if (shown.tagName !== newer.tagName || hasText(shown) || hasText(newer)) {
    shown.replaceWith(newer);
    return;
  }
  shown.getAttributeNames().filter((name) => !newer.hasAttribute(name))
    .forEach((name) => shown.removeAttribute(name));
  [...newer.attributes].forEach(({ name, value }) => shown.setAttribute(name, value));
  const [before, after] = [[...shown.children], [...newer.children]];
  before.forEach((child, index) => after[index] ? renew(child, after[index]) : child.remove());
  shown.append(...after.slice(before.length));
}

window.addEventListener("message", ({ data }) => {
  const page = new DOMParser().parseFromString(data, "text/html");
  for (const section of page.querySelectorAll("details")) {
    section.open = opened.get(section.dataset.name) ?? section.open;
  }
  for (const part of [".notice", "main"]) {
    renew(document.querySelector(part), page.querySelector(part));
  }
});
window.addEventListener("DOMContentLoaded", () => editor.postMessage("loaded"));`;

export function pageFor(html: string, nonce: string): string {
  const policy = `default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'; base-uri 'none'; script-src 'nonce-${nonce}'`;
  const ours = `<meta http-equiv="Content-Security-Policy" content="${policy}"><script nonce="${nonce}">${SCRIPT}</script>`;
  // The page's own policy would block our script too.
  return html
    .replace(/<meta http-equiv="Content-Security-Policy"[^>]*>/i, "")
    .replace(/^(?:[^]*?<head>)?/i, (opening) => opening + ours);
}
