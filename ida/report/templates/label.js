"use strict";
const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const search = element("search");
const KEYS = 9, LISTED = 40, STORE = `ida-labels-${data.id}`;

// One answer for each image so far, in order; "" for a skipped one.
let answers = [], choices = [], highlighted = 0;
try {
  answers = JSON.parse(localStorage.getItem(STORE)) || [];
} catch {
  element("saved").textContent = "This browser keeps nothing: save before you reload.";
}

const simple = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "").replace(/[\s_.-]+/g, " ").trim();

function offered() {
  const known = new Set([...data.classes.map((choice) => choice.name), "", "unknown"]);
  const added = [...new Set(answers)].filter((name) => !known.has(name));
  const all = [...data.classes, ...added.map((name) => ({ name, examples: [] }))];
  const typed = simple(search.value);
  if (!typed) {
    const suggested = data.items[answers.length].suggestions;
    const others = all.filter((_, number) => !suggested.some(([one]) => one === number));
    return [...suggested.map(([number, share]) => ({ ...all[number], share })), ...others];
  }
  const rank = ({ name }) => (simple(name) === typed ? 0 : simple(name).startsWith(typed) ? 1 : 2);
  const found = all.filter(({ name }) => typed.split(" ").every((word) => simple(name).includes(word)));
  found.sort((one, other) => rank(one) - rank(other));
  const mayAdd = !data.check && typed !== "unknown" && !found.some((choice) => rank(choice) === 0);
  return mayAdd ? [...found, { name: search.value.trim(), examples: [], isNew: true }] : found;
}

function button(choice, place) {
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const row = make("button", { className: "choice", onclick: () => answer(choice.name) });
  row.classList.toggle("highlighted", search.value !== "" && place === highlighted);
  row.append(make("kbd", { textContent: !search.value && place < KEYS ? place + 1 : "" }));
  row.append(make("bdi", { textContent: choice.isNew ? `Add the class “${choice.name}”` : choice.name }));
  if (choice.share !== undefined) row.append(make("small", { textContent: `${Math.round(100 * choice.share)} %` }));
  const examples = choice.share === undefined ? choice.examples.slice(0, 1) : choice.examples;
  row.append(...examples.map((src) => make("img", { src, alt: "", className: choice.share === undefined ? "small" : "" })));
  return row;
}

function show() {
  const item = data.items[answers.length], labelled = answers.filter(Boolean).length;
  element("progress").textContent = item
    ? `Image ${answers.length + 1} of ${data.items.length}; ${labelled} labelled`
    : `Done: ${labelled} of ${data.items.length} labelled`;
  element("image").hidden = !item?.picture;
  if (item?.picture) element("image").src = item.picture;
  element("instead").textContent = !item ? "That was the last. Save your answers." : item.picture ? "" : "There is no picture of this sample.";
  element("name").textContent = item ? item.name : "";
  element("unknown").disabled = element("skip").disabled = search.disabled = !item;
  element("undo").disabled = !answers.length;
  const all = item ? offered() : [];
  choices = all.slice(0, LISTED);
  element("choices").replaceChildren(...choices.map(button));
  element("more").textContent = all.length > LISTED ? `Type to find the other ${all.length - LISTED}.` : "";
}

function change(newAnswers) {
  answers = newAnswers.slice(0, data.items.length);
  try {
    localStorage.setItem(STORE, JSON.stringify(answers));
  } catch {
    element("saved").textContent = "This browser keeps nothing: save before you reload.";
  }
  search.value = "";
  highlighted = 0;
  document.activeElement.blur();
  show();
}

const answer = (name) => change([...answers, name]);
const undo = () => change(answers.slice(0, -1));

function save() {
  // As ida writes tables: an apostrophe keeps a spreadsheet from running a name.
  const asText = (text) => (/^'*(?:[\t\r]|\s*[=+\-@])/.test(text) && isNaN(Number(text)) ? `'${text}` : text);
  const quoted = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const rows = data.items.map((item, place) => `${quoted(item.cell)},${quoted(asText(answers[place] ?? ""))}`);
  const file = new Blob([["path,label", ...rows, ""].join("\r\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: data.table }).click();
  const use = data.check ? "ida evaluate MODEL FILE" : "ida adapt ... --labels FILE";
  element("saved").textContent = `Saved among your downloads. Next: ${use}`;
}

element("unknown").onclick = () => answer("unknown");
element("skip").onclick = () => answer("");
element("undo").onclick = undo;
element("save").onclick = save;
search.oninput = () => { highlighted = 0; show(); };

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const typing = document.activeElement === search, key = event.key;
  if (typing && key === "Escape") change(answers);
  else if (search.value && key === "Enter") choices[highlighted] && answer(choices[highlighted].name);
  else if (search.value && (key === "ArrowDown" || key === "ArrowUp")) {
    highlighted = Math.max(0, Math.min(choices.length - 1, highlighted + (key === "ArrowDown" ? 1 : -1)));
    show();
  } else if (search.value || (typing && key.length === 1)) return search.focus();
  else if (key === "ArrowLeft") undo();
  else if (key === "ArrowRight") answer("");
  else if (key === "0") answer("unknown");
  else if (/^[1-9]$/.test(key)) choices[key - 1] && answer(choices[key - 1].name);
  else if (key === "/") search.focus();
  else return key.length === 1 && key !== " " ? search.focus() : undefined;
  event.preventDefault();
};
show();
