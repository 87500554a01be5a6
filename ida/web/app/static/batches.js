// The project over time: its batches or sites with their figures, and adding or retiring one.
import { counted, fill, h, named, number } from "/labeller/dom.js";
import { get, latest, post, state } from "./api.js";
import { action, complain, confirmed, drawer, field, formDialog, mayEndProof, percent, toast, word } from "./parts.js";
import { setUpFields } from "./set-up.js";

const NAMED_CLASSES = 3;
const day = (time) => new Date(1000 * time).toLocaleDateString("en-GB", { dateStyle: "medium" });

function accuracyCell({ accuracy, interval, images, worst }) {
  if (!interval) return h("div.soft", null, "Not measured");
  const [low, high] = [Math.floor(interval[0]), Math.ceil(interval[1])];
  return h(
    "div",
    null,
    h("p", null, h("b", null, percent(accuracy, 1)), h("span.soft", null, ` of ${number(images)}, so ${low} to ${percent(high)}`), worst && [" ", h("span.tag.bad", null, "Measurably worse")]),
    h("div.scale", { "aria-hidden": "true", "--at": accuracy / 100, "--low": low / 100, "--high": high / 100 }, h("span.track", null, h("i.range"), h("i.point"))),
  );
}

function countsCell({ counts }) {
  const brief = counts.slice(0, NAMED_CLASSES).map(({ name, images }, place) => [place > 0 && ", ", named(word(name)), ` ${number(images)}`]);
  const line = ({ name, images, share, low, high }) => h("li", null, named(word(name)), `: ${number(images)}, or ${percent(share)}`, low !== undefined && ` (${Math.floor(low)} to ${percent(Math.ceil(high))})`);
  return h("details", null, h("summary", null, brief, counts.length > NAMED_CLASSES && " …"), h("ul", null, counts.map(line)));
}

async function retire({ name, proven }) {
  const proof = proven && state.certified ? " The proof covers it, and ends unless the other batches prove it again." : "";
  if (!(await confirmed(["Retire ", named(name), "?"], `Its images leave the target and the measure. What they have taught stays, and no file is touched.${proof}`, "Retire it"))) return;
  await post("batches/retire", { name });
}

function sliceRow(one, by) {
  const tags = Object.entries(one.tags ?? {}).map(([key, value]) => `${key}: ${value}`);
  const about = [counted(one.size, "image"), one.added > 0 && day(one.added), ...tags].filter(Boolean).join(" · ");
  const status = one.due ? h("a.tag.warn", { href: "#check" }, `${counted(one.due, "check")} due`) : one.proven && h("span.tag.good", null, "Proven");
  const canRetire = by === "batch" && state.batches.length > 1;
  return h(
    "div.slice",
    { "data-name": one.name },
    h("div", null, h("a", { href: `#browse?${new URLSearchParams({ tag: by, value: one.name })}` }, h("b", null, named(one.name))), h("p.soft", null, named(about)), one.places && h("p.soft.place", null, named(one.places.join(", ")))),
    accuracyCell(one),
    countsCell(one),
    h("div.buttons.end", null, status, canRetire && h("button.quiet", { onclick: action(() => retire(one)) }, "Retire")),
  );
}

async function add(batch) {
  await post("batches", batch);
  toast("The batch is added. Its images are being read.");
}

function askBatch() {
  const path = h("input", { name: "path", required: true, autocomplete: "off", spellcheck: false, placeholder: "~/photos/week-2" });
  const tags = h("input", { name: "tags", autocomplete: "off", spellcheck: false, placeholder: "site=north" });
  const skip = h("input", { type: "checkbox" });
  const fields = [
    field("Images", "A folder, or a table of paths, on the computer that runs the app.", path),
    field("Tags", "Optional, with commas between them. Each tag gets its own figures.", tags),
    h("label.tick", null, skip, "Go on without the images that cannot be read"),
    state.certified && h("p.notice", null, "The proof stays. It covers the new images once some of them are checked."),
  ];
  formDialog("Add a batch", fields, "Add it", () => add({ path: path.value, tags: tags.value, skip_unreadable: skip.checked }));
}

function askData(given) {
  const { parts, values } = setUpFields(given, false);
  const note = h("p.soft", null, "Every answer is kept. Another target retires the batches so far.");
  formDialog("Change the data", [note, parts], "Change it", async () => (await mayEndProof("Other data make a new model.")) && post("data", values()));
}

function arrival(batch) {
  const name = batch.path.split("/").at(-1);
  return h("div.notice.buttons.arrival", null, h("p", null, "New images have come: ", h("b", null, named(name)), ` (${batch.tags}).`), h("button", { onclick: action(() => add(batch)) }, "Add this batch"));
}

export function batches() {
  let by = sessionStorage.by ?? "batch";
  const element = h("section.card.stack");
  const load = latest(() => get("data", { by }).then((data) => show({ ...data, live: state.batches }), complain));
  const show = drawer(element, (data) => {
    const choose = (tag) => () => {
      sessionStorage.by = by = tag;
      load();
    };
    const chips = data.tags.map((tag) => h("label.chip", null, h("input", { type: "radio", name: "by", checked: tag === data.by, onchange: choose(tag) }), "By ", named(tag)));
    const source = data.given.names.length ? ["Class names: ", named(data.given.names.join(", "))] : ["Source: ", named(data.sources.join(", "))];
    return [
      h("div.heading", null, h("h2", null, "Batches and sites"), h("div.chips", { role: "radiogroup", "aria-label": "Slice by" }, chips), h("button", { onclick: askBatch }, "Add a batch")),
      data.arrivals.map(arrival),
      h(
        "div.slices",
        null,
        h("div.slice.titles", null, h("h3", null, named(data.by)), h("h3", null, "How often it is right"), h("h3", null, data.corrected ? "Counts, corrected by the checks" : "Counts of the model's labels")),
        data.slices.map((one) => sliceRow(one, data.by)),
      ),
      data.total > data.slices.length && h("p.soft", null, `These are the last ${number(data.slices.length)} of ${number(data.total)}.`),
      data.retired.length > 0 && h("p.soft", null, "Retired: ", named(data.retired.join(", "))),
      h("div.buttons.source", null, h("p.soft", null, source), h("button.quiet", { onclick: () => askData(data.given) }, "Change the data")),
    ];
  });
  fill(element, h("h2", null, "Batches and sites"));
  return { element, load };
}
