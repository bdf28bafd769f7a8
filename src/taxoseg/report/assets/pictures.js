const [level, opacity] = ["level", "opacity"].map((id) => document.getElementById(id));
const bytes = (hex) => [1, 3, 5].map((at) => parseInt(hex.trim().slice(at, at + 2), 16));
const COLOURS = data.colours.map(bytes);
const [SLIP, CROSS] = ["--slip", "--cross"].map((name) => bytes(getComputedStyle(document.body).getPropertyValue(name)));
const BLACK = [0, 0, 0];

async function unpack(text) {
  const stream = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]).stream();
  return new Int16Array(await new Response(stream.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer());
}

const atLevel = (node, depth) => data.paths[node][Math.min(depth, data.paths[node].length) - 1];

// A coarse label is matched by any class below it.
function errorColour(truth, answer, depth) {
  if (truth < 0 || data.paths[answer].includes(atLevel(truth, depth))) return BLACK;
  return data.paths[truth][0] === data.paths[answer][0] ? SLIP : CROSS;
}

function paint({ canvas, photo, truth, answer }) {
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.drawImage(photo, 0, 0);
  const image = pen.getImageData(0, 0, canvas.width, canvas.height);
  const [pixels, depth, share, kind] = [image.data, +level.value, opacity.value / 100, canvas.dataset.kind];
  const nodes = kind === "truth" ? truth : answer;
  for (let i = 0; i < nodes.length; i++) {
    const colour = kind === "errors" ? errorColour(truth[i], answer[i], depth) : nodes[i] < 0 ? BLACK : COLOURS[atLevel(nodes[i], depth)];
    const weight = kind === "errors" && colour !== BLACK ? Math.min(1.5 * share, 1) : share;
    for (let c = 0; c < 3; c++) pixels[4 * i + c] += (colour[c] - pixels[4 * i + c]) * weight;
  }
  pen.putImageData(image, 0, 0);
}

const panels = [];
for (const article of document.querySelectorAll(".picture")) {
  const photo = article.querySelector("img");
  const [truth] = await Promise.all([unpack(article.dataset.truth), photo.decode()]);
  let answer = await unpack(article.querySelector("[data-nodes]").dataset.nodes);
  for (const element of article.querySelectorAll("img, canvas")) {
    if (element.dataset.nodes) answer = await unpack(element.dataset.nodes);
    const panel = { canvas: element, photo, truth, answer };
    if (element !== photo) paint(panels[panels.push(panel) - 1]);
    onPoint(element, (x, y) => {
      const i = Math.floor(y * photo.naturalHeight) * photo.naturalWidth + Math.floor(x * photo.naturalWidth);
      const name = (node) => (node < 0 ? "void" : data.names[atLevel(node, +level.value)]);
      return `truth: ${name(truth[i])}\nprediction: ${name(panel.answer[i])}`;
    });
  }
}

// While a control moves, only what is on screen follows; the rest does once it is let go.
function onScreen({ canvas }) {
  const box = canvas.getBoundingClientRect();
  return box.bottom > 0 && box.top < innerHeight;
}
document.getElementById("controls").addEventListener("input", () => panels.filter(onScreen).forEach(paint));
document.getElementById("controls").addEventListener("change", () => panels.forEach(paint));
document.body.dataset.ready = "true";
