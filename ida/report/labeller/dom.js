// Building elements. A string is always added as text, so no name can become markup.

/** h("button.primary", { onclick }, "Save"). Keys with a dash, and `role`, are attributes. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties ?? {})) {
    if (value === undefined || value === null) continue;
    if (key.startsWith("--")) element.style.setProperty(key, value);
    else if (key.includes("-") || key === "role") element.setAttribute(key, value);
    else element[key] = value;
  }
  return fill(element, ...children);
}

/** Replace an element's children. Those that are false, null or undefined are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

/** A name in its own writing direction, which does not reorder the words around it. */
export const named = (text) => h("bdi", null, String(text).split(/(?<=_)/).flatMap((part, place) => (place ? [h("wbr"), part] : part)));
export const key = (text) => h("kbd", { "aria-hidden": "true" }, text);
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;

export const isUndo = (event) => (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key.toLowerCase() === "z";

/** A probability never rounds up to certainty. */
export const chance = (share) => `${Math.min(99, Math.round(100 * share))}\u00a0%`;

/** A modal dialog, which leaves the page when it closes. */
export function dialog(selector, label, ...children) {
  const element = h(selector, { "aria-label": label, onclose: () => element.remove() }, children);
  // Only a press that begins on the backdrop closes it: a drag that pans an image may end there.
  element.onmousedown = (event) => event.target === element && event.detail === 1 && element.close();
  document.body.append(element);
  element.showModal();
  return element;
}
