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
  const matches = ([, , { slide, status }]) => [...slide, ...status].join(" ").toLowerCase().includes(words);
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

function show(from) {
  choose();
  start = from;
  const end = Math.min(start + atOnce, chosen.length);
  body.replaceChildren(...chosen.slice(start, end).map(tableRow));
  const [first, last, count] = [start + 1, end, chosen.length].map((number) => number.toLocaleString("en"));
  byId("range").textContent = chosen.length ? `${first} to ${last} of ${count}` : "No slide matches";
  byId("back").disabled = start === 0;
  byId("on").disabled = end === chosen.length;
}

for (const header of headers) {
  header.addEventListener("click", () => {
    const order = header.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    show(0);
  });
}
byId("find").addEventListener("input", () => show(0));
byId("back").addEventListener("click", () => show(start - atOnce));
byId("on").addEventListener("click", () => show(start + atOnce));
