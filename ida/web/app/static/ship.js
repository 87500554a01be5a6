// May I use it? The measure, the proof, the registry and the downloads.
import { counted, dialog, fill, h, named, number } from "/labeller/dom.js";
import { get, latest, post, state } from "./api.js";
import { curve } from "./curve.js";
import { accuracy, action, card, complain, drawer, icon, percent } from "./parts.js";

const DOWNLOADS = {
  predictions: ["Predictions", "A table with each target image's label"],
  answers: ["Answers", "A table of all that people have answered"],
  report: ["Report", "One page to pass on"],
  model: ["Model", "A folder for ida predict and ida serve"],
};
const OUTCOMES = { registered: "Registered version", promoted: "Promoted version", refused: "Refused version", "rolled back": "Rolled back to version" };
const toCheck = () => h("a.button", { href: "#check" }, "Go to Check");

function recall({ measure }) {
  if (!measure) return [h("p.soft", null, "Label some random images, and each class gets its own figure here."), h("div.buttons", null, toCheck())];
  const row = ([name, value]) => [named(name === "unknown" ? "none of these" : name), h("span.meter", { "--share": value / 100 }), h("span", null, `${percent(value)} of ${number(measure.sizes[name])}`)];
  return [
    h("div.recall", { tabIndex: 0, role: "group", "aria-label": "Recall by class" }, Object.entries(measure.recall).sort(([, one], [, other]) => one - other).map(row)),
    h("p.soft", null, `The weakest come first. One that rests on few images is rough.`, measure.absent.length > 0 && ` ${counted(measure.absent.length, "class", "classes")} had no check image.`),
  ];
}

function progress({ outlook, measure, error }) {
  const done = measure?.images ?? 0;
  if (!outlook) {
    const fewest = state.enough.proofs.map((one) => `${one.images} for ${one.error}\u00a0%`).join(", ");
    return [h("p", null, `A proof needs check answers: with no mistake among them, ${fewest}.`), h("div.buttons", null, toCheck())];
  }
  if (!outlook.counted) return h("p", null, `Your ${counted(done, "check answer")} are enough to try ${error}\u00a0%. If it is not proven, you will see how many more it takes.`);
  if (outlook.proven) return [h("span.meter", { "--share": 1 }), h("p", null, `Your ${counted(done, "check answer")} prove ${error}\u00a0%.`)];
  if (outlook.more_needed === null) {
    return [h("p", null, `More checks alone will not prove ${error}\u00a0%. Teach it first, or allow more.`), h("div.buttons", null, h("a.button", { href: "#teach" }, "Go to Teach"))];
  }
  return [
    h("span.meter", { "--share": done / (done + outlook.more_needed) }),
    h("p", null, `You have ${counted(done, "check answer")}. Proving ${error}\u00a0% will probably take `, h("b", null, `${number(outlook.more_needed)} more`), ". ", h("a", { href: "#check" }, "Go on checking")),
  ];
}

const uncovered = ({ covers, unproven }) => unproven.length > 0 && [" ", h("b", null, `The proof covers only ${covers.join(", ")}, and not ${unproven.join(", ")}.`)];

const certified = ({ certificate, refutation }) =>
  refutation ? h("p.notice.bad", null, refutation) : certificate &&
  h("p.notice.good", null, h("b", null, "Proven. "), `With ${certificate.confidence}\u00a0% confidence, at most ${certificate.max_error}\u00a0% of its own answers are wrong. It answers about ${percent(certificate.answered)} of new images, and passes the rest on to a person.`, uncovered(certificate));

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

