// The Think view. A version also has its `plan`, and each of its rows the `slot` that it was decoded from.

import { downloadFile, isBlank, syncChildren, updateElement } from "./dom.js";
import { collectPins, parseNumber, PassageView } from "./passage.js";
import { getRecord } from "./store.js";

export class ThinkView extends PassageView {
  constructor() {
    super({ name: "think", noun: "story", pluralNoun: "stories", kinds: ["thinking"], heading: "Plan" });
    this.findElement(".download-plan").onclick = () => {
      const plan = { ...this.version.plan, slots: this.version.rows.filter(hasText).map(toSlot) };
      downloadFile(this.getTitle(this.record), "json", `${JSON.stringify(plan)}\n`);
    };
  }

  formatText() {
    const texts = this.version ? [this.version.prompt, ...this.version.rows.map(({ text }) => text)] : [];
    return texts.filter((text) => !isBlank(text)).join(" ");
  }

  renderContent() {
    const texts = super.renderContent();
    const guides = this.getModel()?.guides ?? [];
    const prompt =
      this.task?.outlines.length && this.task.rowIndex === undefined ? this.record.prompt : this.version?.prompt;
    syncChildren(
      this.form.elements.guide,
      ["", ...guides],
      (guide) => new Option(guide || "none", guide),
      () => {},
    );
    this.form.elements.guide.parentElement.hidden = !guides.length;
    updateElement(this.findElement(".primary"), { textContent: this.version ? "Plan again" : "Plan" });
    updateElement(this.findElement(".context"), { textContent: prompt ?? "" });
    updateElement(this.findElement(".generated"), { textContent: texts.filter((text) => !isBlank(text)).join(" ") });
    updateElement(this.findElement(".download-plan"), { ariaDisabled: !this.version?.rows.some(hasText) });
  }

  renderRow(item, index, { isPinned, isPreview }) {
    const button = item.querySelector(".replan");
    button.onclick = () => this.#replanRow(index);
    const title = isPinned ? "Unpin this sentence to re-plan it" : "Re-plan only this sentence";
    updateElement(button, { title, ariaDisabled: isPinned || isPreview || Boolean(this.task) });
  }

  submitPrompt() {
    const [prompt, rowCount] = [this.record.prompt ?? "", this.version?.rows.length];
    const pins = collectPins(this.version);
    const sentences = parseNumber(this.record.sentences) ?? (Object.keys(pins).length ? rowCount : null);
    if (rowCount > 1 && rowCount - 1 in pins) {
      pins[-1] = pins[rowCount - 1]; // a pinned ending remains the ending at any length
      delete pins[rowCount - 1];
    }
    const buildVersion = ({ plan: { slots, ...plan } }) => ({ prompt, plan, rows: slots.map(toRow) });
    this.requestVersion({ ...this.#getSteering(), prompt, sentences, pins }, buildVersion, {
      retry: () => this.submitPrompt(),
    });
  }

  #replanRow(rowIndex) {
    const { version, versionKey } = this;
    const rows = version.rows.filter((row, index) => hasText(row) || index === rowIndex);
    const slotIndex = rows.indexOf(version.rows[rowIndex]);
    const isSameModel = version.model === this.getModel()?.id; // otherwise the concepts may be of another encoder
    const slots = rows.map((row) => (isSameModel ? toSlot(row) : { pin: row.text })).with(slotIndex, {});
    const buildVersion = ({ id, plan: { slots: newSlots, ...plan } }) => {
      const { rows: latestRows } = getRecord(id)[versionKey]; // other rows may have been edited during the request
      const keptRows = isSameModel ? latestRows : latestRows.map(({ slot, ...row }) => row);
      return { prompt: version.prompt, plan, rows: keptRows.with(rowIndex, toRow(newSlots[slotIndex])) };
    };
    const body = { ...this.#getSteering(), plan: { ...version.plan, ...(!isSameModel && { encoder: "" }), slots } };
    const retry = () => this.findElement(".rows").children[rowIndex].querySelector(".replan").click();
    this.requestVersion(body, buildVersion, { rowIndex, slotIndex, retry });
  }

  #getSteering() {
    const { toward, away, strength, guide } = this.record;
    return {
      toward,
      away,
      strength: parseNumber(strength),
      guide: this.getModel()?.guides?.includes(guide) ? guide : null,
    };
  }
}

const hasText = (row) => !isBlank(row.text);
const toRow = (slot) => ({ text: slot.pin ?? slot.sentence ?? "", isPinned: Boolean(slot.pin), slot });

/** Return a slot that is decoded to exactly the text of `row`. */
function toSlot({ text, isPinned, slot }) {
  if (isPinned || text !== (slot?.pin ?? slot?.sentence)) return { pin: text };
  return { sentence: text, concept: slot.concept };
}
