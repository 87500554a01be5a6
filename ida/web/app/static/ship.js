// May I use it? The measure, the proof, the registry and the downloads.
import { counted, fill, h, named, number } from "/labeller/dom.js";
import { get, latest, post, state } from "./api.js";
import { curve } from "./curve.js";
import { accuracy, action, card, complain, confirmed, drawer, icon, mayEndProof, percent, proof } from "./parts.js";

const DOWNLOADS = {
  predictions: ["Predictions", "Each target image's label: a person's if it has one, else the model's"],
  answers: ["Answers", "A table of all that people have answered"],
  report: ["Report", "One page to pass on"],
  model: ["Model", "A folder to predict with, or to serve"],
};
const OUTCOMES = { registered: "Registered version", promoted: "Promoted version", refused: "Refused version", "rolled back": "Rolled back to version" };
const LOOK_AGAIN_MS = 3000;
const toCheck = () => h("a.button", { href: "#check" }, "Go to Check");

function recall({ measure }) {
  if (!measure) return [h("p.soft", null, "Label some random images, and each class gets its own figure here."), h("div.buttons", null, toCheck())];
  const row = ([name, value]) => [named(name === "unknown" ? "none of these" : name), h("span.meter", { "--share": value / 100 }), h("span", null, `${percent(value)} of ${number(measure.sizes[name])}`)];
  return [
    h("div.recall", { tabIndex: 0, role: "group", "aria-label": "Recall by class" }, Object.entries(measure.recall).sort(([, one], [, other]) => one - other).map(row)),
    h("p.soft", null, `The weakest come first. One that rests on few images is rough.`, measure.absent.length > 0 && ` ${counted(measure.absent.length, "class", "classes")} had no check image.`),
  ];
}

function progress({ outlook, measure, error, certificate }) {
  const done = measure?.images ?? 0;
  if (!outlook) {
    return [h("p", null, `Proving ${error}\u00a0% takes ${number(state.goal.fewest)} check answers if the model makes no mistake on them, and else more.`), h("div.buttons", null, toCheck())];
  }
  if (certificate?.max_error === error) return [h("span.meter", { "--share": 1 }), h("p", null, `Your ${counted(done, "check answer")} have proven ${error}\u00a0%.`)];
  if (!outlook.counted) return h("p", null, `Your ${counted(done, "check answer")} are enough to try ${error}\u00a0%. If it is not proven, you will see how many more it takes.`);
  if (outlook.proven) return [h("span.meter", { "--share": 1 }), h("p", null, `Your ${counted(done, "check answer")} are now enough for ${error}\u00a0%. The model has no such proof until you press “Prove it”.`)];
  if (outlook.more_needed === null) {
    return [h("p", null, `More checks alone will not prove ${error}\u00a0%. Teach it first, or allow more.`), h("div.buttons", null, h("a.button", { href: "#teach" }, "Go to Teach"))];
  }
  return [
    h("span.meter", { "--share": done / (done + outlook.more_needed) }),
    h("p", null, `You have ${counted(done, "check answer")}. Proving ${error}\u00a0% will probably take `, h("b", null, `${number(outlook.more_needed)} more`), ". ", h("a", { href: "#check" }, "Go on checking")),
  ];
}

function version(title, held, nothing) {
  if (!held) return h("div", null, h("h3", null, title), h("p.soft", null, nothing));
  return h(
    "div",
    null,
    h("h3", null, title),
    h("b", null, `Version ${held.version}`),
    h("p", null, held.measured_accuracy ? [`${held.measured_accuracy}\u00a0% right on ${held.measured_on} `, h("span.soft", null, `(${held.measured_interval})`)] : "Not measured"),
    held.max_error && h("p", null, `At most ${held.max_error}\u00a0% wrong, proven`),
    h("p.soft", null, held.current ? "This is the model that you see here." : "This is another model than you see here."),
  );
}

const headline = (decision) => `${OUTCOMES[decision.outcome]} ${decision.version}`;

const finding = ({ passed, text }) => `${passed === false ? "Not met: " : passed ? "Met: " : ""}${text}`;

