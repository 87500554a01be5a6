// One image at a time, and its answer. The app and the pages that are files both use this.
import { fill, h, isUndo, key, named } from "./dom.js";
import { NONE, Picker } from "./picker.js";
import { Viewer, preload } from "./viewer.js";

const PRELOADED = 3;
const RECENT = 14;
// Sooner than this after an image shows, a second click or tap was still meant for the one before.
const DOUBLE_CLICK_MS = 600;
const DOUBLE_TAP_MS = 300;

/**
 * An item is { id, name, picture, original, thumbnail, guesses, answer, note }. Its answer is
 * undefined while it is open, and null once it is skipped.
 */
export class Labeller {
  #answered = [];
  #upcoming = [];
  #current = null;
  #front = null;
  #seenAt = null;
  #failed = false;
  #storing = false;
  #lastKey = null;
  #undoable = false;
  #store;
  #undo;
  #ending;
  #picker;
  #viewer = new Viewer();
  #end = h("div.ending", { hidden: true });
  #badge = h("p.badge", { role: "status" });
  #caption = h("p.caption");
  #fault = h("p.notice.bad", { role: "alert" });
  #recent = h("div.recent", { role: "group", "aria-label": "Your last answers" });
  #back = h("button", { onclick: () => this.#goBack() }, key("←"), "Back");
  #takeBack = h("button", { title: "Ctrl+Z", "aria-keyshortcuts": "Control+Z", onclick: () => this.#undoLast() }, "Undo");
  #none = h("button", { onclick: (event) => this.#answer(NONE, event) });
  #skip = h("button", { onclick: (event) => this.#goOn(event) });

