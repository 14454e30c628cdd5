// What all views have: an open record, a model, fields that are saved on input, and one request per record.

import { connection, loadModels } from "./client.js";
import { announceText, bindEnter, cloneTemplate, copyText, downloadFile } from "./dom.js";
import { getElement, isBlank, syncChildren, updateElement } from "./dom.js";
import { Library } from "./library.js";
import { createId, getRecord, updateRecord } from "./store.js";

const MAX_TITLE_LENGTH = 80;
const COPIED_MILLISECONDS = 2000;

/** A subclass defines `renderContent()`, `formatText()`, and `listTitles(record)`, whose first non-blank text is used. */
export class View {
  #tasks = new Map(); // by record id
  #failures = new Map(); // by record id

  /** `kinds` are those of the models that the view can use, by preference. */
  constructor({ name, noun, pluralNoun = `${noun}s`, kinds }) {
    Object.assign(this, { name, noun, pluralNoun, kinds, root: getElement(name) });
    this.root.prepend(cloneTemplate("toolbar-template"));
    this.findElement(".toolbar").append(...this.root.querySelectorAll(":scope > button"));
    this.library = new Library(this);
    this.errorBox = cloneTemplate("error-template");
    this.errorBox.querySelector("button").onclick = () => {
      const { retry, control } = this.#failures.get(this.recordId);
      control.focus(); // the button is about to be hidden
      retry();
    };
    this.fields = [...this.root.querySelectorAll("[name]")];
    for (const field of this.fields) this.#bindField(field);
    this.findElement(".copy").onclick = () => this.#copyRecord();
    this.findElement(".download").onclick = () =>
      downloadFile(this.getTitle(this.record), "txt", `${this.formatText()}\n`);
    this.findElement(".stop")?.addEventListener("click", () => this.task?.controller.abort());
  }

  get record() {
    return getRecord(this.recordId) ?? {};
  }

  /** The request in progress for the open record, if any. */
  get task() {
    return this.#tasks.get(this.recordId);
  }

  get models() {
    const getRank = (model) => this.kinds.indexOf(model.kind) + (this.name === "chat" && model.replies === false);
    return (connection.models ?? [])
      .filter((model) => this.kinds.includes(model.kind))
      .sort((a, b) => getRank(a) - getRank(b));
  }

  /** Return the card of the model of `record`. If the server does not have that model, it has only an `id`. */
  getModel(record = this.record) {
    if (!record.model) return this.models[0];
    return this.models.find((model) => model.id === record.model) ?? { id: record.model };
  }

  findElement(selector) {
    return this.root.querySelector(selector);
  }

  getTitle(record) {
    const title = this.listTitles(record).find((text) => !isBlank(text)) ?? "";
    return [...title.trim().slice(0, 2 * MAX_TITLE_LENGTH)].slice(0, MAX_TITLE_LENGTH).join("");
  }

  saveFields(fields, id = this.recordId) {
    updateRecord(id, { ...fields, view: this.name, updated: Date.now() });
  }

  /** Open the record that this tab had open before a reload, or else the most recent one. */
  restoreRecord() {
    this.#selectRecord(history.state?.[this.name] ?? this.library.listIds()[0] ?? createId());
  }

  /** Open the record `id`, by default a new one. Requests for other records continue. */
  openRecord(id = createId()) {
    this.#selectRecord(id);
    this.library.setExpanded(false);
    this.renderView();
    this.findElement(".workspace [name]").focus();
  }

