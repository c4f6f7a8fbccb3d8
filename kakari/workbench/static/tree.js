// Draws a dependency tree: as a row of bunsetsu under arcs or, if that does not fit, as a column.
import { createElement, createSvgElement, setChildren } from "./dom.js";
import { createMessage } from "./i18n.js";

const TEXT_SIZE = 16;
const NOTE_SIZE = 11;
const BOX_HEIGHT = 28;
const PADDING = 8;
const GAP = 8;
const NOTE_HEIGHT = 14;
const LEVEL_HEIGHT = 15;
const CORNER_RADIUS = 7;
const UNDERLINE_SPACING = 6;
const MARGIN = 4;
const MIN_ROW_SCALE = 0.8;
const MIN_COLUMN_SCALE = 0.9;
const LOW_CONFIDENCE_THRESHOLD = 0.8;

const measuringContext = document.createElement("canvas").getContext("2d");
measuringContext.canvas.lang = "ja";

function measureTextWidth(text, size = TEXT_SIZE) {
  measuringContext.font = `${size}px ${getComputedStyle(document.body).fontFamily}`;
  return measuringContext.measureText(text).width;
}

const hasArc = (bunsetsu, index) => bunsetsu[index].head !== index && Object.hasOwn(bunsetsu, bunsetsu[index].head);

const hasLowConfidence = ({ head, confidence }) => head >= 0 && (confidence ?? 1) < LOW_CONFIDENCE_THRESHOLD;

/** Returns the probability `confidence` as a message with a percentage. */
export const formatConfidence = (confidence) =>
  createMessage("Confidence {percent}%", { percent: (100 * confidence).toFixed(1) });

/** Renders the legend of dashed arcs, if `bunsetsu` has one. */
export const renderConfidenceLegend = (bunsetsu) =>
  bunsetsu.some(hasLowConfidence) &&
  createElement(
    "p",
    { class: "hint" },
    createMessage("The model is less than {percent}% sure of a dashed arc.", {
      percent: 100 * LOW_CONFIDENCE_THRESHOLD,
    }),
  );

/** Returns the level of each arc: one above the shorter arcs that it overlaps. */
function computeArcLevels(bunsetsu) {
  const maxLevelByBoundary = bunsetsu.map(() => 0);
  const levels = bunsetsu.map(() => 0);
  const getArcLength = (index) => Math.abs(bunsetsu[index].head - index);
  const dependents = [...bunsetsu.keys()].filter((index) => hasArc(bunsetsu, index));
  for (const index of dependents.toSorted((a, b) => getArcLength(a) - getArcLength(b))) {
    const startIndex = Math.min(index, bunsetsu[index].head);
    levels[index] = 1 + Math.max(...maxLevelByBoundary.slice(startIndex, startIndex + getArcLength(index)));
    maxLevelByBoundary.fill(levels[index], startIndex, startIndex + getArcLength(index));
  }
  return levels;
}

// A layout gives each bunsetsu a box, and the offsets of its outgoing and incoming arcs on the axis of the boxes.
// `toPagePoint(axisOffset, distance)` converts an offset and a distance from the boxes to page coordinates.

function computeRowLayout(bunsetsu, arcAreaSize, underlineHeight) {
  let x = MARGIN;
  const notesTop = arcAreaSize + BOX_HEIGHT + underlineHeight;
  const boxes = bunsetsu.map(({ text, notes = [] }) => {
    const width = measureTextWidth(text) + 2 * PADDING;
    const slotWidth = Math.max(width, ...notes.map((note) => measureTextWidth(note, NOTE_SIZE)));
    const middle = x + slotWidth / 2;
    x += slotWidth + GAP;
    const notePositions = notes.map((note, lineIndex) => ({
      note,
      x: middle,
      y: notesTop + NOTE_HEIGHT * (lineIndex + 1),
      anchor: "middle",
    }));
    return {
      x: middle - width / 2,
      y: arcAreaSize,
      width,
      arcSource: middle + 7,
      arcTarget: middle - 7,
      notePositions,
    };
  });
  const height = notesTop + MARGIN + NOTE_HEIGHT * Math.max(...boxes.map(({ notePositions }) => notePositions.length));
  return {
    boxes,
    width: x - GAP + MARGIN,
    height,
    toPagePoint: (axisOffset, distance) => [axisOffset, arcAreaSize - distance],
    isRow: true,
  };
}

