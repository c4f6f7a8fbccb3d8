// Searches trees by a rule condition or a token pattern, as `kakari query` does.
import { createField, createHint, createSentenceLink, createSourceLink, createTextInput } from "../controls.js";
import { createElement } from "../dom.js";
import { createMessage } from "../i18n.js";
import { createReportTable, createTable } from "../table.js";
import { createCheckbox, createReportPanel } from "./report.js";

const reparseCheckbox = createCheckbox(createMessage("Search the parser's trees"));
let patternInput;
let countByInput;

function createControls(runReport) {
  patternInput = createTextInput(
    {
      class: "code whole-row",
      placeholder: "dep.ends(を) and distance > 2",
      "aria-label": createMessage("Condition or token pattern"),
    },
    runReport,
  );
  countByInput = createTextInput({ class: "code", placeholder: "head.lemma", size: 12 }, runReport);
  return [patternInput, createField(createMessage("Count by"), countByInput), reparseCheckbox];
}

function renderHit({ bunsetsu, dependent, head }) {
  const parts = bunsetsu.map((text, index) =>
    index === dependent
      ? createElement("mark", null, text)
      : index === head
        ? createElement("span", { class: "head" }, text)
        : text,
  );
  return createSentenceLink({ text: bunsetsu.join(""), chunks: bunsetsu, dependent }, parts);
}

const COLUMNS = [
  {
    title: createMessage("hit"),
    value: (hit) => hit.bunsetsu[hit.dependent],
    cell: (hit) => [renderHit(hit), " ", createSourceLink(hit)],
  },
  { title: createMessage("label"), value: (hit) => hit.label },
  {
    title: createMessage("arc"),
    value: (hit) => hit.arc,
    cell: (hit) => createElement("span", { class: ["pill", hit.arc === "gold" && "good"] }, createMessage(hit.arc)),
  },
];
const DECIDED_BY_COLUMN = { title: createMessage("decided by"), value: (hit) => hit.decided_by };

function renderReport({ total, sentences, gold, predicted, hits, counts }) {
  return [
    createHint(
      createMessage(
        "Hits: {total} ({gold} on gold arcs, {predicted} on predicted ones). Sentences searched: {sentences}.",
        { total, sentences, gold, predicted },
      ),
      hits.length < total && [" ", createMessage("The first {count} are listed.", { count: hits.length })],
    ),
    counts.map(createReportTable),
    hits.length > 0 &&
      createElement(
        "div",
        { class: "card" },
        createTable(predicted > 0 ? [...COLUMNS, DECIDED_BY_COLUMN] : COLUMNS, hits),
      ),
  ];
}

/** The Search panel. */
export const searchPanel = createReportPanel({
  name: "search",
  title: createMessage("Search"),
  description: createMessage("Finds the bunsetsu dep for which a condition holds, or that hold a token pattern."),
  kinds: ["suite", "treebank", "text", "table"],
  createControls,
  getParameters: () => ({
    pattern: patternInput.value,
    count_by: countByInput.value,
    reparse: reparseCheckbox.input.checked,
  }),
  renderReport,
});
