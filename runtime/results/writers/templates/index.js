const byId = (id) => document.getElementById(id);
const body = document.querySelector("#slides tbody");
const headers = Array.from(document.querySelectorAll("#slides th"));
const atOnce = Number(body.dataset.atOnce);
const collator = new Intl.Collator(undefined, { numeric: true });
const thumbnails = new Map(Array.from(body.querySelectorAll("img"), (image) => [image.dataset.folder, image.src]));

// Each row is its folder, its page, and its cells by column. They are read only when they are first needed.
let all = null;
let chosen = [];
let start = 0;

// The order, the search and the page last for as long as the tab does. A browser may refuse a file its storage.
const PLACE = `dbx-edge ${location.pathname.replace(/[^/]*$/, "")}`;
function remembered(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function tableRow([folder, page, cells]) {
  const linked = (content) => (page ? element("a", { href: folder + page }, content) : content);
  const picture = () => element("img", { alt: "", loading: "lazy", src: thumbnails.get(folder) ?? `${folder}thumbnail.jpg` });
  const row = element("tr", {}, element("td", {}, page ? linked(picture()) : ""));
  for (const { dataset: { key }, className } of headers) {
    const [text = "", ...notes] = cells[key] ?? [];
    const main = key === "slide" ? linked(text) : element("span", { className: key === "status" ? text : "" }, text);
    const below = className === "text" ? notes.map((note) => element("div", { className: "quiet" }, note)) : [];
    row.append(element("td", { className }, main, ...below));
  }
  return row;
}

function choose() {
  all ??= JSON.parse(byId("data").textContent);
  const words = byId("find").value.toLowerCase();
  const matches = ([, , { slide, status, finding = [] }]) => [...slide, ...status, ...finding].join(" ").toLowerCase().includes(words);
  chosen = all.filter(matches);
  const header = document.querySelector("th[aria-sort]");
  if (!header) return;
  const sign = header.getAttribute("aria-sort") === "ascending" ? 1 : -1;
  const isNumber = header.className === "number";
  const valueOf = ([, , cells]) => cells[header.dataset.key]?.[isNumber ? 1 : 0];
  const compare = isNumber ? (a, b) => a - b : collator.compare;
  // Empty cells come last in either direction.
  const filled = chosen.filter((row) => valueOf(row) !== undefined).sort((a, b) => sign * compare(valueOf(a), valueOf(b)));
  chosen = filled.concat(chosen.filter((row) => valueOf(row) === undefined));
}

function findPatients() {
  const words = byId("find").value.toLowerCase();
  for (const row of document.querySelectorAll("#patients tbody tr")) {
    row.hidden = !row.textContent.toLowerCase().includes(words);
    if (words && !row.hidden) row.closest("details").open = true;
  }
}

function show(from) {
  findPatients();
  choose();
  start = from < chosen.length ? from : 0;
  const end = Math.min(start + atOnce, chosen.length);
  body.replaceChildren(...chosen.slice(start, end).map(tableRow));
  const [first, last, count] = [start + 1, end, chosen.length].map((number) => number.toLocaleString("en"));
  byId("range").textContent = chosen.length ? `${first} to ${last} of ${count}` : "No slide matches";
  byId("turning").hidden = all.length <= atOnce;
  byId("back").disabled = start === 0;
  byId("on").disabled = end === chosen.length;
  const sorted = document.querySelector("th[aria-sort]");
  remembered((storage) => storage.setItem(PLACE, JSON.stringify([sorted?.dataset.key, sorted?.ariaSort, byId("find").value, start])));
}

function sortBy(key, order) {
  for (const header of headers) header.ariaSort = header.dataset.key === key ? order : null;
}

for (const header of headers) {
  header.addEventListener("click", () => {
    const order = header.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
    sortBy(header.dataset.key, order);
    show(0);
  });
}
byId("find").addEventListener("input", () => show(0));
byId("back").addEventListener("click", () => show(start - atOnce));
byId("on").addEventListener("click", () => show(start + atOnce));
const earlier = remembered((storage) => JSON.parse(storage.getItem(PLACE)));
if (earlier) {
  const [key, order, words, from] = earlier;
  sortBy(key, order);
  byId("find").value = words;
  show(from);
}
