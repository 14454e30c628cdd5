// The entry point: it loads the saved records, creates the views, and switches between them.

import { ChatView } from "./chat.js";
import { connection, loadCredentials } from "./client.js";
import { getElement, isComposing } from "./dom.js";
import { bindSettings, connectToServer } from "./settings.js";
import { SolveView } from "./solve.js";
import { loadStore, subscribeToStore } from "./store.js";
import { ThinkView } from "./think.js";
import { WordsView } from "./words.js";

await loadStore();
loadCredentials();
const views = [new ChatView(), new ThinkView(), new SolveView(), new WordsView()];
const getTab = (view) => getElement(`tab-${view.name}`);
const renderViews = () => views.forEach((view) => view.renderView());

/** Show the view that the URL names, or else the first for which the server has the preferred kind of model. */
function showCurrentView() {
  const namedView = views.find(({ name }) => location.hash === `#${name}`);
  const currentView = namedView ?? views.find(({ models, kinds }) => models[0]?.kind === kinds[0]) ?? views[0];
  for (const view of views) {
    view.root.hidden = view !== currentView;
    Object.assign(getTab(view), { ariaSelected: view === currentView, tabIndex: view === currentView ? 0 : -1 });
  }
  renderViews();
}

function selectView(view) {
  history.replaceState(history.state, "", `#${view.name}`);
  showCurrentView();
  getTab(view).focus();
}

views.forEach((view, index) => {
  view.restoreRecord();
  getTab(view).onclick = () => selectView(view);
  getTab(view).onkeydown = (event) => {
    const nextIndex = { ArrowLeft: index - 1, ArrowRight: (index + 1) % views.length, Home: 0, End: -1 }[event.key];
    if (nextIndex === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    selectView(views.at(nextIndex));
  };
});

// Buttons are disabled with `aria-disabled`, since `disabled` would take the focus from them.
const blockDisabledClick = (event) => {
  if (!event.target.closest("[aria-disabled=true]")) return;
  event.preventDefault();
  event.stopPropagation();
};
addEventListener("click", blockDisabledClick, { capture: true });
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && isComposing(event) && event.target.localName === "input") event.preventDefault();
});
addEventListener("hashchange", showCurrentView);
getElement("skip-link").onclick = () => document.querySelector(".view:not([hidden]) .workspace [name]").focus();
connection.addEventListener("change", showCurrentView);
subscribeToStore(renderViews);
bindSettings(views);
showCurrentView();
await connectToServer();
