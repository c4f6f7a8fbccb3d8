// Renders the parts of `kakari explain --to json`. Scores are integers in thousandths.
import { createHint, createSourceLink } from "../controls.js";
import { createElement } from "../dom.js";
import { createMessage } from "../i18n.js";
import { formatConfidence } from "../tree.js";

const MESSAGE_BY_OUTCOME = {
  chosen: () => createMessage("This is what the grammar chose."),
  forbidden: () => createMessage("A hard rule stands in the way."),
  margin: (margin) => createMessage("The best tree with this arc loses by {margin}.", { margin }),
  tie: () => createMessage("The best tree with this arc scores the same. In a tie the nearer head wins, and then D."),
  beam: (margin) =>
    createMessage("A tree with this arc scores {margin} more, but the beam dropped it. Raise beam.", { margin }),
  unreachable: () => createMessage("The sentence is parsed in parts, and this arc would join two."),
};

const formatScore = (score) => (score < 0 ? "−" : "+") + (Math.abs(score) / 1000).toFixed(3);

/** Returns `text` followed by `label`, unless that is the default label D. */
export const appendLabel = (text, label) => (label && label !== "D" ? `${text} (${label})` : text);
const formatArc = ({ bunsetsu }, dependent, head, label) =>
  appendLabel(`${bunsetsu[dependent].text} → ${bunsetsu[head].text}`, label);

const renderTerm = (amount, tone, ...children) => [
  createElement("span", { class: ["number", tone] }, amount),
  createElement("span", null, children),
];
const renderScoredTerm = (score, ...children) => renderTerm(formatScore(score), score < 0 ? "bad" : "good", children);
const renderTermList = (rows) =>
  createElement(
    "div",
    { class: "terms" },
    rows.length > 0 ? rows : renderTerm("", null, createHint(createMessage("no rule fires"))),
  );

const formatWeight = (weight) => `prefer ${(weight / 1000).toFixed(3)}`;
const hasModelTerm = ({ parts }) => parts.some(({ kind }) => kind === "model");

function renderScorePart(part) {
  const ruleLink = createSourceLink(part, appendLabel(part.name, part.label));
  if (part.kind === "rule")
    return renderScoredTerm(part.score, ruleLink, Math.abs(part.times) > 1 && ` ×${Math.abs(part.times)}`);
  if (part.kind === "edit")
    return renderScoredTerm(
      part.score,
      createElement("span", { class: "pill moved" }, createMessage("edit")),
      " ",
      ruleLink,
      part.causes.map((cause) => [" ← ", createSourceLink(cause, `${cause.kind} ${cause.name}`)]),
    );
  if (part.kind === "model")
    return renderScoredTerm(part.score, createMessage("model"), " ", createSourceLink(part, part.name));
  return renderTerm(
    formatScore(part.score),
    "hint",
    createElement("span", { class: "hint" }, createMessage(part.kind)),
  ); // an adjustment by the decoder
}

/** Sort order of candidates: the chosen one first, forbidden ones last, otherwise by descending score. */
export const compareCandidates = (a, b) => b.chosen - a.chosen || a.forbidden - b.forbidden || b.score - a.score;

/** Renders the probability `value` as a bar with a percentage. */
export const renderConfidence = (value) =>
  createElement(
    "p",
    { class: "confidence hint" },
    createElement("progress", { value, "aria-hidden": "true" }),
    formatConfidence(value),
  );

/** Renders the feature `weights` under `title`, if there are any. */
export const renderFeatures = (title, weights) =>
  weights.length > 0 &&
  createElement(
    "div",
    { class: "features" },
    createElement("h3", null, title),
    renderTermList(
      weights.map(({ score, feature, value }) =>
        renderScoredTerm(
          score,
          createElement("code", null, feature),
          " ",
          createElement("span", { class: "hint" }, value),
        ),
      ),
    ),
  );

const renderScoreBreakdown = (heading, total, rows, isChosen) =>
  createElement(
    "div",
    { class: ["weighed", isChosen && "chosen"] },
    createElement("div", { lang: "ja" }, heading),
    createElement("b", { class: "number" }, total),
    renderTermList(rows),
  );

