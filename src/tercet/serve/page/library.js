// The list of a view's saved records.

import { announceText, cloneTemplate, syncChildren, updateElement } from "./dom.js";
import { createId, deleteRecord, getRecord, listRecords, updateRecord } from "./store.js";

const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export class Library {
  #deletedEntry = null; // [id, record], until the next deletion

  constructor(view) {
    this.view = view;
    this.root = cloneTemplate("library-template");
    this.root.ariaLabel = `Saved ${view.pluralNoun}`;
    this.toggle = view.findElement(".library-toggle");
    this.newButton = this.root.querySelector(".new");
    this.undoButton = this.root.querySelector(".undo");
    this.newButton.lastElementChild.textContent = `New ${view.noun}`;
    this.root.querySelector(".note").textContent =
      `Your ${view.pluralNoun} are saved in this browser, and listed here.`;
    this.newButton.onclick = () => view.openRecord();
    this.undoButton.onclick = () => this.#restoreRecord();
    this.toggle.onclick = () => this.setExpanded(this.toggle.ariaExpanded !== "true");
    this.toggle.parentElement.after(this.root);
  }

  /** On a narrow screen, the list is shown only while it is expanded. */
  setExpanded(isExpanded) {
    this.toggle.ariaExpanded = isExpanded;
    this.root.classList.toggle("expanded", isExpanded);
  }

  /** Return the ids of the view's non-blank records, the most recently changed first. */
  listIds() {
    const entries = listRecords().filter(([, record]) => record.view === this.view.name && this.view.getTitle(record));
    return entries.sort(([, a], [, b]) => b.updated - a.updated).map(([id]) => id);
  }

  discardDeletedRecord() {
    this.#deletedEntry = null;
  }

  renderList() {
    const ids = this.listIds();
    this.root.querySelector(".note").hidden = ids.length > 0;
    this.undoButton.hidden = !this.#deletedEntry;
    syncChildren(
      this.root.querySelector("ul"),
      ids,
      (id) => this.#createItem(id),
      (item, id) => {
        const title = this.view.getTitle(getRecord(id));
        updateElement(item.querySelector(".title"), { textContent: title });
        updateElement(item.querySelector("time"), { textContent: DATE_FORMAT.format(getRecord(id).updated) });
        updateElement(item.querySelector(".open"), { ariaCurrent: id === this.view.recordId });
        updateElement(item.querySelector(".delete"), { ariaLabel: `Delete ${title}` });
      },
    );
  }

  #createItem(id) {
    const item = cloneTemplate("library-item-template");
    item.querySelector(".open").onclick = () => this.view.openRecord(id);
    item.querySelector(".delete").onclick = () => {
      this.#deletedEntry = [id, getRecord(id)];
      deleteRecord(id);
      this.undoButton.focus();
      announceText(`Deleted the ${this.view.noun}.`);
    };
    return item;
  }

  #restoreRecord() {
    const [id, record] = this.#deletedEntry;
    this.discardDeletedRecord();
    updateRecord(getRecord(id) ? createId() : id, record); // an open record gets new content under the same id
    this.newButton.focus();
    announceText(`Restored the ${this.view.noun}.`);
  }
}
