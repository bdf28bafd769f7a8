const LINE_COLOURS = ["#2563b8", "#d9480f", "#0b7a3b", "#8e44ad", "#a07800", "#0c8599", "#c2255c", "#495057"];

function add(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.textContent = text;
  return element;
}

// Round values that span `values`, and the function that places a value between `from` and `to`.
function scale(values, from, to) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const rough = (most - least || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(least / step);
  const ticks = Array.from({ length: Math.max(Math.ceil(most / step) - first, 1) + 1 }, (_, i) => +((first + i) * step).toPrecision(6));
  return [ticks, (value) => from + ((value - ticks[0]) / (ticks.at(-1) - ticks[0])) * (to - from)];
}

function drawChart(title, across, lines) {
  const points = Object.values(lines).flat();
  if (!points.length) return;
  const figure = document.querySelector(".charts").appendChild(document.createElement("figure"));
  figure.appendChild(document.createElement("h4")).textContent = title;
  const svg = add(figure, "svg", { viewBox: "0 0 360 220", role: "img", "aria-label": title });
  const legend = figure.appendChild(document.createElement("figcaption"));
  const [xTicks, x] = scale([0, ...points.map((point) => point[0])], 36, 342);
  const [yTicks, y] = scale(points.map((point) => point[1]), 186, 8);
  for (const tick of yTicks) {
    add(svg, "line", { x1: 36, x2: 342, y1: y(tick), y2: y(tick), stroke: "#dfe3ea" });
    add(svg, "text", { x: 31, y: y(tick) + 4, "text-anchor": "end" }, tick);
  }
  xTicks.forEach((tick) => add(svg, "text", { x: x(tick), y: 201, "text-anchor": "middle" }, tick));
  add(svg, "text", { x: 189, y: 216, "text-anchor": "middle" }, across);
  Object.entries(lines).forEach(([name, line], i) => {
    const colour = LINE_COLOURS[i % LINE_COLOURS.length];
    add(svg, "polyline", { points: line.map(([a, b]) => `${x(a)},${y(b)}`).join(" "), fill: "none", stroke: colour, "stroke-width": 2 });
    if (line.length < 12) line.forEach(([a, b]) => add(svg, "circle", { cx: x(a), cy: y(b), r: 3, fill: colour }));
    Object.assign(legend.appendChild(document.createElement("span")), { textContent: name }).style.color = colour;
  });
}

const losses = {};
for (const entry of data.log) {
  Object.entries(entry.losses ?? {}).forEach(([name, loss]) => (losses[name] ??= []).push([entry.step, loss]));
}
drawChart("Loss", "step", losses);
const checks = data.log.filter((entry) => typeof entry.sample_miou === "number");
drawChart("Validation mIoU", "step", {
  [`on ${checks[0]?.images} of the validation images`]: checks.map((entry) => [entry.step, 100 * entry.sample_miou]),
});
if (data.backoff) {
  const line = (errors, kept) => errors.map((error, i) => [100 * error, 100 * kept[i]]);
  drawChart("Information kept", "% of pixels wrong", {
    "back-off": line(data.backoff.error, data.backoff.information),
    "plain rejection": line(data.backoff.rejection_error, data.backoff.rejection_information),
  });
}

