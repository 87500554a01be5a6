// An image that zooms down to its own pixels: wheel or pinch to zoom, drag to pan.
import { fill, h } from "./dom.js";

const ZOOM_STEP = 1.6;
const PAN_STEP = 80;
const LARGEST_PIXEL = 24;
const SHARP_FROM = 4;
const KEPT = 12;
const loading = new Map();

/** The decoded image. Asking early is what lets the next one show at once. */
export function preload(source) {
  const image = new Image();
  const decoded = loading.get(source) ?? Object.assign(image, { src: source }).decode().then(() => image);
  decoded.catch(() => loading.delete(source));
  loading.delete(source);
  loading.set(source, decoded);
  if (loading.size > KEPT) loading.delete(loading.keys().next().value);
  return decoded;
}

export class Viewer {
  #item = null;
  #image = null;
  #original = null;
  #pointers = new Map();
  #zoom = 1;
  #x = 0;
  #y = 0;
  #frame = h("div.frame");
  #level = h("button", { title: "Fit the image", onclick: () => this.#zoomTo(1) }, "Fit");
  #tools = h(
    "div.zoom",
    { hidden: true },
    h("button", { "aria-label": "Zoom out", onclick: () => this.#zoomTo(this.#zoom / ZOOM_STEP) }, "−"),
    this.#level,
    h("button", { "aria-label": "Zoom in", onclick: () => this.#zoomTo(this.#zoom * ZOOM_STEP) }, "+"),
  );
  element = h("div.viewer", null, this.#frame, this.#tools);

  constructor() {
    const wheel = (event) => {
      if (!this.#image) return;
      event.preventDefault();
      const lines = event.deltaMode ? 30 : 1;
      this.#zoomTo(this.#zoom * Math.exp((-event.deltaY * lines) / (event.ctrlKey ? 100 : 400)), event);
    };
    this.#frame.addEventListener("wheel", wheel, { passive: false });
    this.#frame.ondblclick = (event) => this.#zoomTo(this.#zoom > 1 ? 1 : ZOOM_STEP ** 3, event);
    this.#frame.onpointerdown = (event) => {
      if (!this.#image) return;
      this.#frame.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, event);
    };
    this.#frame.onpointermove = (event) => this.#drag(event);
    this.#frame.onpointerup = this.#frame.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    // A button that kept the focus after a click would take the next Enter.
    this.#tools.onmousedown = (event) => event.preventDefault();
    new ResizeObserver(() => this.#place()).observe(this.#frame);
  }

  /** Resolves to whether the person can see the sample, once it is on the screen. */
  async show(item) {
    this.#item = item;
    if (!item.picture) {
      this.#instead(item.fault ?? "This sample is a row of features, so there is no picture of it.");
      return !item.fault;
    }
    const slow = setTimeout(() => this.#item === item && this.#instead("Loading…"), 120);
    const image = await preload(item.picture).catch(() => null);
    clearTimeout(slow);
    if (this.#item !== item) return false;
    if (!image) {
      this.#instead("This image cannot be shown. Its file may have been moved or changed.");
      return false;
    }
    [this.#original, this.#zoom, this.#x, this.#y] = [null, 1, 0, 0];
    this.#put(image);
    return true;
  }

  /** + and − zoom, and Shift with an arrow pans. Returns whether the key was one of those. */
  press(event) {
    const zoom = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP }[event.key];
    const pan = event.shiftKey && { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    if (zoom) this.#zoomTo(this.#zoom * zoom);
    if (pan) this.#pan(PAN_STEP * pan[0], PAN_STEP * pan[1]);
    return Boolean(zoom || pan);
  }

  #instead(text) {
    this.#image = null;
    this.#tools.hidden = true;
    fill(this.#frame, h("p", null, text));
  }

  #put(image) {
    this.#image = Object.assign(image, { alt: "The image", draggable: false });
    this.#tools.hidden = false;
    fill(this.#frame, image);
    this.#place();
  }

  /** Screen pixels for each of the image's, when it just fits. */
  get #fit() {
    const [frame, image] = [this.#frame, this.#image];
    return Math.min(frame.clientWidth / image.naturalWidth, frame.clientHeight / image.naturalHeight);
  }

  #zoomTo(wanted, around) {
    if (!this.#image) return;
    const zoom = Math.max(1, Math.min(wanted, Math.max(4, LARGEST_PIXEL / this.#fit)));
    const box = this.#frame.getBoundingClientRect();
    const x = around ? around.clientX - box.left - box.width / 2 : 0;
    const y = around ? around.clientY - box.top - box.height / 2 : 0;
    this.#x = x + ((this.#x - x) * zoom) / this.#zoom;
    this.#y = y + ((this.#y - y) * zoom) / this.#zoom;
    this.#zoom = zoom;
    this.#place();
    const item = this.#item;
    if (zoom > 1 && item.original && !this.#original) {
      this.#original = Object.assign(new Image(), { src: item.original });
      const original = this.#original;
      original.decode().then(
        () => this.#original === original && this.#item === item && this.#put(original),
        () => (this.#original = null),
      );
    }
  }

  #drag(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const other = [...this.#pointers.values()].find((pointer) => pointer !== before);
    this.#pointers.set(event.pointerId, event);
    if (!other) return this.#pan(event.clientX - before.clientX, event.clientY - before.clientY);
    const apart = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) || 1;
    this.#zoomTo((this.#zoom * apart(event)) / apart(before), other);
  }

  #pan(right, down) {
    this.#x += right;
    this.#y += down;
    this.#place();
  }

  #place() {
    const [frame, image] = [this.#frame, this.#image];
    if (!image) return;
    const scale = this.#fit * this.#zoom;
    const [width, height] = [image.naturalWidth * scale, image.naturalHeight * scale];
    const within = (offset, spare) => Math.max(-spare / 2, Math.min(spare / 2, offset));
    this.#x = within(this.#x, Math.max(0, width - frame.clientWidth));
    this.#y = within(this.#y, Math.max(0, height - frame.clientHeight));
    Object.assign(image.style, {
      width: `${width}px`,
      height: `${height}px`,
      translate: `${this.#x - width / 2}px ${this.#y - height / 2}px`,
      imageRendering: this.#zoom > 1 && scale >= SHARP_FROM ? "pixelated" : "auto",
    });
    frame.classList.toggle("zoomed", this.#zoom > 1);
    this.#level.textContent = this.#zoom > 1 ? `${this.#zoom.toFixed(1)}×` : "Fit";
  }
}
