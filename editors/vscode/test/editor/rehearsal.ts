import { scenario, workspace } from "./session";

scenario("Rehearse gives the four answers, the mark and the memory", async (editor) => {
  await editor.open(workspace.odd("head.py"));
  await editor.lens("Rehearse").click();
  await editor.choice("python head.py").click();
  await editor.notification("Will it learn? Failed: parameter-not-updated");
  await editor.row(/Will it crash later\?\s*passed/).waitFor();
  await editor.mark("head.py", ({ rule }) => rule === "parameter-not-updated");
  await editor.page
    .locator(".view-line", { hasText: /KiB\sof\s/ })
    .first()
    .waitFor();
});
