// The editor pane: file tabs, the editor, and the controls that open, create and save files.
import { createButton, createErrorMessage, createHint, createTextInput, getBaseName } from "../controls.js";
import { createElement, setChildren } from "../dom.js";
import { emitEvent, subscribeToEvent } from "../events.js";
import { createMessage } from "../i18n.js";
import { project } from "../project.js";
import {
  activeBuffer,
  buffers,
  closeBuffer,
  createFile,
  listUnsavedBuffers,
  openFile,
  reloadChangedBuffers,
  saveAllBuffers,
  watchBuffers,
} from "./buffers.js";
import { annotateNewBuffers, diagnosticList } from "./diagnostics.js";
import { editorContainer, translateView } from "./view.js";

const tabs = createElement("div", { class: "file-tabs" });
const banner = createElement("div", { class: "banner" });
const promptBar = createElement("div", { class: "banner" });
const fileSelect = createElement("select", {
  class: "chooser",
  "aria-label": createMessage("Open a file"),
  onchange: openSelectedFile,
});
const newButton = createButton(createMessage("New"), () => promptForFileName("", ""), { class: "quiet" });
const saveButton = createButton(createMessage("Save"), saveFiles, { class: "primary", title: "Ctrl+S" });

async function runReportingErrors(task) {
  try {
    await task();
    setChildren(promptBar);
  } catch (error) {
    if (error.status === 409 && activeBuffer?.conflict) return; // the banner reports the conflict
    setChildren(
      promptBar,
      createErrorMessage(error),
      createButton("×", () => setChildren(promptBar), { class: "quiet", "aria-label": createMessage("Close") }),
    );
  }
}

function saveFiles() {
  return runReportingErrors(saveAllBuffers);
}

function openSelectedFile() {
  const name = fileSelect.value;
  fileSelect.value = "";
  if (name) runReportingErrors(() => openFile(name));
}

function promptForFileName(suggestedName, text) {
  const errorArea = createElement("div", { class: "whole-row" });
  const submitName = () =>
    createFile(input.value.trim(), text).then(
      () => setChildren(promptBar),
      (error) => setChildren(errorArea, createErrorMessage(error)),
    );
  const input = createTextInput(
    { value: suggestedName, placeholder: "rules/more.kkr", "aria-label": createMessage("File name") },
    submitName,
  );
  setChildren(
    promptBar,
    input,
    createButton(createMessage("Create"), submitName),
    createButton(createMessage("Cancel"), () => setChildren(promptBar), { class: "quiet" }),
    errorArea,
  );
  input.focus();
}

function renderTab(buffer) {
  const isClosable = buffers.size > 1 && !buffer.dirty;
  return createElement(
    "span",
    { class: ["file-tab", buffer === activeBuffer && "shown", buffer.dirty && "dirty", buffer.conflict && "conflict"] },
    createButton(getBaseName(buffer.name), () => buffer.show(), { title: buffer.name }),
    isClosable &&
      createButton("×", () => closeBuffer(buffer), { class: "close", "aria-label": createMessage("Close") }),
  );
}

function renderBanner(buffer) {
  if (buffer.conflict) {
    const copyName = buffer.name.replace(/(\.[^./]+)$/, "-copy$1");
    return [
      createElement(
        "p",
        { class: "warning" },
        createMessage("This file has changed on the disk, so your text cannot be saved over it."),
      ),
      createButton(createMessage("Load the disk's text"), () => runReportingErrors(() => buffer.reload(true))),
      createButton(createMessage("Save mine as a copy"), () =>
        promptForFileName(copyName, buffer.state.doc.toString()),
      ),
    ];
  }
  if (buffer.writable) return [];
  if (!project.writable)
    return createHint(createMessage("Read-only. To write rules, make a project with kakari new, and serve that."));
  return createHint(createMessage("Read-only. To change a rule, use override, weight or disable in your own file."));
}

let renderedState = "";

function renderPane() {
  const currentState = JSON.stringify([
    activeBuffer?.name,
    [...buffers.values()].map(({ name, dirty, conflict }) => [name, dirty, conflict]),
  ]);
  if (!activeBuffer || currentState === renderedState) return;
  renderedState = currentState;
  setChildren(tabs, [...buffers.values()].map(renderTab));
  setChildren(banner, renderBanner(activeBuffer));
  tabs.querySelector(".shown")?.scrollIntoView({ inline: "nearest", block: "nearest" });
  saveButton.disabled = listUnsavedBuffers().length === 0;
}

function renderFileOptions() {
  const editable = project.files.filter(({ editable }) => editable);
  const renderGroup = (label, isInProject) => {
    const files = editable.filter((file) => (file.place === "project") === isInProject);
    return (
      files.length > 0 &&
      createElement(
        "optgroup",
        { label },
        files.map(({ name }) => createElement("option", { value: name }, name)),
      )
    );
  };
  setChildren(
    fileSelect,
    createElement("option", { value: "" }, createMessage("Open…")),
    renderGroup(createMessage("This project"), true),
    renderGroup(createMessage("Read-only"), false),
  );
  newButton.hidden = saveButton.hidden = !project.writable;
}

/** Renders the pane into `section` and subscribes it to events. */
export function mountEditor(section) {
  setChildren(
    section,
    createElement("div", { class: "file-bar" }, tabs, fileSelect, newButton, saveButton),
    banner,
    promptBar,
    editorContainer,
    diagnosticList,
  );
  watchBuffers(() => {
    annotateNewBuffers();
    renderPane();
  });
  subscribeToEvent("edited", renderPane);
  subscribeToEvent("language", translateView);
  subscribeToEvent("go to", (sourceLocation) =>
    runReportingErrors(() => openFile(sourceLocation.file, sourceLocation)),
  );
  subscribeToEvent("files", async () => {
    renderFileOptions();
    if (!activeBuffer) await runReportingErrors(() => openFile(project.grammar));
    await reloadChangedBuffers();
    emitEvent("edited");
  });
  window.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "s") return;
    event.preventDefault();
    if (!event.isComposing) saveFiles();
  });
  window.addEventListener("beforeunload", (event) => listUnsavedBuffers().length > 0 && event.preventDefault());
}
