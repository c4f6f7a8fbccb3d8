// The per-rule statistics of `kakari rules`.
import { createHint, createSourceLink, createTextInput } from "../controls.js";
import { createElement, setChildren } from "../dom.js";
import { createMessage } from "../i18n.js";
import { createTable } from "../table.js";
import { renderExample, renderExampleLegend } from "./example.js";
import { createCheckbox, createReportPanel } from "./report.js";

const ablateCheckbox = createCheckbox(createMessage("Parse again without each rule"));

const GROUPS = [
  [createMessage("Attachment and coordination rules"), ["attach", "coordinate"]],
  [createMessage("Classes, by the heads of their members"), ["class"]],
  [createMessage("Chunk rules"), ["chunk"]],
];

function translateRemark({ remark: english, shadowed_by: shadowingRules, forbidden_gold: count }) {
  if (english.startsWith("shadowed")) return createMessage("shadowed by {names}", { names: shadowingRules.join(", ") });
  return english.startsWith("forbids")
    ? createMessage("gold arcs forbidden: {count}", { count })
    : createMessage(english);
}

const isBuiltIn = ({ file }) => file.startsWith("<built-in>");

const makeColumn = (key) => ({ title: createMessage(key), value: (rule) => rule[key] });
const COLUMNS = [
  {
    title: createMessage("rule"),
    value: (rule) => rule.name,
    cell: (rule) => [
      createSourceLink(rule, rule.name),
      rule.remark && createElement("div", { class: "warning" }, translateRemark(rule)),
    ],
  },
  ...["effect", "fired", "right", "wrong"].map(makeColumn),
  { title: createMessage("precision"), value: (rule) => rule.precision, cell: (rule) => rule.precision?.toFixed(1) },
];
const ABLATION_COLUMNS = [
  { title: createMessage("gain"), value: (rule) => rule.ablation?.gain },
  { title: "p", value: (rule) => rule.ablation?.p, cell: (rule) => rule.ablation?.p.toFixed(3) },
];

function renderExamples(rule) {
  const exampleGroups = [
    [createMessage("Gold arcs that it forbids"), rule.forbidden_examples],
    [createMessage("Where it is wrong"), rule.wrong_examples],
    [createMessage("Where it is right"), rule.right_examples],
    [createMessage("What it breaks"), rule.ablation?.broken_examples],
    [createMessage("What it fixes"), rule.ablation?.fixed_examples],
  ].filter(([, examples]) => examples?.length);
  return (
    exampleGroups.length > 0 &&
    exampleGroups.map(([title, examples]) => [createElement("h3", null, title), examples.map(renderExample)])
  );
}

function renderReport({ sentences, arcs, rules }) {
  const columns = rules.some((rule) => rule.ablation) ? [...COLUMNS, ...ABLATION_COLUMNS] : COLUMNS;
  const cards = createElement("div", { class: "stack" });
  const filterInput = createTextInput(
    {
      placeholder: createMessage("Filter by name or file"),
      oninput: (event) => event.isComposing || renderTables(),
      oncompositionend: renderTables,
    },
    renderTables,
  );
  function renderTables() {
    const matchingRules = rules
      .filter(({ name, file }) => `${name} ${file}`.includes(filterInput.value.trim()))
      .sort((a, b) => isBuiltIn(a) - isBuiltIn(b));
    setChildren(
      cards,
      GROUPS.map(([title, kinds]) => {
        const groupRules = matchingRules.filter(({ kind }) => kinds.includes(kind));
        return (
          groupRules.length > 0 &&
          createElement(
            "div",
            { class: "card" },
            createElement("h2", null, title),
            createTable(columns, groupRules, renderExamples),
          )
        );
      }),
    );
  }
  renderTables();
  return [
    createElement(
      "div",
      { class: "bar" },
      filterInput,
      createHint(createMessage("Sentences: {sentences}. Arcs: {arcs}.", { sentences, arcs })),
      renderExampleLegend(),
    ),
    cards,
  ];
}

/** The Rules panel. */
export const ruleStatisticsPanel = createReportPanel({
  name: "records",
  title: createMessage("Rules"),
  description: createMessage("Shows how often each rule fires, how often rightly, and what it gains."),
  kinds: ["suite", "treebank"],
  createControls: () => ablateCheckbox,
  getParameters: () => ({ ablate: ablateCheckbox.input.checked }),
  renderReport,
});
