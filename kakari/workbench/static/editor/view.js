// The single CodeMirror view, and the editor state of each open file.
import { createElement } from "../dom.js";
import { emitEvent } from "../events.js";
import { JAPANESE } from "../japanese.js";
import {
  bracketMatching,
  Compartment,
  defaultKeymap,
  EditorState,
  EditorView,
  highlightActiveLine,
  highlightActiveLineGutter,
  highlightSpecialChars,
  history,
  historyKeymap,
  keymap,
  lineNumbers,
  lintGutter,
  search,
  searchKeymap,
} from "../vendor/codemirror.js";
import { getLanguage } from "../i18n.js";
import { createCompletionExtension } from "./completion.js";
import { createHighlightingExtension } from "./highlighting.js";
import { createIndentationExtension } from "./indentation.js";

const nonce = EditorView.cspNonce.of(document.querySelector("meta[name=style-nonce]").content);
const phrases = new Compartment();
const getPhrasesExtension = () => (getLanguage() === "ja" ? EditorState.phrases.of(Object.fromEntries(JAPANESE)) : []);

/** The element that contains the editor. */
export const editorContainer = createElement("div", { class: "editor" });

/** The view that displays the active buffer. */
export const view = new EditorView({ parent: editorContainer, extensions: [nonce, EditorView.editable.of(false)] });

// Composed text counts as an edit only once the input method commits it.
view.contentDOM.addEventListener("compositionend", () => emitEvent("edited"));

/** Applies the current language to the built-in phrases of CodeMirror. */
export function translateView() {
  view.dispatch({ effects: phrases.reconfigure(getPhrasesExtension()) });
}

function insertTab(targetView) {
  targetView.dispatch(targetView.state.replaceSelection("\t"), { userEvent: "input" });
  return true;
}

/** Creates the editor state for the file `name` of `kind`. */
export function createEditorState(name, kind, { text, writable }, languageData) {
  return EditorState.create({
    doc: text,
    extensions: [
      nonce,
      phrases.of(getPhrasesExtension()),
      EditorState.readOnly.of(!writable),
      EditorView.contentAttributes.of({ lang: "ja", "aria-label": name }),
      EditorView.lineWrapping,
      EditorView.updateListener.of((update) => update.docChanged && emitEvent("edited")),
      lintGutter(),
      lineNumbers(),
      highlightActiveLine(),
      highlightActiveLineGutter(),
      highlightSpecialChars(),
      history(),
      bracketMatching(),
      search({ top: true }),
      createHighlightingExtension(kind, languageData),
      kind === "rules" && writable
        ? [createCompletionExtension(languageData), createIndentationExtension(languageData)]
        : [],
      keymap.of([...defaultKeymap, ...historyKeymap, ...searchKeymap]),
      kind === "table" && writable ? keymap.of([{ key: "Tab", run: insertTab }]) : [],
    ],
  });
}

/** Converts a source location, whose `column` and `length` count code points, to a range of `doc`. */
export function toEditorRange(doc, { line = 1, column = 0, length = 0 }) {
  const documentLine = doc.line(Math.min(Math.max(line, 1), doc.lines));
  const characters = [...documentLine.text];
  const toOffset = (characterCount) => documentLine.from + characters.slice(0, characterCount).join("").length;
  return column
    ? { from: toOffset(column - 1), to: toOffset(column - 1 + length) }
    : { from: documentLine.from, to: documentLine.to };
}
