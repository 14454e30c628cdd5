// The Words view. A record has the fields of both forms, and the `result` of its last query.

import { fetchJson } from "./client.js";
import { announceText, bindSubmit, createElement, getElement, isBlank, updateElement } from "./dom.js";
import { View } from "./view.js";
import { renderMap } from "./word-map.js";

const NEIGHBOUR_COUNT = 12;

export class WordsView extends View {
  #renderedResult = null;
  #renderedWidth = 0;

  constructor() {
    super({ name: "words", noun: "lookup", kinds: ["words"] });
    this.map = this.findElement(".map svg");
    this.neighboursForm = getElement("neighbours-form");
    bindSubmit(this.neighboursForm, () => this.#queryNeighbours());
    bindSubmit(getElement("analogy-form"), () => this.#queryAnalogy());
    new ResizeObserver(() => requestAnimationFrame(() => this.renderView())).observe(this.map.parentElement);
  }

  listTitles({ result, word, a, b, c }) {
    return [result?.title, word, a, b, c];
  }

  formatText() {
    const { result } = this.record;
    return result
      ? [result.title, ...result.neighbours.map(({ word, similarity }) => `${word}\t${similarity.toFixed(3)}`)].join(
          "\n",
        )
      : "";
  }

  renderContent() {
    const { result } = this.record;
    this.findElement(".result").hidden = !result;
    if (!result) return;
    if (result !== this.#renderedResult) {
      updateElement(this.findElement(".result h2"), { textContent: result.title });
      this.findElement(".neighbours").replaceChildren(
        ...result.neighbours.map((neighbour) => this.#createItem(neighbour)),
      );
    }
    const width = this.map.parentElement.clientWidth;
    if (result !== this.#renderedResult || width !== this.#renderedWidth)
      renderMap(this.map, result.map, result.queryWords, width);
    [this.#renderedResult, this.#renderedWidth] = [result, width];
  }

  #createItem({ word, similarity }) {
    const onclick = () => {
      this.neighboursForm.querySelector("button").focus(); // this item is about to be replaced
      this.saveFields({ word });
      this.#queryNeighbours();
    };
    const item = createElement(
      "li",
      {},
      createElement("button", { onclick }, word),
      createElement("span", {}, similarity.toFixed(3)),
    );
    item.style.setProperty("--similarity", Math.max(0, similarity));
    return item;
  }

  #queryNeighbours() {
    const word = this.record.word?.trim();
    this.#queryWords(this.neighboursForm, `Nearest to ${word}`, [word], []);
  }

  #queryAnalogy() {
    const [a, b, c] = ["a", "b", "c"].map((name) => this.record[name]?.trim());
    this.#queryWords(getElement("analogy-form"), `${a} is to ${b} as ${c} is to …`, [b, c], [a]);
  }

  #queryWords(form, title, positive, negative) {
    const queryWords = [...positive, ...negative];
    if (queryWords.some((word) => isBlank(word))) return this.rejectInput("Type a word in each field.", form);
    const fetchResult = async ({ id, model, signal }) => {
      const body = { model: model.id, positive, negative, top: NEIGHBOUR_COUNT };
      const { neighbours, map } = await fetchJson("api/words", { body, signal });
      signal.throwIfAborted();
      this.saveFields({ result: { title, queryWords, neighbours, map } }, id);
      announceText(
        `${title}: ${neighbours
          .slice(0, 3)
          .map(({ word }) => word)
          .join(", ")}`,
      );
    };
    this.runTask(fetchResult, {
      anchor: form,
      control: form.querySelector("button"),
      retry: () => form.requestSubmit(),
      onFailure: ({ id }) => this.saveFields({ result: undefined }, id), // it is the result of another query
    });
  }
}
