// The regression report of `kakari test`, and the buttons that accept results into the baseline.
import { callApi, coalesceCalls } from "../api.js";
import {
  createButton,
  createErrorMessage,
  createHint,
  createSentenceLink,
  createSourceLink,
  setChildrenKeepingFocus,
} from "../controls.js";
import { createElement, setChildren } from "../dom.js";
import { collectDrafts, listUnsavedBuffers, saveAllBuffers } from "../editor/buffers.js";
import { subscribeToEvent } from "../events.js";
import { createMessage } from "../i18n.js";
import { project, refreshProject } from "../project.js";
import { createTable } from "../table.js";
import { countArcLevels, createTreeView } from "../tree.js";
import { abridgeTrees } from "./excerpts.js";

const STATUSES = {
  broken: { tone: "bad", sign: "−", label: createMessage("broken") },
  failing: { tone: "bad", sign: "✕", label: createMessage("failing") },
  fixed: { tone: "good", sign: "+", label: createMessage("fixed") },
  changed: { tone: "moved", sign: "~", label: createMessage("changed") },
  new: { tone: "moved", label: createMessage("new") },
  draft: { label: createMessage("unreviewed draft") },
  known: { label: createMessage("known failure") },
  passed: { label: createMessage("passed") },
};
const INITIAL_CARD_COUNT = 15;
const BOUNDARY_CONTEXT_LENGTH = 5; // characters on each side

const badge = createElement("span");
const errorArea = createElement("div", { class: "stack" });
const result = createElement("fieldset", { class: "stack" });
const element = createElement("div", null, errorArea, result);

let editCount = 0;
let pendingReport = null; // a report that came while another panel was shown
let isExpanded = false;
let statusFilter = null;

const createStatusPill = (status, ...children) =>
  createElement("span", { class: ["pill", STATUSES[status].tone], title: STATUSES[status].label }, children);

/** The server accepts broken sentences only with `options.accept_broken`. */
async function acceptResults(selectors, options = {}) {
  const editCountAtRequest = ++editCount;
  result.disabled = true;
  try {
    if (listUnsavedBuffers().length > 0) await saveAllBuffers();
    await callApi("accept", { chosen: selectors, ...options });
    setChildren(errorArea);
  } catch (error) {
    setChildren(errorArea, createErrorMessage(error));
  }
  await refreshProject();
  if (editCountAtRequest === editCount) await runSuites();
}

const renderEditName = (edit) => [
  createElement("span", { class: "hint" }, edit.kind, " "),
  createSourceLink(edit.change === "removed" ? null : edit, edit.name || undefined),
  createElement("span", { class: "hint" }, " (", createMessage(edit.change), ")"),
];

const renderEditDiff = ({ before, after }) =>
  (before || after) && [
    before && createElement("div", { class: "code bad" }, before),
    after && createElement("div", { class: "code good" }, after),
  ];

/** Describes the arc or boundary that an edit came closest to changing. */
function describeNearMiss({ text, margin, selected, rival, boundary, is_split: isSplit }) {
  const score = (margin / 1000).toFixed(3);
  if (rival)
    return createMessage("Nearest: {rival} loses to {selected} by {score}.", {
      rival: formatArc(rival),
      selected: formatArc(selected),
      score,
    });
  const characters = [...text];
  const left = characters.slice(0, boundary).slice(-BOUNDARY_CONTEXT_LENGTH).join("");
  const right = characters.slice(boundary, boundary + BOUNDARY_CONTEXT_LENGTH).join("");
  return isSplit
    ? createMessage("Nearest: {left} / {right} stays split by {score}.", { left, right, score })
    : createMessage("Nearest: {left} / {right} stays joined by {score}.", { left, right, score });
}

/** Renders why an edit moved no arc, or nothing if it moved one or its firings were not counted. */
function renderMissingEffect({ fixed, broken, changed, firings, nearest }) {
  if (fixed + broken + changed > 0 || firings === null) return null;
  if (firings === 0) return createHint(createMessage("Changed no firing in these suites."));
  if (!nearest) return createHint(createMessage("Favours no alternative that the hard rules allow."));
  const sentenceLink = createSentenceLink({ text: nearest.text, chunks: null }, nearest.text);
  return [createHint(describeNearMiss(nearest)), createHint(sentenceLink, " ", createSourceLink(nearest))];
}

function renderEditTable(editRecords, blamed) {
  const columns = [
    {
      title: createMessage("edit"),
      value: ({ edit }) => edit.name,
      cell: (record) => [renderEditName(record.edit), blamed && renderMissingEffect(record)],
    },
    { title: createMessage("changed firings"), value: ({ firings }) => (blamed ? firings : "…") },
    ...["fixed", "broken", "changed"].map((key) => ({
      title: STATUSES[key].label,
      value: (record) => (blamed ? record[key] : "…"),
    })),
  ];
  return createElement(
    "div",
    { class: ["card", "edits", blamed && "blamed"] },
    createElement("h2", null, createMessage("Edits since the baseline, and the arcs that they moved")),
    createTable(columns, editRecords, ({ edit }) => renderEditDiff(edit)),
  );
}

