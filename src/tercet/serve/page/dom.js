// User input and model output enter the page as text nodes and field values only, never as markup.

export const getElement = (id) => document.getElementById(id);
export const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);
export const isBlank = (text = "") => !/[^\s\p{Default_Ignorable_Code_Point}]/u.test(text);
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Assign only the `properties` that differ, which preserves the caret, the selection and an IME composition. */
export function updateElement(element, properties) {
  for (const [name, value] of Object.entries(properties)) {
    const expected = name.startsWith("aria") ? String(value) : value;
    if (element[name] !== expected) element[name] = expected;
  }
}

/** Give `parent` one child for each of `keys`. Existing children are reused, so that they keep focus and state. */
export function syncChildren(parent, keys, createChild, updateChild) {
  const children = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const expectedKeys = new Set(keys.map(String));
  for (const [key, child] of children) if (!expectedKeys.has(key)) child.remove();
  keys.forEach((key, index) => {
    const child = children.get(String(key)) ?? createChild(key);
    child.dataset.key = key;
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    updateChild(child, key);
  });
}

/** Send `text` to screen readers. A new node is announced even if its text repeats. */
export function announceText(text) {
  getElement("announcement").replaceChildren(createElement("p", {}, text));
}

// Enter also commits a Hangul syllable. Safari has ended the composition by then, and signals it only by key code 229.
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

export function bindEnter(field, action) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    event.preventDefault();
    action();
  });
}

export function bindSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

/** Return whether `text` was copied. The Clipboard API is missing over plain HTTP to another machine. */
export async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const setData = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", setData);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", setData);
    return isCopied;
  }
}

export function downloadFile(title, extension, content) {
  const stem = (title.match(/[\p{L}\p{N}]+/gu) ?? ["tercet"]).slice(0, 6).join("-").slice(0, 60);
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  createElement("a", { href, download: `${stem}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
