// On the review page: the tools, which mark an area that is drawn, or the tiles that the marker is on.
const toolKeys = { escape: "look", b: "bed", a: "bed-add", c: "bed-cut", h: "healthy", i: "in-situ", x: "left-out", s: "separate", d: "deposit", v: "percent" };
const CLICK_PX = 6;
let corners = [];
// The stroke of the hand that is down, and the focus or gland under a first corner.
let freehand = null;
let offered = null;
let pressed = null;

const tool = () => document.querySelector("[name=tool]:checked").value;
const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y) / unitsPerPx();

function showDraft() {
  const points = freehand ?? corners;
  byId("draft").setAttribute("d", points.length ? `M${points.map(({ x, y }) => `${x},${y}`).join("L")}h0` : "");
  byId("apply").disabled = tool() === "look" || !(corners.length > 2 || offered || chosen?.tiles);
}

function setCorners(points) {
  corners = points;
  if (offered && !chosen) mark("");
  offered = null;
  // So that Apply can never mean a tile that was chosen before.
  if (corners.length && chosen) unchoose();
  showDraft();
}

async function addCorner(point) {
  const points = [...corners, { x: point.x, y: point.y }];
  setCorners(points);
  if (points.length > 1 || !isOnSlide(point)) return;
  const patch = await fetch(`patches/${tileAt(point)}`).then((answer) => answer.json()).catch(() => ({}));
  if (corners !== points || !patch.tiles?.length) return;
  offered = patch.tiles;
  mark(outlineOf(offered));
  showDraft();
  say(`This is ${patch.title}, of ${offered.length.toLocaleString("en")} tile${offered.length > 1 ? "s" : ""}. Click it again or Apply to take all of it, or go on with the corners.`);
}

function pick(name) {
  document.querySelector(`[name=tool][value=${name}]`).checked = true;
  frame.classList.toggle("drawing", name !== "look");
  if (name === "look") setCorners([]);
  showDraft();
  say(name === "look" ? "" : "Drag around an area. Or click a focus, a gland or an area's corners, and then Apply.");
}

function sendStroke(points, tiles) {
  const percent = byId("percent");
  if (tool() === "percent" && !percent.checkValidity()) {
    if (points) setCorners(points);
    return say("Give a percentage from 0 to 100, and press Apply.", true);
  }
  const inPixels = points?.map(({ x, y }) => [x / unitsPerSlidePx[0], y / unitsPerSlidePx[1]]);
  const stroke = { tool: tool(), points: inPixels, tiles, percent: tool() === "percent" ? percent.valueAsNumber : null };
  setCorners([]);
  unchoose();
  // After a fault, Apply sends the same again.
  const keep = (answer) => points && !answer.isSaved && !answer.isOutdated && !corners.length && setCorners(points);
  sendEdit(() => ({ stroke, seen: data.areas }), keep);
}

function apply() {
  if (byId("apply").disabled) return;
  if (corners.length > 2) return sendStroke(corners);
  const stop = chosen?.stop;
  sendStroke(undefined, offered ?? chosen.tiles);
  if (stop && !chosen) announce("marking", stop);
}

// A drag that was meant to move the slide does not turn back to its start, or comes back along its own line.
function enclosesSomething(points) {
  let length = 0;
  let doubleArea = 0;
  for (const [at, point] of points.slice(1).entries()) {
    const before = points[at];
    length += distance(before, point);
    doubleArea += (before.x - points[0].x) * (point.y - points[0].y) - (point.x - points[0].x) * (before.y - points[0].y);
  }
  const gap = distance(points[0], points.at(-1));
  const meanWidth = Math.abs(doubleArea) / unitsPerPx() ** 2 / (length + gap);
  return gap < 0.65 * length && meanWidth > Math.max(3, 0.012 * length);
}

function endStroke() {
  const points = freehand;
  freehand = null;
  showDraft();
  if (enclosesSomething(points)) return sendStroke(points);
  show(view.x + points[0].x - points.at(-1).x, view.y + points[0].y - points.at(-1).y, view.zoom);
  say("That drag enclosed nothing, so it only moved the slide.");
}

frame.addEventListener("pressed", (event) => {
  // A second finger means a pinch, and no stroke.
  freehand = null;
  pressed = event.detail;
  showDraft();
});
frame.addEventListener("dragged", (event) => {
  // Between the corners of an area, the mouse moves the slide. One corner may be a stray click, and a finger always draws.
  const isFinger = [...pointers.values()][0].pointerType !== "mouse";
  if (tool() === "look" || (corners.length > 1 && !isFinger)) return;
  event.preventDefault();
  if (!freehand && travelled < CLICK_PX) return;
  freehand = [...(freehand ?? [pressed]), event.detail];
  showDraft();
});
frame.addEventListener("released", (event) => {
  if (tool() === "look") return;
  event.preventDefault();
  if (freehand) return endStroke();
  if (travelled >= CLICK_PX) return;
  // A second click takes what the first has offered, or closes the corners.
  if (offered && offered.includes(tileAt(event.detail)) && distance(corners[0], event.detail) < 3 * CLICK_PX) return apply();
  if (corners.length && distance(corners.at(-1), event.detail) < CLICK_PX) return apply();
  addCorner(event.detail);
});
frame.addEventListener("chosen", () => (chosen || offered ? setCorners([]) : showDraft()));

const chooseMiddle = frameKeys.enter;
actions.apply = apply;
Object.assign(frameKeys, {
  enter: () => (tool() === "look" ? chooseMiddle() : apply()),
  " ": () => tool() !== "look" && addCorner(view),
  backspace: () => setCorners(corners.slice(0, -1)),
});
for (const [key, name] of Object.entries(toolKeys)) {
  if (!byId("tools").querySelector(`[value="${name}"]`)) continue;
  keys[key] = () => {
    if (name === "look" && tool() === name) unchoose();
    pick(name);
    if (name === "percent") byId("percent").select();
    else frame.focus();
  };
}
byId("tools").addEventListener("change", (event) => event.target.name === "tool" && pick(tool()));
byId("tools").addEventListener("click", (event) => {
  if (event.detail && event.target.type !== "number") setTimeout(() => document.activeElement === byId("percent") || frame.focus({ preventScroll: true }));
});
byId("percent").addEventListener("input", () => tool() === "percent" || pick("percent"));
byId("percent").addEventListener("keydown", (event) => event.key === "Enter" && frame.focus());
document.addEventListener("click", (event) => {
  const id = event.target.dataset?.remove;
  if (id) sendEdit(() => ({ remove: id }));
});
