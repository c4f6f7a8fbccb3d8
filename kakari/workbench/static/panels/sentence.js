// The sentence panel: the tree, the n-best trees, the incremental parse or the correction of a typed sentence.
import { callApi, coalesceCalls, debounceCalls } from "../api.js";
import {
  createButton,
  createErrorMessage,
  createHint,
  createSentenceLink,
  createSourceLink,
  createStepper,
  isComposing,
  setChildrenKeepingFocus,
} from "../controls.js";
import { createElement, setChildren } from "../dom.js";
import { collectDrafts } from "../editor/buffers.js";
import { subscribeToEvent } from "../events.js";
import { createMessage } from "../i18n.js";
import { Correction } from "./correction.js";
import { Explanation } from "./explanation.js";
import { renderParse, renderTokenTable } from "./parse-view.js";
import { StepsView } from "./steps.js";

const PARSE_DELAY_MILLISECONDS = 250;
const SAMPLE_SENTENCES = [
  "私は弱火で大根と人参をゆっくり煮た。",
  "雨が止んだので、駅前の本屋に寄ってから帰ることにした。",
  "祖母は「春になったら山へ行こう」と言って、古い地図（昭和三十年のもの）を広げた。",
];
const MODES = {
  tree: createMessage("Tree"),
  best: createMessage("N best"),
  steps: createMessage("Step by step"),
  correct: createMessage("Correct"),
};

const input = createElement("textarea", {
  rows: 1,
  lang: "ja",
  spellcheck: "false",
  class: "sentence-input grow",
  placeholder: createMessage("Type a Japanese sentence"),
  "aria-label": createMessage("Sentence"),
  oninput: (event) => event.isComposing || scheduleSubmit(),
  oncompositionstart: () => (isComposingText = true),
  oncompositionend: () => {
    isComposingText = false;
    scheduleSubmit();
  },
  onkeydown: (event) => {
    if (event.key !== "Enter" || isComposing(event)) return;
    event.preventDefault();
    submitInput();
  },
});
const modeBar = createElement("div", { class: "bar" });
const statusArea = createElement("div", { class: "stack", role: "status" });
const result = createElement("div", { class: "stack" });
const tokenArea = createElement("div");
const tokenCard = createElement(
  "details",
  { class: "card" },
  createElement("summary", null, createMessage("Tokens")),
  tokenArea,
);

let isComposingText = false;
let selection = { text: "", number: 0, chunks: null }; // `number` is the sentence index; `chunks` fix the bunsetsu
let mode = "tree";
let currentIndex = 0; // of the n-best tree or the step
let parseResult = null; // {mode, count, parses, steps, outdated}
let correction = null;

const explanation = new Explanation(() => selection, renderPanel);
const stepsView = new StepsView(renderPanel);

const loadParse = coalesceCalls(async (isStale) => {
  if (!selection.text.trim()) {
    parseResult = null;
    return renderPanel();
  }
  result.ariaBusy = "true";
  if (!parseResult)
    setChildren(
      result,
      createElement(
        "p",
        { class: "hint late" },
        createMessage("Working. The first parse after installing can take a minute or two."),
      ),
    );
  try {
    const response = await callApi("parse", {
      drafts: collectDrafts(),
      ...selection,
      view: mode === "correct" ? "tree" : mode,
    });
    if (isStale()) return;
    parseResult = { ...response, mode };
    currentIndex = Math.min(currentIndex, (parseResult.steps ?? parseResult.parses).length - 1);
    if (mode === "tree" || mode === "best") explanation.setSentence(parseResult.parses[currentIndex], currentIndex > 0);
    renderPanel();
  } catch (error) {
    parseResult = null;
    renderModeBar();
    setChildren(result, createErrorMessage(error));
  } finally {
    result.ariaBusy = "false";
  }
});

function updateSelection(changes, dependent) {
  selection = { ...selection, ...changes };
  currentIndex = 0;
  correction = null;
  setChildren(statusArea);
  explanation.reset(dependent);
  stepsView.reset();
  return loadParse();
}

function submitInput() {
  if (input.value === selection.text) return loadParse();
  if (mode === "correct") mode = "tree";
  return updateSelection({ text: input.value, number: 0, chunks: null });
}

const scheduleSubmit = debounceCalls(
  PARSE_DELAY_MILLISECONDS,
  () => isComposingText || input.value === selection.text || submitInput(),
);

function setMode(name) {
  mode = name;
  currentIndex = 0;
  loadParse();
}

