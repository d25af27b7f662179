// On the review page: sends the edits. The service answers each with the page anew, and with its step in the history.
const ownSteps = { undo: [], redo: [] };
let unsaved = 0;
let adopted = null;
// Why an edit was not saved. Those that were waiting behind it must not hide that.
let trouble = null;

const say = (text, isAlert = false) => Object.assign(byId("said"), { textContent: text, className: isAlert ? "alert" : "" });

function adopt(page) {
  if (page === adopted) return;
  adopted = page;
  const fresh = new DOMParser().parseFromString(page, "text/html");
  const { madeOn, isNode } = JSON.parse(fresh.getElementById("data").textContent);
  // Other scores may have other tiles, and a node has other tools.
  if (JSON.stringify(madeOn) !== JSON.stringify(data.madeOn) || isNode !== data.isNode) return location.reload();
  for (const part of document.querySelectorAll("[data-live]")) part.replaceChildren(...fresh.getElementById(part.id).childNodes);
  readData();
  if (chosen) choose(chosen);
  refresh();
  announce("adopted");
}

const reload = () => fetch("report.html").then((answer) => answer.ok && answer.text().then(adopt));

// Gives the service's answer, with `isSaved`.
async function post(edit) {
  try {
    const answer = await fetch("edits", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ ...edit, made_on: data.madeOn }) });
    const body = await answer.json();
    if (answer.status === 409) await reload();
    return { ...body, isSaved: answer.ok, isOutdated: answer.status === 409 };
  } catch {
    return { message: "The service does not answer. Try again when it runs." };
  }
}

// One at a time, and in order, so that quick edits cannot overtake one another. `next` gives the edit once its turn has
// come, and `ended` gets the answer before the page shows it.
function send(next, ended) {
  if (!unsaved) trouble = null;
  unsaved += 1;
  desk.turn = desk.turn.then(async () => {
    const edit = next();
    const answer = edit && (await post(edit));
    unsaved -= 1;
    if (!answer) return;
    ended(answer);
    if (answer.isSaved) adopt(answer.page);
    for (const name of ["undo", "redo"]) byId(name).disabled = !ownSteps[name].length;
    if (!answer.isSaved) trouble = `Not saved. ${answer.message}`;
    say(trouble ?? `Saved. ${answer.text}`, Boolean(trouble));
    announce("answered", answer);
  });
}

function sendEdit(next, ended = () => {}) {
  if (!(unsaved && trouble)) say("Saving…");
  send(next, (answer) => {
    if (answer.step) {
      ownSteps.undo.push(answer.step);
      ownSteps.redo = [];
    }
    ended(answer);
  });
}

// A step that is refused stays, so that pressing again never takes back another in its place.
function takeBack(from, to) {
  const next = () => ownSteps[from].length && { take_back: ownSteps[from].at(-1) };
  send(next, (answer) => {
    if (!answer.isSaved) return;
    ownSteps[from].pop();
    if (answer.step) ownSteps[to].push(answer.step);
    announce("taking-back");
  });
}

Object.assign(actions, { undo: () => takeBack("undo", "redo"), redo: () => takeBack("redo", "undo") });
Object.assign(keys, { "ctrl+z": (event) => actions[event.shiftKey ? "redo" : "undo"](), "ctrl+y": actions.redo });
desk.refresh = reload;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
