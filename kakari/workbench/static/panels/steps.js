// The incremental parse of `kakari stream`: the partial tree after each bunsetsu.
import { callApi, coalesceCalls } from "../api.js";
import { createErrorMessage, createHint, createStepper } from "../controls.js";
import { createElement, setChildren } from "../dom.js";
import { collectDrafts } from "../editor/buffers.js";
import { createMessage } from "../i18n.js";
import { countArcLevels, createTreeView, renderConfidenceLegend } from "../tree.js";
import {
  compareCandidates,
  renderCandidate,
  renderConfidence,
  renderFeatures,
  renderModelScores,
} from "./explanation-parts.js";
import { WARNING_BY_MARK } from "./parse-view.js";

const estimateWidth = ({ bunsetsu }) => bunsetsu.reduce((sum, { text }) => sum + text.length + 2, 0);

/** Returns the bunsetsu of a step, with a tone on the arcs that are pending or differ from `previous`. */
function highlightArcs({ bunsetsu, heard: receivedCount }, previous) {
  const getPreviousHead = (index) =>
    previous && !previous.final && previous.bunsetsu[index]?.head < previous.heard && previous.bunsetsu[index].head;
  return bunsetsu.map((node, index) => {
    if (index >= receivedCount) return { ...node, tone: "awaited" };
    if (node.mark) return { ...node, tone: "bad" };
    if (node.head >= receivedCount) return { ...node, tone: "waiting" };
    return { ...node, tone: node.head >= 0 && node.head !== getPreviousHead(index) && "moved" };
  });
}

function formatChoice({ bunsetsu }, { head }) {
  if (typeof head === "number") return bunsetsu[head];
  return head === null ? createMessage("waits for a later head") : createMessage("waits for ({name})", { name: head });
}

function renderDecision({ step, decisions }, index) {
  const { choices, features: weights } = decisions[index];
  const namedChoices = choices.toSorted(compareCandidates).map((choice) => [formatChoice(step, choice), choice]);
  return [
    createElement("h2", null, createMessage("The head of {text}", { text: step.bunsetsu[index] })),
    step.confidence && renderConfidence(step.confidence[index]),
    createElement(
      "div",
      null,
      namedChoices.map(([name, choice]) => renderCandidate(name, choice)),
    ),
    renderModelScores(namedChoices, renderFeatures(createMessage("Features that weigh most"), weights)),
  ];
}

/** Displays one step at a time, with the explanation of the selected arc. */
export class StepsView {
  #selectedIndex = null; // stays from step to step, so that one bunsetsu's choices can be followed
  #question = null;
  #card = createElement("div", { class: "card explanation" });

  constructor(redraw) {
    this.redraw = redraw;
  }

  reset() {
    this.#selectedIndex = null;
  }

  #toggleSelection(index) {
    this.#selectedIndex = index === this.#selectedIndex ? null : index;
    setChildren(this.#card);
    this.redraw();
  }

  #loadExplanation = coalesceCalls(async (isStale) => {
    const question = this.#question;
    const index = this.#selectedIndex;
    this.#card.ariaBusy = "true";
    const content = await callApi("explain_step", { drafts: collectDrafts(), ...question })
      .then((explanation) => renderDecision(explanation, index))
      .catch(createErrorMessage);
    if (isStale()) return;
    setChildren(this.#card, content);
    this.#card.ariaBusy = "false";
  });

  /** Renders `steps[stepIndex]`. `selection` is {sentence, chunks}. */
  renderStep(selection, steps, stepIndex, onMove) {
    const step = steps[stepIndex];
    const hasChoice = (index) => !step.final && index !== null && index < step.heard - 1;
    const onSelect = step.final ? undefined : (index) => this.#toggleSelection(hasChoice(index) ? index : null);
    const isExplained = hasChoice(this.#selectedIndex);
    if (isExplained) {
      this.#question = { ...selection, step: stepIndex + 1 };
      this.#loadExplanation();
    }
    // All steps share one layout, so that no bunsetsu moves between them.
    const sharedLayout = {
      referenceBunsetsu: steps.reduce((a, b) => (estimateWidth(b) > estimateWidth(a) ? b : a)).bunsetsu,
      levels: Math.max(...steps.map(({ bunsetsu }) => countArcLevels(bunsetsu))),
    };
    const hintText = step.final
      ? createMessage("The sentence has ended, and is parsed as a whole.")
      : step.heard > 1 && createMessage("Click an arc to see why it was chosen.");
    return createElement(
      "div",
      { class: "reading" },
      createElement(
        "div",
        { class: "card" },
        createElement(
          "div",
          { class: "bar pinned" },
          createStepper(
            stepIndex,
            steps.length,
            onMove,
            createMessage("Bunsetsu {number} of {count}", { number: stepIndex + 1, count: steps.length }),
          ),
        ),
        createTreeView(highlightArcs(step, steps[stepIndex - 1]), {
          ...sharedLayout,
          selected: isExplained && this.#selectedIndex,
          onArc: onSelect,
          onBox: onSelect,
        }),
        step.bunsetsu.some(({ mark }) => mark) && createElement("p", { class: "warning" }, WARNING_BY_MARK.forbidden),
        step.cut &&
          createElement(
            "p",
            { class: "warning" },
            createMessage("The stream ends the sentence here, since it has grown too long."),
          ),
        !step.final && createHint(createMessage("A letter stands for a head that has not been heard yet.")),
        renderConfidenceLegend(step.bunsetsu),
      ),
      createElement("div", { class: "why" }, isExplained ? this.#card : createHint(hintText)),
    );
  }
}
