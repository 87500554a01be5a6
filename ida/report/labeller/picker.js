// Choosing a class: by its key, by a click, or by typing its name.
import { chance, dialog, fill, h, key, named, number } from "./dom.js";

/** The label for "none of these". */
export const NONE = "unknown";

const MOST_LISTED = 250;
const FEW = 9;
const MEANS_NONE = /^(unknown|none( of (these|them))?|n\/?a|nothing|null)$/;

// Punctuation stays: "B-" is not "B".
const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "").replace(/[\s_]+/g, " ").trim();

/** Each class's digit. It follows from the class's place, so no class that comes or goes moves it. */
function digitsOf(classes) {
  const given = classes.filter((one) => !one.added).map((one) => one.name);
  // Among classes such as 1 and 12, a digit has to begin a search.
  const isTyped = given.length > FEW ? /^[-+]?\d.|^[-+]\d/ : /^[-+\d][\d.]+$/;
  if (given.some((name) => isTyped.test(name))) return new Map();
  const digits = new Map(given.filter((name) => /^\d$/.test(name)).map((name) => [name, name]));
  const free = [..."123456789"].filter((digit) => !digits.has(digit));
  const numbered = classes.filter(({ name }) => digits.has(name));
  for (const { name, place } of classes.filter((one) => !numbered.includes(one))) {
    const digit = free[place - numbered.filter((one) => one.place < place).length];
    if (digit) digits.set(name, digit);
  }
  return digits;
}

function editDistance(one, other) {
  let row = Array.from({ length: other.length + 1 }, (_, place) => place);
  for (let i = 0; i < one.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < other.length; j++) next.push(Math.min(next[j] + 1, row[j + 1] + 1, row[j] + (one[i] !== other[j])));
    row = next;
  }
  return row.at(-1);
}

