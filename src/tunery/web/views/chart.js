// A chart of lines or points, whose values can be read with the pointer or the arrow keys.
import { PALETTE } from "./colours.js";
import { fill, h, svg } from "./dom.js";
import { figure, whole } from "./format.js";

const MARGIN = { left: 48, right: 24, top: 12, bottom: 40 };

/** Round numbers that cover a range. */
function ticksFor(least, most, count, smallest = 0) {
  const rough = Math.max((most - least || Math.abs(most) || 1) / count, smallest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.floor(least / step + 1e-9);
  const length = Math.max(Math.ceil(most / step - 1e-9) - first, 1) + 1;
  return Array.from({ length }, (_, place) => Number(((first + place) * step).toPrecision(12)));
}

const scaleOf = (least, most, from, to) => (value) => from + ((value - least) / (most - least)) * (to - from);

const nearestTo = (x, points) =>
  points.reduce((best, point) => (Math.abs(point.x - x) < Math.abs(best.x - x) ? point : best));

function marksOf({ points, colour, dots }, toX, toY) {
  const at = (key) => (point) => `${toX(point.x).toFixed(1)},${toY(point[key]).toFixed(1)}`;
  const band = points.some((point) => point.low < point.high) && [
    ...points.map(at("high")),
    ...points.map(at("low")).reverse(),
  ];
  const dot = (point) =>
    svg("circle", { cx: toX(point.x), cy: toY(point.y), r: points.length > 1 ? 3.5 : 6 });
  return svg(
    "g",
    { style: { color: colour } },
    band && svg("polygon", { points: band.join(" ") }),
    svg("polyline", { points: points.map(at("y")).join(" ") }),
    (points.length === 1 || (dots && points.length <= 60)) && points.map(dot),
  );
}

/**
 * Gives an element with `show(series, options)`. A series is { name, points: [{ x, y, low, high }] }, and may
 * have a `colour` and `dots`.
 */
export function chart(options) {
  const [plot, legend, tip] = [h("div.plot", { role: "img", tabindex: 0 }), h("ul.legend"), h("div.tip")];
  const rule = svg("line.rule");
  let [series, places, place, toX] = [[], [], -1, null];
  const settings = { xTitle: "Step", xText: whole, xStep: 1, yText: figure, height: 240, ...options };

  function draw() {
    const [width, { height, xText, yText }] = [plot.clientWidth, settings];
    if (!width) return;
    if (!places.length) return fill(plot, h("p.muted", "Nothing has been measured yet."));
    const ys = series.flatMap(({ points }) => points.flatMap(({ y, low = y, high = y }) => [low, high]));
    const covering = ticksFor(Math.min(places[0], 0), places.at(-1), width < 400 ? 4 : 7, settings.xStep);
    // A line runs to the edge, while lone points need room around them.
    const last = series.some(({ points }) => points.length > 1) ? places.at(-1) : covering.at(-1);
    const xTicks = covering.filter((tick) => tick <= last);
    const yTicks = ticksFor(Math.min(...ys), Math.max(...ys), 4);
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const toY = scaleOf(yTicks[0], yTicks.at(-1), bottom, MARGIN.top);
    toX = scaleOf(xTicks[0], last, MARGIN.left, right);
    Object.entries({ y1: MARGIN.top, y2: bottom }).forEach((pair) => rule.setAttribute(...pair));
    fill(
      plot,
      svg(
        "svg",
        { width, height, "aria-hidden": "true" },
        yTicks.map((tick) => [
          svg("line", { x1: MARGIN.left, x2: right, y1: toY(tick), y2: toY(tick) }),
          svg("text.end", { x: MARGIN.left - 8, y: toY(tick) + 4 }, yText(tick).replace(".0%", "%")),
        ]),
        xTicks.map((tick) => svg("text", { x: toX(tick), y: bottom + 18 }, xText(tick))),
        svg("text", { x: (MARGIN.left + right) / 2, y: height - 4 }, settings.xTitle),
        rule,
        series.map((one) => marksOf(one, toX, toY)),
      ),
    );
    point(place);
  }

  function point(chosen) {
    place = Math.min(chosen, places.length - 1);
    rule.style.visibility = tip.style.visibility = place < 0 ? "hidden" : "visible";
    if (place < 0) return fill(tip);
    const x = places[place];
    ["x1", "x2"].forEach((name) => rule.setAttribute(name, toX(x)));
    tip.classList.toggle("left", toX(x) > plot.clientWidth / 2);
    const here = series.filter(({ points }) => points[0].x <= x && x <= points.at(-1).x);
    fill(
      tip,
      h("strong", `${settings.xTitle}: ${settings.xText(x)}`),
      here.map((one) => key(one, h("b", settings.yText(nearestTo(x, one.points).y)))),
    );
  }

  const key = ({ name, colour }, value) => h("div.key", { style: { color: colour } }, h("span", name), value);

  plot.addEventListener("pointermove", (event) => {
    const offset = event.clientX - plot.getBoundingClientRect().left;
    if (places.length)
      point(
        nearestTo(
          offset,
          places.map((x, index) => ({ x: toX(x), index })),
        ).index,
      );
  });
  plot.addEventListener("keydown", (event) => {
    const stride = { ArrowLeft: -1, ArrowRight: 1 }[event.key] * Math.ceil(places.length / 50);
    if (stride) point(place < 0 ? places.length - 1 : Math.max(place + stride, 0));
  });
  ["pointerleave", "blur"].forEach((name) => plot.addEventListener(name, () => point(-1)));
  new ResizeObserver(draw).observe(plot);
  plot.style.height = `${settings.height}px`;
  tip.setAttribute("aria-live", "polite");

  function show(given, changes) {
    Object.assign(settings, changes);
    series = given
      .map((one, number) => ({ colour: PALETTE[number % PALETTE.length], ...one }))
      .map((one) => ({ ...one, points: one.points.filter(({ y }) => Number.isFinite(y)) }))
      .filter(({ points }) => points.length);
    places = [...new Set(series.flatMap(({ points }) => points.map(({ x }) => x)))].sort((a, b) => a - b);
    const ends = series.map(({ name, points }) => `${name} ends at ${settings.yText(points.at(-1).y)}.`);
    plot.setAttribute("aria-label", [`${settings.title}.`, ...ends].join(" "));
    fill(
      legend,
      series.map((one) => h("li", key(one))),
    );
    draw();
    return element;
  }

  const element = Object.assign(h("div.chart", plot, tip, legend), { show });
  return element;
}
