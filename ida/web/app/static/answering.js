// Teach and Check: the labeller, with each answer on disk before the next image shows.
import { counted, fill, h, number } from "/labeller/dom.js";
import { Labeller } from "/labeller/labeller.js";
import { classes, get, latest, post, state, withPictures } from "./api.js";
import { complain, mayEndProof, mayWeakenProof } from "./parts.js";

const CHOOSING = "Choosing the next image…";

function answering({ origin, title, help, aside, tally, ending }) {
  const role = origin === "check" ? "check" : "train";
  let stored = 0;
  let asked = null;
  const progress = h("div.tally");
  const end = h("div.stack", null, h("p", null, CHOOSING));
  const agrees = (changesAnswer) => (origin === "teach" ? mayEndProof("An answer here makes a new model.") : !changesAnswer || mayWeakenProof());
  const labeller = new Labeller({
    check: origin === "check",
    async store({ id, answer }, label) {
      if (!(await agrees(typeof answer === "string"))) return false;
      ({ revision: stored } = await post("answers", { origin, answers: [{ id, label }] }));
    },
    async undo() {
      if (!(await agrees(true))) return null;
      const { revision, item } = await post("undo", { origin });
      stored = revision;
      return withPictures(item);
    },
    ending: () => end,
  });

  function drawTally() {
    if (!asked) return;
    const [text, more, share] = state.guest ? [`${counted(asked.count, "answer")}.`, "Each is stored as you give it."] : tally(asked);
    fill(progress, h("p", null, h("b", null, text), " ", h("span.soft", null, more)), share !== undefined && h("span.meter", { "--share": Math.min(1, share) }));
  }

  const load = latest(async () => {
    try {
      const [list, found] = await Promise.all([classes(), get("questions", { role })]);
      // It was made before the last answer, whose own update is on its way.
      if (found.revision < stored) return;
      asked = found;
      const exhausted = !found.upcoming.length && !(role === "train" && state.behind);
      fill(end, !exhausted ? h("p", null, CHOOSING) : state.guest ? guestsEnding() : ending());
      labeller.update({ classes: list, answered: found.answered.map(withPictures), upcoming: found.upcoming.map(withPictures), undoable: found.undoable });
      drawTally();
    } catch (error) {
      complain(error);
    }
  });
  return {
    element: h("div.labelling", null, h("div.heading", null, h("div", null, h("h1", null, title), h("p.soft", null, help)), !state.guest && aside, progress), labeller.element),
    press: (event) => labeller.press(event),
    update(changed) {
      drawTally();
      if (["revision", "queue", "classes", "counts", "behind"].some((name) => changed.has(name))) load();
    },
  };
}

const guestsEnding = () => [h("h2", null, "Nothing is left for you here"), h("p", null, "Thank you. New images will show by themselves.")];

function teachingTally({ upcoming, yield: { right, asked, pays } }) {
  const { counts, changed } = state;
  const done = `${counted(counts.taught, "answer")}.`;
  const toCheck = h("a", { href: "#check" }, "Go to Check");
  if (!upcoming.length && !state.behind) return [done, "No image is left to ask about.", 1];
  if (!pays) return [done, [`It guessed ${right} of its last ${asked} questions, so more teaching will hardly pay. `, toCheck], 1];
  const effect = changed ? ["The last changed ", h("a", { href: "#browse?show=changed" }, counted(changed, "other label")), "."] : "The last changed no other label.";
  if (!asked) return [done, changed === null ? "It will say when more teaching no longer pays." : effect, 0];
  return [done, [changed !== null && effect, ` It guessed ${right} of its last ${asked} questions.`], right / 20];
}

export const teach = () =>
  answering({
    origin: "teach",
    title: "What is this?",
    help: "The model asks about the image that it can learn most from.",
    tally: teachingTally,
    ending: () => [h("h2", null, "Nothing is left to ask"), h("p", null, "Each image has an answer, or is set aside for checking."), h("a.button.primary", { href: "#check" }, "Go to Check")],
  });

function checkingTally({ upcoming }) {
  const { counts, goal } = state;
  const done = `${number(counts.checked)} checked.`;
  if (!upcoming.length) return [done, "No image is left to check.", 1];
  if (counts.due) return [done, `New images have ${counted(counts.due, "check")} due.`, counts.checked / (counts.checked + counts.due)];
  if (state.proof && state.proof <= goal.error) return [done, "The error is proven, and no check is due.", 1];
  if (counts.checked >= goal.fewest) return [done, [h("a", { href: "#overview" }, "Overview"), ` says whether that is enough for ${goal.error}\u00a0%.`], 1];
  return [done, `Proving ${goal.error}\u00a0% takes at least ${number(goal.fewest)}.`, counts.checked / goal.fewest];
}

export const check = () =>
  answering({
    origin: "check",
    title: "Label a random image",
    help: "These measure the model and never train it, so its guess is hidden. Skip as few as you can.",
    aside: h("a.button", { href: "#result" }, "See the result"),
    tally: checkingTally,
    ending: () => [h("h2", null, "No image is left to check"), h("p", null, "Each has an answer, or is a copy of one that has."), h("a.button.primary", { href: "#result" }, "See the result")],
  });