  /**
   * Run `action(task)` for the open record, in place of its earlier task. A failure is shown after `anchor`, with a
   * button that focuses `control` and calls `retry`. `onFailure` gets the task, and `state` is added to it.
   */
  async runTask(action, { anchor, control, retry, onFailure, state }) {
    const [id, controller] = [this.recordId, new AbortController()];
    const task = { id, controller, signal: controller.signal, ...state };
    this.task?.controller.abort();
    this.#tasks.set(id, task);
    this.#failures.delete(id);
    this.saveFields({ model: this.getModel()?.id });
    try {
      if (!connection.models) await loadModels();
      task.signal.throwIfAborted();
      task.model = this.getModel(getRecord(id));
      if (!task.model) throw new Error(`The server has no ${this.kinds[0]} model.`);
      await action(task);
    } catch (error) {
      if (!task.signal.aborted) {
        this.#failures.set(id, { message: error.message, anchor, control, retry });
        onFailure?.(task);
        loadModels().catch(() => {}); // the server may have restarted with other models
      }
    }
    if (this.#tasks.get(id) === task) this.#tasks.delete(id);
    this.renderView();
    if (this.#failures.has(id) && id === this.recordId) this.errorBox.scrollIntoView({ block: "nearest" });
  }

  /** Show `message` after `anchor`, for input that is not sent. It is removed on the next input. */
  rejectInput(message, anchor) {
    this.#failures.set(this.recordId, { message, anchor });
    this.renderView();
  }

  renderView() {
    for (const [id, task] of this.#tasks) if (!getRecord(id)) task.controller.abort(); // the record was deleted
    for (const [id, { retry }] of this.#failures) if (retry && !getRecord(id)) this.#failures.delete(id);
    if (this.root.hidden) return;
    const hasNoModel = connection.models !== null && !this.models.length;
    this.findElement(".missing-model").hidden = !hasNoModel;
    this.findElement(".workspace").hidden = hasNoModel && !this.getTitle(this.record);
    this.library.renderList();
    this.#renderModels();
    this.renderContent();
    for (const field of this.fields) {
      const value = field.name === "model" ? this.getModel()?.id : this.record[field.name];
      updateElement(
        field,
        field.type === "checkbox" ? { checked: value ?? field.defaultChecked } : { value: value ?? "" },
      );
    }
    const isEmpty = !this.formatText();
    for (const button of this.root.querySelectorAll(".copy, .download"))
      updateElement(button, { ariaDisabled: isEmpty });
    this.#renderTask();
    this.#renderFailure();
  }

  #selectRecord(id) {
    this.recordId = id;
    history.replaceState({ ...history.state, [this.name]: id }, "");
  }

  #bindField(field) {
    field.oninput = () => {
      if (!this.#failures.get(this.recordId)?.retry) this.#failures.delete(this.recordId);
      this.saveFields({ [field.name]: field.type === "checkbox" ? field.checked : field.value });
    };
    if (field.localName === "textarea") bindEnter(field, () => field.form.querySelector(".primary").click());
  }

  #renderModels() {
    const servedIds = this.models.map(({ id }) => id);
    const ids = [...new Set([...servedIds, this.record.model].filter(Boolean))];
    const select = this.findElement("[name=model]");
    select.hidden = !ids.length;
    syncChildren(
      select,
      ids,
      (id) => new Option(id, id),
      (option, id) => {
        updateElement(option, {
          textContent: !connection.models || servedIds.includes(id) ? id : `${id} (not served)`,
        });
      },
    );
  }

  #renderTask() {
    const [isBusy, stopButton] = [Boolean(this.task), this.findElement(".stop")];
    updateElement(this.findElement(".workspace"), { ariaBusy: isBusy });
    if (!stopButton) return;
    updateElement(this.findElement(".primary"), { ariaDisabled: isBusy });
    if (!isBusy && document.activeElement === stopButton) this.findElement(".primary").focus();
    stopButton.hidden = !isBusy;
  }

  #renderFailure() {
    const failure = this.#failures.get(this.recordId);
    if (!failure?.anchor.isConnected) return this.errorBox.remove();
    updateElement(this.errorBox.querySelector("p"), { textContent: failure.message });
    this.errorBox.querySelector("button").hidden = !failure.retry;
    if (failure.anchor.nextElementSibling !== this.errorBox) failure.anchor.after(this.errorBox);
  }

  async #copyRecord() {
    const button = this.findElement(".copy");
    const isCopied = await copyText(this.formatText());
    const showResult = (icon, textContent) => {
      button.querySelector("use").setAttribute("href", `#icon-${icon}`);
      button.lastElementChild.textContent = textContent;
    };
    showResult(isCopied ? "check" : "close", isCopied ? "Copied" : "Not copied");
    announceText(isCopied ? "Copied." : "The browser denied access to the clipboard. Use Download.");
    setTimeout(() => showResult("copy", "Copy"), COPIED_MILLISECONDS);
  }
}
