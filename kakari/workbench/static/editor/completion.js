// Completes keywords, tags and declared names, depending on the text before the cursor.
import {
  acceptCompletion,
  autocompletion,
  completionStatus,
  keymap,
  moveCompletionSelection,
  selectedCompletion,
} from "../vendor/codemirror.js";
import { WORD_CHARACTER } from "./highlighting.js";

const WORD_PREFIX = new RegExp(`${WORD_CHARACTER}*`, "u");
const TOKEN_TEST_KINDS = ["tag", "set", "token", "column"];
const BUNSETSU_MEMBER_KINDS = ["attribute", "class", "scale"];
const TOKEN_MEMBER_KINDS = ["token", "column"];

let grammarNames = [];

/** Stores the `names` ({name, kind, about}) of the last grammar that compiled. */
export function setGrammarNames(names) {
  grammarNames = names;
}

/** Returns the names in the grammar whose kind is in `kinds`. */
export const listNamesOfKinds = (kinds) =>
  grammarNames.filter(({ kind }) => kinds.includes(kind)).map(({ name }) => name);

function makeDeclaredOptions(kinds) {
  return grammarNames
    .filter(({ kind }) => !kinds || kinds.includes(kind))
    .map(({ name, kind, about }) =>
      ["tag", "step"].includes(kind)
        ? { label: name, detail: about }
        : { label: name, detail: kind, info: about || undefined },
    );
}

const makePlainOptions = (labels) => labels.map((label) => ({ label }));
const makeOptionsWithSamples = (labels, samples) =>
  labels.map((label) => ({ label, detail: samples[label]?.slice(label.length) }));

function findEnclosingKind(doc, lineNumber) {
  for (let currentLineNumber = lineNumber; currentLineNumber > 0; currentLineNumber--) {
    const match = doc.line(currentLineNumber).text.match(/^(?:override\s+)?([a-z]+)/);
    if (match) return match[1];
  }
  return "";
}

function listOptions(linePrefix, kind, languageData) {
  if (/[#＃]|^\s+(?:example|counter)\b/.test(linePrefix) || linePrefix.split('"').length % 2 === 0) return [];
  if (/^(?:override\s+)?$/.test(linePrefix)) {
    return [
      ...makeOptionsWithSamples(Object.keys(languageData.declarations), languageData.declarations),
      { label: "override" },
    ];
  }
  const overridden = linePrefix.match(/^override\s+(\w+)\s+$/);
  if (overridden) return makeDeclaredOptions([overridden[1]]);
  if (/^(?:disable|weight)\s+$/.test(linePrefix))
    return makeDeclaredOptions(["attach", "coordinate", "chunk", "class", "repair"]);
  if (/^\w+\s+$/.test(linePrefix)) return []; // a new name
  if (kind === "set") return makeDeclaredOptions(["set"]);
  if (/^\s+$/.test(linePrefix) && languageData.clauses[kind]?.length) {
    return [
      ...makeOptionsWithSamples(languageData.clauses[kind], languageData.samples),
      ...makePlainOptions(["and", "or"]),
    ];
  }
  if (/\[[^\]]*$/.test(linePrefix)) return [...makeDeclaredOptions(TOKEN_TEST_KINDS), { label: "surface" }];
  const bunsetsuMembers = [
    ...makeDeclaredOptions(BUNSETSU_MEMBER_KINDS),
    ...makePlainOptions(languageData.of_bunsetsu),
  ];
  const tokenMembers = [...makeDeclaredOptions(TOKEN_MEMBER_KINDS), ...makePlainOptions(languageData.of_token)];
  if (/\b(?:dep|head)\.$/.test(linePrefix)) return bunsetsuMembers;
  if (/\b(?:left|right|\w+_token)\.$/.test(linePrefix)) return tokenMembers;
  if (/(?<![\d.])\.$/.test(linePrefix)) return [...bunsetsuMembers, ...tokenMembers];
  return [
    ...makePlainOptions([...languageData.operators, ...languageData.values, ...languageData.functions]),
    ...bunsetsuMembers,
    ...tokenMembers,
    ...makeDeclaredOptions(),
  ];
}

function findCompletions(languageData, context) {
  if (context.view.composing) return null; // the input method shows its own candidates
  const prefix = context.matchBefore(WORD_PREFIX);
  const line = context.state.doc.lineAt(context.pos);
  const linePrefix = line.text.slice(0, prefix.from - line.from).normalize("NFKC");
  const isTriggered = context.explicit || /[.[]$/.test(linePrefix);
  if (prefix.text ? /^\d+$/.test(prefix.text) : !isTriggered) return null;
  const options = listOptions(linePrefix, findEnclosingKind(context.state.doc, line.number), languageData);
  // Japanese names are compounds, so they match on any substring.
  const matchesPrefix = (label) =>
    /^[a-z]/.test(prefix.text) ? label.startsWith(prefix.text) : label.includes(prefix.text);
  const matching = [
    ...new Map(options.filter(({ label }) => matchesPrefix(label)).map((option) => [option.label, option])).values(),
  ];
  if (matching.every(({ label }) => label === prefix.text)) return null;
  matching.sort((a, b) => a.label.indexOf(prefix.text) - b.label.indexOf(prefix.text));
  return { from: prefix.from, options: matching, filter: false };
}

function acceptWithTab(view) {
  if (completionStatus(view.state) !== "active") return false;
  if (!selectedCompletion(view.state)) moveCompletionSelection(true)(view);
  return acceptCompletion(view);
}

/** Creates the extension. No option is preselected, so Enter after an IME conversion inserts a newline. */
export function createCompletionExtension(languageData) {
  return [
    autocompletion({
      override: [(context) => findCompletions(languageData, context)],
      selectOnOpen: false,
      icons: false,
      interactionDelay: 0,
    }),
    keymap.of([{ key: "Tab", run: acceptWithTab }]),
  ];
}
