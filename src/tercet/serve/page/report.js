// A bot's report. It is shown in a frame that runs no script, and whose own policy allows the report's inline styles.

import { fetchJson } from "./client.js";
import { createElement, downloadFile, getElement } from "./dom.js";

const dialog = getElement("report-dialog");

export async function openReport(modelId) {
  const [content, downloadButton] = [dialog.querySelector(".content"), dialog.querySelector(".download")];
  const placeholder = createElement("p", { className: "note", role: "status" }, "Loading…");
  dialog.querySelector("h2").textContent = `Report on ${modelId}`;
  downloadButton.hidden = true;
  content.replaceChildren(placeholder);
  if (!dialog.open) dialog.showModal();
  try {
    const { html } = await fetchJson(`api/report/${encodeURIComponent(modelId)}`);
    if (!placeholder.isConnected) return; // another report was opened since
    const frame = createElement("iframe", { title: "Report", sandbox: "allow-same-origin", src: "report-frame.html" });
    frame.addEventListener("load", () => fillFrame(frame.contentDocument, html), { once: true });
    placeholder.replaceWith(frame);
    downloadButton.onclick = () => downloadFile(`${modelId} report`, "html", html);
    downloadButton.hidden = false;
  } catch (error) {
    const retryButton = createElement("button", { onclick: () => openReport(modelId) }, "Retry");
    const message = createElement("p", { role: "alert" }, error.message);
    placeholder.replaceWith(createElement("div", { className: "error" }, message, retryButton));
  }
}

function fillFrame(frameDocument, html) {
  frameDocument.documentElement.innerHTML = html;
  frameDocument.addEventListener("keydown", ({ key }) => key === "Escape" && dialog.close());
}
