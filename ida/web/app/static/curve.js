// The share of images that the model can answer by itself, against the error that is allowed.
import { fill, h } from "/labeller/dom.js";
import { svg } from "./parts.js";

const HEIGHT = 230;
const MARGIN = { left: 44, right: 12, top: 10, bottom: 42 };

/** Points are { error, seen } in percent, by rising error. `choose(error)` follows a click. */
export function curve(choose) {
  const plot = svg("svg", { class: "curve", height: HEIGHT, role: "img", "aria-label": "The share answered, against the error allowed" });
  const provenKey = h("span", null, h("i.proven"), "Proven");
  const legend = h("p.legend", null, h("span", null, h("i"), "Seen on the check images; a proof gives less"), provenKey);
  let [points, chosen, certificate] = [[], null, null];
  const x = (error) => MARGIN.left + ((plot.clientWidth - MARGIN.left - MARGIN.right) * error) / points.at(-1).error;
  const y = (share) => HEIGHT - MARGIN.bottom - ((HEIGHT - MARGIN.top - MARGIN.bottom) * share) / 100;
  const line = () => `M${points.map(({ error, seen }) => `${x(error)} ${y(seen)}`).join("L")}`;
  const text = (words, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, words);

  function draw() {
    if (!points.length || !plot.clientWidth) return;
    const most = points.at(-1).error;
    const tick = most > 30 ? 20 : 5;
    const at = points.find(({ error }) => error === chosen);
    fill(
      plot,
      [0, 25, 50, 75, 100].map((share) => [svg("line", { x1: x(0), x2: x(most), y1: y(share), y2: y(share) }), text(`${share} %`, x(0) - 8, y(share) + 4, "end")]),
      Array.from({ length: Math.floor(most / tick) + 1 }, (_, step) => text(`${tick * step} %`, x(tick * step), y(0) + 18, "middle")),
      text("Mistakes allowed among its own answers", x(most / 2), HEIGHT - 4, "middle"),
      svg("path", { class: "area", d: `${line()}V${y(0)}H${x(points[0].error)}z` }),
      svg("path", { class: "seen", d: line() }),
      at && [svg("line", { class: "chosen", x1: x(chosen), x2: x(chosen), y1: y(0), y2: y(at.seen) }), svg("circle", { cx: x(chosen), cy: y(at.seen), r: 5.5 })],
      certificate?.max_error <= most && svg("circle", { class: "proven", cx: x(certificate.max_error), cy: y(certificate.answered), r: 6.5 }),
    );
  }

  plot.onclick = (event) => {
    const distance = ({ error }) => Math.abs(x(error) - (event.clientX - plot.getBoundingClientRect().left));
    choose(points.reduce((best, point) => (distance(point) < distance(best) ? point : best)).error);
  };
  new ResizeObserver(draw).observe(plot);
  return {
    element: h("figure.stack", null, h("h3", null, "Share of images that it answers by itself"), plot, legend),
    show(...shown) {
      [points, chosen, certificate] = shown;
      provenKey.hidden = !certificate;
      draw();
    },
  };
}
