// The banners for the API key, the connection and storage, and the dialog that deletes saved data.

import { connection, getApiKey, loadModels, setApiKey } from "./client.js";
import { announceText, bindSubmit, formatCount, getElement, updateElement } from "./dom.js";
import { deleteRecord, hasSaveFailed, listRecords, saveChanges, subscribeToStore } from "./store.js";

const [keyForm, keyField, dialog] = ["key-form", "key", "settings-dialog"].map(getElement);

/** Load the models with the current key, and show a banner if that fails. */
export async function connectToServer() {
  const message = await loadModels().then(
    () => "",
    (error) => (connection.keyError ? "" : error.message),
  );
  getElement("connection-banner").hidden = !message;
  getElement("connection-banner").firstElementChild.textContent = message;
}

function renderKeyForm() {
  const wasHidden = keyForm.hidden;
  if (!connection.keyError && keyForm.matches(":focus-within")) document.querySelector("[aria-selected=true]").focus();
  keyForm.hidden = !connection.keyError;
  getElement("key-message").textContent = connection.keyError ?? "";
  keyField.ariaInvalid = Boolean(connection.keyError && getApiKey());
  if (!connection.keyError) getElement("connection-banner").hidden = true;
  else if (wasHidden) keyField.focus();
}

export function bindSettings(views) {
  const renderStorage = () => {
    const counts = views.map((view) => {
      const count = view.library.listIds().length;
      return count === 1 ? formatCount(1, view.noun) : `${count} ${view.pluralNoun}`;
    });
    updateElement(getElement("saved-counts"), { textContent: new Intl.ListFormat("en").format(counts) });
    updateElement(getElement("key-status"), {
      textContent: getApiKey() ? "This tab holds an API key until it is closed or reloaded." : "This tab holds no API key.",
    });
    updateElement(getElement("forget-key"), { ariaDisabled: !getApiKey() });
  };
  const changeApiKey = (apiKey) => {
    setApiKey((keyField.value = apiKey));
    renderStorage();
    connectToServer();
  };
  subscribeToStore(() => {
    getElement("storage-banner").hidden = !hasSaveFailed;
    if (dialog.open) renderStorage();
  });
  getElement("storage-banner").hidden = !hasSaveFailed;
  connection.addEventListener("change", renderKeyForm);
  addEventListener("beforeunload", (event) => hasSaveFailed && event.preventDefault());
  bindSubmit(keyForm, () => changeApiKey(keyField.value.trim()));
  getElement("connection-banner").lastElementChild.onclick = connectToServer;
  getElement("storage-banner").lastElementChild.onclick = saveChanges;
  getElement("open-settings").onclick = () => {
    renderStorage();
    dialog.showModal();
  };
  getElement("forget-key").onclick = () => changeApiKey("");
  getElement("delete-all").onclick = () => {
    if (!confirm("Delete all conversations, stories, problems and lookups, and the API key, from this browser?"))
      return;
    if (getApiKey()) changeApiKey("");
    for (const view of views) view.library.discardDeletedRecord();
    for (const [id] of listRecords()) deleteRecord(id);
    dialog.close();
    announceText("Deleted all saved data.");
  };
}
