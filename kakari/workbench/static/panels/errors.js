// The accuracy and error report of `kakari eval`.
import { createHint } from "../controls.js";
import { createElement } from "../dom.js";
import { createMessage } from "../i18n.js";
import { createReportTable, createTable } from "../table.js";
import { renderExample, renderExampleLegend } from "./example.js";
import { createCheckbox, createReportPanel } from "./report.js";

const rawTextCheckbox = createCheckbox(createMessage("From raw text"));

const COLUMNS = [
  { title: createMessage("count"), value: (group) => group.count },
  { title: "%", value: (group) => group.share, cell: (group) => group.share.toFixed(1) },
  { title: createMessage("error"), value: (group) => group.kind, cell: (group) => createMessage(group.kind) },
  { title: createMessage("pattern"), value: (group) => group.pattern },
];
const HEAD_COLUMNS = [
  { title: createMessage("right head"), value: (group) => group.gold },
  { title: createMessage("wrong head"), value: (group) => group.chosen },
];

const renderErrorGroups = (title, columns, rows, ...notes) =>
  rows.length > 0 &&
  createElement(
    "div",
    { class: "card" },
    createElement("h2", null, title),
    notes,
    createTable(columns, rows, (group) => group.examples.map(renderExample)),
  );

function renderReport({ tables: [accuracy, ...breakdowns], arcs, boundaries }) {
  return [
    createReportTable(accuracy),
    arcs.length + boundaries.length === 0 && createHint(createMessage("No errors.")),
    renderErrorGroups(
      createMessage("Errors in arcs, by pattern"),
      [...COLUMNS, ...HEAD_COLUMNS],
      arcs,
      renderExampleLegend(),
    ),
    renderErrorGroups(createMessage("Errors in boundaries, by pattern"), COLUMNS, boundaries),
    breakdowns.map(createReportTable),
  ];
}

/** The Errors panel. */
export const errorsPanel = createReportPanel({
  name: "errors",
  title: createMessage("Errors"),
  description: createMessage(
    "Measures accuracy and groups the errors. The largest group shows the next rule to write.",
  ),
  kinds: ["suite", "treebank"],
  createControls: () => rawTextCheckbox,
  getParameters: () => ({ raw: rawTextCheckbox.input.checked }),
  renderReport,
});
