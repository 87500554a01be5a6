// Teach and Check: the labeller, with each answer on disk before the next image shows.
import { counted, fill, h, number } from "/labeller/dom.js";
import { Labeller } from "/labeller/labeller.js";
import { classes, get, latest, post, state, withPictures } from "./api.js";
import { complain } from "./parts.js";

function answering({ role, title, help, aside, tally, ending }) {
  let stored = 0;
  const progress = h("div.tally");
  const end = h("div.stack", null, h("p", null, "Choosing the next image…"));
  const labeller = new Labeller({
    check: role === "check",
    async store({ id }, label) {
      ({ revision: stored } = await post("answers", { origin: role === "check" ? "check" : "teach", answers: [{ id, label }] }));
    },
    ending: () => end,
  });
  const load = latest(async () => {
    try {
      const [list, { revision, answered, upcoming }] = await Promise.all([classes(), get("questions", { role })]);
      // It was made before the last answer, whose own update is on its way.
      if (revision < stored) return;
      const exhausted = !upcoming.length && !(role === "train" && state.behind);
      fill(end, exhausted ? ending() : h("p", null, "Choosing the next image…"));
      labeller.update({ classes: list, answered: answered.map(withPictures), upcoming: upcoming.map(withPictures) });
    } catch (error) {
      complain(error);
    }
  });
  return {
    element: h("div.labelling", null, h("div.heading", null, h("div", null, h("h1", null, title), h("p.soft", null, help)), aside, progress), labeller.element),
    press: (event) => labeller.press(event),
    update(changed) {
      const [text, more, share] = tally();
      fill(progress, h("p", null, h("b", null, text), " ", h("span.soft", null, more)), h("span.meter", { "--share": Math.min(1, share) }));
      if (["revision", "model", "classes", "counts", "behind"].some((name) => changed.has(name))) load();
    },
  };
}

export const teach = () =>
  answering({
    role: "train",
    title: "What is this?",
    help: state.certified ? "An answer here makes a new model, whose error rate has to be proven again." : "The model asks about the image that it can learn most from.",
    tally() {
      const { counts, changed, enough } = state;
      const effect = changed ? ["The last changed ", h("a", { href: "#browse?show=changed" }, counted(changed, "other label")), "."] : "The last changed no other label.";
      return [`${counted(counts.taught, "answer")}.`, changed === null ? `Aim for about ${enough.taught}.` : effect, counts.taught / enough.taught];
    },
    ending: () => [h("h2", null, "Nothing is left to ask"), h("p", null, "Each image has an answer, or is set aside for checking."), h("a.button.primary", { href: "#check" }, "Go to Check")],
  });

export const check = () =>
  answering({
    role: "check",
    title: "Label a random image",
    help: "These measure the model and never train it, so its guess is hidden. Skip as few as you can.",
    aside: h("a.button", { href: "#result" }, "See the result"),
    tally() {
      const done = state.counts.checked;
      const goal = state.enough.proofs.find(({ images }) => images > done);
      if (!goal) return [`${number(done)} checked.`, "Each narrows the interval.", 1];
      return [`${number(done)} checked.`, `Proving ${goal.error}\u00a0% error takes at least ${goal.images}.`, done / goal.images];
    },
    ending: () => [h("h2", null, "No image is left to check"), h("p", null, "The others have taught the model, or are copies of those that did."), h("a.button.primary", { href: "#result" }, "See the result")],
  });
