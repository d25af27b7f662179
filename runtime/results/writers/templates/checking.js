// On the review page: going through the open places. A verdict moves on at once, and is saved meanwhile.
const saving = new Set();
// Those that N has passed over come last.
const skipped = new Set();
let reopening = null;

const shareATile = (one, other) => one.kind === other.kind && one.tiles.some((tile) => other.tiles.includes(tile));
const keyOf = (stop) => `${stop.kind} ${stop.box}`;
const isBeingSaved = (stop) => [...saving].some((sent) => sent.isOpen === stop.isOpen && stop.tiles.every((tile) => sent.tiles.includes(tile)));
stopsShown = () => data.stops.filter((stop) => !isBeingSaved(stop));
titleOf = (stop) => stop.title[0].toUpperCase() + stop.title.slice(1);

// Always from the top of the list, so that a place which an edit has made cannot be missed.
function openStops() {
  const open = stopsShown().filter((stop) => stop.isOpen);
  return [...open.filter((stop) => !skipped.has(keyOf(stop))), ...open.filter((stop) => skipped.has(keyOf(stop)))];
}
stopsAhead = () => openStops().filter((stop) => !(chosen?.stop && isSameStop(stop, chosen.stop))).slice(0, 2);
const placesLeft = () => data.openPlaces - data.stops.filter((stop) => stop.isOpen && isBeingSaved(stop)).length;

// What the two keys say at a stop. A key that has no words does nothing there.
function wordsAt({ kind, isOpen }) {
  if (kind === "left_out") return isOpen ? { confirm: "Seen" } : {};
  if (kind === "tile") return {};
  return { confirm: data.isNode ? "Deposit" : "Tumour", reject: "Not tumour" };
}

function showProgress() {
  const left = placesLeft();
  const words = chosen?.stop ? wordsAt(chosen.stop) : {};
  byId("left").textContent = left ? `${left.toLocaleString("en")} place${left === 1 ? "" : "s"} left to check` : "No place is left to check";
  for (const [id, key] of [["confirm", "T"], ["reject", "R"]]) {
    byId(id).hidden = !words[id];
    byId(id).replaceChildren(`${words[id]} `, Object.assign(document.createElement("kbd"), { textContent: key }));
  }
  byId("begin").hidden = !left || Boolean(words.confirm);
  byId("onward").hidden = left > 0;
}

function moveOn() {
  const [next] = openStops();
  if (next) return goTo(next);
  lastStop = null;
  unchoose();
  fit();
}

function judge(isTumour) {
  const stop = chosen?.stop;
  if (!stop) return placesLeft() && moveOn();
  const words = wordsAt(stop);
  // Either key says that tissue which was left out has been seen.
  if (!words.confirm) return say(isTumour ? "" : "There is no focus to reject here. Use a tool.");
  if (stop.isOpen || !isTumour) {
    const verdict = { reason: stop.kind, tiles: stop.tiles, is_tumour: isTumour };
    const edit = () => (stop.isOpen ? { verdict } : { stroke: { tool: "healthy", tiles: stop.tiles }, seen: data.areas });
    saving.add(stop);
    sendEdit(edit, () => saving.delete(stop));
  }
  if (stop.isOpen) moveOn();
  else step(1);
  showProgress();
}

// Only once all is saved: a verdict that is refused opens its place again, and the last may have made another.
async function goOn() {
  while (unsaved) await desk.turn;
  if (!placesLeft()) location.assign(byId("onward").firstElementChild.href);
}

const stepOn = actions.next;
Object.assign(actions, {
  confirm: () => judge(true),
  reject: () => judge(false),
  begin: moveOn,
  next: () => {
    if (chosen?.stop?.isOpen) skipped.add(keyOf(chosen.stop));
    if (!chosen?.stop && placesLeft()) moveOn();
    else stepOn();
  },
});
// A key that is held down must not judge places that nobody has seen.
Object.assign(keys, { t: (event) => event.repeat || judge(true), r: (event) => event.repeat || judge(false), n: actions.next, g: goOn });
byId("onward").addEventListener("click", (event) => {
  event.preventDefault();
  goOn();
});
frame.addEventListener("chosen", showProgress);
frame.addEventListener("adopted", showProgress);
frame.addEventListener("marking", ({ detail: stop }) => {
  if (!stop.isOpen) return;
  saving.add(stop);
  desk.turn.then(() => saving.delete(stop)).then(showProgress);
  moveOn();
});
frame.addEventListener("taking-back", () => (reopening = openStops()));
frame.addEventListener("answered", () => {
  const reopened = reopening && openStops().find((stop) => !reopening.some((other) => shareATile(stop, other)));
  reopening = null;
  if (reopened) goTo(reopened);
  showProgress();
});
showProgress();