function entry(decision) {
  const when = new Date(decision.time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const reasons = [...decision.why, decision.note].filter(Boolean);
  return h("details", null, h("summary", null, headline(decision), h("span.soft", null, ` · ${when} · `, named(decision.user))), h("ul", null, reasons.map((text) => h("li", null, text))));
}

function registryCard() {
  const body = h("div.stack", null, h("p.soft", null, "Opening the registry…"));
  const outcome = h("div", { role: "status" });
  const load = latest(() => get("registry").then(show, (error) => fill(body, h("p.notice.bad", null, error.message))));
  const step = (name, values) => async () => {
    fill(outcome);
    const decision = await post(`registry/${name}`, values?.());
    const refused = decision.outcome === "refused";
    fill(outcome, h(refused ? "p.notice.warn" : "p.notice.good", null, h("b", null, `${headline(decision)}.`), refused && decision.why.map((text) => `\n${text}`)));
    if (refused && decision.why.some((text) => text.includes("--drop-certificate"))) {
      outcome.append(h("button", { onclick: action(step("promote", () => ({ drop_certificate: true })), outcome) }, "Promote without that proof"));
    }
    await load();
  };
  const confirmRollBack = (event) => {
    const opener = event.currentTarget;
    const yes = () => {
      box.close();
      action(step("roll-back"), outcome)({ currentTarget: opener, preventDefault() {} });
    };
    const buttons = h("div.buttons.end", null, h("button", { autofocus: true, onclick: () => box.close() }, "Cancel"), h("button.primary", { onclick: yes }, "Roll back"));
    const box = dialog("dialog.small", "Roll back", h("div.stack", null, h("h2", null, "Make the earlier champion the champion again?"), h("p.soft", null, "Whatever serves the champion switches to it."), buttons));
  };
  const show = drawer(body, ({ name, champion, candidate, history }) => {
    const field = h("input", { type: "text", value: name, required: true, spellcheck: false, "aria-label": "The model's name in the registry" });
    const registered = champion?.current || candidate?.current;
    return [
      h("div.versions", null, version("Candidate", candidate, "Register the model to make it the candidate."), version("Champion", champion, "A candidate that passes the check becomes the champion.")),
      h(
        "form.buttons",
        { onsubmit: action(step("register", () => ({ name: field.value.trim() })), outcome) },
        field,
        h(registered ? "button" : "button.primary", null, "Register"),
        h(candidate?.current ? "button.primary" : "button", { type: "button", disabled: !candidate, onclick: action(step("promote"), outcome) }, "Promote"),
        h("button", { type: "button", disabled: !history.some((one) => one.outcome === "promoted" && one.champion_before), onclick: confirmRollBack }, "Roll back"),
      ),
      outcome,
      champion && h("p.soft", null, "To serve it: ", h("code", null, `ida serve models:/${name}@champion`)),
      history.length > 0 && [h("h3", null, "History"), h("div.history", null, history.map(entry))],
    ];
  });
  return { element: card("Put it to use", body), load };
}

function download([what, [title, text]]) {
  const fetchIt = async () => {
    await post(`downloads/${what}`);
    h("a", { href: `/api/downloads/${what}`, download: "" }).click();
  };
  return h("button.download", { onclick: action(fetchIt) }, icon("download"), h("span", null, title, h("span.soft", null, text)));
}

export function ship() {
  const parts = Array.from({ length: 4 }, () => h("div.stack"));
  const drawers = [accuracy, recall, certified, progress].map((draw, place) => drawer(parts[place], draw));
  const limit = h("input", { type: "number", value: sessionStorage.maxError ?? 5, min: 0.1, max: 99, step: "any", required: true, onchange: () => choose(limit.value) });
  const chart = curve(choose);
  const prove = h("button.primary", { disabled: true }, "Prove it");
  const outcome = h("div", { role: "status" });
  const registry = registryCard();

  function choose(error) {
    limit.value = error;
    fill(outcome);
    if (!limit.reportValidity()) return;
    sessionStorage.maxError = error;
    load();
  }

  const load = latest(async () => {
    const error = Number(sessionStorage.maxError ?? 5);
    const data = await get("ship", { max_error: error }).catch((fault) => void complain(fault));
    if (!data) return;
    for (const show of drawers) show({ ...data, error });
    prove.disabled = chart.element.hidden = !data.outlook;
    parts[2].hidden = !data.certificate && !data.refutation;
    chart.show(data.outlook?.curve ?? [], error, data.certificate);
  });

  async function certify() {
    fill(outcome);
    const { proven } = await post("certify", { max_error: Number(limit.value) });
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
    h("div.columns", null, registry.element, card("Download", h("div.downloads", null, Object.entries(DOWNLOADS).map(download)))),
  );
  return {
    element,
    update(changed) {
      if (["model", "revision", "certified"].some((name) => changed.has(name))) load().then(registry.load);
    },
  };
}
