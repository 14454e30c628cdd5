// Requests to the server. Every failure becomes an `Error` whose message can be shown to the user.

import { getRecord, updateRecord } from "./store.js";

const SETTINGS_ID = "settings";
const CACHE_SALT = crypto.getRandomValues(new Uint32Array(4)).join("-"); // so that a retry or an edit reuses the cache
const UNREACHABLE_MESSAGE = "Cannot reach the server. Check that tercet serve is running.";
const INTERRUPTED_MESSAGE = "The connection to the server was lost before it finished.";

/** `models` is null until it is loaded, and `keyError` is the message of a 401. Both dispatch "change". */
export const connection = Object.assign(new EventTarget(), { models: null, keyError: null });
let apiKey = ""; // never saved, since any page that is later served on this port could read it
let serverToken = ""; // saved, since it expires when the server stops
export const getApiKey = () => apiKey;
export const setApiKey = (value) => (apiKey = value);

/** Move the server's token from the URL to the store, and an API key that an earlier version saved out of the store. */
export function loadCredentials() {
  const url = new URL(location);
  const savedSettings = getRecord(SETTINGS_ID) ?? {};
  apiKey = savedSettings.apiKey ?? "";
  serverToken = url.searchParams.get("token")?.match(/^[\w-]+/)?.[0] ?? savedSettings.token ?? "";
  if (apiKey || url.searchParams.has("token")) {
    updateRecord(SETTINGS_ID, { apiKey: undefined, token: serverToken || undefined });
    url.searchParams.delete("token");
    history.replaceState(history.state, "", url);
  }
}

function updateConnection(fields) {
  Object.assign(connection, fields).dispatchEvent(new Event("change"));
}

/** Return a successful response. With a `body`, the method is POST. */
async function fetchResponse(path, { body, signal, headers } = {}) {
  const bearer = String.fromCharCode(...new TextEncoder().encode(apiKey)); // a header holds bytes
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: {
      "Content-Type": "application/json",
      ...(bearer && { Authorization: `Bearer ${bearer}` }),
      ...(serverToken && { "X-Tercet-Token": serverToken }),
      ...headers,
    },
    body: body && JSON.stringify({ ...body, cache_salt: CACHE_SALT }),
    signal,
  }).catch(() => Promise.reject(new Error(UNREACHABLE_MESSAGE)));
  if (response.ok) return response;
  if (response.status === 401) {
    updateConnection({ keyError: bearer ? "The server rejected this API key." : "This server needs an API key." });
    throw new Error(connection.keyError);
  }
  const content = await response.json().catch(() => null); // a proxy's error page is not JSON
  throw new Error(content?.error?.message ?? `The server is unavailable (HTTP status ${response.status}).`);
}

const rejectAsInterrupted = () => Promise.reject(new Error(INTERRUPTED_MESSAGE));

function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    throw new Error("The response is not from a Tercet server. Check the address and any proxy.");
  }
}

const fetchText = async (path, options) => (await fetchResponse(path, options)).text().catch(rejectAsInterrupted);
export const fetchJson = async (path, options) => parseJson(await fetchText(path, options));

/** Yield the server-sent events of a request. */
export async function* iterEvents(path, options) {
  const reader = (await fetchResponse(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let remainder = "", chunk; !(chunk = await reader.read().catch(rejectAsInterrupted)).done;) {
    const blocks = (remainder + chunk.value).split("\n\n");
    remainder = blocks.pop();
    for (const block of blocks.filter((block) => block.startsWith("data: "))) {
      options.signal.throwIfAborted();
      if (block === "data: [DONE]") return;
      const event = parseJson(block.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error(INTERRUPTED_MESSAGE);
}

export async function loadModels() {
  updateConnection({ models: (await fetchJson("v1/models")).data, keyError: null });
}
