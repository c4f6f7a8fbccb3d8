// The common structure of the panels that run a report over files.
import { callApi, coalesceCalls } from "../api.js";
import { createButton, createErrorMessage, createField, createHint, setOptions } from "../controls.js";
import { createElement, setChildren } from "../dom.js";
import { collectDrafts } from "../editor/buffers.js";
import { subscribeToEvent } from "../events.js";
import { createMessage } from "../i18n.js";
import { listDataFiles, project } from "../project.js";

/** Creates a labeled checkbox. The `input` property of the result is the <input>. */
export const createCheckbox = (label) => {
  const input = createElement("input", { type: "checkbox" });
  return Object.assign(createElement("label", { class: "field" }, input, label), { input });
};

/**
 * Creates a panel for the endpoint `name`, which reads files of `kinds`. `createControls(runReport)` returns
 * its fields, `getParameters()` their values, and `renderReport(response)` the content of the panel.
 */
export function createReportPanel({
  name,
  title,
  description,
  kinds,
  createControls,
  getParameters = () => ({}),
  renderReport,
}) {
  const fileSelect = createElement("select");
  const outdatedWarning = createElement(
    "p",
    { class: "warning", hidden: true },
    createMessage("The rules or files have changed since this was made."),
  );
  const result = createElement("div", { class: "stack" }, createHint(description));
  let editCount = 0;
  let hasReport = false;

  const runReport = coalesceCalls(async () => {
    const editCountAtRequest = editCount;
    if (fileSelect.options.length === 0) {
      setChildren(
        result,
        createElement(
          "p",
          { class: "warning" },
          createMessage(
            "There is no file to read. Put one in the project directory, or start kakari serve with --data FILE.",
          ),
        ),
      );
      return;
    }
    result.ariaBusy = "true";
    runButton.disabled = true;
    setChildren(runButton, createMessage("Working…"));
    try {
      const files = fileSelect.value ? [fileSelect.value] : project.suites;
      setChildren(result, renderReport(await callApi(name, { drafts: collectDrafts(), files, ...getParameters() })));
      hasReport = true;
    } catch (error) {
      setChildren(result, createErrorMessage(error));
      hasReport = false;
    }
    outdatedWarning.hidden = !hasReport || editCountAtRequest === editCount;
    result.ariaBusy = "false";
    runButton.disabled = false;
    setChildren(runButton, createMessage("Run"));
  });
  const runButton = createButton(createMessage("Run"), runReport, { class: "primary end" });

  subscribeToEvent("edited", () => {
    editCount += 1;
    outdatedWarning.hidden = !hasReport;
  });
  subscribeToEvent("files", () => {
    const files = listDataFiles(kinds).map((file) => [file.name, file.name]);
    setOptions(fileSelect, project.suites.length > 0 ? [["", createMessage("All suites")], ...files] : files);
  });

  const bar = createElement(
    "div",
    { class: "bar" },
    createControls?.(runReport),
    createField(createMessage("Data"), fileSelect),
    runButton,
  );
  return { name, title, element: createElement("div", null, bar, outdatedWarning, result) };
}
