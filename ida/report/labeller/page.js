// label.html and check.html: the answers stay in the browser until they are downloaded as a table.
import { counted, fill, h, number } from "./dom.js";
import { Labeller } from "./labeller.js";
import { NONE } from "./picker.js";

const data = JSON.parse(document.getElementById("data").textContent);
const part = (id) => document.getElementById(id);

// One entry for each image, by its content: no tab and no later page overwrites another's answers.
const PREFIX = `ida:${data.scope}:${data.check ? "check" : "train"}:`;
const unstored = new Map();

/** Each is { label, cell, time, saved, changed, before }, the oldest first. */
function entries() {
  const found = new Map();
  try {
    for (const name of Object.keys(localStorage).filter((one) => one.startsWith(PREFIX))) {
      found.set(name.slice(PREFIX.length), JSON.parse(localStorage.getItem(name)));
    }
  } catch {
    // The browser forbids storage, which `keep` makes known.
  }
  return new Map([...new Map([...found, ...unstored])].sort(([, one], [, other]) => one.time - other.time));
}

function keep(id, entry) {
  try {
    localStorage.setItem(PREFIX + id, JSON.stringify(entry));
    unstored.delete(id);
  } catch {
    unstored.set(id, entry);
  }
}

function forget(id) {
  unstored.delete(id);
  try {
    localStorage.removeItem(PREFIX + id);
  } catch {
    // It was never stored.
  }
}

/** Answers to the images of an earlier page that the project lacks. A download may have failed. */
function carried(all) {
  const own = new Set(data.items.flatMap(({ id, cell }) => [id, cell]));
  const received = new Set(data.received);
  const isOwed = (id, { saved, label }) => label !== null && (!saved || saved === data.page || !received.has(id.slice(0, data.idLength)));
  return [...all].filter(([id, entry]) => !own.has(id) && !own.has(entry.cell) && isOwed(id, entry));
}

function download() {
  // As ida writes tables: an apostrophe keeps a spreadsheet from running a name.
  const asText = (text) => (/^'*(?:[\t\r]|\s*[=+\-@])/.test(text) && isNaN(Number(text)) ? `'${text}` : text);
  const quoted = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const all = entries();
  const rows = [...data.items.map(({ id, cell }) => [id, { ...all.get(id), cell }]), ...carried(all)];
  const lines = rows.map(([id, { cell, label }]) => `${quoted(cell)},${quoted(asText(label ?? ""))},${id}`);
  const file = new Blob([["path,label,id", ...lines, ""].join("\r\n")], { type: "text/csv" });
  h("a", { href: URL.createObjectURL(file), download: data.table }).click();
  for (const [id] of rows) if (all.has(id)) keep(id, { ...all.get(id), saved: data.page });
  report();
}

function report() {
  const all = entries();
  const own = data.items.map(({ id }) => all.get(id)).filter(Boolean);
  const earlier = carried(all).filter(([, entry]) => entry.saved !== data.page).length;
  const unsaved = own.filter((entry) => !entry.saved).length + earlier;
  const skipped = own.filter((entry) => entry.label === null).length;
  fill(part("progress"), `${number(own.length - skipped)} of ${number(data.items.length)} answered`, skipped > 0 && `, ${number(skipped)} skipped`);
  part("meter").style.setProperty("--share", own.length / data.items.length);
  fill(
    part("saved"),
    unsaved > 0 && `${counted(unsaved, "answer")} not downloaded yet${earlier ? `, ${number(earlier)} from an earlier page` : ""}.`,
    !unsaved && !own.length && "Answers stay in this browser until you download them.",
    !unsaved && own.length > 0 && `Look for ${data.table} among your downloads, and move it into the project's folder. If it is not there, download it again.`,
    unstored.size > 0 && " This browser keeps nothing, so download before you close the page.",
  );
}

/** Of this page's images, the one whose answer was given last. */
function lastAnswered(all) {
  const changed = ({ id }) => all.get(id).changed ?? 0;
  return data.items.filter(({ id }) => all.has(id)).sort((one, other) => changed(one) - changed(other)).at(-1);
}

function refresh() {
  const all = entries();
  const known = new Set([...data.classes.map(({ name }) => name), null, NONE]);
  const added = [...new Set([...all.values()].map(({ label }) => label))].filter((name) => !known.has(name));
  const items = data.items.map((item) => ({ ...item, answer: all.get(item.id)?.label }));
  labeller.update({
    classes: [...data.classes, ...added.map((name, number) => ({ name, examples: [], added: true, place: data.places + number }))],
    answered: items.filter(({ answer }) => answer !== undefined),
    upcoming: items.filter(({ answer }) => answer === undefined),
    undoable: Boolean(lastAnswered(all)),
  });
  report();
}

const labeller = new Labeller({
  check: data.check,
  store({ id, cell }, label) {
    const before = entries().get(id);
    // A skip erases no label that another tab has given meanwhile.
    if (label !== null || !before) keep(id, { label, cell, time: before?.time ?? Date.now(), changed: Date.now(), saved: false, before });
    refresh();
  },
  undo() {
    const item = lastAnswered(entries());
    const { before } = entries().get(item.id);
    if (before) keep(item.id, { ...before, saved: false });
    else forget(item.id);
    refresh();
    return { ...item, answer: before?.label };
  },
  ending: () => [
    h("h2", null, "That was the last image"),
    h("p.soft", null, "Download your answers, or go back to change one."),
    h("button.primary", { onclick: download }, "Download the answers"),
  ],
});

part("labeller").replaceWith(labeller.element);
part("save").onclick = (event) => {
  download();
  if (event.detail) event.currentTarget.blur();
};
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key !== "s") return labeller.press(event);
  event.preventDefault();
  if (!event.repeat) download();
});
addEventListener("storage", refresh);
addEventListener("beforeunload", (event) => [...unstored.values()].some((entry) => !entry.saved) && event.preventDefault());
refresh();
