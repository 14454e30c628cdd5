// What Think and Solve share: sentences that can be edited and pinned, their versions, and playback of the steps.
//
// Each result is a new version, so none is overwritten. A version has its `prompt`, the `outlines` of its steps, and
// `rows` of {text, isPinned}. In an outline, null stands for a row that the request did not change.

import { iterEvents } from "./client.js";
import { announceText, bindEnter, bindSubmit, cloneTemplate, isBlank, syncChildren, updateElement } from "./dom.js";
import { createItemKey, listItemKeys } from "./store.js";
import { View } from "./view.js";

const STEP_MILLISECONDS = 280;
const MAX_PLAYBACK_MILLISECONDS = 4000;
const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

export const parseNumber = (text) => (text ? Number(text) : null);

/** Return the text of each pinned row of `version`, by index. */
export function collectPins(version) {
  return Object.fromEntries((version?.rows ?? []).flatMap((row, index) => (row.isPinned ? [[index, row.text]] : [])));
}

/** A subclass defines `submitPrompt()` and `renderRow(item, index, state)`. */
export class PassageView extends View {
  #step = null; // the step that is shown, counted from 1, or null for the result
  #playbackTimer = null;

  constructor(options) {
    super(options);
    this.form = this.findElement("form");
    this.findElement(".result").prepend(cloneTemplate("passage-template"));
    this.findElement(".result h2").textContent = options.heading;
    this.slider = this.findElement("[type=range]");
    bindSubmit(this.form, () => this.submitPrompt());
    this.slider.oninput = () =>
      this.#showStep(this.slider.valueAsNumber > this.#outlines.length ? null : this.slider.valueAsNumber);
    this.findElement(".replay").onclick = () => this.#playFromStep(1);
    this.findElement(".previous").onclick = () => this.#moveVersion(-1);
    this.findElement(".next").onclick = () => this.#moveVersion(1);
  }

  get versionKey() {
    return this.record[this.record.versionKey] ? this.record.versionKey : listItemKeys(this.record, "version").at(-1);
  }

  get version() {
    return this.record[this.versionKey];
  }

