// The project overview from the server, refreshed by polling.
import { callApi, coalesceCalls } from "./api.js";
import { setChildren } from "./dom.js";
import { emitEvent } from "./events.js";

const POLL_MILLISECONDS = 1500;

/** `files` holds {name, stamp, kind, place, editable}; a kind is rules, suite, treebank, text or table. */
export const project = { name: "", grammar: "", writable: false, files: [], suites: [], typed_suites: [] };

/** Returns the files of `kinds` that are not built in. */
export const listDataFiles = (kinds) =>
  project.files.filter(({ kind, place }) => kinds.includes(kind) && place !== "built-in");

let lastOverviewJson = "";

/** Fetches the overview, and emits "files" if it has changed. */
export const refreshProject = coalesceCalls(async () => {
  const notice = document.getElementById("notice");
  try {
    const overview = await callApi("overview");
    setChildren(notice);
    if (JSON.stringify(overview) === lastOverviewJson) return;
    lastOverviewJson = JSON.stringify(overview);
    Object.assign(project, overview);
    emitEvent("files");
  } catch (error) {
    lastOverviewJson = "";
    if (notice.textContent !== error.message) setChildren(notice, error.displayMessage ?? error.message);
  }
});

/** Refreshes the project now, periodically, and whenever the window gains focus. */
export function startPolling() {
  setInterval(() => document.hidden || refreshProject(), POLL_MILLISECONDS);
  for (const eventName of ["focus", "hashchange"]) window.addEventListener(eventName, refreshProject);
  return refreshProject();
}