function renderHardRule(ruling) {
  const name = createSourceLink(ruling, ruling.name);
  if (ruling.effect === "waits") return renderTerm("…", null, name, " ", createMessage("waits to hear more"));
  return renderTerm(
    "✕",
    "bad",
    name,
    ruling.effect.length < 4 && [" ", createMessage("removes {labels}", { labels: ruling.effect })],
  );
}

const renderRulesAndEdits = ({ rules, edits }) => [...rules, ...edits].map(renderScorePart);

/** Renders the classes and scale values of a bunsetsu, if it has any. */
export function renderClasses({ classes, overridden_classes: overriddenClasses, scales }) {
  const names = [
    ...classes.map((name) => (overriddenClasses.includes(name) ? `(${name})` : name)),
    ...Object.entries(scales).map(([name, value]) => `${name}=${value}`),
  ];
  return names.length > 0 && createHint(createElement("span", { class: "code classes", lang: "ja" }, names.join(" ")));
}

let areModelScoresOpen = false; // persists when the card is rendered again

/** Renders a toggle with the parser's terms for the [name, decision] pairs that a model scores, and `children`. */
export function renderModelScores(namedDecisions, ...children) {
  const rows = namedDecisions
    .filter(([, decision]) => hasModelTerm(decision))
    .map(([name, { score, parts }]) => renderScoreBreakdown(name, formatScore(score), parts.map(renderScorePart)));
  return (
    rows.length > 0 &&
    createElement(
      "details",
      { class: "model-scores", open: areModelScoresOpen, ontoggle: ({ target }) => (areModelScoresOpen = target.open) },
      createElement("summary", null, createMessage("Model scores")),
      rows,
      children,
    )
  );
}

/** Renders whether the model agrees with the rules on the head of `node`, and the weight that would change it. */
export function renderVerdict({ bunsetsu }, node) {
  const formatChoice = ({ head, label }) => appendLabel(bunsetsu[head].text, label);
  const { rules_choice: rulesChoice, model_choice: modelChoice, threshold } = node;
  const lines = [];
  if (modelChoice && (modelChoice.head !== rulesChoice.head || modelChoice.label !== rulesChoice.label))
    lines.push(
      createMessage("The model disagrees: it prefers {model} and the rules prefer {rules}", {
        model: formatChoice(modelChoice),
        rules: formatChoice(rulesChoice),
      }),
    );
  else if (modelChoice && node.rival !== null) lines.push(createMessage("The model agrees with the rules."));
  if (threshold)
    lines.push(
      createMessage("Smallest weight that changes the head: {weight} for {text}", {
        weight: formatWeight(threshold.weight),
        text: bunsetsu[threshold.head].text,
      }),
    );
  else if (node.candidates.some(({ forbidden, chosen }) => forbidden && !chosen))
    lines.push(createMessage("No weight changes the head: a hard rule stands in the way."));
  return lines.map((line) => createElement("div", { class: "verdict" }, line));
}

/** Renders a candidate head with its rules and edits, and the classes of the bunsetsu `headNode` if it is given. */
export function renderCandidate(name, candidate, headNode) {
  const heading = [
    name,
    candidate.chosen && [" ", createElement("span", { class: "pill moved" }, createMessage("chosen"))],
    typeof candidate.probability === "number" && createHint(`${(100 * candidate.probability).toFixed(1)}%`),
    headNode && renderClasses(headNode),
  ];
  return renderScoreBreakdown(
    heading,
    candidate.forbidden ? createMessage("forbidden") : formatScore(candidate.grammar.score),
    [...candidate.rulings.map(renderHardRule), ...renderRulesAndEdits(candidate.grammar)],
    candidate.chosen,
  );
}

/** Returns the tokens on both sides of a boundary, with / if it is split and + if not. */
export const formatBoundary = ({ tokens }, { previous, token, cut }) =>
  `${tokens[previous].surface} ${cut ? "/" : "+"} ${tokens[token].surface}`;

/** Renders a token boundary with its hard rules, soft rules and edits. */
export function renderBoundary(explanation, boundary) {
  const rulings = boundary.rulings
    .toReversed()
    .map((ruling) => renderTerm(createMessage(ruling.effect), null, createSourceLink(ruling, ruling.name)));
  const heading = [
    formatBoundary(explanation, boundary),
    typeof boundary.confidence === "number" && createHint(formatConfidence(boundary.confidence)),
    boundary.model_agrees === false && createHint(createMessage("The model disagrees with the rules.")),
  ];
  return renderScoreBreakdown(heading, rulings.length > 0 ? "" : formatScore(boundary.grammar.score), [
    ...rulings,
    ...renderRulesAndEdits(boundary.grammar),
  ]);
}

