// Compiles after each edit and shows the diagnostics, inline and in a list below the editor.
import { callApi, coalesceCalls, debounceCalls } from "../api.js";
import { createButton, createErrorMessage, getBaseName } from "../controls.js";
import { createElement, setChildren } from "../dom.js";
import { emitEvent, subscribeToEvent } from "../events.js";
import { createMessage } from "../i18n.js";
import { setDiagnostics } from "../vendor/codemirror.js";
import { buffers, collectDrafts } from "./buffers.js";
import { setGrammarNames } from "./completion.js";
import { toEditorRange, view } from "./view.js";

const COMPILE_DELAY_MILLISECONDS = 150;
const LINT_DELAY_MILLISECONDS = 700; // longer, so that the parse and the test run come first

/** The element that lists the diagnostics. */
export const diagnosticList = createElement("div", { class: "problems", "aria-live": "polite" });

let editCount = 0;
let hadErrors = false;
let currentDiagnostics = [];
const annotatedBuffers = new WeakSet();

function annotateBuffer(buffer) {
  const { doc } = buffer.state;
  const bufferDiagnostics = currentDiagnostics
    .filter(({ file }) => file === buffer.name)
    .map((diagnostic) => ({
      ...toEditorRange(doc, diagnostic),
      severity: diagnostic.severity,
      message: [diagnostic.message, diagnostic.hint].filter(Boolean).join("\n"),
    }));
  annotatedBuffers.add(buffer);
  buffer.dispatch(setDiagnostics(buffer.state, bufferDiagnostics));
}

/** Underlines the current diagnostics in buffers that were opened after the last check. */
export function annotateNewBuffers() {
  const newBuffers = [...buffers.values()].filter((buffer) => !annotatedBuffers.has(buffer));
  newBuffers.forEach(annotateBuffer);
  if (newBuffers.length > 0 && editCount > 0) scheduleLint();
}

function renderDiagnostic(diagnostic) {
  const locationText = getBaseName(diagnostic.file) + (diagnostic.line ? `:${diagnostic.line}` : "");
  return createButton(
    [
      createElement("span", { class: "where" }, locationText),
      createElement(
        "span",
        null,
        diagnostic.message,
        diagnostic.hint && createElement("span", { class: "advice" }, diagnostic.hint),
      ),
    ],
    () => emitEvent("go to", diagnostic),
    { class: ["problem", diagnostic.severity] },
  );
}

function showDiagnostics(diagnostics) {
  currentDiagnostics = diagnostics;
  buffers.forEach(annotateBuffer);
  setChildren(
    diagnosticList,
    currentDiagnostics.length
      ? currentDiagnostics.map(renderDiagnostic)
      : createElement("p", { class: "all-well" }, createMessage("No problems")),
  );
}

/** Returns a function that calls `endpoint`, and passes the result to `onResult` unless an edit came meanwhile. */
const makeRequester = (endpoint, getBody, onResult) =>
  coalesceCalls(async () => {
    if (view.composing) return;
    const editCountAtRequest = editCount;
    try {
      const result = await callApi(endpoint, { drafts: collectDrafts(), ...getBody() });
      if (editCountAtRequest === editCount) onResult(result);
    } catch (error) {
      setChildren(diagnosticList, createErrorMessage(error));
    }
  });

const scheduleLint = debounceCalls(
  LINT_DELAY_MILLISECONDS,
  makeRequester(
    "check",
    () => ({ opened: [...buffers.keys()] }),
    ({ diagnostics }) => showDiagnostics(diagnostics),
  ),
);

const scheduleCompile = debounceCalls(
  COMPILE_DELAY_MILLISECONDS,
  makeRequester(
    "compile",
    () => ({}),
    ({ diagnostics, names }) => {
      const hasErrors = diagnostics.length > 0;
      if (names) setGrammarNames(names);
      // Lint results stay until the next lint run, to avoid flicker.
      if (hasErrors || hadErrors) showDiagnostics(diagnostics);
      hadErrors = hasErrors;
      emitEvent("compiled", { broken: hasErrors });
      if (!hasErrors) scheduleLint();
    },
  ),
);

subscribeToEvent("edited", () => {
  editCount += 1;
  scheduleCompile();
});
