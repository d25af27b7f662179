// The slide in its frame: an SVG that is panned and zoomed by mouse, keys and touch. The review page builds on it.
const byId = (id) => document.getElementById(id);
const unpack = (text, Type) => text === null ? null : new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const [viewer, frame, tip] = ["viewer", "frame", "tip"].map(byId);
const announce = (name, detail) => frame.dispatchEvent(new CustomEvent(name, { detail, cancelable: true }));

let data, scores;
function readData() {
  data = JSON.parse(byId("data").textContent);
  scores = {
    states: unpack(data.states, Uint8Array),
    probabilities: unpack(data.probabilities, Uint16Array),
    cellularity: unpack(data.cellularity, Uint16Array),
    own: unpack(data.modelCellularity, Uint16Array),
    doubtful: unpack(data.doubtful, Uint16Array),
    malignancy: unpack(data.malignancy, Uint8Array),
    byStudent: unpack(data.byStudent, Uint8Array),
    rows: new Map(Array.from(unpack(data.scored, Uint32Array), (tile, row) => [tile, row])),
  };
}
readData();
const [slideWidth, slideHeight] = data.size;
const unitsPerSlidePx = data.tile.map((side, axis) => side / data.tilePx[axis]);
const inUnits = (pixels) => pixels.map((value, at) => value * unitsPerSlidePx[at % 2]);
const isOnSlide = ({ x, y }) => x >= 0 && y >= 0 && x < slideWidth && y < slideHeight;
const tileAt = ({ x, y }) => Math.floor(y / data.tile[1]) * data.columns + Math.floor(x / data.tile[0]);
const boxOf = (tile) => [(tile % data.columns) * data.tilePx[0], Math.floor(tile / data.columns) * data.tilePx[1], ...data.tilePx];

// The slide's point at the middle of the frame, and the magnification over the view that fits it all.
let view = { x: slideWidth / 2, y: slideHeight / 2, zoom: 1 };
const fitted = () => 1.03 * Math.max(slideWidth / frame.clientWidth, slideHeight / frame.clientHeight);
const unitsPerPx = () => fitted() / view.zoom;
const closest = () => Math.max(4, (fitted() * data.largestTile) / data.tile[0]);

function show(x, y, zoom) {
  if (!frame.clientWidth || !frame.clientHeight) return;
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
  tip.hidden = true;
  announce("moved");
}
const fit = () => show(slideWidth / 2, slideHeight / 2, 1);
const refresh = () => show(view.x, view.y, view.zoom);
const pointAt = ({ clientX, clientY }) => new DOMPoint(clientX, clientY).matrixTransform(viewer.getScreenCTM().inverse());

function zoomAbout(point, factor) {
  const zoom = clamp(view.zoom * factor, 1, closest());
  const kept = view.zoom / zoom;
  show(point.x + (view.x - point.x) * kept, point.y + (view.y - point.y) * kept, zoom);
}

function describe(tile) {
  const row = scores.rows.get(tile);
  const place = `x ${boxOf(tile)[0]}, y ${boxOf(tile)[1]}`;
  if (row === undefined) return `Not scored: ${data.stateNames[scores.states[tile]].toLowerCase()}\n${place}`;
  const percent = (values) => `${(values[row] / 100).toFixed(0)}%`;
  const isCorrected = scores.own && scores.own[row] !== scores.cellularity[row];
  const share = (k) => (100 * scores.probabilities[row * data.classes.length + k]) / 65535;
  const lines = isCorrected ? [`Corrected. The model gave ${percent(scores.own)}`] : data.classes.map((own, k) => `${data.areShares ? "Share" : "Chance"} of ${own.name}: ${share(k).toFixed(1)}%`);
  if (data.classes.length === 1) lines.splice(0, 1, data.shading ? `${data.shading.name}: ${data.shading.values[row]}` : "Scored");
  // The classes' chances allow for the error in area alone, so beside doubt they would look too sure.
  if (scores.doubtful?.[row] >= 50 && !isCorrected) lines.splice(0, lines.length, `Doubtful epithelium ${percent(scores.doubtful)}`, `Malignancy ${(scores.malignancy[row] / 100).toFixed(2)}`);
  else if (scores.malignancy?.[row] >= 25 && scores.cellularity[row] >= 50 && !isCorrected) lines.unshift(`Malignancy ${(scores.malignancy[row] / 100).toFixed(2)}`);
  if (scores.cellularity) lines.unshift(`Cellularity ${percent(scores.cellularity)}`);
  if (scores.byStudent) lines.push(`Scored by the ${scores.byStudent[row] ? "student" : "teacher"}`);
  return [...lines, place].join("\n");
}

