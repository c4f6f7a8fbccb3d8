// The open files: their unsaved text, saving, and reloading after a change on disk.
import { callApi, coalesceCalls } from "../api.js";
import { emitEvent } from "../events.js";
import { project, refreshProject } from "../project.js";
import { EditorView, isolateHistory } from "../vendor/codemirror.js";
import { createEditorState, toEditorRange, translateView, view } from "./view.js";

/** The open buffers by file name. */
export const buffers = new Map();

/** The buffer that the editor displays, or null before the first file opens. */
export let activeBuffer = null;

let languageData;
let onChange = () => {};

/** Sets the `listener` that is called when a buffer is opened, activated, saved or reloaded. */
export function watchBuffers(listener) {
  onChange = listener;
}

const findProjectFile = (name) => project.files.find((file) => file.name === name);

class Buffer {
  #state;

  constructor(name, document) {
    this.name = name;
    this.writable = document.writable;
    this.#state = createEditorState(name, document.kind, document, languageData);
    this.#markSaved(document.version);
  }

  get state() {
    return this === activeBuffer ? view.state : this.#state;
  }

  get dirty() {
    return !this.state.doc.eq(this.savedDoc);
  }

  dispatch(change) {
    if (this === activeBuffer) view.dispatch(change);
    else this.#state = this.#state.update(change).state;
  }

  show() {
    if (this === activeBuffer) return;
    if (activeBuffer) {
      activeBuffer.#state = view.state;
      activeBuffer.scrollSnapshot = view.scrollSnapshot();
    }
    activeBuffer = this;
    view.setState(this.#state);
    translateView();
    if (this.scrollSnapshot) view.dispatch({ effects: this.scrollSnapshot });
    onChange();
  }

  #markSaved(version, doc = this.state.doc) {
    Object.assign(this, { version, savedDoc: doc, conflict: false, stamp: findProjectFile(this.name)?.stamp });
  }

  async save() {
    const { doc } = this.state;
    try {
      this.#markSaved(
        (await callApi("save", { name: this.name, text: doc.toString(), version: this.version })).version,
        doc,
      );
    } catch (error) {
      this.conflict ||= error.status === 409;
      throw error;
    } finally {
      onChange();
    }
  }

  /** Loads the text on disk as one undoable change. Unsaved text is kept unless `discardDraft` is true. */
  async reload(discardDraft = false) {
    const previousVersion = this.version;
    const { text, version } = await callApi("read", { name: this.name });
    if (previousVersion !== this.version) return; // it was saved meanwhile
    if (discardDraft || !this.dirty || text === this.state.doc.toString()) {
      this.#replaceText(text);
      this.#markSaved(version);
    } else {
      this.conflict = version !== this.version;
    }
    onChange();
  }

  #replaceText(text) {
    const oldText = this.state.doc.toString();
    if (text === oldText) return;
    let from = 0; // keeping the common prefix preserves the cursor and the scroll position
    while (oldText[from] === text[from]) from++;
    this.dispatch({
      changes: { from, to: oldText.length, insert: text.slice(from) },
      annotations: isolateHistory.of("full"),
    });
  }
}

/** Activates the file `name`, and moves the cursor to `sourceLocation` if there is one. */
export async function openFile(name, sourceLocation) {
  languageData ??= await callApi("language");
  if (!buffers.has(name)) {
    const document = await callApi("read", { name });
    if (!buffers.has(name)) buffers.set(name, new Buffer(name, document));
  }
  buffers.get(name).show();
  if (sourceLocation) {
    const { from } = toEditorRange(view.state.doc, sourceLocation);
    view.dispatch({ selection: { anchor: from }, effects: EditorView.scrollIntoView(from, { y: "center" }) });
    view.focus();
  }
}

/** Closes `buffer` and activates the most recently opened one. */
export function closeBuffer(buffer) {
  buffers.delete(buffer.name);
  if (buffer === activeBuffer) [...buffers.values()].at(-1).show();
  onChange();
  emitEvent("edited");
}

/** Returns the buffers that have unsaved changes. */
export const listUnsavedBuffers = () => [...buffers.values()].filter((buffer) => buffer.dirty);

/** Returns the text of the unsaved buffers by file name. */
export const collectDrafts = () =>
  Object.fromEntries(listUnsavedBuffers().map(({ name, state }) => [name, state.doc.toString()]));

/** Saves every unsaved buffer, and then throws the first error if any. */
export const saveAllBuffers = coalesceCalls(async () => {
  const results = await Promise.allSettled(listUnsavedBuffers().map((buffer) => buffer.save()));
  await refreshProject();
  const firstFailure = results.find(({ status }) => status === "rejected");
  if (firstFailure) throw firstFailure.reason;
});

/** Creates the file `name` with `text`, and opens it. */
export async function createFile(name, text) {
  await callApi("save", { name, text, version: null });
  await refreshProject();
  await openFile(name);
}

/** Reloads the buffers whose files have changed on disk. */
export async function reloadChangedBuffers() {
  const changedBuffers = [...buffers.values()].filter(
    ({ name, stamp }) => findProjectFile(name) && findProjectFile(name).stamp !== stamp,
  );
  await Promise.allSettled(changedBuffers.map((buffer) => buffer.reload()));
}
