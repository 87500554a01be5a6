// Talking to the server, and following the project's state.

const IDLE_MS = 1000;
const BUSY_MS = 150;
const listeners = new Set();
let timer;
let asked = 0;

/** As /api/state last gave it, and whether the server is `offline` or the link has `ended`. */
export const state = {};

async function request(path, options) {
  const response = await fetch(`/api/${path}`, options).catch(() => {
    throw new Error("The app's server does not answer. Start the app again, or ask whoever runs it.");
  });
  const content = await response.json().catch(() => ({}));
  if (response.ok) return content;
  if (response.status === 401) throw Object.assign(new Error("Your link no longer works."), { ended: true });
  throw new Error(typeof content.detail === "string" ? content.detail : "The app's server failed. Its terminal says why.");
}

export function get(path, query = {}) {
  return request(`${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined && value !== ""))}`);
}

/** `body` is a file, or a value to send as JSON. */
export function post(path, body = {}) {
  const content = body instanceof Blob ? { body } : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  return request(path, { method: "POST", ...content }).finally(() => void poll());
}

/** `listener(changed)` gets the names of the state's fields that have changed. */
export function watch(listener) {
  listeners.add(listener);
}

export async function poll() {
  clearTimeout(timer);
  const own = ++asked;
  const next = await get("state").then((fresh) => ({ ...fresh, offline: false, ended: false }), ({ ended }) => ({ offline: true, ended }));
  if (own !== asked) return;
  const changed = new Set(Object.keys(next).filter((name) => JSON.stringify(next[name]) !== JSON.stringify(state[name])));
  Object.assign(state, next);
  timer = setTimeout(poll, state.behind && !state.guest && !state.offline && !document.hidden ? BUSY_MS : IDLE_MS);
  if (changed.size) for (const listener of listeners) listener(changed);
}

export const picture = (id, size) => (state.pictures ? `/api/images/${id}/${size}` : undefined);

/** An image as the server describes it, with the addresses that the labeller and the viewer need. */
export const withPictures = (item) => ({
  ...item,
  picture: picture(item.id, "screen"),
  original: picture(item.id, "original"),
  thumbnail: picture(item.id, "thumbnail"),
});

let known = {};

/** The classes with their examples, fetched again only when they have changed. */
export async function classes() {
  if (known.key !== state.classes) {
    const key = state.classes;
    const list = await get("classes");
    known = { key, list: list.map((one) => ({ ...one, examples: one.examples.map((id) => picture(id, "thumbnail")) })) };
  }
  return known.list;
}

/** Wrap a loader so that it runs once at a time, and once more if it was called meanwhile. */
export function latest(load) {
  let running = null;
  let again = false;
  return function run() {
    again = Boolean(running);
    return (running ??= load().finally(() => {
      running = null;
      if (again) run();
    }));
  };
}
