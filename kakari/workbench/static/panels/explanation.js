// The card below the tree that explains the head of the selected bunsetsu.
import { callApi, coalesceCalls } from "../api.js";
import { createButton, createErrorMessage, createField, createHint, createTextInput } from "../controls.js";
import { createElement, setChildren } from "../dom.js";
import { collectDrafts } from "../editor/buffers.js";
import { listNamesOfKinds } from "../editor/completion.js";
import { createMessage } from "../i18n.js";
import {
  appendLabel,
  compareCandidates,
  formatBoundary,
  renderBoundary,
  renderCandidate,
  renderClasses,
  renderConfidence,
  renderContest,
  renderFeatures,
  renderModelScores,
  renderRuleCheck,
  renderVerdict,
} from "./explanation-parts.js";

const EXPLAINABLE_KINDS = ["attach", "coordinate", "chunk", "class", "attribute"];
const VISIBLE_CANDIDATE_COUNT = 3;

const renderAttributes = ({ text, classes, scales, attributes }) =>
  createElement(
    "div",
    { lang: "ja" },
    createElement("b", null, text),
    "　",
    createElement(
      "span",
      { class: "code" },
      [
        ...classes,
        ...Object.entries({ ...scales, ...attributes }).map(([name, value]) =>
          value === true ? name : `${name}=${value}`,
        ),
      ].join("  "),
    ),
  );

