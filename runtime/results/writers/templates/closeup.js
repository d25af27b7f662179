// On the review page: the slide's own pixels and its cells, fetched for what is in view.
const BLOCK_PX = 512;
const COARSEST_FOR_CELLS = 1.5;
const blocks = new Map();
// Set from a move until its fetches start. An answer that comes meanwhile is for the view before.
let fetching = null;
let cellsAsked = null;
let cells = {};

function svg(tag, attributes) {
  const made = document.createElementNS(viewer.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function inView({ x, y, zoom }) {
  const [across, down] = [frame.clientWidth, frame.clientHeight].map((side) => (side * fitted()) / zoom / 2);
  const ends = [Math.max(0, x - across), Math.max(0, y - down), Math.min(slideWidth, x + across), Math.min(slideHeight, y + down)];
  return ends.map((value, at) => value / unitsPerSlidePx[at % 2]);
}

function blocksOf(shown) {
  const factor = fitted() / shown.zoom / unitsPerSlidePx[0];
  const best = Math.max(0, Math.floor(Math.log2(factor / Math.min(devicePixelRatio, 2)) + 0.3));
  const level = [best, best - 1, best + 1].find((own) => data.levels.includes(own));
  if (level === undefined || factor >= 1.5 * data.overviewFactor) return [];
  const [left, top, right, bottom] = inView(shown).map((value) => value / (BLOCK_PX << level));
  const found = [];
  for (let row = Math.floor(top); row < bottom - 1e-6; row++) {
    for (let column = Math.floor(left); column < right - 1e-6; column++) found.push([level, column, row]);
  }
  return found;
}

// The stops that are likely to be shown next. Their pixels are fetched ahead, and kept here: no answer may be cached.
let stopsAhead = () => [];
const tilePictures = new Map();

function fetchTile(tile) {
  const picture = tilePictures.get(tile) ?? Object.assign(new Image(), { src: `tiles/${tile}`, onerror: () => tilePictures.delete(tile) });
  tilePictures.delete(tile);
  tilePictures.set(tile, picture);
  if (tilePictures.size > 20) tilePictures.delete(tilePictures.keys().next().value);
  return picture;
}
pictureOf = fetchTile;

// The blocks of the last view stay under the new ones until those have come.
function prune() {
  if ([...blocks.values()].some((block) => block.isWanted && !block.isDone)) return;
  for (const [key, block] of blocks) if (!block.isWanted && !block.isAhead) forget(key);
  if (fetching === null) frame.dataset.pixels = "ready";
}

function forget(key) {
  blocks.get(key).image.remove();
  blocks.delete(key);
}

function fetchBlock([level, column, row]) {
  const key = `${level}/${column}/${row}`;
  if (blocks.has(key)) return blocks.get(key);
  const side = BLOCK_PX << level;
  // Each is a pixel larger than its place, or seams would show.
  const [x, y, width, height] = inUnits([column * side, row * side, side + (1 << level), side + (1 << level)]);
  const block = { level, image: svg("image", { x, y, width, height, preserveAspectRatio: "none", href: `pixels/${key}` }) };
  for (const name of ["load", "error"]) {
    block.image.addEventListener(name, () => {
      block.isDone = true;
      if (name === "error") block.image.remove();
      prune();
    });
  }
  // The finer ones lie on top.
  const finer = [...blocks.values()].filter((other) => other.level < level).map((other) => other.image);
  byId("pixels").insertBefore(block.image, [...byId("pixels").children].find((image) => finer.includes(image)) ?? null);
  blocks.set(key, block);
  return block;
}

function fetchPixels() {
  for (const block of blocks.values()) Object.assign(block, { isWanted: false, isAhead: false });
  for (const place of blocksOf(view)) fetchBlock(place).isWanted = true;
  for (const stop of stopsAhead()) {
    fetchTile(stop.tile);
    for (const place of blocksOf(viewOf(stop.box))) fetchBlock(place).isAhead = true;
  }
  for (const [key, block] of blocks) if (!block.isWanted && !block.isAhead && (!block.isDone || blocks.size > 100)) forget(key);
  prune();
}

// On a canvas: as shapes of the SVG, ten thousand dots take most of a second to paint.
function paintCells() {
  const canvas = Object.assign(byId("cell-dots"), { width: frame.clientWidth * devicePixelRatio, height: frame.clientHeight * devicePixelRatio });
  if (unitsPerPx() > COARSEST_FOR_CELLS) return;
  const [pen, box, scale] = [canvas.getContext("2d"), viewer.viewBox.baseVal, devicePixelRatio / unitsPerPx()];
  const radius = devicePixelRatio * clamp(1.5 / unitsPerPx(), 1.5, 3.5);
  const reach = Math.ceil(radius + devicePixelRatio);
  const [left, top] = [box.x * scale + reach, box.y * scale + reach];
  for (const [name, places] of Object.entries(cells)) {
    const dot = new OffscreenCanvas(2 * reach, 2 * reach).getContext("2d");
    for (const [colour, size] of [["#111", radius + 0.8 * devicePixelRatio], [`rgb(${data.cellColours[name]})`, radius]]) {
      dot.fillStyle = colour;
      dot.beginPath();
      dot.arc(reach, reach, size, 0, 2 * Math.PI);
      dot.fill();
    }
    const stamp = dot.canvas.transferToImageBitmap();
    for (let at = 0; at < places.length; at += 2) pen.drawImage(stamp, Math.round(places[at] * scale - left), Math.round(places[at + 1] * scale - top));
  }
}

async function fetchCells() {
  const isNear = data.hasCells && unitsPerPx() <= COARSEST_FOR_CELLS;
  const [left, top, right, bottom] = inView(view).map(Math.round);
  const asked = (cellsAsked = isNear && `cells?left=${left}&top=${top}&right=${right}&bottom=${bottom}`);
  const found = asked ? await fetch(asked).then((answer) => (answer.ok ? answer.json() : {}), () => ({})) : {};
  if (asked !== cellsAsked) return;
  cells = found;
  paintCells();
  if (fetching === null) frame.dataset.cells = "ready";
}

frame.addEventListener("moved", () => {
  Object.assign(frame.dataset, { pixels: "coming", cells: "coming" });
  // Close up, the heatmap thins, so that the stain can be read.
  frame.style.setProperty("--nearness", clamp((40 * unitsPerPx()) / data.tile[0], 0.15, 1));
  paintCells();
  fetching ??= setTimeout(() => ((fetching = null), fetchPixels(), fetchCells()), 40);
});
frame.addEventListener("chosen", () => frame.classList.toggle("at-a-stop", Boolean(chosen?.stop)));
refresh();
