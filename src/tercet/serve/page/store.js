// Records (conversations, stories, settings), kept in memory, saved in IndexedDB and broadcast to the other tabs.
//
// Each field of a record is stored under its own key, and each item of a list is a field. Tabs that change one record
// therefore merge their changes, and a write needs no prior read, so it commits even if the page unloads at once.

const STORE_NAME = "fields";
const records = new Map();
const unsavedChanges = new Map(); // by key; a change is [record id, field name, value], with no value to delete
const listeners = [];
const channel = new BroadcastChannel("tercet");
let database = null;
let lastTimestamp = 0;

export let hasSaveFailed = false;
export const getRecord = (id) => records.get(id);
export const listRecords = () => [...records];
export const subscribeToStore = (listener) => listeners.push(listener);

/** Return a unique id. Ids sort by their time of creation. */
export function createId() {
  lastTimestamp = Math.max(Date.now(), lastTimestamp + 1);
  return `${lastTimestamp.toString(36).padStart(9, "0")}-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;
}

export const createItemKey = (listName) => `${listName}:${createId()}`;
export const listItemKeys = (record, listName) =>
  Object.keys(record)
    .filter((key) => key.startsWith(`${listName}:`))
    .sort();

/** Set the `fields` of the record `id`. A value of undefined deletes its field. */
export function updateRecord(id, fields) {
  const changes = Object.entries(fields).map(([name, value]) => [id, name, value]);
  for (const change of changes) unsavedChanges.set(formatKey(change), change);
  saveChanges();
  channel.postMessage(changes);
  applyChanges(changes);
}

export function deleteRecord(id) {
  updateRecord(id, Object.fromEntries(Object.keys(records.get(id) ?? {}).map((name) => [name, undefined])));
}

/** Write all unsaved changes in one transaction. After a failure they remain for the next call. */
export function saveChanges() {
  const changes = [...unsavedChanges];
  try {
    const transaction = database.transaction(STORE_NAME, "readwrite");
    transaction.onabort = () => setSaveFailed(true);
    transaction.oncomplete = () => {
      for (const [key, change] of changes) if (unsavedChanges.get(key) === change) unsavedChanges.delete(key);
      setSaveFailed(false);
    };
    const objectStore = transaction.objectStore(STORE_NAME);
    for (const [key, change] of changes) {
      if (change[2] === undefined) objectStore.delete(key);
      else objectStore.put(change, key);
    }
    transaction.commit();
  } catch {
    setSaveFailed(true);
  }
}

export async function loadStore() {
  const earlyChanges = []; // broadcast during the read, so possibly newer than its result
  channel.onmessage = ({ data }) => earlyChanges.push(...data);
  try {
    const request = indexedDB.open("tercet", 1);
    request.onupgradeneeded = () => request.result.createObjectStore(STORE_NAME);
    database = await waitForResult(request);
    applyChanges(await waitForResult(database.transaction(STORE_NAME).objectStore(STORE_NAME).getAll()));
  } catch {
    setSaveFailed(true);
  }
  applyChanges(earlyChanges);
  channel.onmessage = ({ data }) => {
    for (const change of data) unsavedChanges.delete(formatKey(change)); // superseded
    applyChanges(data);
  };
}

const formatKey = ([id, name]) => `${id}/${name}`;
const notifyListeners = () => listeners.forEach((listener) => listener());

function waitForResult(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

function applyChanges(changes) {
  for (const [id, name, value] of changes) {
    const record = { ...records.get(id), [name]: value };
    if (value === undefined) delete record[name];
    if (Object.keys(record).length) records.set(id, record);
    else records.delete(id);
  }
  notifyListeners();
}

function setSaveFailed(hasFailed) {
  if (hasSaveFailed === hasFailed) return;
  hasSaveFailed = hasFailed;
  notifyListeners();
}
