// Interactive correction of a parse, and adding the result to a suite.
import { callApi } from "../api.js";
import {
  createButton,
  createErrorMessage,
  createField,
  createHint,
  setChildrenKeepingFocus,
  setOptions,
} from "../controls.js";
import { createElement, setChildren } from "../dom.js";
import { buffers, collectDrafts } from "../editor/buffers.js";
import { createMessage } from "../i18n.js";
import { project, refreshProject } from "../project.js";
import { createTreeView } from "../tree.js";
import { splitIntoChunks } from "./parse-view.js";

const LABELS = {
  D: createMessage("D: dependency"),
  P: createMessage("P: coordination"),
  I: createMessage("I: incomplete coordination"),
  A: createMessage("A: apposition"),
};
const graphemeSegmenter = new Intl.Segmenter("ja");
const countCodePoints = (text) => [...text].length;

const doArcsCross = (a, b) => a.from < b.from && b.from < a.to && a.to < b.to;

/** A sentence under correction. Arcs use code point offsets, so they survive boundary changes elsewhere. */
export class Correction {
  element = createElement("div", { class: "stack" });
  #errorArea = createElement("div", { class: "stack" });
  #suiteSelect = createElement("select");
  #allArcsCheckbox = createElement("input", { type: "checkbox", checked: true });
  #arcs = []; // the user's annotations: {from, to, label}, with the start offsets of both bunsetsu
  #isCorrected = false;
  #selectedIndex = null;
  #lastValidState; // the starts and arcs that `parsed` has

  /** `onAdded` receives the {file, line} of the sentence in the suite. */
  constructor(sentence, onAdded) {
    this.onAdded = onAdded;
    this.characters = [...sentence.text];
    this.parsed = sentence;
    let start = 0;
    this.starts = [];
    for (const chunk of splitIntoChunks(sentence)) {
      this.starts.push(start);
      start += countCodePoints(chunk);
    }
    this.#lastValidState = { starts: this.starts, arcs: [] };
    this.#renderEditor();
  }

  /** Whether replacing this object would discard user input. */
  get hasUserInput() {
    return this.#isCorrected || this.#selectedIndex !== null;
  }

