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
  view = { zoom: clamp(zoom, 1, closest()) };
  const [width, height] = [frame.clientWidth * unitsPerPx(), frame.clientHeight * unitsPerPx()];
  // A little beyond the far edges, so that a place there can stand clear of the card.
  Object.assign(view, { x: clamp(x, 0, slideWidth + width / 4), y: clamp(y, 0, slideHeight + height / 4) });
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

// The sides of some tiles that no other of them shares.
function outlineOf(tiles) {
  const held = new Set(tiles);
  const sides = (tile) => {
    const [x, y, width, height] = inUnits(boxOf(tile));
    const column = tile % data.columns;
    return [
      held.has(tile - data.columns) ? "" : `M${x},${y}h${width}`,
      held.has(tile + data.columns) ? "" : `M${x},${y + height}h${width}`,
      column > 0 && held.has(tile - 1) ? "" : `M${x},${y}v${height}`,
      column < data.columns - 1 && held.has(tile + 1) ? "" : `M${x + width},${y}v${height}`,
    ];
  };
  return tiles.flatMap(sides).join("");
}

function mark(path) {
  for (const id of ["marker", "marker-halo"]) byId(id).setAttribute("d", path);
}

// What the marker is on. It has a `title`, and may have `tiles`, the one `tile` to describe, and its `stop`.
let chosen = null;
// An image of a tile, if there is one. The review page has them all.
let pictureOf = (tile) => {
  const src = data.pictures[tile] ?? document.querySelector(`[data-tile="${tile}"] img`)?.src;
  return src && Object.assign(new Image(), { src });
};

function choose(what) {
  chosen = what;
  const hasTile = what.tile !== undefined;
  const picture = hasTile && pictureOf(what.tile);
  mark(outlineOf(what.tiles ?? []));
  byId("chosen").hidden = false;
  byId("chosen-text").textContent = [what.title, hasTile && !what.isLeftOut && describe(what.tile)].filter(Boolean).join("\n");
  byId("chosen-picture").replaceChildren(...(picture ? [Object.assign(picture, { alt: "The chosen tile" })] : []));
  announce("chosen");
}

function chooseAt(point) {
  const isInside = (area) => area.isPointInFill(new DOMPoint(point.x, point.y));
  const marks = [...viewer.querySelectorAll(".area")].filter(isInside).map((area) => area.dataset.title);
  const isLeftOut = marks.includes("Marked to be left out");
  choose({ title: marks.join("\n"), tile: tileAt(point), tiles: [tileAt(point)], isLeftOut });
}

function unchoose() {
  chosen = null;
  mark("");
  byId("chosen").hidden = true;
  announce("chosen");
}

// The view that shows a box of the slide's pixels in the part of the frame that the card leaves free.
function viewOf(box) {
  const [x, y, width, height] = inUnits(box);
  const isCardBelow = matchMedia("(max-width: 600px)").matches;
  const cardWidth = isCardBelow ? 0 : Math.min(270, 0.4 * frame.clientWidth);
  const cardHeight = isCardBelow ? 0.42 * frame.clientWidth : 0;
  const room = 0.8 * Math.min((frame.clientWidth - cardWidth) / width, (frame.clientHeight - cardHeight) / height);
  const zoom = clamp(fitted() * Math.min(room, data.largestTile / 4 / data.tile[0]), 1, closest());
  const perPx = fitted() / zoom;
  return { x: x + (width + cardWidth * perPx) / 2, y: y + (height + cardHeight * perPx) / 2, zoom };
}

function find(box, what) {
  const { x, y, zoom } = viewOf(box);
  choose(what);
  show(x, y, zoom);
  frame.scrollIntoView({ block: "nearest" });
}

const isSameStop = (one, other) => one.title === other.title && String(one.box) === String(other.box);
let stopsShown = () => data.stops;
let titleOf = (stop) => `${data.stops.indexOf(stop) + 1} of ${data.stops.length}: ${stop.title}`;
let lastStop = null;

function goTo(stop) {
  lastStop = { stop, at: stopsShown().indexOf(stop) };
  find(stop.box, { title: titleOf(stop), tile: stop.tile, tiles: stop.tiles, stop });
}

function step(by) {
  const stops = stopsShown();
  if (!stops.length) return;
  // A correction may have removed the last one shown. Then its successor is in its place.
  const at = stops.findIndex((stop) => lastStop && isSameStop(stop, lastStop.stop));
  const next = at >= 0 ? at + by : (lastStop?.at ?? 0) - (by < 0);
  goTo(stops.at(next % stops.length));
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
  if (announce("released", point) && travelled < 6 && isOnSlide(point)) chooseAt(point);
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
const arrowKeys = { arrowleft: pan(-1, 0), arrowright: pan(1, 0), arrowup: pan(0, -1), arrowdown: pan(0, 1) };
// These have another use on any button, so they need the frame to have the focus.
const frameKeys = { enter: () => isOnSlide(view) && chooseAt(view) };
document.addEventListener("keydown", (event) => {
  const key = `${event.ctrlKey || event.metaKey ? "ctrl+" : ""}${event.key.toLowerCase()}`;
  const isTyping = event.target.matches("input:not([type=checkbox], [type=radio], [type=range]), textarea");
  const needsArrows = event.target.matches("input:not([type=checkbox]), textarea, select");
  const act = (event.target === frame && frameKeys[key]) || (!needsArrows && arrowKeys[key]) || ((!isTyping || key === "escape") && keys[key]);
  if (!act || event.altKey) return;
  event.preventDefault();
  act(event);
});
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const { tile, box, kind, title } = button.dataset;
  const stop = data.stops.find((own) => own.kind === kind && own.box.join(" ") === box);
  if (actions[button.id]) actions[button.id]();
  else if (stop) goTo(stop);
  else if (box) find(box.split(" ").map(Number), { title });
  else if (tile) find(boxOf(Number(tile)), { tile: Number(tile), tiles: [Number(tile)] });
  else return;
  // Or Enter would press the button again. Whoever came to it by the keys stays there.
  if (event.detail) frame.focus({ preventScroll: true });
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
  onScreen = { ...view, folded: [...document.querySelectorAll("details:not([open])")] };
  for (const details of onScreen.folded) details.open = true;
  fit();
});
addEventListener("afterprint", () => {
  for (const details of onScreen.folded) details.open = false;
  show(onScreen.x, onScreen.y, onScreen.zoom);
});
matchMedia("print").addEventListener("change", refresh);
new ResizeObserver(refresh).observe(frame);
fit();
frame.focus({ preventScroll: true });
