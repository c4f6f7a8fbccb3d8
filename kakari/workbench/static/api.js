// Requests to the server, and helpers that limit how often they are sent.
import { createMessage } from "./i18n.js";

/** A failed request. `displayMessage` is a string or a Message. */
export class RequestError extends Error {
  /** `status` is 0 when the server did not answer. */
  constructor(displayMessage, status, kind) {
    super(String(displayMessage));
    Object.assign(this, { displayMessage, status, kind });
  }
}

function getAccessKey() {
  const urlKey = new URLSearchParams(location.hash.slice(1)).get("key");
  if (urlKey) {
    localStorage.setItem("key", urlKey);
    history.replaceState(null, "", "/");
  }
  return localStorage.getItem("key") ?? "";
}

/** POSTs `body` to /api/`endpoint` and returns the decoded response. Throws RequestError. */
export async function callApi(endpoint, body = {}) {
  let response;
  let result;
  try {
    response = await fetch(`/api/${endpoint}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-Kakari-Key": getAccessKey() },
      body: JSON.stringify(body),
    });
    result = await response.json();
  } catch {
    if (response?.status === 413) throw new RequestError(createMessage("That is too much text to send."), 413);
    throw new RequestError(
      createMessage("The server does not answer. Start kakari serve again; unsaved text stays in this page."),
      0,
    );
  }
  if (response.status === 401)
    throw new RequestError(createMessage("Open the whole address that kakari serve printed."), 401);
  if (!response.ok) throw new RequestError(result.error, response.status, result.kind);
  return result;
}

/** Wraps `task(isStale)` so that its runs never overlap; calls during a run are merged into one more run. */
export function coalesceCalls(task) {
  let running = null;
  let isRerunRequested = false;
  async function runUntilCurrent() {
    try {
      do {
        isRerunRequested = false;
        await task(() => isRerunRequested);
      } while (isRerunRequested);
    } finally {
      running = null;
    }
  }
  return () => {
    isRerunRequested = true;
    return (running ??= runUntilCurrent());
  };
}

/** Wraps `task` so that it runs once no call has arrived for `delayMilliseconds`. */
export function debounceCalls(delayMilliseconds, task) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(task, delayMilliseconds);
  };
}
