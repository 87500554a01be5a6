// What several screens show.
import { chance, counted, dialog, fill, h, isUndo, named, number } from "/labeller/dom.js";
import { Picker } from "/labeller/picker.js";
import { Viewer } from "/labeller/viewer.js";
import { classes, picture, post, state, withPictures } from "./api.js";

const TOAST_MS = 9000;
const ICONS = {
  overview: "M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z",
  teach: "M2 9l10-5 10 5-10 5zM6 11.5V16c3 3 9 3 12 0v-4.5",
  browse: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
  check: "M12 3a9 9 0 100 18 9 9 0 000-18zM8 12.5l3 3 5-6",
  review: "M2 12s3.5-7 10-7 10 7 10 7-3.5 7-10 7S2 12 2 12zM12 9a3 3 0 100 6 3 3 0 000-6z",
  ship: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  theme: "M20 14.5A8.5 8.5 0 019.5 4 8.5 8.5 0 1020 14.5z",
  upload: "M12 16V4M7 9l5-5 5 5M4 16v4h16v-4",
  download: "M12 4v12M7 11l5 5 5-5M4 17v3h16v-3",
  tick: "M5 12.5l5 5 9-11",
  close: "M6 6l12 12M18 6L6 18",
};

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

export const icon = (name) => svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, svg("path", { d: ICONS[name] }));
export function percent(value, digits = 0) {
  // Python rounds an exact half to the even digit, and the app must give the commands' figures.
  const isHalfAboveEven = (value * 2 ** (digits + 1)) % 4 === 1;
  return `${(isHalfAboveEven ? value - 1e-9 : value).toFixed(digits)}\u00a0%`;
}
export const card = (title, ...children) => h("section.card.stack", null, h("h2", null, title), children);
export const empty = (title, ...children) => h("div.empty", null, h("h2", null, title), children);
export const thumbnail = (id) => (state.pictures ? h("img", { loading: "lazy", alt: "", src: picture(id, "thumbnail") }) : h("i.blank"));

export const field = (title, help, control) => h("label.field", null, h("b", null, title), h("span.soft", null, help), control);
export const word = (label) => (label === "unknown" ? "none of these" : label);

export const toasts = h("div.toasts", { role: "status" });

/** A fault stays until it is closed or replaced. */
export function toast(text, { bad = false, action } = {}) {
  const close = h("button.plain", { "aria-label": "Close", onclick: () => box.remove() }, icon("close"));
  const box = h(bad ? "div.toast.bad" : "div.toast", null, h("p", null, text), action, close);
  fill(toasts, box);
  if (!bad) setTimeout(() => box.remove(), TOAST_MS);
}

/** Loading in the background fails quietly while the server is away: the banner says so. */
export const complain = (error) => setTimeout(() => state.offline || toast(error.message, { bad: true }), 1500);

/** A click handler that runs once at a time, and shows a failure in `output` or as a toast. */
export function action(run, output) {
  return async (event) => {
    event.preventDefault();
    const button = event.submitter ?? event.currentTarget;
    if (button.ariaBusy) return;
    button.ariaBusy = true;
    try {
      await run(event);
    } catch (error) {
      if (output) fill(output, h("p.notice.bad", null, error.message));
      else toast(error.message, { bad: true });
    } finally {
      button.ariaBusy = null;
    }
  };
}

/** Draw again only when the data differ, so that the focus and what was typed stay. */
export function drawer(element, draw) {
  let drawn;
  return (data) => {
    const text = JSON.stringify(data);
    if (text !== drawn) fill(element, draw(data));
    drawn = text;
  };
}

const remarks = (measure) => [
  `Always naming the commonest class would get ${percent(measure.baseline)}.`,
  `With every class weighed alike, it gets ${percent(measure.balanced_accuracy)}.`,
  ...measure.remarks,
];

/** The measured accuracy with its interval, or else the estimate, marked as one. */
export function accuracy({ measure, verdict, own_labels }) {
  if (!measure) {
    return [
      h("p.buttons", null, h("b.figure", null, "Not known yet"), h("span.tag.warn", null, verdict.name === "likely-bad" ? "Probably poor" : "Not measured")),
      h("p", null, "Only a check of random images tells. The model's own estimate can be far off."),
      h("details", null, h("summary", null, "What it thinks of itself"), h("ul", null, verdict.reasons.map((text) => h("li", null, text)))),
    ];
  }
  const value = measure.accuracy;
  // An interval is rounded outwards.
  const [low, high] = measure.interval ? [Math.floor(measure.interval[0]), Math.ceil(measure.interval[1])] : [];
  // 85 is not yet "about 9 in 10".
  const tenths = Math.min(Math.floor(value / 10 + 0.25), 9);
  const words = value === 100 ? "No mistake so far" : value >= 95 ? "Over 9 in 10 right" : `About ${tenths} in 10 right`;
  return [
    h("p.buttons", null, h("b.figure", null, percent(value, 1)), h("span.tag", null, "Measured")),
    h(
      "div.scale",
      { "aria-hidden": "true", "--at": value / 100, "--low": (low ?? value) / 100, "--high": (high ?? value) / 100 },
      h("span.track", null, h("i.range"), h("i.point")),
      h("span.ends", null, [0, 25, 50, 75, 100].map((tick) => h("span", null, tick))),
    ),
    h(
      "p",
      null,
      h("b", null, `${words}. `),
      [`Measured on ${counted(measure.images, own_labels ? "image" : "random image")}${own_labels ? " that came with labels" : ""}`, low === undefined ? "." : `, so between ${low} and ${percent(high)} on others like them (95\u00a0% interval).`],
      Object.keys(measure.due).length > 0 && h("b", null, ` It does not cover ${Object.keys(measure.due).join(", ")} yet.`),
      measure.worst !== null && h("b", null, ` It does measurably worse on ${measure.worst}.`),
      measure.skipped > 0 && measure.interval !== null && ` ${number(measure.skipped)} more went without an answer; if those are all wrong, it may be as low as ${percent(Math.floor(measure.lowest))}.`,
    ),
    h(
      "details",
      null,
      h("summary", null, "More on this figure"),
      h("ul", null, remarks(measure).map((text) => h("li", null, text))),
    ),
  ];
}

