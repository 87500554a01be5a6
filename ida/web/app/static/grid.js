// A grid of any length, which holds only the tiles in view, with a selection and arrow keys.
import { h } from "/labeller/dom.js";

const PAGE = 120;
const GAP = 8;
const CAPTION = 26;
const SPARE_ROWS = 2;

export class Grid {
  /** By id. */
  selected = new Map();
  /** Resolves once a long range has been fetched and selected. */
  selecting = Promise.resolve();
  #total = 0;
  #items = new Map();
  #pages = new Map();
  #tiles = new Map();
  #epoch = 0;
  #cursor = 0;
  #anchor = 0;
  #shape = { columns: 1, width: 0, height: 1 };
  #options;
  #sheet = h("div.tiles", { role: "listbox", "aria-multiselectable": "true", "aria-label": "Images", tabIndex: 0 });
  element = h("div.grid", { tabIndex: -1 }, this.#sheet);

  /** `load(offset, limit)` gives { total, items }, and `draw(item)` a tile's content. */
  constructor(options) {
    this.#options = options;
    this.element.onscroll = () => this.#draw();
    this.#sheet.onkeydown = (event) => this.press(event);
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /** Start over, for another list. */
  restart() {
    this.#items = new Map();
    this.#total = this.#cursor = this.#anchor = this.element.scrollTop = 0;
    this.reload();
    this.clear();
  }

  /** Fetch the tiles in view again. */
  reload() {
    this.#epoch++;
    this.#pages.clear();
    this.#draw();
  }

  clear() {
    this.selected.clear();
    this.#changed();
  }

  /** Only what is in view: nobody can vouch for images that they have not seen. */
  selectInView() {
    const { columns, height } = this.#shape;
    const { scrollTop, clientHeight } = this.element;
    this.#select(Math.round(scrollTop / height) * columns, Math.round((scrollTop + clientHeight) / height) * columns - 1);
  }

  #select(from, to) {
    for (let place = Math.min(from, to); place <= Math.max(from, to); place++) {
      const item = this.#items.get(place);
      if (item && this.#options.selectable(item)) this.selected.set(item.id, item);
    }
    this.#changed();
  }

  /** The tiles between the two ends may never have been in view. */
  async #selectRange(from, to) {
    const items = this.#items;
    this.#select(from, to);
    for (let page = Math.floor(Math.min(from, to) / PAGE); page * PAGE <= Math.max(from, to); page++) {
      while (items === this.#items && !items.has(page * PAGE) && (await this.#page(page)) !== null);
    }
    if (items === this.#items && this.selected.size) this.#select(from, to);
  }

  #toggle(place, range) {
    if (range) return void (this.selecting = this.#selectRange(this.#anchor, place));
    this.#anchor = place;
    if (this.selected.delete(this.#items.get(place)?.id)) this.#changed();
    else this.#select(place, place);
  }

  #changed() {
    this.element.classList.toggle("selecting", this.selected.size > 0);
    this.#draw();
    this.#options.changed();
  }

  press(event) {
    const { columns, height } = this.#shape;
    const screen = columns * Math.max(1, Math.floor(this.element.clientHeight / height));
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, PageUp: -screen, PageDown: screen, Home: -Infinity, End: Infinity };
    if (event.key in steps) {
      const before = this.#cursor;
      this.#cursor = Math.max(0, Math.min(this.#total - 1, before + steps[event.key]));
      if (event.shiftKey && event.key.startsWith("Arrow")) this.#select(before, this.#cursor);
      const top = Math.floor(this.#cursor / columns) * height;
      this.element.scrollTop = Math.min(top, Math.max(this.element.scrollTop, top + height - this.element.clientHeight));
      this.#draw();
    } else if (event.key === " ") this.#toggle(this.#cursor, event.shiftKey);
    else if (event.key === "Enter" && !event.repeat && this.#items.has(this.#cursor)) this.#options.open(this.#items.get(this.#cursor));
    else if (event.key === "a" && (event.ctrlKey || event.metaKey)) this.selectInView();
    else return;
    event.preventDefault();
    if (!document.querySelector("dialog[open]")) this.#sheet.focus({ preventScroll: true });
  }

  #page(page) {
    if (!this.#pages.has(page)) this.#pages.set(page, this.#fetch(page));
    return this.#pages.get(page);
  }

  /** Gives null where there is nothing to be had, and else undefined. */
  async #fetch(page) {
    const epoch = this.#epoch;
    const loaded = await this.#options.load(page * PAGE, PAGE);
    if (!loaded) return null;
    if (epoch !== this.#epoch) return;
    this.#total = loaded.total;
    loaded.items.forEach((item, place) => {
      // A selected tile keeps the label that was seen when it was selected, which Confirm stores.
      this.#items.set(page * PAGE + place, this.selected.get(item.id) ?? item);
    });
    this.#draw();
    return loaded.items.length ? undefined : null;
  }

  #draw() {
    const room = this.#sheet.clientWidth;
    if (!room) return;
    const columns = Math.max(1, Math.floor((room + GAP) / ((room < 600 ? 104 : 140) + GAP)));
    const width = (room - GAP * (columns - 1)) / columns;
    const height = Math.round(width + CAPTION + GAP);
    this.#shape = { columns, width, height };
    this.#sheet.style.height = `${Math.ceil(this.#total / columns) * height}px`;
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / height) - SPARE_ROWS) * columns;
    const end = Math.min(this.#total, (Math.ceil((scrollTop + clientHeight) / height) + SPARE_ROWS) * columns);
    for (let page = Math.floor(first / PAGE); page <= Math.floor(Math.max(first, end - 1) / PAGE); page++) {
      this.#page(page);
    }
    for (const [place, tile] of this.#tiles) {
      if (place >= first && place < end && tile.state === JSON.stringify(this.#items.get(place))) continue;
      tile.remove();
      this.#tiles.delete(place);
    }
    for (let place = first; place < end; place++) if (this.#items.has(place)) this.#drawTile(place);
    this.#sheet.setAttribute("aria-activedescendant", `tile-${this.#cursor}`);
  }

  #drawTile(place) {
    const item = this.#items.get(place);
    const { columns, width, height } = this.#shape;
    if (!this.#tiles.has(place)) {
      const onclick = (event) => {
        this.#cursor = place;
        const selecting = this.selected.size || event.shiftKey || event.ctrlKey || event.metaKey || event.target.closest(".select");
        if (selecting) this.#toggle(place, event.shiftKey);
        else if (event.detail < 2) this.#options.open(item);
      };
      const properties = { id: `tile-${place}`, role: "option", "aria-posinset": place + 1, "aria-setsize": this.#total, "data-id": item.id };
      const tile = h("div.tile", { ...properties, onclick, state: JSON.stringify(item) }, this.#options.draw(item));
      this.#tiles.set(place, this.#sheet.appendChild(tile));
    }
    const tile = this.#tiles.get(place);
    tile.ariaSelected = this.selected.has(item.id);
    tile.classList.toggle("cursor", place === this.#cursor);
    Object.assign(tile.style, { width: `${width}px`, left: `${(place % columns) * (width + GAP)}px`, top: `${Math.floor(place / columns) * height}px` });
  }
}
