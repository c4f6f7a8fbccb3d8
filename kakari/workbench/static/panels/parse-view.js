// Renders one sentence of `kakari parse --to json`: its tree, classes, conjuncts and parentheses.
import { createElement } from "../dom.js";
import { createMessage } from "../i18n.js";
import { createTable } from "../table.js";
import { createTreeView, renderConfidenceLegend } from "../tree.js";

/** The warning for each `mark` that a bunsetsu can have. */
export const WARNING_BY_MARK = {
  forbidden: createMessage("No tree satisfies the hard rules. The red arcs break one."),
  too_long: createMessage("The sentence was parsed in parts, and the red arcs join them."),
};

/** Converts a half-open range of tokens to a range of code points. */
const toCodePointRange = ({ tokens }, [first, end]) =>
  first < end ? [tokens[first].start, tokens[end - 1].end] : [0, 0];

const getRangeText = (sentence, range) => [...sentence.text].slice(...toCodePointRange(sentence, range)).join("");

/** Returns the text of each bunsetsu, with white space, so that they concatenate to the sentence. */
export function splitIntoChunks(sentence) {
  const characters = [...sentence.text];
  const startOffsets = sentence.bunsetsu.map(({ tokens }, index) => index && toCodePointRange(sentence, tokens)[0]);
  return startOffsets.map((startOffset, index) => characters.slice(startOffset, startOffsets[index + 1]).join(""));
}

function listConjuncts(sentence, coordinations) {
  const depths = coordinations.map(() => 0); // each comes after those inside it
  coordinations.forEach(({ parent }, index) => {
    if (parent !== null) depths[parent] = Math.max(depths[parent], depths[index] + 1);
  });
  return coordinations.flatMap(({ conjuncts, label }, index) =>
    conjuncts.map((range) => {
      const [start, end] = toCodePointRange(sentence, range);
      return { start, end, label, depth: depths[index] };
    }),
  );
}

function renderSegment(sentence, { bunsetsu, coordinations }, options) {
  const boxes = bunsetsu.map((node) => ({
    ...node,
    notes: node.classes,
    start: toCodePointRange(sentence, node.tokens)[0],
    tone: node.mark ? "bad" : node.tone,
  }));
  return [
    createTreeView(boxes, { ...options, conjuncts: listConjuncts(sentence, coordinations) }),
    [...new Set(bunsetsu.map(({ mark }) => mark))]
      .filter(Boolean)
      .map((mark) => createElement("p", { class: "warning" }, WARNING_BY_MARK[mark])),
    coordinations.map(({ label, conjuncts, markers }) =>
      createElement(
        "p",
        { class: "coordination", lang: "ja" },
        createElement("span", { class: "pill" }, label),
        conjuncts.map((range, index) => [
          createElement("span", { class: "conjunct" }, getRangeText(sentence, range)),
          markers[index] && createElement("span", { class: "marker" }, getRangeText(sentence, markers[index])),
        ]),
      ),
    ),
  ];
}

/** Renders `sentence` and its parentheses. `options` go to createTreeView for the main tree. */
export function renderParse(sentence, options) {
  return [
    renderSegment(sentence, sentence, options),
    renderConfidenceLegend(sentence.bunsetsu),
    (sentence.parentheses ?? []).map((parenthesis) => [
      createElement("h3", null, createMessage("Parenthesis, parsed apart")),
      renderSegment(sentence, parenthesis),
    ]),
  ];
}

/** Renders the tokens of a sentence, without the columns that are empty. */
export function renderTokenTable({ tokens }) {
  const columnNames = Object.keys(tokens[0]).filter(
    (name) => !["start", "end"].includes(name) && tokens.some((token) => token[name]),
  );
  return createTable(
    columnNames.map((name) => ({ title: name, value: (token) => token[name] })),
    tokens,
  );
}