const uncovered = ({ covers, unproven }) => unproven.length > 0 && [" ", h("b", null, `The proof covers only ${covers.join(", ")}, and not ${unproven.join(", ")}.`)];

export const proof = ({ certificate, refutation }) =>
  refutation ? h("p.notice.bad", null, refutation) : certificate &&
  h("p.notice.good", null, h("b", null, "Proven. "), `With ${certificate.confidence}\u00a0% confidence, at most ${certificate.max_error}\u00a0% of its own answers are wrong. It answers about ${percent(certificate.answered)} of new images, and passes the rest on to a person.`, uncovered(certificate));

/** A dialog with a form. It closes once `submit` has succeeded, unless that gives false. */
export function formDialog(title, fields, button, submit) {
  const fault = h("div", { role: "alert" });
  const onsubmit = action(async () => {
    fill(fault);
    if ((await submit()) !== false) box.close();
  }, fault);
  const buttons = h("div.buttons.end", null, h("button", { type: "button", onclick: () => box.close() }, "Cancel"), h("button.primary", null, button));
  const heading = h("h2", null, title);
  const box = dialog("dialog.small", heading.textContent, h("form.stack", { onsubmit }, heading, fields, fault, buttons));
  return box;
}

/** Whether the person agrees. Cancel has the focus, so a stray Enter agrees to nothing. */
export function confirmed(title, text, button) {
  return new Promise((resolve) => formDialog(title, h("p.soft", null, text), button, () => resolve(true)).addEventListener("close", () => resolve(false)));
}

export const proofNote = () => (state.proof ? ` The proof of ${state.proof}\u00a0% may end, and would have to be made again.` : "");

/** Every step that leads to a new model asks this first. */
export async function mayEndProof(cause) {
  if (!state.proof) return true;
  return confirmed(`End the proof of ${state.proof}\u00a0%?`, `${cause} Its error then has to be proven again. A registered champion keeps its proof.`, "End the proof");
}

export async function mayWeakenProof() {
  if (!state.proof) return true;
  return confirmed("Change a check answer?", `The proof of ${state.proof}\u00a0% is judged again, and ends if it no longer follows.`, "Change it");
}

const agrees = (origin) => (origin === "browse" ? mayEndProof("An answer here makes a new model.") : !state.proof || confirmed("Change this answer?", proofNote(), "Change it"));

/** Take back the answers that were last given together on that screen. */
export async function undo(origin) {
  if (!(await agrees(origin))) return;
  const { count } = await post("undo", { origin });
  toast(`Undone: ${counted(count, "answer")}.`);
}

export function undoKey(event, origin) {
  if (!isUndo(event) || event.target.closest("input[type=search], dialog")) return false;
  event.preventDefault();
  if (!event.repeat) undo(origin).catch((error) => toast(error.message, { bad: true }));
  return true;
}

/** Store answers, each { id, label }, and offer to undo them. Gives false where the person declines. */
export async function give(answers, origin) {
  if (!(await agrees(origin))) return false;
  await post("answers", { origin, answers: answers.map(({ id, label }) => ({ id, label })) });
  toast(`${counted(answers.length, "answer")} saved.`, { action: h("button", { onclick: action(() => undo(origin)) }, "Undo") });
}

/** A dialog that asks for a class, beside the `item` if there is one. `pick(label)` stores it. */
export async function askClass({ title, item, note, mayAdd = true, buttons = [], pick }) {
  const viewer = item && new Viewer();
  const fault = h("p.notice.bad", { role: "alert" });
  let storing = false;
  const choose = async (label, event) => {
    // The second half of the double click that opened the dialog is no answer.
    if (storing || event.detail > 1) return;
    storing = true;
    await pick(label).then((done) => done === false || box.close(), (error) => fill(fault, error.message));
    storing = false;
  };
  const picker = pick && new Picker({ mayAdd, pick: choose });
  if (picker) {
    picker.classes = await classes();
    picker.show(item?.guesses ?? [], item?.answer);
  }
  const none = picker?.noneKey && h("button", { "aria-pressed": item?.answer === "unknown", onclick: (event) => choose("unknown", event) }, "None of these");
  const close = h("button.plain", { "aria-label": "Close", onclick: () => box.close() }, icon("close"));
  const box = dialog(
    item ? "dialog.detail" : "dialog.small",
    title,
    h(
      "div.sheet",
      { tabIndex: -1, autofocus: true },
      item && h("div.stage", null, viewer.element),
      h(
        "div.panel",
        null,
        h("div.title", null, h("h2", null, named(title)), close),
        note && h("p.soft", null, note),
        h("div.buttons", { onclick: (event) => event.target.closest(".leaves") && box.close() }, none, buttons),
        picker?.element,
        fault,
      ),
    ),
  );
  box.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const held = event.repeat && event.key === "Enter";
    if (held || (!picker?.spells(event) && viewer?.press(event)) || picker?.press(event)) event.preventDefault();
  };
  viewer?.show(withPictures(item));
}

/** Of the label that is shown. "None of these" has no probability. */
export const sureness = ({ guesses, label }) => (guesses?.[0]?.[0] === label ? chance(guesses[0][1]) : "");