const renderConditions = (conditions) =>
  conditions.length > 0 &&
  createElement(
    "ul",
    { class: "conditions" },
    conditions.map((condition) =>
      createElement(
        "li",
        null,
        createElement("b", { class: condition.holds ? "good" : "bad" }, condition.holds ? "✓ " : "✕ "),
        createSourceLink(condition, createElement("code", null, condition.text)),
        " ",
        createElement("span", { class: "hint" }, condition.detail),
        renderConditions(condition.causes),
      ),
    ),
  );

/** Renders whether a rule fires, and which of its conditions hold. */
export function renderRuleCheck(explanation, check) {
  const { dependent, head } = check;
  let targetText;
  if (check.gap !== null)
    targetText = formatBoundary(
      explanation,
      explanation.gaps.find(({ token }) => token === check.gap),
    );
  else targetText = head === null ? explanation.bunsetsu[dependent].text : formatArc(explanation, dependent, head);
  const verdict = check.enabled
    ? check.fired
      ? createMessage("fires")
      : createMessage("does not fire")
    : createMessage("disabled");
  return createElement(
    "div",
    { class: "check" },
    createSourceLink(check, check.name),
    " ",
    createElement("span", { class: "pill" }, verdict),
    " ",
    createElement("span", { class: "hint", lang: "ja" }, `${check.effect}　${targetText}`),
    check.taken_over &&
      createHint(createMessage("A model has learned this rule, and edits to it count.")),
    renderConditions(check.conditions),
  );
}

/** Renders why an alternative arc lost to the chosen one. */
export function renderContest(explanation, contest) {
  const formatCurrentArc = (index) =>
    formatArc(explanation, index, explanation.bunsetsu[index].head, explanation.bunsetsu[index].label);
  const changes = contest.changes.map((change) =>
    createElement(
      "div",
      { lang: "ja" },
      createElement(
        "s",
        { class: "hint" },
        formatArc(explanation, change.dependent, change.old_head, change.old_label),
      ),
      "　",
      formatArc(explanation, change.dependent, change.head, change.label),
    ),
  );
  return createElement(
    "div",
    { class: "contest stack" },
    createElement(
      "h2",
      null,
      createMessage("Why not {arc}", { arc: formatArc(explanation, contest.dependent, contest.head, contest.label) }),
    ),
    createElement(
      "div",
      null,
      contest.outcome === "margin" && explanation.bunsetsu[contest.dependent].model_choice
        ? createMessage("The best tree with this arc scores less.")
        : MESSAGE_BY_OUTCOME[contest.outcome]((Math.abs(contest.margin) / 1000).toFixed(3)),
    ),
    contest.weight !== null &&
      createElement(
        "div",
        null,
        createMessage("A rule for this arc alone would need {weight}.", { weight: formatWeight(contest.weight) }),
      ),
    contest.crosses.map((index) =>
      createElement(
        "div",
        null,
        createMessage("It would cross {arc}, so that arc has to move too.", { arc: formatCurrentArc(index) }),
      ),
    ),
    contest.obstacles.map((check) => renderRuleCheck(explanation, check)),
    contest.obstacles.length === 0 &&
      changes.length > 0 && [
        createElement("h3", null, createMessage("What would change")),
        changes,
        createElement("h3", null, createMessage("What that gains and loses")),
        renderTermList(renderRulesAndEdits(contest)),
        renderModelScores(
          [[createMessage("What that gains and loses"), { score: -contest.margin, parts: contest.parts }]],
          renderFeatures(createMessage("Features that weigh most"), contest.features),
        ),
      ],
    contest.near_misses.length > 0 &&
      createElement(
        "details",
        null,
        createElement(
          "summary",
          null,
          createMessage("Rules that one condition keeps from helping"),
          ` (${contest.near_misses.length})`,
        ),
        contest.near_misses.map((check) => renderRuleCheck(explanation, check)),
      ),
  );
}
