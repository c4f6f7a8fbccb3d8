// An example sentence on one line, with one arc or boundary highlighted.
import { createHint, createSentenceLink, createSourceLink } from "../controls.js";
import { createElement } from "../dom.js";
import { createMessage } from "../i18n.js";

function markBoundary(text, offset) {
  const characters = [...text];
  if (offset <= 0 || offset > characters.length) return text;
  return [characters.slice(0, offset).join(""), createElement("mark", null, "‸"), characters.slice(offset).join("")];
}

/** Renders an example from a report as a link to the sentence panel. */
export function renderExample({ bunsetsu, dependent, gold_head: goldHead, head, gap, file, line }) {
  let chunkStart = 0;
  const parts = bunsetsu.map((text, index) => {
    const content = gap === null ? text : markBoundary(text, gap - chunkStart);
    chunkStart += [...text].length;
    const role = index === dependent ? "dependent" : index === goldHead ? "right" : index === head && "chosen";
    return createElement("span", { class: ["part", role] }, content);
  });
  const sentence = {
    text: bunsetsu.join(""),
    chunks: gap === null ? bunsetsu : null,
    dependent: dependent ?? undefined,
  };
  return createElement(
    "div",
    { class: "example" },
    createSentenceLink(sentence, parts),
    " ",
    createSourceLink({ file, line }),
  );
}

/** Renders the legend of the highlights in renderExample. */
export const renderExampleLegend = () =>
  createHint(
    createElement("span", { class: "part dependent" }, createMessage("dependent")),
    createElement("span", { class: "part right" }, createMessage("right head")),
    createElement("span", { class: "part chosen" }, createMessage("wrong head")),
  );
