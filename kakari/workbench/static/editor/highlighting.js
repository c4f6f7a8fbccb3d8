// Syntax highlighting for rule files (.kkr and YAML) and suites. It is approximate; the server does the parsing.
import { HighlightStyle, StreamLanguage, syntaxHighlighting, tags } from "../vendor/codemirror.js";

/** The source of a regular expression for one character of a bare word. */
export const WORD_CHARACTER = String.raw`[\p{L}\p{N}\p{M}_・〜～％]`;
const WORD = new RegExp(`^${WORD_CHARACTER}+`, "u");
const STRING = /^(?:"(?:\\.|[^"\\])*"?|[“”＂][^“”＂"]*[“”＂"]?)/;
const NUMBER = new RegExp(String.raw`^\d+(?:\.\d+)?(?!${WORD_CHARACTER})`, "u");
const ARC_OR_BOUNDARY = /^(?:[=＝][DPIA]?\d*[>＞]\d*|[/／*＊])/;

const highlightStyle = HighlightStyle.define(
  ["comment", "keyword", "string", "number", "operator", "heading", "typeName", "propertyName", "atom", "quote"].map(
    (name) => ({ tag: tags[name], class: `token-${name}` }),
  ),
);

function readExampleToken(stream) {
  if (stream.match(ARC_OR_BOUNDARY)) return "keyword";
  stream.next();
  return "quote";
}

function isComment(stream) {
  return /[#＃]/.test(stream.peek()) && (stream.sol() || /\s/.test(stream.string[stream.pos - 1]));
}

function classifyWord(word, state, languageData) {
  const { expecting } = state;
  state.expecting = null;
  if (expecting === "declaration" && word === "override") {
    state.expecting = expecting;
    return "keyword";
  }
  if (expecting === "declaration" && Object.hasOwn(languageData.declarations, word)) {
    Object.assign(state, { kind: word, expecting: "name" });
    return "keyword";
  }
  if (expecting === "clause" && languageData.clauses[state.kind]?.includes(word)) {
    state.inExample = word === "example" || word === "counter";
    return "keyword";
  }
  if (expecting === "name" || expecting === "declaration") return "heading";
  if (expecting === "member") return "propertyName";
  if (state.bracketDepth > 0) return "typeName";
  if (languageData.operators.includes(word)) return "keyword";
  return languageData.values.includes(word) || languageData.functions.includes(word) ? "atom" : null;
}

function createRuleParser(languageData) {
  return {
    startState: () => ({ kind: "", expecting: null, bracketDepth: 0, inExample: false }),
    token(stream, state) {
      if (stream.sol()) {
        const isListedExample = state.inExample && /^\s+- (?!\w+:)/.test(stream.string);
        const expecting = /\s/.test(stream.peek()) ? "clause" : "declaration";
        Object.assign(state, { expecting, bracketDepth: 0, inExample: isListedExample });
      }
      if (stream.eatSpace()) return null;
      if (isComment(stream)) {
        stream.skipToEnd();
        return "comment";
      }
      if (state.inExample) return readExampleToken(stream);
      if (stream.match(STRING)) return "string";
      if (stream.match(NUMBER)) return "number";
      if (stream.match(WORD)) return classifyWord(stream.current(), state, languageData);
      const character = stream.next().normalize("NFKC");
      if (character === "[") state.bracketDepth += 1;
      if (character === "]") state.bracketDepth = Math.max(state.bracketDepth - 1, 0);
      if (character !== "-") state.expecting = character === "." ? "member" : null;
      return "operator";
    },
  };
}

const suiteParser = {
  token(stream) {
    if (!isComment(stream)) return readExampleToken(stream) === "keyword" ? "keyword" : null;
    stream.skipToEnd();
    return "comment";
  },
};

/** Creates the highlighting extension for a file of `kind`. */
export function createHighlightingExtension(kind, languageData) {
  const parser = { rules: createRuleParser(languageData), suite: suiteParser }[kind];
  return parser ? [StreamLanguage.define(parser), syntaxHighlighting(highlightStyle)] : [];
}