  get #outlines() {
    return (this.task ?? this.version)?.outlines ?? [];
  }

  listTitles(record) {
    const firstVersion = record[listItemKeys(record, "version")[0]];
    const fallback = firstVersion || record.sentences || record.steps || record.strength ? "Untitled" : "";
    return [record.prompt, firstVersion?.prompt, firstVersion?.rows[0]?.text, record.toward, record.away, fallback];
  }

  openRecord(id) {
    this.#stopPlayback();
    super.openRecord(id);
  }

  /**
   * Send `body`, and save `buildVersion({id, sentences, plan, outlines})` as a new version. With `rowIndex`, only that
   * row changes, and `slotIndex` is its index in the request.
   */
  requestVersion(body, buildVersion, { rowIndex, slotIndex, retry }) {
    const pins = body.pins ?? {};
    const minimumCount = Math.max(-1, ...Object.keys(pins)) + 1 + ((-1) in pins);
    if (body.sentences && body.sentences < minimumCount) {
      return this.rejectInput(
        `The pins need at least ${minimumCount} sentences. Raise Sentences, or unpin one.`,
        this.form,
      );
    }
    const item = this.findElement(".rows").children[rowIndex];
    const rows = this.version?.rows;
    const toOutline = (texts) =>
      item ? rows.map((_, index) => (index === rowIndex ? texts[slotIndex] : null)) : texts;
    const streamVersion = async (task) => {
      const seed = crypto.getRandomValues(new Uint32Array(1))[0] >>> 1;
      const request = { body: { ...body, model: task.model.id, seed }, signal: task.signal };
      for await (const { outline, sentences, plan } of iterEvents("api/think", request)) {
        if (outline) task.outlines.push(toOutline(outline));
        Object.assign(task, sentences && { sentences }, plan && { plan });
        const isShown = outline && task.id === this.recordId;
        if (isShown && !this.#playbackTimer && !reducedMotion.matches) this.#playFromStep(task.outlines.length);
        else this.renderView();
        if (isShown && !item && task.outlines.length === 1) this.#revealRows();
      }
      const version = { ...buildVersion(task), model: task.model.id, outlines: task.outlines };
      const versionKey = createItemKey("version");
      task.isSaved = true;
      this.saveFields({ [versionKey]: version, versionKey }, task.id);
      announceText(item ? version.rows[rowIndex].text : version.rows.map(({ text }) => text).join(" "));
    };
    const stopUnlessSaved = (task) => task.isSaved || task.id !== this.recordId || this.#stopPlayback();
    this.#stopPlayback();
    this.runTask((task) => streamVersion(task).finally(() => stopUnlessSaved(task)), {
      state: { outlines: [], sentences: [], rowIndex, pins },
      anchor: item?.querySelector(".row") ?? this.form,
      control: item?.querySelector(".replan") ?? this.findElement(".primary"),
      retry,
    });
  }

  /** Render the rows and their controls, and return the texts that are shown. */
  renderContent() {
    const { task, version } = this;
    const [rows, outlines] = [version?.rows ?? [], this.#outlines];
    if (this.#step > outlines.length) this.#stopPlayback(); // another tab has changed the version
    const step = this.#step ?? (task && outlines.length ? outlines.length : null);
    const isReplacingAll = Boolean(task) && task.rowIndex === undefined;
    const decoded = isReplacingAll && step === outlines.length ? task.sentences : [];
    const outline = step === null ? null : outlines[step - 1].map((text, index) => decoded[index] ?? text);
    const texts = outline?.map((text, index) => text ?? rows[index]?.text ?? "") ?? rows.map(({ text }) => text);
    this.findElement(".result").hidden = !version && !outline;
    syncChildren(
      this.findElement(".rows"),
      [...texts.keys()],
      (index) => this.#createRow(index),
      (item, index) => {
        const isPreview = outline ? outline[index] !== null : isReplacingAll || task?.rowIndex === index;
        const isPinned =
          isReplacingAll && outline
            ? index in task.pins || index - texts.length in task.pins
            : Boolean(rows[index]?.isPinned);
        item.classList.toggle("preview", isPreview);
        item.classList.toggle("pinned", isPinned);
        updateElement(item.querySelector("textarea"), { value: texts[index], readOnly: isPreview });
        updateElement(item.querySelector(".pin"), {
          ariaPressed: isPinned,
          ariaDisabled: isPreview || isBlank(texts[index]),
        });
        this.renderRow(item, index, { isPinned, isPreview, step, outlines, texts });
      },
    );
    this.#renderControls(step, outlines.length);
    return texts;
  }

  #renderControls(step, stepCount) {
    const isBusy = Boolean(this.task);
    const stepLabel =
      step === null ? `${isBusy ? "Starting…" : "Result"}` : `Step ${step}${isBusy ? "" : ` of ${stepCount}`}`;
    updateElement(this.slider, {
      max: `${stepCount + 1}`,
      value: `${step ?? stepCount + 1}`,
      disabled: isBusy,
      ariaValueText: stepLabel,
    });
    updateElement(this.findElement(".step-label"), { textContent: stepLabel });
    updateElement(this.findElement(".replay"), { ariaDisabled: isBusy || !stepCount });
    const keys = listItemKeys(this.record, "version");
    const index = keys.indexOf(this.versionKey);
    this.findElement(".versions").hidden = keys.length < 2;
    updateElement(this.findElement(".version-label"), { textContent: `Version ${index + 1} of ${keys.length}` });
    updateElement(this.findElement(".previous"), { ariaDisabled: isBusy || index === 0 });
    updateElement(this.findElement(".next"), { ariaDisabled: isBusy || index === keys.length - 1 });
    this.findElement(".outdated").hidden =
      isBusy || !this.version || this.version.prompt === (this.record.prompt ?? "");
  }

  #createRow(index) {
    const item = cloneTemplate(`${this.name}-row-template`);
    const field = item.querySelector("textarea");
    const saveRow = (fields) => {
      const { rows } = this.version;
      this.saveFields({
        [this.versionKey]: { ...this.version, rows: rows.with(index, { ...rows[index], ...fields }) },
      });
    };
    item.querySelector(".number").textContent = index + 1;
    field.ariaLabel = `Text of sentence ${index + 1}`;
    for (const button of item.querySelectorAll("button"))
      button.ariaLabel = `${button.textContent.trim()} sentence ${index + 1}`;
    field.oninput = () => saveRow({ text: field.value, isPinned: !isBlank(field.value) });
    bindEnter(field, () => item.nextElementSibling?.querySelector("textarea").focus());
    item.querySelector(".pin").onclick = () => saveRow({ isPinned: !this.version.rows[index].isPinned });
    return item;
  }

  /** Scroll the result to the top, if it starts in the last third of the window. */
  #revealRows() {
    const result = this.findElement(".result");
    if (result.getBoundingClientRect().top > (2 / 3) * innerHeight) result.scrollIntoView({ block: "start" });
  }

  #moveVersion(offset) {
    const keys = listItemKeys(this.record, "version");
    this.#stopPlayback();
    this.saveFields({ versionKey: keys[keys.indexOf(this.versionKey) + offset] });
  }

  #stopPlayback() {
    clearTimeout(this.#playbackTimer);
    this.#playbackTimer = this.#step = null;
  }

  #showStep(step) {
    this.#stopPlayback();
    this.#step = step;
    this.renderView();
  }

  /** Show `step` and each later one in turn. The request and the saving of its result do not wait for this. */
  #playFromStep(step) {
    const stepCount = this.#outlines.length;
    if (step > stepCount && !this.task) return this.#showStep(null);
    this.#showStep(Math.min(step, stepCount) || null);
    const delay = Math.min(STEP_MILLISECONDS, MAX_PLAYBACK_MILLISECONDS / stepCount);
    this.#playbackTimer = setTimeout(() => this.#playFromStep(this.#step + 1), delay);
  }
}
