// What does it think? The target as a grid, to filter, sort, search and label many at once.
import { counted, fill, h, key, named, number } from "/labeller/dom.js";
import { classes, get, post, state } from "./api.js";
import { Grid } from "./grid.js";
import { action, askClass, complain, empty, give, icon, mayEndProof, sureness, thumbnail, undo, undoKey, word } from "./parts.js";

// Each filter's name, and what to say where it finds nothing.
const FILTERS = {
  all: ["All", "The model gives no image this class."],
  open: ["Not answered", "Every image here has your answer."],
  unfamiliar: ["Unfamiliar", "No image here looks unlike all the classes."],
  changed: ["Just changed", "The last answer changed no label here. Give one in Teach, and look again."],
  answered: ["Answered", "Select images here and confirm them, or answer some in Teach."],
  wrong: ["Corrected", "You have not yet given an answer that differs from the model's own first guess."],
  suspect: ["Suspect in source", "No label of the source looks wrong."],
};
const ORDERS = { doubt: "Least sure first", sure: "Surest first", class: "By class", name: "By file name" };

const labelOf = (item) => item.answer ?? item.label;

function tile(item) {
  const answered = typeof item.answer === "string";
  return [
    state.pictures ? thumbnail(item.id) : h("i.blank", null, named(item.name)),
    !item.likelier && h("span.select", null, icon("tick")),
    h(
      answered ? "p.answered" : "p",
      { title: item.likelier ? `Labelled ${item.label}, but looks like ${item.likelier}` : word(labelOf(item)) },
      named(item.likelier ? `${item.label} → ${item.likelier}?` : word(labelOf(item))),
      answered ? [icon("tick"), h("span.hidden-text", null, "your answer")] : h("span.soft", null, sureness(item)),
    ),
  ];
}