  get #chunks() {
    return this.starts.map((start, index) => this.characters.slice(start, this.starts[index + 1]).join(""));
  }

  #findAnnotatedArc(index) {
    return this.#arcs.find(({ from }) => from === this.starts[index]);
  }

  #getAnnotatedArcs() {
    const arcs = this.starts.map((_, index) => this.#findAnnotatedArc(index));
    return {
      heads: arcs.map((arc) => (arc ? this.starts.indexOf(arc.to) : null)),
      labels: arcs.map((arc) => arc?.label ?? null),
    };
  }

  /** Asks the parser for the arcs that are not annotated, so that the result is always a tree. */
  async #completeTree() {
    if (!this.#isCorrected) this.#allArcsCheckbox.checked = false;
    this.#isCorrected = true;
    setChildren(this.#errorArea);
    this.element.inert = true; // until the displayed tree matches `starts` again
    const focusId = document.activeElement.dataset.focus;
    try {
      this.parsed = await callApi("complete", {
        drafts: collectDrafts(),
        chunks: this.#chunks,
        ...this.#getAnnotatedArcs(),
      });
      this.#lastValidState = { starts: this.starts, arcs: this.#arcs };
    } catch (error) {
      ({ starts: this.starts, arcs: this.#arcs } = this.#lastValidState);
      setChildren(this.#errorArea, createErrorMessage(error));
    } finally {
      this.#renderEditor();
      this.element.inert = false;
      this.element.querySelector(`[data-focus="${focusId}"]`)?.focus({ preventScroll: true });
    }
  }

  #annotateArc(dependent, head, label) {
    const arc = { from: this.starts[dependent], to: this.starts[head], label };
    this.#arcs = [
      arc,
      ...this.#arcs.filter(
        (oldArc) => oldArc.from !== arc.from && !doArcsCross(oldArc, arc) && !doArcsCross(arc, oldArc),
      ),
    ];
    this.#selectedIndex = null;
    this.#completeTree();
  }

  #toggleSelection(index) {
    this.#selectedIndex = index === this.#selectedIndex || index === this.starts.length - 1 ? null : index;
    this.#renderEditor();
  }

  #handleBoxClick(index) {
    if (this.#selectedIndex !== null && index > this.#selectedIndex)
      this.#annotateArc(this.#selectedIndex, index, null);
    else this.#toggleSelection(index);
  }

  #toggleBoundary(offset) {
    const otherStarts = this.starts.filter((start) => start !== offset);
    const previousStart = otherStarts.findLast((start) => start < offset);
    const isJoin = otherStarts.length < this.starts.length;
    this.starts = isJoin ? otherStarts : [...otherStarts, offset].sort((a, b) => a - b);
    // A bunsetsu's arcs belong to its end, so they go to the joined one, or to the second half.
    const [oldStart, newStart] = isJoin ? [offset, previousStart] : [previousStart, offset];
    const remapStart = (start) => (start === oldStart ? newStart : start);
    this.#arcs = this.#arcs
      .filter(({ from, to }) => !(isJoin && (from === previousStart || to === previousStart)))
      .map((arc) => ({ ...arc, from: remapStart(arc.from), to: remapStart(arc.to) }));
    this.#selectedIndex = null;
    this.#completeTree();
  }

  #renderBoundaryEditor() {
    const tokenStarts = new Set(this.parsed.tokens.map(({ start }) => start));
    let offset = 0;
    return createElement(
      "div",
      { class: "letters", lang: "ja" },
      [...graphemeSegmenter.segment(this.characters.join(""))].map(({ segment }) => {
        const segmentStart = offset;
        offset += countCodePoints(segment);
        const boundaryButton =
          segmentStart > this.parsed.tokens[0].start &&
          !/^\p{White_Space}/u.test(segment) &&
          createButton("", () => this.#toggleBoundary(segmentStart), {
            class: ["gap", tokenStarts.has(segmentStart) && "between-tokens"],
            "aria-pressed": String(this.starts.includes(segmentStart)),
            "aria-label": createMessage("Boundary before {text}", {
              text: this.characters.slice(segmentStart, segmentStart + 4).join(""),
            }),
            "data-focus": `gap-${segmentStart}`,
          });
        return [boundaryButton, createElement("span", null, segment)];
      }),
    );
  }

  #renderInstructions() {
    const index = this.#selectedIndex;
    if (index === null) return createHint(createMessage("Click a bunsetsu, and then its right head."));
    const { text, head, label } = this.parsed.bunsetsu[index];
    const labelSelect = createElement(
      "select",
      { onchange: () => this.#annotateArc(index, head, labelSelect.value) },
      Object.entries(LABELS).map(([value, name]) =>
        createElement("option", { value, selected: value === label }, name),
      ),
    );
    return [
      createHint(createMessage("Now click the head of {text}", { text })),
      createElement("span", { class: "end" }, createField(createMessage("Label"), labelSelect)),
    ];
  }

  /** `resolution` is the user's answer to a merge conflict: "replace" or "or". */
  async #addToSuite(resolution = null) {
    const suite = this.#suiteSelect.value;
    const { bunsetsu } = this.parsed;
    const allArcs = { heads: bunsetsu.map(({ head }) => head), labels: bunsetsu.map(({ label }) => label) };
    try {
      if (buffers.get(suite)?.dirty) await buffers.get(suite).save();
      const sourceLocation = await callApi("add", {
        suite,
        resolution,
        chunks: this.#chunks,
        ...(this.#allArcsCheckbox.checked ? allArcs : this.#getAnnotatedArcs()),
      });
      this.onAdded(sourceLocation);
      await refreshProject();
    } catch (error) {
      setChildren(
        this.#errorArea,
        createErrorMessage(error),
        error.kind === "merge_conflict" &&
          createElement(
            "div",
            { class: "bar" },
            createButton(createMessage("Replace the conflicting parts"), () => this.#addToSuite("replace")),
            createButton(createMessage("Keep both answers"), () => this.#addToSuite("or")),
          ),
      );
    }
  }

  #renderEditor() {
    const boxes = this.parsed.bunsetsu.map((node, index) => ({
      ...node,
      tone: this.#findAnnotatedArc(index) && "good",
    }));
    setOptions(
      this.#suiteSelect,
      project.typed_suites.map((name) => [name, name]),
    );
    setChildrenKeepingFocus(
      this.element,
      createElement(
        "div",
        { class: "card" },
        createElement("div", { class: "bar pinned instructions" }, this.#renderInstructions()),
        createTreeView(boxes, {
          selected: this.#selectedIndex,
          onBox: (index) => this.#handleBoxClick(index),
          onArc: (index) => this.#toggleSelection(index),
        }),
      ),
      createElement(
        "div",
        { class: "card" },
        createHint(createMessage("Click between two letters to add or remove a boundary.")),
        this.#renderBoundaryEditor(),
      ),
      project.writable &&
        createElement(
          "div",
          { class: "bar" },
          createField(createMessage("Suite"), this.#suiteSelect),
          createElement(
            "label",
            { class: "field" },
            this.#allArcsCheckbox,
            createMessage("State every arc, not only those corrected"),
          ),
          createButton(createMessage("Add to suite"), () => this.#addToSuite(), { class: "primary end" }),
        ),
      this.#errorArea,
    );
  }
}