function hover(event) {
  const point = pointAt(event);
  tip.hidden = !isOnSlide(point);
  if (tip.hidden) return;
  tip.textContent = describe(tileAt(point));
  const box = frame.getBoundingClientRect();
  const beside = (at, size, room) => `${at + 16 + size < room ? at + 16 : Math.max(0, at - 16 - size)}px`;
  tip.style.left = beside(event.clientX - box.left, tip.offsetWidth, box.width);
  tip.style.top = beside(event.clientY - box.top, tip.offsetHeight, box.height);
}

// What the marker is on: its box in the slide's pixels, the tile that is described, and why it is shown.
let chosen = null;
function choose(box, tile, title = "") {
  chosen = { box, tile, title };
  inUnits(box).forEach((value, at) => byId("marker").setAttribute(["x", "y", "width", "height"][at], value));
  byId("chosen").hidden = false;
  byId("chosen-text").textContent = [title, describe(tile)].filter(Boolean).join("\n");
  announce("chosen");
}

function unchoose() {
  chosen = null;
  byId("marker").setAttribute("width", 0);
  byId("chosen").hidden = true;
  announce("chosen");
}

function find(box, title, tile) {
  const [x, y, width, height] = inUnits(box);
  const middle = { x: Math.min(x + width / 2, slideWidth - 1e-3), y: Math.min(y + height / 2, slideHeight - 1e-3) };
  const room = Math.min(frame.clientWidth / width, frame.clientHeight / height) / 2;
  choose(box, tile ?? tileAt(middle), title);
  show(middle.x, middle.y, fitted() * Math.min(room, data.largestTile / 3 / data.tile[0]));
  frame.scrollIntoView({ block: "nearest" });
}

let stop = null;
function step(by) {
  const count = data.stops.length;
  if (!count) return;
  // A correction may have removed the last one shown. Then its successor is in its place.
  const at = data.stops.findIndex((own) => stop && String(own) === String(stop.own));
  const next = ((at >= 0 ? at + by : (stop?.at ?? 0) - (by < 0)) + count) % count;
  const [title, box, tile] = data.stops[next];
  stop = { own: data.stops[next], at: next };
  find(box, `${next + 1} of ${count}: ${title}`, tile);
}

