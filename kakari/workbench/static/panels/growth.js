// The report of `kakari growth`: the number of rules needed against the number of sentences seen.
import { createElement } from "../dom.js";
import { createMessage } from "../i18n.js";
import { createReportTable } from "../table.js";
import { createCheckbox, createReportPanel } from "./report.js";

const byKindCheckbox = createCheckbox(createMessage("Group by kind of rule, not by file"));

const renderReport = ({ plot, tables }) => [
  createElement(
    "div",
    { class: "card" },
    createElement("img", {
      class: "plot",
      src: `data:image/svg+xml;base64,${plot}`,
      alt: createMessage("Rules needed, by sentences seen"),
    }),
  ),
  tables.map(createReportTable),
];

/** The Growth panel. */
export const growthPanel = createReportPanel({
  name: "growth",
  title: createMessage("Growth"),
  description: createMessage("Shows how many rules the first sentences need, and how well those rules parse the rest."),
  kinds: ["suite", "treebank"],
  createControls: () => byKindCheckbox,
  getParameters: () => ({ by_kind: byKindCheckbox.input.checked }),
  renderReport,
});
