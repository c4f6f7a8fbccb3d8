// Enter indents after the header of a declaration, and removes the indentation of an empty line.
import { keymap } from "../vendor/codemirror.js";

/** Creates the key binding for Enter. */
export function createIndentationExtension(languageData) {
  function insertNewline(view) {
    const { from, to } = view.state.selection.main;
    const line = view.state.doc.lineAt(from);
    if (from !== to || to !== line.to) return false;
    const kind = line.text.match(/^(?:override\s+)?([a-z]+)\s/)?.[1] ?? "";
    const opensBlock = Object.hasOwn(languageData.clauses, kind) && !["word", "attribute"].includes(kind);
    if (!opensBlock && line.text.trim()) return false;
    const insert = opensBlock ? "\n  " : "\n";
    const start = opensBlock ? to : line.from;
    view.dispatch({
      changes: { from: start, to, insert },
      selection: { anchor: start + insert.length },
      scrollIntoView: true,
      userEvent: "input",
    });
    return true;
  }
  return keymap.of([{ key: "Enter", run: insertNewline }]);
}
