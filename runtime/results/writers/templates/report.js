const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const unpack = (text, Type) => new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
const states = unpack(data.states, Uint8Array);
const probabilities = unpack(data.probabilities, Uint16Array);
const cellularity = data.cellularity === null ? null : unpack(data.cellularity, Uint16Array);
const byStudent = data.byStudent === null ? null : unpack(data.byStudent, Uint8Array);
const rows = new Map(Array.from(unpack(data.scored, Uint32Array), (tile, row) => [tile, row]));
const [viewer, frame, tip] = ["viewer", "frame", "tip"].map(byId);
const [slideWidth, slideHeight] = data.size;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// The slide's point at the middle of the frame, and the magnification over the view that fits it all.
let view = { x: slideWidth / 2, y: slideHeight / 2, zoom: 1 };
const fitted = () => 1.03 * Math.max(slideWidth / frame.clientWidth, slideHeight / frame.clientHeight);
const unitsPerPx = () => fitted() / view.zoom;
const closest = () => Math.max(4, (fitted() * 224) / data.tile[0]);

function show(x, y, zoom) {
  view = { x: clamp(x, 0, slideWidth), y: clamp(y, 0, slideHeight), zoom: clamp(zoom, 1, closest()) };
  const [width, height] = [frame.clientWidth * unitsPerPx(), frame.clientHeight * unitsPerPx()];
  viewer.setAttribute("viewBox", `${view.x - width / 2} ${view.y - height / 2} ${width} ${height}`);
  // Labels are scaled by a transform, since browsers cap a font's size.
  for (const label of viewer.querySelectorAll("text")) {
    const [left, top] = [label.getAttribute("x"), label.getAttribute("y")];
    label.setAttribute("transform", `translate(${left} ${top}) scale(${unitsPerPx()}) translate(${-left} ${-top})`);
  }
  const power = 10 ** Math.floor(Math.log10(width / 4));
  const length = power * [5, 2, 1].find((step) => step * power <= width / 4);
  // In percent, so that it stays true on paper, where the frame has another size.
  Object.assign(byId("scale"), { hidden: !data.hasScale, textContent: length < 1000 ? `${length} µm` : `${length / 1000} mm` });
  byId("scale").style.width = `${(100 * length) / width}%`;
}

function pointAt(event) {
  return new DOMPoint(event.clientX, event.clientY).matrixTransform(viewer.getScreenCTM().inverse());
}

function zoomAbout(point, factor) {
  const zoom = clamp(view.zoom * factor, 1, closest());
  const kept = view.zoom / zoom;
  show(point.x + (view.x - point.x) * kept, point.y + (view.y - point.y) * kept, zoom);
}

function describe(tile) {
  const row = rows.get(tile);
  const place = `x ${(tile % data.columns) * data.tilePx[0]}, y ${Math.floor(tile / data.columns) * data.tilePx[1]}`;
  if (row === undefined) return `Not scored: ${data.stateNames[states[tile]].toLowerCase()}\n${place}`;
  const shares = data.classes.map((_, k) => probabilities[row * data.classes.length + k] / 65535);
  const lines = data.classes.map((own, k) => `${own.name}: ${(100 * shares[k]).toFixed(1)}%`);
  if (cellularity) lines.unshift(`Cellularity ${(cellularity[row] / 100).toFixed(0)}%`);
  if (byStudent) lines.push(`Scored by the ${byStudent[row] ? "student" : "teacher"}`);
  return [...lines, place].join("\n");
}

function hover(event) {
  const { x, y } = pointAt(event);
  tip.hidden = !(x >= 0 && y >= 0 && x < slideWidth && y < slideHeight);
  if (tip.hidden) return;
  tip.textContent = describe(Math.floor(y / data.tile[1]) * data.columns + Math.floor(x / data.tile[0]));
  const box = frame.getBoundingClientRect();
  const beside = (at, size, room) => `${at + 16 + size < room ? at + 16 : Math.max(0, at - 16 - size)}px`;
  tip.style.left = beside(event.clientX - box.left, tip.offsetWidth, box.width);
  tip.style.top = beside(event.clientY - box.top, tip.offsetHeight, box.height);
}

function mark(x, y, width, height, zoom) {
  for (const [name, value] of Object.entries({ x, y, width, height })) byId("marker").setAttribute(name, value);
  show(x + width / 2, y + height / 2, zoom);
  tip.hidden = true;
  frame.scrollIntoView({ block: "nearest" });
}

function find(tile) {
  const [width, height] = data.tile;
  mark((tile % data.columns) * width, Math.floor(tile / data.columns) * height, width, height, (fitted() * 72) / width);
}

function findBox(pixels) {
  const [x, y, width, height] = pixels.map((value, at) => (value * data.tile[at % 2]) / data.tilePx[at % 2]);
  mark(x, y, width, height, Math.min(slideWidth / width, slideHeight / height, (fitted() * 144) / data.tile[0]) / 2);
}

let grabbed = null;
viewer.addEventListener("pointerdown", (event) => {
  grabbed = pointAt(event);
  viewer.setPointerCapture(event.pointerId);
  hover(event);
});
viewer.addEventListener("lostpointercapture", () => (grabbed = null));
viewer.addEventListener("pointerleave", (event) => (tip.hidden ||= event.pointerType === "mouse"));
viewer.addEventListener("pointermove", (event) => {
  const point = pointAt(event);
  if (grabbed) show(view.x + grabbed.x - point.x, view.y + grabbed.y - point.y, view.zoom);
  hover(event);
});
viewer.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoomAbout(pointAt(event), 1.002 ** -clamp(event.deltaY * (event.deltaMode ? 40 : 1), -300, 300));
}, { passive: false });

const fit = () => show(slideWidth / 2, slideHeight / 2, 1);
const refresh = () => show(view.x, view.y, view.zoom);
byId("in").addEventListener("click", () => zoomAbout(view, 1.6));
byId("out").addEventListener("click", () => zoomAbout(view, 1 / 1.6));
byId("fit").addEventListener("click", fit);
byId("opacity").addEventListener("input", (event) => {
  byId("heat").style.opacity = event.target.value / 100;
  byId("overview").style.filter = `grayscale(${Math.min(1, event.target.value / 40)})`;
});
for (const box of document.querySelectorAll("[data-layer]")) {
  box.addEventListener("change", () => (byId(box.dataset.layer).style.display = box.checked ? "inline" : "none"));
}
for (const button of document.querySelectorAll("[data-tile]")) {
  button.addEventListener("click", () => find(Number(button.dataset.tile)));
}
for (const button of document.querySelectorAll("[data-box]")) {
  button.addEventListener("click", () => findBox(button.dataset.box.split(" ").map(Number)));
}
new ResizeObserver(refresh).observe(frame);
matchMedia("print").addEventListener("change", refresh);
fit();