// Where each finger, or the mouse, was last. One drags, and two pinch.
const pointers = new Map();
let travelled = 0;
function grip() {
  const [first, second = first] = pointers.values();
  const span = Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
  return { clientX: (first.clientX + second.clientX) / 2, clientY: (first.clientY + second.clientY) / 2, span };
}
viewer.addEventListener("pointerdown", (event) => {
  if (event.button) return;
  travelled = pointers.size ? Infinity : 0;
  pointers.set(event.pointerId, event);
  viewer.setPointerCapture(event.pointerId);
  frame.focus({ preventScroll: true });
  announce("pressed", pointAt(event));
});
viewer.addEventListener("pointermove", (event) => {
  if (!pointers.has(event.pointerId)) return event.pointerType === "mouse" && hover(event);
  const before = grip();
  pointers.set(event.pointerId, event);
  const after = grip();
  const [across, down] = [after.clientX - before.clientX, after.clientY - before.clientY];
  travelled += Math.hypot(across, down);
  if (travelled < Infinity && !announce("dragged", pointAt(event))) return;
  show(view.x - across * unitsPerPx(), view.y - down * unitsPerPx(), view.zoom);
  if (before.span && after.span) zoomAbout(pointAt(after), after.span / before.span);
});
viewer.addEventListener("pointerup", (event) => {
  if (!pointers.delete(event.pointerId)) return;
  const point = pointAt(event);
  if (announce("released", point) && travelled < 6 && isOnSlide(point)) choose(boxOf(tileAt(point)), tileAt(point));
});
viewer.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
viewer.addEventListener("pointerleave", () => (tip.hidden = true));
viewer.addEventListener("wheel", (event) => {
  // Beside the slide, or with no more to zoom out, the wheel is the page's. A touchpad's pinch comes with ctrlKey.
  if (!event.ctrlKey && (!isOnSlide(pointAt(event)) || (view.zoom === 1 && event.deltaY > 0))) return;
  event.preventDefault();
  zoomAbout(pointAt(event), (event.ctrlKey ? 1.01 : 1.002) ** -clamp(event.deltaY * (event.deltaMode ? 40 : 1), -300, 300));
}, { passive: false });

const pan = (across, down) => (event) => {
  const stride = (event.shiftKey ? 10 : 80) * unitsPerPx();
  show(view.x + across * stride, view.y + down * stride, view.zoom);
};
const actions = { in: () => zoomAbout(view, 1.6), out: () => zoomAbout(view, 1 / 1.6), fit, next: () => step(1), previous: () => step(-1), close: unchoose };
const keys = { "+": actions.in, "=": actions.in, "-": actions.out, 0: fit, n: actions.next, p: actions.previous, escape: unchoose };
// These have another use elsewhere on the page, so they need the frame to have the focus.
const frameKeys = { arrowleft: pan(-1, 0), arrowright: pan(1, 0), arrowup: pan(0, -1), arrowdown: pan(0, 1), enter: () => isOnSlide(view) && choose(boxOf(tileAt(view)), tileAt(view)) };
document.addEventListener("keydown", (event) => {
  const key = `${event.ctrlKey || event.metaKey ? "ctrl+" : ""}${event.key.toLowerCase()}`;
  const act = (event.target === frame && frameKeys[key]) || ((event.target.type !== "number" || key === "escape") && keys[key]);
  if (!act || event.altKey) return;
  event.preventDefault();
  act(event);
});
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  actions[button.id]?.();
  if (button.dataset.tile) find(boxOf(Number(button.dataset.tile)), "", Number(button.dataset.tile));
  if (button.dataset.box) find(button.dataset.box.split(" ").map(Number), button.dataset.title, button.dataset.described && Number(button.dataset.described));
});
byId("opacity").addEventListener("input", (event) => frame.style.setProperty("--heat", event.target.value / 100));
for (const box of document.querySelectorAll("[data-layer]")) {
  box.addEventListener("change", () => frame.classList.toggle(`without-${box.dataset.layer}`, !box.checked));
}
byId("shown-map")?.addEventListener("change", (event) => {
  for (const layer of byId("maps").children) layer.classList.toggle("shown", layer.id === `map-${event.target.value}`);
  for (const legend of document.querySelectorAll("[data-map]")) legend.hidden = legend.dataset.map !== event.target.value;
  frame.classList.toggle("with-map", Boolean(event.target.value));
});

// Paper gets the whole slide and the folded details, whatever the screen shows.
let onScreen = null;
addEventListener("beforeprint", () => {
  onScreen = { ...view, open: byId("model").open };
  byId("model").open = true;
  fit();
});
addEventListener("afterprint", () => {
  byId("model").open = onScreen.open;
  show(onScreen.x, onScreen.y, onScreen.zoom);
});
matchMedia("print").addEventListener("change", refresh);
new ResizeObserver(refresh).observe(frame);
fit();
frame.focus({ preventScroll: true });
