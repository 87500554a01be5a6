// The frame around the screens: the tabs, the banners, and the screen that the address names.
import { counted, fill, h, named, number } from "/labeller/dom.js";
import { check, teach } from "./answering.js";
import { poll, post, state, watch } from "./api.js";
import { browse } from "./browse.js";
import { overview } from "./overview.js";
import { action, icon, toast, toasts } from "./parts.js";
import { result } from "./result.js";
import { review } from "./review.js";
import { preparing, setUp } from "./set-up.js";
import { ship } from "./ship.js";

// A screen is a function of the address's query. It gives { element, update(changed), press(event) }.
const TABS = { overview, teach, browse, check, review, ship };
const FOR_GUESTS = ["teach", "check"];
const SCREENS = { ...TABS, result };
const titled = (name) => name[0].toUpperCase() + name.slice(1);

async function takeIn(files) {
  for (const file of files) {
    try {
      const { taken, strangers } = await post(`tables?${new URLSearchParams({ name: file.name })}`, file);
      const left = strangers > 0 && ` ${counted(strangers, "row")} named no image that this project has asked about.`;
      toast([`Took in ${counted(taken, "answer")} from `, named(file.name), ".", left], { bad: Boolean(left) });
    } catch (error) {
      return toast([named(file.name), `: ${error.message}`], { bad: true });
    }
  }
}

function switchTheme() {
  const dark = (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  localStorage.theme = document.documentElement.dataset.theme = dark ? "light" : "dark";
}
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;

const chooser = h("input", { type: "file", accept: ".csv", multiple: true, hidden: true, onchange: () => takeIn([...chooser.files]).then(() => (chooser.value = "")) });
const upload = h("button.plain", { title: "Take in a table of answers from label.html or check.html", "aria-label": "Take in a table", onclick: () => chooser.click() }, icon("upload"));
const links = Object.keys(TABS).map((name) => h("a", { href: `#${name}` }, icon(name), titled(name)));
const tabs = h("nav", { "aria-label": "Screens" }, links);
const project = h("bdi.project");
const activity = h("p.activity");
const banner = h("div.banner", { role: "alert" });
const main = h("main", { tabIndex: -1 });
const theme = h("button.plain", { title: "Light or dark", "aria-label": "Light or dark", onclick: switchTheme }, icon("theme"));
const brand = h("p.brand", null, h("i.logo"), h("b", null, "ida"), project);
document.body.append(h("header.top", null, brand, tabs, h("div.tools", null, activity, upload, theme, chooser)), banner, main, toasts);

let shown = {};

function route(isNavigated) {
  const [wanted, query] = location.hash.slice(1).split("?");
  const names = state.guest ? FOR_GUESTS : Object.keys(SCREENS);
  const name = names.includes(wanted) ? wanted : names[0];
  // Checking needs no model, so it can begin while the images are still being read.
  const usable = state.stage === "ready" || (state.stage === "fitting" && name === "check");
  const screen = usable ? SCREENS[name] : state.stage === "set-up" && !state.guest ? setUp : preparing;
  for (const link of links) link.ariaCurrent = link.hash === `#${name === "result" ? "check" : name}` ? "page" : null;
  document.title = `${usable ? titled(name) : "Set up"} · ${state.guest ?? state.name} · ida`;
  // A screen may note its filters in the address, and then stays as it is.
  if (screen === shown.screen && !(usable && isNavigated)) return false;
  for (const box of document.querySelectorAll("dialog")) box.close();
  shown = { screen, ...screen(new URLSearchParams(query)) };
  fill(main, shown.element).focus({ preventScroll: true });
  main.scrollTop = 0;
  shown.update(new Set(Object.keys(state)));
  return true;
}

function notice() {
  const retry = (text) => h("button", { onclick: action(() => post("retry")) }, text);
  if (state.ended) return h("p", null, "Your link no longer works. Your answers so far are kept. Ask for a new link.");
  if (state.offline) return h("p", null, "The app's server does not answer. Every answer so far is kept, and this page goes on by itself once the app runs again.");
  if (state.stage !== "ready" || state.guest) return null;
  if (state.error) return [h("p", null, `The model is not up to date, but every answer is kept. ${state.error}`), retry("Try again")];
  if (state.partial) return h("p", null, "This is a first model, from a sample of the images. Teach it while the rest are read: every answer counts. Checking and shipping wait for all of them.");
  if (state.saved === "older" && !state.behind && !state.untrained) return [h("p", null, `These screens show a newer model than the ${state.proof ? "proven" : "better"} one that is in use.${state.proof ? " Using it ends the proof." : ""}`), retry("Use this one")];
  return state.untrained && [h("p", null, "This project's method takes a while to train, so it has not yet learned from the latest answers."), retry("Train now")];
}

function learning() {
  const [done, total] = state.progress ?? [0, 0];
  return done < total ? `Reading ${number(done)} of ${number(total)}` : state.partial && !state.behind ? "Reading" : "Learning";
}

watch((changed) => {
  if (["offline", "ended", "error", "stage", "untrained", "saved", "behind", "partial"].some((name) => changed.has(name))) fill(banner, notice()).classList.toggle("bad", state.offline || Boolean(state.error));
  if (state.offline) return;
  fill(project, state.guest ?? state.name);
  tabs.hidden = state.stage === "set-up";
  upload.hidden = tabs.hidden || Boolean(state.guest);
  for (const link of links) link.hidden = Boolean(state.guest) && !FOR_GUESTS.includes(link.hash.slice(1));
  activity.classList.toggle("busy", Boolean(state.behind || state.partial));
  fill(activity, state.stage === "ready" && !state.guest && (state.behind || state.partial ? learning() : !state.error && !state.untrained && { same: "Up to date", saving: "Saving" }[state.saved]));
  // After a restart, nothing that the screen holds can be trusted to be current.
  if (!route()) shown.update(changed.has("offline") ? new Set(Object.keys(state)) : changed);
});
addEventListener("hashchange", () => state.stage && route(true));
addEventListener("keydown", (event) => shown.press?.(event));
addEventListener("visibilitychange", poll);
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  if (!state.guest) takeIn([...event.dataTransfer.files]);
});
// A button that kept the focus after a click would take the next Enter from the screen.
for (const element of [tabs, upload, theme]) element.addEventListener("click", (event) => event.detail && main.focus());
poll();