function handleSentenceAdded(sourceLocation) {
  correction = null;
  setChildren(
    statusArea,
    createElement(
      "p",
      { class: "hint good" },
      createMessage("Added to the suite:"),
      " ",
      createSourceLink(sourceLocation),
    ),
  );
  setMode("tree");
}

function moveToIndex(targetIndex) {
  currentIndex = targetIndex;
  if (mode === "best") explanation.setSentence(parseResult.parses[currentIndex], currentIndex > 0);
  renderPanel();
}

function renderModeBar() {
  const { number: sentenceIndex, chunks } = selection;
  setChildrenKeepingFocus(
    modeBar,
    parseResult && [
      createElement(
        "span",
        { class: "segments" },
        Object.entries(MODES).map(([name, label]) =>
          createButton(label, () => setMode(name), { "aria-pressed": String(name === mode), "data-focus": name }),
        ),
      ),
      parseResult.count > 1 &&
        createStepper(
          sentenceIndex,
          parseResult.count,
          (targetIndex) => updateSelection({ number: targetIndex }),
          createMessage("Sentence {number} of {count}", { number: sentenceIndex + 1, count: parseResult.count }),
        ),
      chunks &&
        createButton(createMessage("Bunsetsu as in the file ×"), () => updateSelection({ chunks: null }), {
          class: "quiet end",
        }),
    ],
  );
}

function renderTreeView() {
  const { parses } = parseResult;
  const sentence = parses[currentIndex];
  // A bunsetsu that differs from the best tree is highlighted.
  const differsFromBest = (node, index) =>
    ["head", "label"].some((key) => node[key] !== parses[0].bunsetsu[index]?.[key]);
  const marked = {
    ...sentence,
    bunsetsu: sentence.bunsetsu.map((node, index) => ({ ...node, tone: differsFromBest(node, index) && "moved" })),
  };
  setChildren(tokenArea, renderTokenTable(sentence));
  return createElement(
    "div",
    { class: "reading" },
    createElement(
      "div",
      { class: "card" },
      mode === "best" &&
        createElement(
          "div",
          { class: "bar pinned" },
          createStepper(
            currentIndex,
            parses.length,
            moveToIndex,
            createMessage("Tree {number} of {count}", { number: currentIndex + 1, count: parses.length }),
          ),
          createHint(
            createMessage("Score {score}", { score: sentence.score.toFixed(3) }),
            currentIndex > 0 && ` (${(sentence.score - parses[0].score).toFixed(3)})`,
          ),
        ),
      renderParse(marked, explanation.getTreeOptions()),
    ),
    explanation.element,
    tokenCard,
  );
}

const renderPlaceholder = () => [
  createHint(createMessage("Its tree appears as you type, and follows each edit of the rules.")),
  createElement(
    "div",
    { class: "card" },
    createElement("h3", null, createMessage("Or try one of these")),
    SAMPLE_SENTENCES.map((text) => createSentenceLink({ text }, text)),
  ),
];

function renderPanel() {
  if (parseResult && parseResult.mode !== mode) return; // the request for this mode is pending
  renderModeBar();
  if (!parseResult) return setChildren(result, renderPlaceholder());
  const warning =
    parseResult.outdated &&
    createElement("p", { class: "warning" }, createMessage("The rules have errors. This is by the last ones without."));
  if (mode === "correct") {
    if (!correction?.hasUserInput) correction = new Correction(parseResult.parses[0], handleSentenceAdded);
    return setChildrenKeepingFocus(result, warning, correction.element);
  }
  if (mode !== "steps") return setChildrenKeepingFocus(result, warning, renderTreeView());
  return setChildrenKeepingFocus(
    result,
    warning,
    stepsView.renderStep(
      { sentence: parseResult.parses[0].text, chunks: selection.chunks },
      parseResult.steps,
      currentIndex,
      moveToIndex,
    ),
  );
}

subscribeToEvent("compiled", () => (mode === "correct" && correction?.hasUserInput) || loadParse());
subscribeToEvent("show sentence", ({ text, chunks = null, dependent }) => {
  input.value = text;
  mode = "tree";
  updateSelection({ text, number: 0, chunks }, dependent);
});
renderPanel();

/** The Sentence panel. */
export const sentencePanel = {
  name: "sentence",
  title: createMessage("Sentence"),
  element: createElement("div", null, createElement("div", { class: "bar" }, input), modeBar, statusArea, result),
};