  /**
   * `store(item, label)` resolves once the answer is safe, or gives false where the person declines.
   * `undo()` takes the last answer back, and gives its item. `ending()` shows when none is left.
   */
  constructor({ check, store, undo, ending }) {
    [this.#store, this.#undo, this.#ending] = [store, undo, ending];
    this.#picker = new Picker({ mayAdd: !check, pick: (label, event) => this.#answer(label, event) });
    const hint = (keys, text) => h("span", null, keys.map(key), text);
    const hints = h("p.hints", { "aria-hidden": "true" }, hint(["↑", "↓"], "choose"), hint(["↵"], "answer"), hint(["+", "−"], "zoom"), hint(["Ctrl Z"], "undo"));
    this.element = h(
      "div.labeller",
      null,
      h("div.stage", null, this.#viewer.element, this.#end, this.#badge),
      this.#caption,
      h("div.panel", null, this.#fault, h("div.moves", null, this.#back, this.#takeBack, this.#none, this.#skip), this.#picker.element, hints),
      this.#recent,
    );
    this.element.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
  }

  /** The image on the screen stays there, whatever has changed. */
  update({ classes, answered, upcoming, undoable }) {
    this.#picker.classes = classes;
    [this.#answered, this.#upcoming, this.#undoable] = [answered, upcoming, undoable];
    const current = this.#current;
    if (!current) return this.#show(this.#next());
    const { answer } = answered.find(({ id }) => id === current.id) ?? current;
    if (answer !== current.answer && !this.#storing) this.#picker.mark((current.answer = answer));
    if (this.#failed) this.#show(current);
    else this.#draw();
  }

  /** For the page's keydown events. */
  press(event) {
    if (event.isComposing || document.querySelector("dialog[open]")) return;
    const search = this.#picker.search;
    const inText = event.target === search && search.value !== "";
    if (isUndo(event) && !inText) {
      event.preventDefault();
      if (!event.repeat) this.#undoLast();
    }
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const move = { ArrowLeft: () => this.#goBack(), ArrowRight: () => this.#goOn(event), End: () => this.#show(this.#next()) }[event.key];
    // A held Enter would click the focused button again and again.
    if (event.repeat && event.key === "Enter") event.preventDefault();
    else if (!this.#picker.spells(event) && this.#viewer.press(event)) event.preventDefault();
    else if (move && !inText) {
      event.preventDefault();
      if (!this.#storing) move();
    } else if (this.#current && this.#picker.press(event)) event.preventDefault();
  }

  #placeOf(item) {
    return this.#answered.findIndex(({ id }) => id === item?.id);
  }

  #next() {
    return [this.#front, ...this.#upcoming].find((item) => item && this.#placeOf(item) < 0 && item.answer === undefined) ?? null;
  }

  get #earlier() {
    const place = this.#placeOf(this.#current);
    return place < 0 ? this.#answered.at(-1) : this.#answered[place - 1];
  }

  #goBack() {
    if (this.#earlier) this.#show(this.#earlier);
  }

  #goOn(event) {
    if (!this.#current) return;
    const place = this.#placeOf(this.#current);
    if (place >= 0) this.#show(this.#answered[place + 1] ?? this.#next());
    else if (!event.repeat) this.#answer(null, event);
  }

  #wasSeen(label, event) {
    if (this.#seenAt === null) return this.#failed && label === null && event.detail < 2;
    const secondEnter = event.key === "Enter" && this.#lastKey === "Enter" && !this.#picker.search.value;
    const again = event.pointerType === "touch" || secondEnter;
    const least = event.detail > 1 ? DOUBLE_CLICK_MS : again ? DOUBLE_TAP_MS : 0;
    return event.timeStamp - this.#seenAt >= least;
  }

  async #answer(label, event) {
    const item = this.#current;
    if (!item || this.#storing || !this.#wasSeen(label, event)) return;
    this.#storing = true;
    this.#lastKey = event.key;
    try {
      if ((await this.#store(item, label)) === false) return;
      item.answer = label;
      this.#undoable = true;
      const place = this.#placeOf(item);
      this.#answered = place < 0 ? [...this.#answered, item] : this.#answered.with(place, item);
      fill(this.#fault);
      this.#show(this.#next());
    } catch (error) {
      fill(this.#fault, `${error.message} Your earlier answers are kept; give this one again.`);
    } finally {
      this.#storing = false;
    }
  }

  async #undoLast() {
    if (this.#storing || !this.#undoable) return;
    this.#storing = true;
    try {
      const item = await this.#undo();
      if (!item) return;
      const place = this.#placeOf(item);
      if (place >= 0) this.#answered = item.answer === undefined ? this.#answered.toSpliced(place, 1) : this.#answered.with(place, item);
      fill(this.#fault);
      this.#show(item);
    } catch (error) {
      fill(this.#fault, error.message);
    } finally {
      this.#storing = false;
    }
  }

  async #show(item) {
    [this.#current, this.#seenAt, this.#failed] = [item, null, false];
    if (item && item.answer === undefined) this.#front = item;
    delete this.element.dataset.shown;
    this.#picker.search.blur();
    this.#picker.show(item?.guesses ?? [], item?.answer);
    this.#picker.element.inert = this.#viewer.element.hidden = !item;
    this.#end.hidden = Boolean(item);
    if (!item) fill(this.#end, this.#ending());
    this.#draw();
    if (!item) return;
    const seen = await this.#viewer.show(item);
    if (this.#current !== item) return;
    [this.#seenAt, this.#failed] = [seen ? performance.now() : null, !seen];
    this.element.dataset.shown = item.id;
  }

  #draw() {
    const item = this.#current;
    const noneKey = this.#picker.noneKey;
    const answered = item?.answer !== undefined;
    fill(this.#badge, answered && (item.answer === null ? "You skipped this one" : ["Your answer: ", h("b", null, named(this.#picker.word(item.answer)))]));
    fill(this.#caption, item?.name ? named(item.name) : null, item?.note ? h("span.tag", null, item.note) : null);
    fill(this.#none, key(noneKey === "Delete" ? "Del" : noneKey), "None of these").hidden = !noneKey;
    this.#none.setAttribute("aria-pressed", item?.answer === NONE);
    fill(this.#skip, answered ? "Next" : "Skip", key("→"));
    this.#none.disabled = this.#skip.disabled = !item;
    this.#back.disabled = !this.#earlier;
    this.#takeBack.disabled = !this.#undoable;
    this.#drawRecent();
    const open = this.#upcoming.filter((one) => one.picture && one.id !== item?.id && this.#placeOf(one) < 0);
    for (const one of open.slice(0, PRELOADED)) preload(one.picture);
  }

  #drawRecent() {
    const place = this.#placeOf(this.#current);
    const end = place < 0 ? this.#answered.length : Math.min(this.#answered.length, place + 3);
    const items = this.#answered.slice(Math.max(0, end - RECENT), end).reverse();
    const state = JSON.stringify([place, items.map(({ id, answer }) => [id, answer])]);
    if (state === this.#recent.state) return;
    this.#recent.state = state;
    const tile = (item) =>
      h(
        "button",
        { tabIndex: -1, title: this.#picker.word(item.answer), "aria-current": item.id === this.#current?.id, onclick: () => this.#storing || this.#show(item) },
        item.picture ? h("img", { src: item.thumbnail ?? item.picture, alt: "" }) : h("i"),
        named(this.#picker.word(item.answer)),
      );
    fill(this.#recent, items.length ? items.map(tile) : h("p.soft", null, "Your answers will line up here. Choose one to change it."));
  }
}