const hasSameSpan = (a, b) => a && b && a.start === b.start && a.end === b.end;

/** Whether `bunsetsu[index]` has the same span, head and label in `otherBunsetsu`, where those are annotated. */
function hasSameArc(bunsetsu, index, otherBunsetsu) {
  const node = bunsetsu[index];
  const counterpart = otherBunsetsu.find((candidate) => hasSameSpan(candidate, node));
  if (!counterpart || counterpart.head === null || node.head === null || counterpart.head < 0)
    return Boolean(counterpart);
  return (
    hasSameSpan(bunsetsu[node.head], otherBunsetsu[counterpart.head]) &&
    (!counterpart.label || !node.label || counterpart.label === node.label)
  );
}

function renderTrees({ before, after, gold, arcs, faults }) {
  const isAnnotated = (node) => gold && gold.find((counterpart) => hasSameSpan(counterpart, node))?.head !== null;
  const markDifferences = (bunsetsu, otherBunsetsu) =>
    bunsetsu.map((node, index) => {
      if (hasSameArc(bunsetsu, index, otherBunsetsu)) return node;
      if (gold && !hasSameArc(bunsetsu, index, gold)) return { ...node, tone: "bad" };
      return { ...node, tone: isAnnotated(node) ? "good" : "moved" };
    });
  function renderComparison(titles, first, second) {
    const treePair = abridgeTrees([markDifferences(first, second), markDifferences(second, first)]);
    const sharedLayout = {
      referenceBunsetsu: treePair[1].length > treePair[0].length ? treePair[1] : treePair[0],
      levels: Math.max(...treePair.map(countArcLevels)),
    };
    return treePair.map((excerpt, index) =>
      createElement("div", null, createElement("h3", null, titles[index]), createTreeView(excerpt, sharedLayout)),
    );
  }
  if (before && arcs.length > 0)
    return renderComparison([createMessage("Before"), createMessage("After")], before, after);
  return faults.length > 0
    ? renderComparison([createMessage("Parsed"), createMessage("Right")], after, gold)
    : createTreeView(after);
}

const formatArc = (arc) =>
  (arc.head === null ? arc.dependent : `${arc.dependent} ${arc.label === "&" ? "＆" : "→"} ${arc.head}`) +
  (["D", "&"].includes(arc.label) ? "" : ` (${arc.label})`);

function renderChangedArc({ before, after, verdict, blame }) {
  return createElement(
    "li",
    null,
    createElement(
      "span",
      { lang: "ja" },
      before && createElement("s", null, formatArc(before)),
      " ",
      createElement("span", { class: STATUSES[verdict].tone }, after.map(formatArc).join("　")),
    ),
    createElement(
      "div",
      null,
      createElement("span", { class: "hint" }, createMessage("Moved by"), blame.length > 0 ? " " : " …"),
      blame.map((edit, index) => [index > 0 && " + ", renderEditName(edit)]),
    ),
  );
}

/** Returns the detail of a "show sentence" event. A treebank sentence keeps its gold bunsetsu. */
function toSentenceSelection({ file, text, after, arcs }) {
  const characters = [...text];
  const chunks = after.map(({ start }, index) => characters.slice(index && start, after[index + 1]?.start).join(""));
  const isTreebank = project.files.some(({ name, kind }) => name === file && kind === "treebank");
  const dependent = after.findIndex((node) => hasSameSpan(node, arcs[0]?.after[0]));
  return { text, chunks: isTreebank ? chunks : null, dependent: dependent < 0 ? undefined : dependent };
}

function renderSentenceCard(sentence) {
  const { status, text, file, line, arcs } = sentence;
  const isBroken = status === "broken";
  return createElement(
    "article",
    { class: ["card", "change", status] },
    createElement(
      "div",
      { class: "bar" },
      createStatusPill(status, STATUSES[status].label),
      createElement("span", { class: "grow" }, createSentenceLink(toSentenceSelection(sentence), text)),
      createSourceLink(sentence),
      createButton(isBroken ? createMessage("Accept as known failure") : createMessage("Accept"), () =>
        acceptResults([`${file}:${line}`], { accept_broken: isBroken, expected_text: text }),
      ),
    ),
    createElement("div", { class: "pictures" }, renderTrees(sentence)),
    arcs.length > 0 && createElement("ul", { class: "moves" }, arcs.map(renderChangedArc)),
  );
}

/** Renders the count of `status`, as a filter button if `report` lists such sentences. */
function renderStatusCount(report, status) {
  const countPill = createStatusPill(status, STATUSES[status].label, ` ${report.counts[status].toLocaleString()}`);
  if (!report.sentences.some((sentence) => sentence.status === status)) return countPill;
  const toggleFilter = () => {
    statusFilter = status === statusFilter ? null : status;
    renderReport(report);
  };
  return createButton(countPill, toggleFilter, {
    class: "link",
    "aria-pressed": String(status === statusFilter),
    "data-focus": status,
  });
}

