// From an empty folder to a first model: the two questions, then the progress and the findings.
import { fill, h, number } from "/labeller/dom.js";
import { post, state } from "./api.js";
import { action, empty, field, icon } from "./parts.js";

export const findings = (list) => list.map((text) => h("p.notice.warn", null, text));

/** The fields for the classes and for the target, and a function that gives their values. */
export function setUpFields(given, required) {
  const path = (name, placeholder) => h("input", { name, placeholder, required, autocomplete: "off", spellcheck: false, value: given[name] ?? "" });
  const source = path("source", "~/photos/studio");
  const target = path("target", "~/photos/new-camera");
  const names = h("textarea", { name: "names", rows: 5, required, placeholder: "scratch\ndent\nno defect", value: given.names?.join("\n") ?? "" });
  const skip = h("input", { type: "checkbox", checked: Boolean(given.skip_unreadable) });
  const ways = [
    ["I have labelled images", field("Source", "A folder with one folder for each class, or a table of paths and labels.", source), source],
    ["I only have class names", field("Classes", "One name on each line, in the words that you would use for a photo of it.", names), names],
  ];
  const choose = (chosen) => ways.forEach(([, part, control], place) => (part.hidden = control.disabled = place !== chosen));
  const first = given.names?.length ? 1 : 0;
  choose(first);
  const chips = ways.map(([text], place) => h("label.chip", null, h("input", { type: "radio", name: "way", checked: place === first, onchange: () => choose(place) }), text));
  return {
    parts: [
      [h("div.chips", { role: "radiogroup", "aria-label": "Where the classes come from" }, chips), ways.map(([, part]) => part)],
      [field("Target", "A folder of images from the new setting. They need no labels.", target), h("label.tick", null, skip, "Go on without the images that cannot be read")],
    ],
    values: () => ({ ...(source.disabled ? { names: names.value.split("\n") } : { source: source.value }), target: target.value, skip_unreadable: skip.checked }),
  };
}

export function setUp() {
  const { parts, values } = setUpFields(state.asked, true);
  const fault = h("div", { role: "alert" });
  const start = () => {
    fill(fault);
    return post("set-up", values());
  };
  const question = (text, place) => h("section.card.stack", null, h("h2", null, h("span.step", null, String(place + 1)), text), parts[place]);
  const again = state.exists && h("button", { type: "button", onclick: action(() => post("retry"), fault) }, "Open it again as it was");
  const element = h(
    "form.page.narrow",
    { onsubmit: action(start, fault) },
    h("div", null, h("h1", null, "Set up a project"), h("p.soft", null, "The model learns the classes from a source, and adapts itself to your target. Your images stay on this computer.")),
    ["What are the classes?", "Which images should it work on?"].map(question),
    fault,
    h("div.buttons", null, h("button.primary", null, "Check the data and adapt"), again),
  );
  return { element, update: (changed) => changed.has("failures") && state.error && fill(fault, h("p.notice.bad", null, state.error)) };
}

export function preparing() {
  if (state.guest) return { element: empty("The project is getting ready", h("p.soft", null, "This page goes on by itself.")), update() {} };
  const steps = h("ol.steps");
  const found = h("div.stack");
  const element = h("div.page.narrow", null, h("h1", null, "Getting the model ready"), h("section.card", null, steps), found);

  function update(changed) {
    const [done, total] = state.progress ?? [0, 0];
    const at = state.stage === "reading" ? 0 : total && done === total ? 2 : 1;
    const step = (text, place) =>
      h(
        place < at ? "li.done" : place === at ? "li.now" : "li",
        null,
        h("span.step", null, place < at ? icon("tick") : String(place + 1)),
        h("div.stack", null, h("b", null, text), place === at && done < total && [h("span.meter", { "--share": done / total }), h("span.soft", { role: "status" }, `${number(done)} of ${number(total)}`)]),
      );
    fill(steps, ["Check the data", "Read the images", "Adapt to the target"].map(step));
    if (!changed.has("stage") || state.stage !== "fitting") return;
    fill(
      found,
      h("h2", null, "What the checks found"),
      state.findings.length ? findings(state.findings) : h("p.notice.good", null, `Nothing is amiss: ${number(state.counts.images)} target images and ${number(state.counts.classes)} classes.`),
      h("p.soft", null, "You need not wait: ", h("a", { href: "#check" }, "label some check images"), " meanwhile. They will measure the model."),
    );
  }
  return { element, update };
}
