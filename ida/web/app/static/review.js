// Which answers are wrong? Conflicts, suspect answers, the labellers and the classes.
import { chance, counted, fill, h, named, number } from "/labeller/dom.js";
import { get, latest, post, state } from "./api.js";
import { action, askClass, card, complain, confirmed, drawer, field, formDialog, give, mayEndProof, proofNote, thumbnail, toast, undoKey, word } from "./parts.js";

function doubted(item) {
  const said = item.said.map(([by, label]) => h("span", null, h("span.soft", null, named(by), ": "), named(word(label))));
  const likelier = item.likelier && h("span.wrong", null, h("span.soft", null, "Model: "), named(word(item.likelier)));
  const risk = item.likelier && h("span.soft", null, `${chance(item.chance)} likely to be wrong`);
  const note = item.said.map(([by, label], place) => [place > 0 && ", ", named(by), " says ", named(word(label))]);
  const open = () => askClass({ title: item.name || "A check image", item, note: [note, ". Your answer settles it."], pick: (label) => give([{ id: item.id, label }], "review") });
  return h("button.mistake", { onclick: open, "data-id": item.id }, state.pictures ? thumbnail(item.id) : h("i.blank", null, named(item.name)), said, likelier, risk);
}

function gallery(title, { items, total }, help, nothing) {
  if (!total) return card(title, h("p.soft", null, nothing));
  return card(`${title}: ${number(total)}`, h("p.soft", null, help, total > items.length && ` These are the first ${number(items.length)}.`), h("div.mistakes", null, items.map(doubted)));
}

const quiet = (text, run) => h("button.quiet", { onclick: action(run) }, text);

function labellerRow({ name, answers, compared, agreed, wrong, link }, reload) {
  async function withdraw() {
    const text = `None of their ${counted(answers, "answer")} so far will count, and the model is fitted without them. The log keeps them.${proofNote()}`;
    if (await confirmed(["Withdraw ", named(name), "?"], text, "Withdraw")) await post("labellers/withdraw", { name });
  }
  async function revoke() {
    if (!(await confirmed(["End the link of ", named(name), "?"], "It stops working at once. Their answers stay.", "End the link"))) return;
    await post("labellers/revoke", { name });
    await reload();
  }
  const showLink = () => {
    const address = h("input", { readOnly: true, value: location.origin + link, onfocus: () => address.select() });
    formDialog(["The link of ", named(name)], field("Link", "Whoever has it can teach and check under this name.", address), "Done", () => {});
  };
  const facts = [counted(answers, "answer"), compared ? `agrees with a colleague in ${number(agreed)} of ${number(compared)}` : "none shared with a colleague", wrong > 0 && `${number(wrong)} probably wrong`];
  return h(
    "div.entry",
    { "data-name": name },
    h("div", null, h("b", null, named(name)), h("p.soft", null, facts.filter(Boolean).join(" · "))),
    h("div.buttons.end", null, link && [quiet("Link", showLink), quiet("End link", revoke)], answers > 0 && quiet("Withdraw", withdraw)),
  );
}

function labellers({ labellers: rows, invites }, reload) {
  const invite = () => {
    const name = h("input", { name: "guest", required: true, autocomplete: "off", maxLength: 200 });
    formDialog("Invite a guest", field("Name", "A guest can teach and check. Their answers are stored under this name.", name), "Make a link", () => post("labellers/invite", { name: name.value }).then(reload));
  };
  return h(
    "section.card.stack",
    null,
    h("div.heading", null, h("h2", null, "Labellers"), invites && h("button", { onclick: invite }, "Invite a guest")),
    rows.length ? h("div.entries", null, rows.map((one) => labellerRow(one, reload))) : h("p.soft", null, "Nobody has answered yet."),
  );
}

async function changeClasses(change) {
  const { done } = await post("classes", change);
  toast(done);
}

function askRename(name, names) {
  const input = h("input", { name: "class", required: true, autocomplete: "off", value: name, maxLength: 200, onfocus: () => input.select() });
  const merges = h("p.notice.warn");
  const same = (other) => other !== name && other.toLowerCase() === input.value.trim().toLowerCase();
  input.oninput = () => fill(merges, names.some(same) ? "There is such a class, so the two are merged. That cannot be undone." : null);
  const fields = [field("New name", "Give it another class's name to merge the two.", input), merges, h("p.notice.warn", null, proofNote().trim() || null)];
  formDialog(["Rename ", named(name)], fields, "Rename", () => changeClasses({ rename: { [name]: input.value } }));
}

function classes({ classes: rows, proposals, dropped }) {
  const names = rows.map(({ name }) => name);
  const add = async (name) => (await mayEndProof("Another class makes a new model.")) && changeClasses({ add: [name] });
  async function drop(name) {
    const text = `The model will no longer name it. Its answers are kept, and you can restore it.${proofNote()}`;
    if (await confirmed(["Drop ", named(name), "?"], text, "Drop it")) await changeClasses({ drop: [name] });
  }
  const edits = (name) => [quiet("Rename", () => askRename(name, names)), quiet("Drop", () => drop(name))];
  const entry = (name, facts, buttons) => h("div.entry", { "data-name": name }, h("div", null, h("b", null, named(name)), h("p.soft", null, facts)), h("div.buttons.end", null, buttons));
  const known = ({ name, source_images, answers, former_names, kept }) => {
    const facts = [source_images ? counted(source_images, "source image") : "no source image", counted(answers, "answer"), former_names.length > 0 && `was ${former_names.join(", ")}`];
    return entry(name, facts.filter(Boolean).join(" · "), [!kept && quiet("Keep", () => add(name)), edits(name)]);
  };
  const askNew = () => {
    const input = h("input", { name: "class", required: true, autocomplete: "off", maxLength: 200 });
    formDialog("Add a class", field("Name", "In the words that you would use for a photo of it.", input), "Add it", () => add(input.value));
  };
  return h(
    "section.card.stack",
    null,
    h("div.heading", null, h("h2", null, "Classes"), h("button", { onclick: askNew }, "Add a class")),
    h(
      "div.entries",
      null,
      proposals.map(([name, count]) => entry(name, `Proposed for ${counted(count, "image")}, and waits for you`, [quiet("Accept", () => add(name)), edits(name)])),
      rows.map(known),
      dropped.map((name) => entry(name, "Dropped", quiet("Restore", () => add(name)))),
    ),
  );
}

export function review() {
  const element = fill(h("div.page"), h("p.soft", null, "Loading…"));
  const load = latest(() => get("review").then(show, complain));
  const show = drawer(element, (data) => [
    h("h1.hidden-text", null, "Review"),
    gallery("Conflicts", data.conflicts, "People differ on these, so they neither teach nor measure until you settle them.", "No two people differ on an image."),
    gallery("Suspect answers", data.suspects, "The other answers speak against these, so they count less until you have looked.", "No answer looks wrong."),
    h("div.columns", null, labellers(data, load), classes(data)),
  ]);
  return { element, press: (event) => undoKey(event, "review"), update: (changed) => ["model", "revision"].some((name) => changed.has(name)) && load() };
}
