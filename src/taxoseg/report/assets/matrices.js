// A square of shares between classes, in the order of the tree, with a frame around each group.
function drawMatrix(id, { nodes, cells }, offDiagonal, describe) {
  const canvas = document.getElementById(id);
  const count = nodes.length;
  const named = count <= 160;
  const margin = named ? 96 : 1;
  const room = (canvas.parentElement.clientWidth - margin - 2) / Math.max(count, 1);
  const cell = named ? Math.min(Math.max(Math.floor(room), 8), 34) : Math.max(room, 1);
  const side = Math.ceil(margin + count * cell + 2);
  const zoom = named ? 2 : 1;
  canvas.width = canvas.height = side * zoom;
  canvas.style.width = `${side}px`;
  const pen = canvas.getContext("2d");
  pen.scale(zoom, zoom);
  pen.translate(margin, margin);
  pen.fillStyle = "#f6f7fa";
  pen.fillRect(0, 0, count * cell, count * cell);
  for (const [row, column, share] of cells) {
    pen.globalAlpha = Math.sqrt(share / 1000);
    pen.fillStyle = row === column ? "#2563b8" : offDiagonal;
    pen.fillRect(column * cell, row * cell, cell, cell);
  }
  pen.globalAlpha = 1;

  const spans = new Map();
  nodes.forEach((node, i) => data.paths[node].slice(0, -1).forEach((group) => spans.set(group, [spans.get(group)?.[0] ?? i, i + 1])));
  for (const [group, [start, end]] of spans) {
    pen.lineWidth = data.paths[group].length === 1 ? 1.4 : 0.6;
    pen.strokeRect(start * cell, start * cell, (end - start) * cell, (end - start) * cell);
  }
  pen.font = `${Math.min(cell, 12)}px system-ui, sans-serif`;
  pen.fillStyle = "#1c2330";
  pen.textBaseline = "middle";
  for (const [i, node] of named ? nodes.entries() : []) {
    pen.textAlign = "right";
    pen.fillText(data.names[node], -4, (i + 0.5) * cell, margin - 6);
    pen.rotate(-Math.PI / 2);
    pen.textAlign = "left";
    pen.fillText(data.names[node], 4, (i + 0.5) * cell, margin - 6);
    pen.rotate(Math.PI / 2);
  }

  const shares = new Map(cells.map(([row, column, share]) => [row * count + column, share / 10]));
  onPoint(canvas, (x, y) => {
    const [column, row] = [x, y].map((at) => Math.floor((at * side - margin) / cell));
    const [from, to] = [row, column].map((i) => data.names[nodes[i]]);
    return from === undefined || to === undefined ? "" : describe(from, to, shares.get(row * count + column) ?? 0);
  });
}

drawMatrix("confusion-matrix", data.confusion, "#e5195f", (from, to, share) => `${share}% of ${from} is called ${to}`);
drawMatrix("graph-matrix", data.graph, "#0b7a3b", (from, to, share) => `${from} depends on ${to}: ${share}%`);

