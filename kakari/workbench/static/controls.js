// Controls that several panels share.
import { createElement, setChildren } from "./dom.js";
import { emitEvent } from "./events.js";
import { createMessage } from "./i18n.js";
import { project } from "./project.js";

/** Creates a button that calls `onclick`. */
export const createButton = (label, onclick, attributes) =>
  createElement("button", { type: "button", onclick, ...attributes }, label);

/** Wraps `control` in a label. */
export const createField = (label, control) =>
  createElement("label", { class: "field" }, createElement("span", null, label), control);

/** Creates a paragraph of secondary text. */
export const createHint = (...children) => createElement("p", { class: "hint" }, children);

/** Creates an alert with the message of `error`. */
export const createErrorMessage = (error) =>
  createElement("pre", { class: "failure", role: "alert" }, error.displayMessage ?? error.message);

/** Whether `event` belongs to an input method. Safari ends a composition before its Enter, but sets keyCode 229. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

/** Creates a text input that calls `onSubmit` on Enter, except during composition. */
export function createTextInput(attributes, onSubmit) {
  const onkeydown = (event) => event.key === "Enter" && !isComposing(event) && onSubmit();
  return createElement("input", {
    type: "text",
    lang: "ja",
    autocomplete: "off",
    spellcheck: "false",
    onkeydown,
    ...attributes,
  });
}

/** Sets the [value, label] `options` of `select`, keeping the selection if it still exists. */
export function setOptions(select, options) {
  const values = options.map(([value]) => String(value));
  if (values.join("\n") === [...select.options].map((option) => option.value).join("\n")) return select;
  const selectedValue = select.value;
  setChildren(
    select,
    options.map(([value, label]) => createElement("option", { value }, label)),
  );
  if (values.includes(selectedValue)) select.value = selectedValue;
  return select;
}

/** Creates previous and next buttons for item `index` of `count`; they call `onMove(targetIndex)`. */
export function createStepper(index, count, onMove, label) {
  const onkeydown = ({ key }) => {
    const targetIndex = { ArrowLeft: index - 1, ArrowRight: index + 1 }[key];
    if (targetIndex >= 0 && targetIndex < count) onMove(targetIndex);
  };
  // Not `disabled`: the button at either end must keep the focus.
  const createStepButton = (sign, targetIndex, focusId, ariaLabel) => {
    const exists = targetIndex >= 0 && targetIndex < count;
    return createButton(sign, () => exists && onMove(targetIndex), {
      "aria-disabled": String(!exists),
      "aria-label": ariaLabel,
      "data-focus": focusId,
    });
  };
  return createElement(
    "span",
    { class: "stepper", onkeydown },
    createStepButton("‹", index - 1, "previous", createMessage("Previous")),
    createStepButton("›", index + 1, "next", createMessage("Next")),
    createElement("span", null, label),
  );
}

/** Like setChildren, but restores the focus to the element with the same `data-focus`. */
export function setChildrenKeepingFocus(element, ...children) {
  const focusId = element.contains(document.activeElement) && document.activeElement.dataset.focus;
  setChildren(element, children);
  if (focusId) element.querySelector(`[data-focus="${focusId}"]`)?.focus({ preventScroll: true });
}

/** Returns the last component of the file name `file`. */
export const getBaseName = (file) => file.split("/").at(-1);

/** Creates a link to `sourceLocation` ({file, line}), or plain text if the editor cannot open the file. */
export function createSourceLink(sourceLocation, label) {
  if (!sourceLocation?.file) return label;
  const locationText = sourceLocation.line
    ? `${getBaseName(sourceLocation.file)}:${sourceLocation.line}`
    : getBaseName(sourceLocation.file);
  if (!project.files.some(({ name, editable }) => editable && name === sourceLocation.file))
    return label ?? createElement("span", { class: "hint" }, locationText);
  return createButton(label ?? locationText, () => emitEvent("go to", sourceLocation), {
    class: "link",
    title: locationText,
  });
}

/** Creates a link that opens `sentence` in the sentence panel. */
export const createSentenceLink = (sentence, ...children) =>
  createButton(children, () => emitEvent("show sentence", sentence), { class: "link sentence-link", lang: "ja" });