export class Picker {
  #classes = [];
  #digits = new Map();
  #rows = new Map();
  #guesses = [];
  #chosen;
  #highlighted = -1;
  #mayAdd;
  #pick;
  #list = h("div.choices", { tabIndex: -1 });
  #status = h("p.hidden-text", { role: "status" });
  search = h("input.search", { type: "text", autocomplete: "off", spellcheck: false, maxLength: 200, "aria-label": "Find a class" });
  element = h("div.picker", null, this.search, this.#list, this.#status);

  /** `pick(label, event)` is called with a class's name, or with NONE. */
  constructor({ mayAdd, pick }) {
    [this.#mayAdd, this.#pick] = [mayAdd, pick];
    this.search.placeholder = mayAdd ? "Type to find or add a class" : "Type to find a class";
    this.search.oninput = () => this.#draw();
  }

  /** Each is { name, examples, added, place }. */
  set classes(classes) {
    if (JSON.stringify(classes) === JSON.stringify(this.#classes)) return;
    this.#classes = classes;
    this.#digits = digitsOf(classes);
    this.#rows.clear();
    this.#draw();
  }

  /** Null where a class has that very name, and could not be told from it. */
  get noneKey() {
    if (this.#classes.some(({ name }) => folded(name) === NONE)) return null;
    return this.#digits.size && !this.#digits.has("0") ? "0" : "Delete";
  }

  /** Whether a key belongs to a name that is being typed, or may begin one, as "-" does "-1". */
  spells(event) {
    return event.target === this.search || this.#classes.some(({ name }) => name[0] === event.key);
  }

  /** What a person calls a label. */
  word(label) {
    return label === null ? "Skipped" : label === NONE && this.noneKey ? "None of these" : label;
  }

  /** `guesses` are [name, probability], the best first; `chosen` is the answer given so far. */
  show(guesses, chosen) {
    [this.#guesses, this.#chosen] = [guesses, chosen];
    this.clear();
  }

  mark(chosen) {
    this.#chosen = chosen;
    this.#draw();
  }

  clear() {
    this.search.value = "";
    this.#draw();
  }

  /** Returns whether the key was used up. */
  press(event) {
    const typing = document.activeElement === this.search;
    const onControl = !typing && event.target.matches("button, a, summary");
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      this.#highlight(Math.max(0, Math.min(this.#shown.length - 1, this.#highlighted + step)), true);
      if (onControl) event.target.blur();
    } else if (event.key === "Enter" && !onControl) {
      if (!event.repeat) this.#shown[this.#highlighted]?.onclick(event);
    } else if (event.key === "Escape" && (typing || this.search.value)) {
      this.clear();
      this.search.blur();
    } else if (typing) return false;
    else if (event.key === "/") this.search.focus();
    else {
      const own = this.search.value ? undefined : [...this.#digits].find(([, digit]) => digit === event.key)?.[0];
      const label = own ?? (event.key === this.noneKey && !this.search.value ? NONE : undefined);
      if (label === undefined) {
        if (event.key.length === 1 && event.key !== " ") this.search.focus();
        return false;
      }
      if (!event.repeat) this.#pick(label, event);
    }
    return true;
  }

  get #shown() {
    return this.#list.querySelectorAll(".choice");
  }

  #draw() {
    const typed = this.search.value.trim();
    const focused = document.activeElement;
    const rows = typed ? this.#found(typed) : this.#all();
    // The same buttons stay in place, so the keyboard's focus and the pointer's aim hold.
    if (rows.length !== this.#list.children.length || rows.some((row, place) => row !== this.#list.children[place])) {
      fill(this.#list, rows);
      this.#list.scrollTop = 0;
      if (this.#list.contains(focused)) focused.focus();
    }
    const best = this.#chosen === undefined ? this.#guesses[0]?.[0] : undefined;
    this.#highlight(typed ? 0 : [...this.#shown].findIndex((row) => row.value === best));
  }

  #all() {
    const rows = this.#classes.slice(0, MOST_LISTED).map((one) => this.#kept(one));
    const rest = this.#classes.length - rows.length;
    if (rest) rows.push(h("p.soft", null, `Type to find the other ${number(rest)}.`));
    if (this.#classes.length <= FEW || !this.#guesses.length) return rows;
    const guessed = this.#guesses.flatMap(([name]) => this.#classes.filter((one) => one.name === name));
    const top = guessed.map((one) => this.#marked(this.#row(one, 3), true));
    return [h("h3", null, "Best guesses"), ...top, h("h3", null, "All classes"), ...rows];
  }

  #found(typed) {
    const wanted = folded(typed);
    const rank = ({ name }) => (name === typed ? 0 : folded(name) === wanted ? 1 : folded(name).startsWith(wanted) ? 2 : 3);
    const found = this.#classes.filter(({ name }) => wanted.split(" ").every((word) => folded(name).includes(word)));
    found.sort((one, other) => rank(one) - rank(other));
    const rows = found.slice(0, MOST_LISTED).map((one) => this.#kept(one));
    if (found.length && rank(found[0]) < 2) return rows;
    const other = (text, onclick) => h("button.choice.other", { onclick }, h("span.name", null, text));
    const none = this.noneKey && other("None of these", (event) => this.#pick(NONE, event));
    if (none && MEANS_NONE.test(wanted)) return [none, ...rows];
    if (none && wanted.length > 1 && "none of these".startsWith(wanted)) rows.push(none);
    if (this.#mayAdd) rows.push(other(["Add the class “", named(typed), "”…"], () => this.#offerToAdd(typed)));
    return rows.length ? rows : [h("p.soft", null, "No class has such a name.")];
  }

  #kept(one) {
    const few = this.#classes.length <= FEW;
    if (!this.#rows.has(one.name)) this.#rows.set(one.name, this.#row(one, few ? 3 : 1));
    return this.#marked(this.#rows.get(one.name), few);
  }

  #row({ name, examples }, exampleCount) {
    const digit = this.#digits.get(name);
    return h(
      exampleCount > 1 ? "button.choice.large" : "button.choice",
      // The arrows and the search reach it, so Tab need not pass through every class.
      { tabIndex: -1, value: name, "aria-keyshortcuts": digit, onclick: (event) => this.#pick(name, event) },
      key(digit ?? ""),
      h("span.name", null, named(name), h("span.share")),
      h("span.examples", null, examples.slice(0, exampleCount).map((src) => h("img", { loading: "lazy", alt: "", src }))),
    );
  }

  #marked(row, withShare) {
    const share = withShare ? this.#guesses.find(([name]) => name === row.value)?.[1] : undefined;
    const bar = share >= 0.005 && [h("span.meter", { "--share": share }), chance(share)];
    if (withShare) fill(row.querySelector(".share"), bar);
    row.setAttribute("aria-pressed", row.value === this.#chosen);
    return row;
  }

  #highlight(place, moved) {
    this.#highlighted = place;
    this.#shown.forEach((row, own) => row.classList.toggle("highlighted", own === place));
    const row = this.#shown[place];
    if (moved) row?.scrollIntoView({ block: "nearest" });
    this.#status.textContent = row ? `Enter chooses ${row.value || row.textContent}` : "";
  }

  #offerToAdd(name) {
    const wanted = folded(name);
    const near = this.#classes
      .map((one) => [editDistance(wanted, folded(one.name)), one.name])
      .filter(([distance, own]) => distance <= Math.max(2, wanted.length / 3) || folded(own).includes(wanted))
      .sort(([one], [other]) => one - other)
      .slice(0, 3);
    const choose = (label) => (event) => {
      box.close();
      this.#pick(label, event);
    };
    const box = dialog(
      "dialog.small",
      "Add a class",
      h(
        "div.stack",
        null,
        h("h2", null, "Add the class “", named(name), "”?"),
        h("p.soft", null, "The model will learn it from your answers, and can then give it to other images."),
        near.length > 0 && h("p", null, "Or did you mean:"),
        near.map(([, own]) => h("button.choice", { onclick: choose(own) }, h("span.name", null, named(own)))),
        h(
          "div.buttons.end",
          null,
          // A second Enter must add nothing.
          h("button", { autofocus: true, onclick: () => box.close() }, "Cancel"),
          h("button.primary", { onclick: choose(name) }, "Add the class"),
        ),
      ),
    );
  }
}
