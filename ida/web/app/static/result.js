// After a check: the accuracy, and the images that the model got wrong.
import { fill, h, named, number } from "/labeller/dom.js";
import { get, latest } from "./api.js";
import { accuracy, askClass, card, complain, drawer, empty, give, thumbnail, undoKey, word } from "./parts.js";

const CAUTION = "Change your answer only if you slipped. Siding with the model wherever you are in doubt would flatter it.";

function mistake(item) {
  const open = () => askClass({ title: `The model said ${word(item.said)}`, item, note: CAUTION, mayAdd: false, pick: (label) => give([{ ...item, label }], "review") });
  return h(
    "button.mistake",
    { onclick: open },
    thumbnail(item.id),
    h("span", null, h("span.soft", null, "Answer: "), named(word(item.answer))),
    h("span.wrong", null, h("span.soft", null, "Model: "), named(word(item.said))),
  );
}

function draw(data) {
  if (!data.measure) return empty("Nothing is measured yet", h("p.soft", null, "Label some random images first."), h("a.button.primary", { href: "#check" }, "Go to Check"));
  const { mistakes, mistaken } = data;
  return [
    h("div.heading", null, h("h1", null, "The check so far"), h("div.buttons", null, h("a.button", { href: "#check" }, "Check more"), h("a.button.primary", { href: "#ship" }, "Go to Ship"))),
    card("How often is it right?", accuracy(data)),
    card(
      mistaken ? `Its mistakes: ${number(mistaken)}` : "Its mistakes",
      mistaken ? h("div.mistakes", null, mistakes.map(mistake)) : h("p.soft", null, "It agrees with all of your answers."),
      mistaken > mistakes.length && h("p.soft", null, `These are the first ${number(mistakes.length)}.`),
    ),
  ];
}

export function result() {
  const element = fill(h("div.page"), h("p.soft", null, "Loading…"));
  const show = drawer(element, draw);
  const load = latest(() => get("result").then(show, complain));
  return { element, press: (event) => undoKey(event, "review"), update: (changed) => (changed.has("model") || changed.has("revision")) && load() };
}