function computeColumnLayout(bunsetsu, arcAreaSize, underlineHeight) {
  const pitch = BOX_HEIGHT + Math.max(underlineHeight + 2, 4);
  let maxWidth = 0;
  const boxes = bunsetsu.map(({ text, notes = [] }, index) => {
    const y = MARGIN + index * pitch;
    const width = measureTextWidth(text) + 2 * PADDING;
    const half = Math.ceil(notes.length / 2);
    const lines = [notes.slice(0, half), notes.slice(half)].map((lineNotes) => lineNotes.join("　")).filter(Boolean);
    const x = arcAreaSize + width + GAP;
    const top = y + 18 - (NOTE_HEIGHT * (lines.length - 1)) / 2;
    const notePositions = lines.map((note, lineIndex) => ({
      note,
      x,
      y: top + NOTE_HEIGHT * lineIndex,
      anchor: "start",
    }));
    maxWidth = Math.max(maxWidth, x, ...lines.map((note) => x + measureTextWidth(note, NOTE_SIZE)));
    return { x: arcAreaSize, y, width, arcSource: y + BOX_HEIGHT - 7, arcTarget: y + 8, notePositions };
  });
  return {
    boxes,
    width: maxWidth + MARGIN,
    height: MARGIN + pitch * boxes.length,
    toPagePoint: (axisOffset, distance) => [arcAreaSize - distance, axisOffset],
  };
}

function makeButtonAttributes(onActivate, focusId, label) {
  if (!onActivate) return {};
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onActivate();
  };
  return { role: "button", tabindex: 0, onclick: onActivate, onkeydown, "data-focus": focusId, "aria-label": label };
}

const drawLabelBadge = ([x, y], text) => [
  createSvgElement("circle", { cx: x, cy: y, r: 7.5 }),
  createSvgElement("text", { x, y: y + 3.5, "text-anchor": "middle" }, text),
];

function drawArc({ boxes, toPagePoint }, bunsetsu, index, level, options) {
  const { head, label, tone, text, confidence } = bunsetsu[index];
  const from = boxes[index].arcSource;
  const to = boxes[head].arcTarget;
  const distance = LEVEL_HEIGHT * level + 3;
  const cornerOffset = Math.sign(to - from) * CORNER_RADIUS;
  const pathData =
    `M${toPagePoint(from, 0)}L${toPagePoint(from, distance - CORNER_RADIUS)}` +
    `Q${toPagePoint(from, distance)} ${toPagePoint(from + cornerOffset, distance)}` +
    `L${toPagePoint(to - cornerOffset, distance)}` +
    `Q${toPagePoint(to, distance)} ${toPagePoint(to, distance - CORNER_RADIUS)}L${toPagePoint(to, 5)}`;
  const attributes = {
    class: [
      "arc",
      `label-${label}`,
      tone,
      hasLowConfidence(bunsetsu[index]) && "doubtful",
      index === options.selected && "selected",
    ],
    ...makeButtonAttributes(
      options.onArc && (() => options.onArc(index)),
      `arc-${index}`,
      `${text} → ${bunsetsu[head].text}`,
    ),
  };
  return createSvgElement(
    "g",
    attributes,
    typeof confidence === "number" && createSvgElement("title", null, String(formatConfidence(confidence))),
    createSvgElement("path", { class: "target", d: pathData }),
    createSvgElement("path", { class: "line", d: pathData }),
    createSvgElement("path", {
      class: "tip",
      d: `M${toPagePoint(to, 0)}L${toPagePoint(to - 3.5, 7)}L${toPagePoint(to + 3.5, 7)}Z`,
    }),
    label && label !== "D" && drawLabelBadge(toPagePoint((from + to) / 2, distance), label),
  );
}

function drawBox(box, { text, tone }, index, options) {
  const attributes = {
    class: ["bunsetsu", tone, index === options.selected && "selected", index === options.rival && "rival"],
    ...makeButtonAttributes(options.onBox && (() => options.onBox(index)), `box-${index}`, text),
  };
  return [
    createSvgElement(
      "g",
      attributes,
      createSvgElement("rect", { x: box.x, y: box.y, width: box.width, height: BOX_HEIGHT, rx: 6 }),
      createSvgElement("text", { x: box.x + PADDING, y: box.y + 20, "font-size": TEXT_SIZE }, text),
    ),
    box.notePositions.map(({ note, x, y, anchor }) =>
      createSvgElement("text", { class: "note", x, y, "font-size": NOTE_SIZE, "text-anchor": anchor }, note),
    ),
  ];
}

