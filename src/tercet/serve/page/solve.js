// The Solve view. Each row of a version also has the step at which it was settled, which is 0 if it was a pin.

import { isBlank, updateElement } from "./dom.js";
import { collectPins, parseNumber, PassageView } from "./passage.js";

export class SolveView extends PassageView {
  constructor() {
    super({ name: "solve", noun: "problem", kinds: ["reasoning"], heading: "Answer" });
  }

  formatText() {
    return this.version ? [this.version.prompt, "", ...this.version.rows.map(({ text }) => text)].join("\n") : "";
  }

  renderContent() {
    super.renderContent();
    updateElement(this.findElement(".primary"), { textContent: this.version ? "Solve again" : "Solve" });
  }

  renderRow(item, index, { isPinned, step, outlines, texts }) {
    const row = this.version?.rows[index];
    let settledStep = null;
    if (step !== null && texts[index])
      settledStep = isPinned ? 0 : findSettledStep(outlines.slice(0, step), texts, index);
    else if (step === null && row.text === row.solvedText) settledStep = row.settledStep;
    const label = settledStep ? `step ${settledStep}` : isPinned || settledStep === 0 ? "given" : "";
    const stepCount = Math.max(outlines.length, 1);
    updateElement(item.querySelector(".settled-label"), { textContent: label });
    item.style.setProperty("--start", label ? Math.max(settledStep - 1, 0) / stepCount : 1);
    item.style.setProperty("--end", (step ?? stepCount) / stepCount);
  }

  submitPrompt() {
    const { prompt = "", sentences, steps } = this.record;
    if (isBlank(prompt)) return this.rejectInput("Type a problem first.", this.form);
    const pins = collectPins(this.version);
    const buildVersion = ({ sentences: texts, outlines }) => {
      const rows = texts.map((text, index) => {
        const isPinned = index in pins;
        return {
          text,
          solvedText: text,
          isPinned,
          settledStep: isPinned ? 0 : findSettledStep(outlines, texts, index),
        };
      });
      return { prompt, rows };
    };
    const body = { prompt, pins, sentences: parseNumber(sentences), steps: parseNumber(steps) };
    this.requestVersion(body, buildVersion, { retry: () => this.submitPrompt() });
  }
}

/** Return the step from which all `outlines` have `texts[index]`. In an outline of another length, any index counts. */
function findSettledStep(outlines, texts, index) {
  const hasSentence = (outline) =>
    outline.length === texts.length ? outline[index] === texts[index] : outline.includes(texts[index]);
  return Math.min(outlines.findLastIndex((outline) => !hasSentence(outline)) + 2, outlines.length);
}
