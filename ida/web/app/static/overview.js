// Where am I, and what next?
import { counted, fill, h, named, number } from "/labeller/dom.js";
import { get, latest, state } from "./api.js";
import { accuracy, card, complain, drawer, percent, thumbnail } from "./parts.js";
import { findings } from "./set-up.js";

const FIRST_CLASSES = 20;

function nextStep({ step, counts }) {
  if (counts.waiting && step.kind !== "check") return ["teach", "Answer the images that wait", `The served model passed ${counted(counts.waiting, "image")} on to a person.`];
  const images = counted(step.answers, "image");
  const [screen, title] = {
    teach: ["teach", `Teach it ${images}`],
    learn: ["teach", "Train it on your answers"],
    check: ["check", `Check ${images}`],
    prove: ["ship", `Prove ${step.max_error}\u00a0%`],
    allow: ["ship", `Prove ${step.max_error}\u00a0%`],
    add: ["ship", "Add images with “ida refresh”"],
    ship: ["ship", "Ship it"],
  }[step.kind];
  if (step.max_error) sessionStorage.maxError = step.max_error;
  return [screen, title, `${step.reason}.`];
}

function classRow({ name, count, source, target }, total, withSource) {
  const strip = (ids, nothing) => h("div.strip", null, ids.length ? ids.map(thumbnail) : h("span.soft", null, nothing));
  return h(
    "a.class-row",
    { href: `#browse?${new URLSearchParams({ label: name })}` },
    h("div", null, h("b", null, named(name)), h("p.soft", null, `${counted(count, "image")} · ${percent((100 * count) / Math.max(1, total))}`), h("span.meter", { "--share": count / Math.max(1, total) })),
    withSource && strip(source, "No source image"),
    state.pictures && strip(target, "None to show"),
  );
}

function draw(data) {
  const { counts, classes, notes } = data;
  const [screen, title, why] = nextStep(data);
  const total = classes.reduce((sum, { count }) => sum + count, 0);
  const withSource = classes.some(({ source }) => source.length);
  const rows = (list) => list.map((one) => classRow(one, total, withSource));
  const more = h("button", { onclick: () => more.replaceWith(...rows(classes.slice(FIRST_CLASSES))) }, `Show all ${number(classes.length)} classes`);
  const fact = (value, text) => h("div", null, h("dd", null, number(value)), h("dt", null, text));
  return [
    h("h1.hidden-text", null, "Overview"),
    h(
      "div.columns",
      null,
      card("How often is it right?", accuracy(data)),
      h(
        "section.card.next",
        null,
        h("div.stack", null, h("h3", null, "Next step"), h("h2", null, title), h("p", null, why), h("div.buttons", null, h("a.button.primary", { href: `#${screen}` }, `Go to ${screen[0].toUpperCase()}${screen.slice(1)}`))),
        h("dl.facts", null, fact(counts.images, "images"), fact(counts.classes, "classes"), fact(counts.taught, "taught"), fact(counts.checked, "checked")),
      ),
    ),
    findings(notes),
    card(
      "What it makes of each class",
      h(
        withSource ? "div.classes.paired" : "div.classes",
        null,
        h("div.class-row", null, h("h3", null, "Class"), withSource && h("h3", null, "In the source"), state.pictures && h("h3", null, "In the target, says the model")),
        rows(classes.slice(0, FIRST_CLASSES)),
        classes.length > FIRST_CLASSES && more,
      ),
    ),
  ];
}

export function overview() {
  const element = fill(h("div.page"), h("p.soft", null, "Loading…"));
  const show = drawer(element, draw);
  const load = latest(() => get("overview").then((data) => show({ ...data, counts: state.counts }), complain));
  return { element, update: (changed) => (changed.has("model") || changed.has("counts")) && load() };
}
