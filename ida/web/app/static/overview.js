// Where am I, and what next?
import { counted, fill, h, named, number } from "/labeller/dom.js";
import { get, latest, post, state } from "./api.js";
import { batches } from "./batches.js";
import { accuracy, action, card, complain, drawer, percent, proof, thumbnail } from "./parts.js";
import { findings } from "./set-up.js";

const GOALS = [1, 2, 3, 5, 10, 15, 20];
const FIRST_CLASSES = 20;

function nextStep({ step, counts }) {
  if (counts.waiting && step.kind !== "check") return ["teach", "Answer the images that wait", `The served model passed ${counted(counts.waiting, "image")} on to a person.`];
  const images = counted(step.answers, "image");
  const [screen, title] = {
    teach: ["teach", `Teach it ${images}`],
    learn: ["teach", "Train it on your answers"],
    check: ["check", `Check ${images}`],
    prove: ["ship", `Prove ${step.max_error}\u00a0%`],
    allow: ["ship", `Allow ${step.max_error}\u00a0%`],
    add: [null, "Add a batch of images"],
    ship: ["ship", "Ship it"],
  }[step.kind];
  const further = step.to_go > step.answers && ` The goal will probably take about ${number(step.to_go)} more answers in all.`;
  return [screen, title, [`${step.reason}.`, further]];
}

function goalMenu({ error }) {
  const errors = [...new Set([...GOALS, error])].sort((one, other) => one - other);
  const menu = h("select", { onchange: action(() => post("goal", { max_error: Number(menu.value) })) }, errors.map((value) => h("option", { value, selected: value === error }, `${value}\u00a0%`)));
  return h("label.buttons.goal", null, h("b", null, "Goal:"), "at most", menu, "wrong, proven");
}

function stepButton(screen, { kind, max_error }) {
  if (!screen) return null;
  if (kind !== "allow") return h("a.button.primary", { href: `#${screen}` }, `Go to ${screen[0].toUpperCase()}${screen.slice(1)}`);
  return h("button.primary", { onclick: action(() => post("goal", { max_error }).then(() => (location.hash = screen))) }, `Make ${max_error}\u00a0% the goal`);
}

function classRow({ name, title = name, count, source, target }, total, withSource) {
  const strip = (ids, heading, nothing) => h("div.strip", { "data-title": heading }, ids.length ? ids.map(thumbnail) : h("span.soft", null, nothing));
  return h(
    "a.class-row",
    { href: `#browse?${new URLSearchParams({ label: name })}` },
    h("div", null, h("b", null, named(title)), h("p.soft", null, `${counted(count, "image")} · ${percent((100 * count) / Math.max(1, total))}`), h("span.meter", { "--share": count / Math.max(1, total) })),
    withSource && strip(source, "Source", "No source image"),
    state.pictures && strip(target, "Target", "None to show"),
  );
}

function draw(data, overTime) {
  const { counts, classes, none, notes } = data;
  const [screen, title, why] = nextStep(data);
  const total = classes.reduce((sum, { count }) => sum + count, none?.count ?? 0);
  const withSource = classes.some(({ source }) => source.length);
  const rows = (list) => list.map((one) => classRow(one, total, withSource));
  const more = h("button", { onclick: () => more.replaceWith(...rows(classes.slice(FIRST_CLASSES))) }, `Show all ${number(classes.length)} classes`);
  const fact = (value, text) => h("div", null, h("dd", null, number(value)), h("dt", null, text));
  return [
    h("h1.hidden-text", null, "Overview"),
    h(
      "div.columns",
      null,
      card("How often is it right?", accuracy(data), proof(data)),
      h(
        "section.card.next",
        null,
        h("div.stack", null, goalMenu(data.goal), h("h3", null, "Next step"), h("h2", null, title), h("p", null, why), h("div.buttons", null, stepButton(screen, data.step))),
        h("dl.facts", null, fact(counts.images, "images"), fact(counts.classes, "classes"), fact(counts.taught, "taught"), fact(counts.checked, "checked")),
      ),
    ),
    findings(notes),
    counts.conflicts > 0 && h("div.buttons", null, h("a.button", { href: "#review" }, "Go to Review")),
    overTime,
    card(
      "What it makes of each class",
      h(
        withSource ? "div.classes.paired" : "div.classes",
        null,
        h("div.class-row", null, h("h3", null, "Class"), withSource && h("h3", null, "In the source"), state.pictures && h("h3", null, "In the target, says the model")),
        rows(classes.slice(0, FIRST_CLASSES)),
        classes.length > FIRST_CLASSES && more,
        none && classRow({ ...none, title: "None of these" }, total, withSource),
      ),
    ),
  ];
}

export function overview() {
  const element = fill(h("div.page"), h("p.soft", null, "Loading…"));
  const overTime = batches();
  const show = drawer(element, (data) => draw(data, overTime.element));
  const load = latest(async () => {
    await get("overview").then((data) => show({ ...data, counts: state.counts, goal: state.goal }), complain);
    await overTime.load();
  });
  return { element, update: (changed) => ["model", "revision", "counts", "findings", "batches"].some((name) => changed.has(name)) && load() };
}