function entry(decision) {
  const when = new Date(decision.time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const reasons = [...decision.why.map(finding), decision.note].filter(Boolean);
  return h("details", null, h("summary", null, headline(decision), h("span.soft", null, ` · ${when} · `, named(decision.user))), h("ul", null, reasons.map((text) => h("li", null, text))));
}

function registryCard() {
  const body = h("div.stack", null, h("p.soft", null, "Opening the registry…"));
  const outcome = h("div", { role: "status" });
  const field = h("input", { type: "text", required: true, spellcheck: false, "aria-label": "The model's name in the registry", onchange: () => load() });
  const name = () => field.value.trim();
  const load = latest(() => get("registry", { name: name() }).then(show, (error) => state.offline || fill(outcome, h("p.notice.bad", null, error.message))));
  const step = (what, values) => async () => {
    fill(outcome);
    if (what === "register" && state.saved === "older" && !(await mayEndProof("This registers the model that has learned the latest answers."))) return;
    const decision = await post(`registry/${what}`, { name: name(), ...values });
    const unmet = decision.why.filter(({ passed }) => passed === false);
    fill(outcome, h(unmet.length ? "p.notice.warn" : "p.notice.good", null, h("b", null, `${headline(decision)}.`), unmet.map(({ text }) => `\n${text}`)));
    if (decision.drops_proof) outcome.append(h("button", { onclick: action(step("promote", { drop_certificate: true }), outcome) }, "Promote without that proof"));
    await load();
  };
  const rollBack = (earlier) => async () => {
    const agreed = await confirmed(`Make version ${earlier} the champion again?`, "Whatever serves the champion switches to it.", "Roll back");
    if (agreed) await step("roll-back")();
  };
  // The form stays in place, so that neither the focus nor a click is lost when the versions change.
  const [versions, rest] = [h("div.versions"), h("div.stack")];
  const [register, promote, back] = [h("button", null, "Register"), h("button", { type: "button", onclick: action(step("promote"), outcome) }, "Promote"), h("button", { type: "button" })];
  const form = h("form.buttons", { onsubmit: action(step("register"), outcome) }, field, register, promote, back);
  const show = drawer(rest, ({ name: held, champion, candidate, earlier, history }) => {
    field.value ||= held;
    fill(versions, version("Candidate", candidate, "Register the model to make it the candidate."), version("Champion", champion, "A candidate that passes the check becomes the champion."));
    register.classList.toggle("primary", !champion?.current && !candidate?.current);
    promote.classList.toggle("primary", Boolean(candidate?.current));
    promote.disabled = !candidate;
    Object.assign(fill(back, earlier ? `Roll back to version ${earlier}` : "Roll back"), { disabled: !earlier, onclick: action(rollBack(earlier), outcome) });
    if (!form.isConnected) fill(body, versions, form, outcome, rest);
    return [champion && h("p.soft", null, "Its address, for a service: ", h("code", null, `models:/${held}@champion`)), history.length > 0 && [h("h3", null, "History"), h("div.history", null, history.map(entry))]];
  });
  // The registry changes elsewhere too, and tells nobody.
  const timer = setInterval(() => (body.isConnected ? document.hidden || load() : clearInterval(timer)), LOOK_AGAIN_MS);
  return { element: card("Put it to use", body), load };
}

function download([what, [title, text]]) {
  const fetchIt = async () => {
    await post(`downloads/${what}`);
    h("a", { href: `/api/downloads/${what}`, download: "" }).click();
  };
  return h("button.download", { onclick: action(fetchIt) }, icon("download"), h("span", null, title, h("span.soft", null, text)));
}

const whichModel = ({ model }) => ["These are of the model ", h("code", null, model.digest), model.max_error ? `, which is proven at ${model.max_error}\u00a0%.` : ", which has no proof.", state.saved === "older" && " It is the one that the project keeps, and not the one that these screens show."];

export function ship() {
  const parts = [...Array.from({ length: 4 }, () => h("div.stack")), h("p.soft")];
  const drawers = [accuracy, recall, proof, progress, whichModel].map((draw, place) => drawer(parts[place], draw));
  const limit = h("input", { type: "number", value: state.goal.error, min: 0.1, max: 99, step: "any", required: true, onchange: () => choose(limit.value) });
  const chart = curve(choose);
  const prove = h("button.primary", { disabled: true }, "Prove it");
  const outcome = h("div", { role: "status" });
  const registry = registryCard();

  function choose(error) {
    limit.value = error;
    fill(outcome);
    if (limit.reportValidity()) post("goal", { max_error: Number(error) }).catch((fault) => fill(outcome, h("p.notice.bad", null, fault.message)));
  }

  const load = latest(async () => {
    const data = await get("ship").catch((fault) => void complain(fault));
    if (!data) return;
    for (const show of drawers) show(data);
    prove.disabled = chart.element.hidden = !data.outlook;
    parts[2].hidden = !data.certificate && !data.refutation;
    chart.show(data.outlook?.curve ?? [], data.error, data.certificate);
  });

  async function certify() {
    fill(outcome);
    const error = Number(limit.value);
    const replaces = `If it succeeds, it takes the place of the proof of ${state.proof}\u00a0%.`;
    if (state.proof && state.proof < error && !(await confirmed(`Prove only ${error}\u00a0%?`, replaces, "Prove it"))) return;
    const { proven } = await post("certify", { max_error: error });
    if (!proven) fill(outcome, h("p.notice.warn", null, "Not proven. Nothing was changed."));
    await load();
    registry.load();
  }

  fill(parts[0], h("p.soft", null, "Loading…"));
  chart.element.hidden = parts[2].hidden = true;
  const form = h(
    "form.stack",
    { onsubmit: action(certify, outcome) },
    h("p.soft", null, "The model answers the images that it is sure of, and passes the rest on to a person. Each other rate or model that you try makes a later proof a little harder."),
    h("div.buttons", null, h("label.buttons", null, "At most", limit, "% wrong"), prove),
    parts[3],
    outcome,
  );
  const element = h(
    "div.page",
    null,
    h("h1.hidden-text", null, "Ship"),
    h("div.columns", null, card("How often is it right?", parts[0]), card("How much of each class does it find?", parts[1])),
    card("Prove an error rate", parts[2], h("div.proof", null, chart.element, form)),
    h("div.columns", null, registry.element, card("Download", parts[4], h("div.downloads", null, Object.entries(DOWNLOADS).map(download)))),
  );
  return {
    element,
    update(changed) {
      if (changed.has("goal") && document.activeElement !== limit) limit.value = state.goal.error;
      if (["model", "revision", "certified", "saved"].some((name) => changed.has(name))) load().then(registry.load);
    },
  };
}
