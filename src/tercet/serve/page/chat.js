// The Chat view. A record has a `draft`, and a list of messages with `role`, `content` and, for replies, details.

import { iterEvents } from "./client.js";
import { announceText, bindSubmit, createElement, formatCount, isBlank, syncChildren, updateElement } from "./dom.js";
import { openReport } from "./report.js";
import { createItemKey, getRecord, listItemKeys } from "./store.js";
import { View } from "./view.js";

const MAX_HISTORY_MESSAGES = 100;
const MAX_HISTORY_CHARACTERS = 50_000; // the server accepts 100,000
const SCROLL_TOLERANCE_PIXELS = 48;

const listMessages = (record) => listItemKeys(record, "message").map((key) => record[key]);
const isCompleteReply = (message) => message.role === "assistant" && !message.isPartial;

export class ChatView extends View {
  #scrolledRecordId = null;

  constructor() {
    super({ name: "chat", noun: "conversation", kinds: ["chat", "thinking"] });
    this.form = this.findElement("form");
    this.draftField = this.form.elements.draft;
    bindSubmit(this.form, () => this.#sendDraft());
    this.findElement(".report").onclick = () => openReport(this.getModel().id);
    this.findElement(".unanswered button").onclick = () => {
      this.draftField.focus();
      this.#requestReply();
    };
  }

  listTitles(record) {
    return [listMessages(record)[0]?.content, record.draft];
  }

  formatText() {
    const formatMessage = ({ role, model, content }) => `${role === "user" ? "You" : model}: ${content}`;
    return listMessages(this.record).map(formatMessage).join("\n\n");
  }

  renderContent() {
    const [record, model, scroller] = [this.record, this.getModel(), this.findElement(".scroller")];
    const keys = listItemKeys(record, "message");
    const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < SCROLL_TOLERANCE_PIXELS;
    syncChildren(
      this.findElement(".log"),
      keys,
      () => createElement("li"),
      (item, key) => renderMessage(item, record[key]),
    );
    this.findElement(".welcome").hidden = keys.length > 0;
    updateElement(this.findElement(".welcome h2"), { textContent: model ? `Chat with ${model.id}` : "Chat" });
    this.findElement(".typing").hidden = !this.task || Boolean(record[this.task.replyKey]);
    this.findElement(".unanswered").hidden = Boolean(this.task) || !keys.length || isCompleteReply(record[keys.at(-1)]);
    this.findElement(".report").hidden = !model?.report;
    this.findElement(".hidden-sources").hidden = !model?.memory || model.sources;
    if (isAtEnd || this.#scrolledRecordId !== this.recordId) scroller.scrollTop = scroller.scrollHeight;
    this.#scrolledRecordId = this.recordId;
  }

  #sendDraft() {
    const content = this.draftField.value;
    if (isBlank(content)) return this.rejectInput("Type a message first.", this.form);
    const messageKey = createItemKey("message");
    this.#scrolledRecordId = null;
    this.saveFields({ [messageKey]: { role: "user", content }, draft: "" });
    this.#requestReply(messageKey);
  }

  /** Request the reply to the last message. If that fails, the message `draftKey` becomes the draft again. */
  #requestReply(draftKey) {
    const lastKey = listItemKeys(this.record, "message").at(-1);
    const replyKey = this.record[lastKey]?.isPartial ? lastKey : createItemKey("message");
    let isDraftRestored = false;
    this.runTask((task) => this.#streamReply(task), {
      state: { replyKey },
      anchor: this.form,
      control: this.draftField,
      retry: () => (isDraftRestored ? this.#sendDraft() : this.#requestReply()),
      onFailure: ({ id }) => {
        const record = getRecord(id);
        isDraftRestored = Boolean(record[draftKey]) && !record[replyKey] && !record.draft;
        if (isDraftRestored) this.saveFields({ [draftKey]: undefined, draft: record[draftKey].content }, id);
      },
    });
  }

  async #streamReply({ id, model, replyKey, signal }) {
    const record = getRecord(id);
    const messages = truncateHistory(listMessages({ ...record, [replyKey]: undefined }).filter(Boolean));
    const body = { model: model.id, messages, stream: true, decode: record.usesMmi === false ? "sample" : "mmi" };
    const headers = model.sources ? { "X-Tercet-Sources": "true" } : {};
    let content = "";
    for await (const { choices } of iterEvents("v1/chat/completions", { body, headers, signal })) {
      const { delta, candidates, sources, finish_reason: finishReason } = choices[0];
      content += delta.content ?? "";
      const reply = { role: "assistant", model: model.id, content, candidates, sources, isPartial: !finishReason };
      if (content || finishReason) this.saveFields({ [replyKey]: reply }, id);
    }
    announceText(`${model.id}: ${content}`);
  }
}

/** Return the last message, and as many of those before it as the limits allow. */
function truncateHistory(messages) {
  let characterCount = 0;
  const lastExcessIndex = messages.findLastIndex(
    ({ content }) => (characterCount += content.length) > MAX_HISTORY_CHARACTERS,
  );
  const history = messages.slice(Math.min(lastExcessIndex + 1, messages.length - 1)).slice(-MAX_HISTORY_MESSAGES);
  return history.map(({ role, content }) => ({ role, content }));
}

const renderedMessages = new WeakMap(); // by list item

function renderMessage(item, message) {
  if (renderedMessages.get(item) === message) return;
  renderedMessages.set(item, message);
  const { role, model, content, candidates, sources } = message;
  const lines = content.split("\n").filter((line) => line.trim()); // each line is one message of a burst
  item.className = role;
  item.replaceChildren(
    createElement("span", { className: "visually-hidden" }, `${role === "user" ? "You" : model}:`),
    ...lines.map((line) => createElement("p", { className: "bubble", dir: "auto" }, line)),
    ...(lines.length ? [] : [createElement("p", { className: "note" }, "The reply is empty.")]),
    ...(sources?.length ? [createSourceList(sources)] : []),
    ...(candidates?.length ? [createCandidateTable(candidates)] : []),
  );
}

function createDetails(summary, content) {
  return createElement("details", {}, createElement("summary", {}, summary), content);
}

function createSourceList(sources) {
  const createItem = ({ prompt, reply, date, score }) => {
    const caption = [date?.slice(0, 10), `score ${score.toFixed(2)}`].filter(Boolean).join(" · ");
    const paragraphs = Object.entries({ note: caption, "source-prompt": prompt, "source-reply": reply });
    return createElement("li", {}, ...paragraphs.map(([className, text]) => createElement("p", { className }, text)));
  };
  const list = createElement("ol", { className: "sources" }, ...sources.map(createItem));
  return createDetails(`${formatCount(sources.length, "source")} from memory`, list);
}

function createCandidateTable(candidates) {
  const createRow = (tag, cells) => createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  const rows = candidates.map(({ text, score, backward, forward }) =>
    createRow("td", [text, ...[score, backward, forward].map((value) => value?.toFixed(2) ?? "–")]),
  );
  const table = createElement("table", {}, createRow("th", ["Candidate", "Score", "Backward", "Forward"]), ...rows);
  return createDetails(formatCount(candidates.length, "candidate"), table);
}
