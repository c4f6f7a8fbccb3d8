// Creates DOM elements. Strings become text nodes, so they are never interpreted as markup.
import { Message } from "./i18n.js";

const translatorsByElement = new WeakMap();

function bindTranslation(element, applyTranslation) {
  applyTranslation();
  translatorsByElement.set(element, [...(translatorsByElement.get(element) ?? []), applyTranslation]);
  element.dataset.translated = "";
  return element;
}

/** Renders every Message on the page again, in the current language. */
export function retranslatePage() {
  for (const element of document.querySelectorAll("[data-translated]")) {
    for (const applyTranslation of translatorsByElement.get(element)) applyTranslation();
  }
}

const isAbsent = (value) => value === undefined || value === null || value === false;

/** Replaces the children of `element`. Arrays are flattened; false, null and undefined are skipped. */
export function setChildren(element, ...children) {
  const nodes = children
    .flat(Infinity)
    .filter((child) => !isAbsent(child))
    .map((child) => {
      if (!(child instanceof Message)) return child;
      const span = document.createElement("span");
      return bindTranslation(span, () => (span.textContent = child));
    });
  element.replaceChildren(...nodes);
  return element;
}

function initializeElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (isAbsent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value instanceof Message) bindTranslation(element, () => element.setAttribute(name, value));
    else if (Array.isArray(value)) element.setAttribute(name, value.filter(Boolean).join(" "));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Creates an HTML element. An attribute whose name starts with "on" is an event listener. */
export const createElement = (tag, attributes, ...children) =>
  initializeElement(document.createElement(tag), attributes, children);

/** Creates an SVG element; see createElement. */
export const createSvgElement = (tag, attributes, ...children) =>
  initializeElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
