// The splitter between the editor and the panels, moved with the pointer or the arrow keys.
import { createElement } from "./dom.js";
import { createMessage } from "./i18n.js";

const MIN_WIDTH_PERCENT = 15;
const DEFAULT_WIDTH_PERCENT = 42;
const MAX_WIDTH_PERCENT = 75;
const PERCENT_STEP_BY_KEY = { ArrowLeft: -5, ArrowRight: 5 };

/** Creates the splitter, at the position stored in localStorage. */
export function createDivider() {
  let widthPercent;
  const element = createElement("div", {
    id: "divider",
    role: "separator",
    tabindex: 0,
    "aria-orientation": "vertical",
    "aria-label": createMessage("Width of the editor"),
    onpointerdown: (event) => {
      event.preventDefault();
      element.setPointerCapture(event.pointerId);
    },
    onpointermove: (event) =>
      element.hasPointerCapture(event.pointerId) && setEditorWidth((100 * event.clientX) / window.innerWidth),
    onkeydown: ({ key }) => setEditorWidth(widthPercent + (PERCENT_STEP_BY_KEY[key] ?? 0)),
  });
  function setEditorWidth(requestedPercent) {
    widthPercent = Math.round(Math.min(Math.max(requestedPercent, MIN_WIDTH_PERCENT), MAX_WIDTH_PERCENT));
    document.body.style.setProperty("--editor-share", `${widthPercent}%`);
    element.setAttribute("aria-valuenow", widthPercent);
    localStorage.setItem("editor share", widthPercent);
  }
  setEditorWidth(Number(localStorage.getItem("editor share")) || DEFAULT_WIDTH_PERCENT);
  return element;
}