/** The explanation card, and the question that it currently answers. */
export class Explanation {
  #title = createElement("h2", { class: "grow" });
  #headSelect = createElement("select", {
    onchange: () =>
      this.#updateQuestion({ head: this.#headSelect.value ? Number(this.#headSelect.value) : null, label: null }),
  });
  #headField = createField(createMessage("Why not"), this.#headSelect);
  #ruleNameList = createElement("datalist", { id: "rule-names" });
  #ruleInput = createTextInput(
    { placeholder: createMessage("its name"), size: 11, list: "rule-names", onchange: () => this.#submitRuleName() },
    () => this.#submitRuleName(),
  );
  #body = createElement("div", { class: "stack" });
  #attributes = createElement("div", { class: "stack" });
  #boundaries = createElement("div");
  #placeholder = createHint(createMessage("Click an arc to see why it was chosen."));
  #card = createElement(
    "div",
    { class: "card explanation" },
    createElement(
      "div",
      { class: "bar" },
      this.#title,
      this.#headField,
      createField(createMessage("About a rule"), this.#ruleInput),
      this.#ruleNameList,
      createButton("×", () => this.#updateQuestion(this.#makeArcQuestion(null)), {
        class: "quiet",
        "aria-label": createMessage("Close"),
      }),
    ),
    this.#body,
    createElement("details", null, createElement("summary", null, createMessage("Attributes")), this.#attributes),
    createElement(
      "details",
      null,
      createElement("summary", null, createMessage("Boundaries in and around it")),
      this.#boundaries,
    ),
  );
  element = createElement("div", { class: "why" }, this.#placeholder, this.#card);

  #question;
  #sentence = null;
  #isRunnerUp = false;

  /** `getSelection()` returns the selected sentence; `redraw()` is called when the tree's highlights change. */
  constructor(getSelection, redraw) {
    Object.assign(this, { getSelection, redraw });
    this.reset();
  }

  /** Clears the question for a new sentence, and selects `dependent`. */
  reset(dependent = null) {
    this.#question = { dependent, head: null, label: null, rule: null };
    this.#sentence = null;
    this.#ruleInput.value = "";
    this.#card.hidden = true;
  }

  /** Sets the displayed tree. For a runner-up tree, the card explains why its arcs lost. */
  setSentence(sentence, isRunnerUp) {
    const getSegmentation = ({ bunsetsu }) => bunsetsu.map(({ text }) => text).join("\n");
    const { dependent } = this.#question;
    if (
      dependent >= sentence.bunsetsu.length ||
      (this.#sentence && getSegmentation(this.#sentence) !== getSegmentation(sentence))
    )
      this.reset();
    const wasRunnerUp = this.#isRunnerUp;
    this.#sentence = sentence;
    this.#isRunnerUp = isRunnerUp;
    if (isRunnerUp || wasRunnerUp) Object.assign(this.#question, this.#makeArcQuestion(this.#question.dependent));
    this.#loadExplanation();
  }

  getTreeOptions() {
    const toggleSelection = (index) =>
      this.#updateQuestion(this.#makeArcQuestion(index === this.#question.dependent ? null : index));
    return {
      selected: this.#question.dependent,
      rival: this.#question.head,
      onArc: toggleSelection,
      onBox: toggleSelection,
    };
  }

  #makeArcQuestion(dependent) {
    const displayedNode = this.#isRunnerUp && this.#sentence.bunsetsu[dependent];
    return displayedNode?.head >= 0
      ? { dependent, head: displayedNode.head, label: displayedNode.label }
      : { dependent, head: null, label: null };
  }

  #submitRuleName() {
    const rule = this.#ruleInput.value.trim() || null;
    if (rule !== this.#question.rule) this.#updateQuestion({ rule });
  }

  #updateQuestion(changes) {
    Object.assign(this.#question, changes);
    this.redraw();
    this.#loadExplanation();
  }

  #loadExplanation = coalesceCalls(async (isStale) => {
    const question = this.#question;
    this.#placeholder.hidden = question.dependent !== null;
    if (question.dependent === null) {
      this.#card.hidden = true;
      return;
    }
    this.#card.ariaBusy = "true";
    let renderResult;
    try {
      const explanation = await callApi("explain", { drafts: collectDrafts(), ...this.getSelection(), ...question });
      renderResult = () => this.#renderExplanation(explanation);
    } catch (error) {
      renderResult = () => setChildren(this.#body, createErrorMessage(error));
    }
    if (isStale() || question !== this.#question) return;
    renderResult();
    this.#card.hidden = false;
    this.#card.ariaBusy = "false";
  });

  #renderExplanation(explanation) {
    const { bunsetsu, focus } = explanation;
    const node = bunsetsu[focus];
    const requestedHead = this.#question.head;
    const alternativeHeads = [...bunsetsu.keys()].filter(
      (index) => index > focus && (index !== node.head || index === requestedHead),
    );
    const sortedCandidates = node.candidates.toSorted(compareCandidates);
    const rankedCandidates = sortedCandidates.map((option) => {
      const { head, label } = option;
      const name = appendLabel(bunsetsu[head].text, label);
      const link = createButton(name, () => this.#updateQuestion({ head, label }), {
        class: "link",
        title: createMessage("Why not"),
      });
      return renderCandidate(option.chosen ? name : link, option, bunsetsu[head]);
    });
    const isOutscored = node.candidates.some(({ score, forbidden }) => !forbidden && score > node.score);
    setChildren(this.#title, node.head < 0 ? node.text : createMessage("The head of {text}", { text: node.text }));
    setChildren(
      this.#headSelect,
      createElement("option", { value: "" }, createMessage("choose…")),
      alternativeHeads.map((index) =>
        createElement("option", { value: index, selected: index === requestedHead }, bunsetsu[index].text),
      ),
    );
    this.#headField.hidden = alternativeHeads.length === 0;
    setChildren(
      this.#ruleNameList,
      listNamesOfKinds(EXPLAINABLE_KINDS).map((value) => createElement("option", { value })),
    );
    setChildren(
      this.#body,
      explanation.checks.map((check) => renderRuleCheck(explanation, check)),
      explanation.contests.map((contest) => renderContest(explanation, contest)),
      node.head < 0 && createHint(createMessage("{text} is the last bunsetsu, and has no head.", { text: node.text })),
      renderClasses(node),
      node.head >= 0 && node.confidence !== null && renderConfidence(node.confidence),
      isOutscored &&
        createHint(
          createMessage("Another head scores more, but the rest of the tree would lose by it. Click it to see how."),
        ),
      renderVerdict(explanation, node),
      createElement("div", null, rankedCandidates.slice(0, VISIBLE_CANDIDATE_COUNT)),
      rankedCandidates.length > VISIBLE_CANDIDATE_COUNT &&
        createElement(
          "details",
          null,
          createElement(
            "summary",
            null,
            createMessage("Other candidates"),
            ` (${rankedCandidates.length - VISIBLE_CANDIDATE_COUNT})`,
          ),
          rankedCandidates.slice(VISIBLE_CANDIDATE_COUNT),
        ),
      renderModelScores(
        sortedCandidates.map((option) => [appendLabel(bunsetsu[option.head].text, option.label), option]),
        node.rival !== null &&
          renderFeatures(
            createMessage("Features that weigh most against {text}", { text: bunsetsu[node.rival].text }),
            node.features,
          ),
      ),
    );
    setChildren(
      this.#attributes,
      [...new Set([focus, node.head, requestedHead])].map(
        (index) => bunsetsu[index] && renderAttributes(bunsetsu[index]),
      ),
    );
    const boundaries = explanation.gaps.filter(({ token }) => node.first_token <= token && token <= node.end_token);
    setChildren(
      this.#boundaries,
      boundaries.map((boundary) => renderBoundary(explanation, boundary)),
      renderModelScores(boundaries.map((boundary) => [formatBoundary(explanation, boundary), boundary])),
    );
  }
}
