// The event bus between the components of the page.
//   "edited"         a draft or a file on the disk has changed
//   "compiled"       the grammar has been compiled after an edit; {broken} is true if it has errors
//   "files"          the list of files has changed
//   "go to"          show {file, line, column} in the editor
//   "show sentence"  show {text, chunks, dependent} in the first panel
//   "language"       the interface has changed its language
const listeners = new Map();

/** Registers `listener` for `eventName`. */
export function subscribeToEvent(eventName, listener) {
  listeners.set(eventName, [...(listeners.get(eventName) ?? []), listener]);
}

/** Calls each listener of `eventName` with `detail`. */
export function emitEvent(eventName, detail) {
  for (const listener of listeners.get(eventName) ?? []) listener(detail);
}