/** Underlines a conjunct. `start` and `end` are code point offsets, like the `start` of a bunsetsu. */
function drawConjunct({ boxes, isRow }, bunsetsu, { start, end, depth, label }) {
  let segments = bunsetsu.flatMap((node, index) => {
    const characters = [...node.text];
    if (end <= node.start || start >= node.start + characters.length) return [];
    const getX = (offset) =>
      boxes[index].x + PADDING + measureTextWidth(characters.slice(0, Math.max(offset - node.start, 0)).join(""));
    return {
      left: getX(start) + 1,
      right: getX(end) - 1,
      y: boxes[index].y + BOX_HEIGHT + UNDERLINE_SPACING * (depth + 1) - 1,
    };
  });
  if (isRow && segments.length > 0) segments = [{ ...segments[0], right: segments.at(-1).right }];
  return segments.map(({ left, right, y }) =>
    createSvgElement("path", { class: ["conjunct", `label-${label}`], d: `M${left} ${y}H${right}` }),
  );
}

function drawTree(bunsetsu, options, availableWidth) {
  const { conjuncts = [] } = options;
  const levels = computeArcLevels(bunsetsu);
  const arcAreaSize = LEVEL_HEIGHT * Math.max(...levels, options.levels ?? 0) + 12;
  const underlineHeight = UNDERLINE_SPACING * Math.max(0, ...conjuncts.map(({ depth }) => depth + 1));
  let layout = computeRowLayout(bunsetsu, arcAreaSize, underlineHeight);
  const rowWidth = options.referenceBunsetsu ? computeRowLayout(options.referenceBunsetsu, 0, 0).width : layout.width;
  if (rowWidth * MIN_ROW_SCALE > availableWidth) layout = computeColumnLayout(bunsetsu, arcAreaSize, underlineHeight);
  const scale = layout.isRow ? Math.min(1, availableWidth / rowWidth) : 1;
  const arcs = [...bunsetsu.keys()].filter((index) => levels[index]);
  // Arcs to one head share their last segment, so highlighted arcs are drawn last.
  const getDrawOrder = (index) => 2 * (index === options.selected) + Boolean(bunsetsu[index].tone);
  arcs.sort((a, b) => getDrawOrder(a) - getDrawOrder(b) || levels[b] - levels[a]);
  const size = {
    viewBox: `0 0 ${layout.width} ${layout.height}`,
    width: layout.width * scale,
    height: layout.height * scale,
  };
  const svgElement = createSvgElement(
    "svg",
    { ...size, class: layout.isRow ? "row" : "column" },
    arcs.map((index) => drawArc(layout, bunsetsu, index, levels[index], options)),
    bunsetsu.map((node, index) => drawBox(layout.boxes[index], node, index, options)),
    conjuncts.map((conjunct) => drawConjunct(layout, bunsetsu, conjunct)),
  );
  if (!layout.isRow) svgElement.style.minWidth = `${layout.width * MIN_COLUMN_SCALE}px`;
  return svgElement;
}

const panels = document.getElementById("panels");
const redrawByElement = new WeakMap();
let panelWidth = panels.clientWidth;

new ResizeObserver(() => {
  if (panels.clientWidth === panelWidth) return;
  panelWidth = panels.clientWidth;
  for (const element of panels.querySelectorAll(".tree")) redrawByElement.get(element)();
}).observe(panels);

/**
 * Creates a tree that is redrawn on resize. A bunsetsu is {text, head, label, notes, tone, confidence, start}.
 * `options` are `conjuncts`, `selected`, `rival`, `onArc`, `onBox`, `inset` (the panel width that is unavailable)
 * and, to reuse the layout of another tree, its `referenceBunsetsu` and `levels`.
 */
export function createTreeView(bunsetsu, options = {}) {
  const element = createElement("div", { class: "tree", lang: "ja" });
  redrawByElement.set(element, () =>
    setChildren(element, drawTree(bunsetsu, options, panelWidth - (options.inset ?? 76))),
  );
  return redrawByElement.get(element)();
}

/** Returns the number of arc levels that `bunsetsu` needs. */
export const countArcLevels = (bunsetsu) => Math.max(...computeArcLevels(bunsetsu));
