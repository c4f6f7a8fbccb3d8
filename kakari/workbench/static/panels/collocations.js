// The collocations report of `kakari mine`.
import { createField, createHint, createSourceLink } from "../controls.js";
import { createElement } from "../dom.js";
import { createMessage } from "../i18n.js";
import { createTable } from "../table.js";
import { createReportPanel } from "./report.js";

const createSelect = (options) =>
  createElement(
    "select",
    null,
    Object.entries(options).map(([value, label]) => createElement("option", { value }, label)),
  );

const methodSelect = createSelect({ ikehara: createMessage("Ikehara"), nagao: createMessage("Nagao") });
const unitSelect = createSelect({
  token: createMessage("token"),
  character: createMessage("character"),
  lemma: createMessage("lemma"),
});
const rankSelect = createSelect({
  count: createMessage("count"),
  length: createMessage("length"),
  association: createMessage("association"),
});
const minLengthInput = createElement("input", { type: "number", min: 1, value: 3 });
const minCountInput = createElement("input", { type: "number", min: 2, value: 2 });

const renderOccurrence = ({ before, match, after, ...sourceLocation }) =>
  createElement(
    "div",
    null,
    createElement("span", { lang: "ja" }, before, createElement("mark", null, match), after),
    " ",
    createSourceLink(sourceLocation),
  );

function renderReport({ rows }) {
  if (rows.length === 0) return createHint(createMessage("No string recurs so often."));
  const columnNames = Object.keys(rows[0]).filter((name) => name === "string" || typeof rows[0][name] === "number");
  const columns = columnNames.map((name) => ({ title: createMessage(name), value: (row) => row[name] }));
  return createElement(
    "div",
    { class: "card" },
    createTable(columns, rows, (row) => row.examples.map(renderOccurrence)),
  );
}

/** The Collocations panel. */
export const collocationsPanel = createReportPanel({
  name: "collocations",
  title: createMessage("Collocations"),
  description: createMessage("Finds the strings that recur in a text or a treebank."),
  kinds: ["text", "treebank", "suite", "table"],
  createControls: () => [
    createField(createMessage("Method"), methodSelect),
    createField(createMessage("Unit"), unitSelect),
    createField(createMessage("Rank by"), rankSelect),
    createField(createMessage("Least length"), minLengthInput),
    createField(createMessage("Least count"), minCountInput),
  ],
  getParameters: () => ({
    method: methodSelect.value,
    unit: unitSelect.value,
    rank: rankSelect.value,
    min_length: Math.trunc(minLengthInput.value),
    min_count: Math.trunc(minCountInput.value),
  }),
  renderReport,
});