function renderReport(report) {
  const { counts, edits: editRecords, sentences, suites, blamed } = report;
  if (!sentences.some(({ status }) => status === statusFilter)) statusFilter = null;
  const visibleSentences = sentences.filter(({ status }) => status === (statusFilter ?? status));
  const omittedCount = statusFilter ? counts[statusFilter] - visibleSentences.length : report.omitted;
  const collapsedSentences = visibleSentences.slice(INITIAL_CARD_COUNT);
  const remainderArea = createElement("div", { class: "stack" });
  const expandList = () => {
    isExpanded = true;
    setChildren(remainderArea, collapsedSentences.map(renderSentenceCard));
  };
  if (isExpanded) expandList();
  else if (collapsedSentences.length > 0)
    setChildren(
      remainderArea,
      createButton(createMessage("Show {count} more", { count: collapsedSentences.length }), expandList),
    );
  const hasChanges = sentences.length + editRecords.length > 0;
  const canAccept = hasChanges && (counts.broken === 0 || sentences.some(({ status }) => status !== "broken"));
  setChildrenKeepingFocus(
    result,
    createElement(
      "div",
      { class: "bar" },
      createElement(
        "span",
        { class: "bar grow counts" },
        Object.keys(counts).map((status) => counts[status] > 0 && renderStatusCount(report, status)),
      ),
      counts.fixed > 0 &&
        sentences.some(({ status }) => status !== "fixed") &&
        createButton(createMessage("Accept the fixed"), () => acceptResults(["fixed"])),
      counts.broken > 0 &&
        createButton(createMessage("Accept the broken as known failures"), () =>
          acceptResults(["broken"], { accept_broken: true }),
        ),
      canAccept &&
        createButton(
          counts.broken > 0 ? createMessage("Accept all but the broken") : createMessage("Accept all"),
          () => acceptResults(null),
          { class: "primary", title: createMessage("Saves the files, and makes these parses the baseline.") },
        ),
    ),
    !hasChanges && createHint(createMessage("Nothing has changed since the baseline.")),
    suites.map(
      ({ file, has_baseline: hasBaseline }) =>
        !hasBaseline && createHint(createMessage("{file} has no baseline yet. Accept to make one.", { file })),
    ),
    editRecords.length > 0 && renderEditTable(editRecords, blamed),
    visibleSentences.slice(0, INITIAL_CARD_COUNT).map(renderSentenceCard),
    remainderArea,
    omittedCount > 0 &&
      createHint(
        createMessage("{count} more are not listed. kakari test --show N lists more.", { count: omittedCount }),
      ),
  );
}

function renderPendingReport() {
  if (pendingReport && !element.hidden) {
    renderReport(pendingReport);
    pendingReport = null;
  }
}

function showReport(report) {
  pendingReport = report;
  renderPendingReport();
  result.disabled = false;
}

function showPlaceholder(...children) {
  pendingReport = null;
  setChildren(result, children);
  result.disabled = false;
}

const runSuites = coalesceCalls(async () => {
  if (!project.writable)
    return showPlaceholder(
      createHint(createMessage("Read-only. To write rules, make a project with kakari new, and serve that.")),
    );
  if (project.suites.length === 0) {
    setChildren(badge);
    return showPlaceholder(
      createHint(
        createMessage("There is no suite yet. Correct a sentence and add it, or put a treebank in the directory suites."),
      ),
    );
  }
  const editCountAtRequest = editCount;
  try {
    const report = await callApi("test", { drafts: collectDrafts() });
    if (editCountAtRequest !== editCount) return;
    setChildren(
      badge,
      Object.entries(report.counts).map(
        ([status, count]) =>
          count > 0 && STATUSES[status].sign && createStatusPill(status, STATUSES[status].sign + count),
      ),
    );
    // The sentences come first. Blame and the firing counts can take seconds, and the next edit interrupts them.
    const needsBlame = report.edits.length > 0 || report.sentences.some(({ arcs }) => arcs.length > 0);
    isExpanded = false;
    showReport({ ...report, blamed: !needsBlame });
    while (needsBlame && editCountAtRequest === editCount) {
      const blamedReport = await callApi("blame", { drafts: collectDrafts() });
      if (blamedReport && editCountAtRequest === editCount) return showReport({ ...blamedReport, blamed: true });
    }
  } catch (error) {
    if (editCountAtRequest !== editCount) return;
    setChildren(badge, createStatusPill("broken", "!"));
    showPlaceholder(createErrorMessage(error));
  }
});

const errorWarning = createElement(
  "p",
  { class: "warning", hidden: true },
  createMessage("The rules have errors. The suites will run again once they have none."),
);
element.prepend(errorWarning);

// An edit makes the displayed report stale, so it can no longer be accepted.
subscribeToEvent("edited", () => {
  editCount += 1;
  result.disabled = true;
});
subscribeToEvent("compiled", ({ broken: hasErrors }) => {
  errorWarning.hidden = !hasErrors;
  if (hasErrors) setChildren(badge);
  else runSuites();
});

/** The Changes panel. */
export const changesPanel = {
  name: "changes",
  title: createMessage("Changes"),
  element,
  badge,
  onShow: renderPendingReport,
};