export function browse(address) {
  const query = { show: "all", order: "doubt", ...Object.fromEntries(address) };
  let pin, pinnedModel;
  const count = h("p.soft", { role: "status" });
  const nothing = h("div");
  const bar = h("div.selection");
  const like = h("span");
  const again = h("button", { hidden: true, onclick: () => change({}) }, "Sort again");
  const label = h("select", { "aria-label": "Class", onchange: () => change({ label: label.value }) });
  const tag = h("select", { "aria-label": "Tag", hidden: true, onchange: () => change(JSON.parse(tag.value)) });
  const order = h("select", { "aria-label": "Order", onchange: () => change({ order: order.value, like: "", words: "" }) }, Object.entries(ORDERS).map(([value, text]) => h("option", { value }, text)), h("option", { value: "", hidden: true }, "Best match first"));
  const words = h("input", { type: "search", "aria-label": "Search", maxLength: 200, placeholder: state.reads_words ? "Describe it, or a file's name" : "Search file names" });
  words.onchange = () => change({ words: words.value.trim(), like: "" });
  const filters = Object.entries(FILTERS).map(([value, [text]]) => h("label.chip", null, h("input", { type: "radio", name: "show", value, onchange: () => change({ show: value }) }), text));

  const grid = new Grid({
    draw: tile,
    open,
    selectable: (item) => !item.likelier,
    changed: drawSelection,
    async load(offset, limit) {
      const own = pin;
      const page = await get("images", { ...query, pin, offset, limit }).catch((error) => void complain(error));
      if (!page || own !== pin) return null;
      fill(count, counted(page.total, "image"), page.aside > 0 && ` · ${number(page.aside)} kept aside for Check`);
      fill(nothing, !page.total && empty("Nothing to show", h("p.soft", null, query.words && !state.reads_words ? "No file here has those words in its name." : FILTERS[query.show]?.[1])));
      return page;
    },
  });

  /** The list keeps its order while the model learns, until the person asks for another. */
  function change(changes) {
    Object.assign(query, changes);
    history.replaceState(null, "", `#browse?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);
    [pin, pinnedModel, again.hidden] = [Math.random().toString(36).slice(2), state.model, true];
    for (const chip of filters) chip.control.checked = chip.control.value === query.show;
    words.value = query.words ?? "";
    order.value = query.like || (query.words && state.reads_words) ? "" : query.order;
    fill(like, query.like ? h("button.chip.like", { "aria-label": "Stop looking for its like", onclick: () => change({ like: "" }) }, thumbnail(query.like), "Like this", icon("close")) : null);
    fill(count, "Looking…");
    fill(nothing);
    grid.restart();
  }

  function drawTags(tags) {
    const option = (name, value, text) => h("option", { value: JSON.stringify({ tag: name, value }), selected: (query.tag ?? "") === name && (query.value ?? "") === value }, text);
    const groups = Object.entries(tags).map(([name, values]) => h("optgroup", { label: name }, values.map((value) => option(name, value, value))));
    const isListed = !query.tag || tags[query.tag]?.includes(query.value);
    fill(tag, option("", "", "All batches"), groups, !isListed && option(query.tag, query.value, query.value)).hidden = !groups.length && !query.tag;
  }

  function open(item) {
    if (item.likelier) return askClass({ title: item.name, item, note: ["Labelled ", named(item.label), ", but it looks like ", named(item.likelier), ". To mend it, move ", named(item.path), " in the source."] });
    const retract = action(async () => (await mayEndProof("Without this answer, there is a new model.")) && post("answers", { origin: "browse", retract: [item.id] }));
    const buttons = [
      h("button.leaves", { onclick: () => change({ like: item.id, words: "", label: (label.value = ""), show: "all" }) }, "Find its like"),
      item.answer !== undefined && h("button.leaves", { onclick: retract }, "Take my answer back"),
    ];
    return askClass({ title: item.name, item, note: named(item.path), buttons, pick: (answer) => give([{ ...item, label: answer }], "browse") });
  }

  async function answerSelected(labelFor) {
    await grid.selecting;
    if ((await give([...grid.selected.values()].map((item) => ({ ...item, label: labelFor(item) })), "browse")) === false) return false;
    grid.clear();
    grid.reload();
  }

  const confirm = h("button.primary", { onclick: action(() => answerSelected(labelOf)) }, "Confirm", key("C"));
  const relabel = h("button", { onclick: () => askClass({ title: `Label ${counted(grid.selected.size, "image")} as`, pick: (answer) => answerSelected(() => answer) }) }, "Label as…", key("L"));
  const size = h("b");
  fill(bar, size, confirm, relabel, h("button.plain", { "aria-label": "Select none", onclick: () => grid.clear() }, icon("close")));

  function drawSelection() {
    bar.hidden = !grid.selected.size;
    fill(size, `${number(grid.selected.size)} selected`);
  }

  const element = h(
    "div.browse",
    null,
    h("h1.hidden-text", null, "Browse"),
    h("div.filters", null, h("div.chips", { role: "radiogroup", "aria-label": "Show" }, filters), like, words, label, tag, order),
    h("div.buttons.counts", null, count, again, h("button", { title: "Ctrl+Z", onclick: action(() => undo("browse")) }, "Undo"), h("button", { onclick: () => grid.selectInView() }, "Select those in view")),
    nothing,
    grid.element,
    bar,
  );
  change({});
  return {
    element,
    press(event) {
      if (event.defaultPrevented || undoKey(event, "browse") || event.target.closest("input[type=search], select, dialog")) return;
      // The keys are the grid's wherever no other control has a use for them.
      if (!event.target.matches("button, a, input")) grid.press(event);
      if (bar.hidden || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
      const act = { c: () => confirm.click(), l: () => relabel.click(), escape: () => grid.clear() }[event.key.toLowerCase()];
      if (act) event.preventDefault();
      act?.();
    },
    update(changed) {
      if (changed.has("model") || changed.has("revision")) grid.reload();
      again.hidden = state.model === pinnedModel;
      if (changed.has("batches")) get("tags").then(drawTags, complain);
      if (!changed.has("classes")) return;
      classes().then((list) => {
        fill(label, h("option", { value: "" }, "All classes"), list.map(({ name }) => h("option", { value: name }, name)), h("option", { value: "unknown" }, "None of these")).value = query.label ?? "";
      }, complain);
    },
  };
}
