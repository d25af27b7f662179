// On the service's pages: sends a change, and then shows the page's parts as they have become.
const desk = { root: `./${document.getElementById("desk").dataset.root}`, parts: "[data-part]", turn: Promise.resolve() };
desk.told = Object.assign(document.body.appendChild(document.createElement("p")), { id: "told", role: "status" });

desk.tell = (text, isAlert = false) => {
  Object.assign(desk.told, { textContent: text, className: isAlert ? "alert" : "" });
  clearTimeout(desk.fading);
  if (!isAlert) desk.fading = setTimeout(() => desk.told.replaceChildren(), 3000);
};

desk.refresh = async () => {
  const answer = await fetch(location.href);
  // The login has ended, or the patient has gone. The service's page for that says what to do.
  if (!answer.ok) return [401, 404].includes(answer.status) && location.reload();
  desk.adopt(await answer.text());
};

desk.adopt = (page) => {
  const fresh = new DOMParser().parseFromString(page, "text/html");
  for (const part of document.querySelectorAll(desk.parts)) {
    const other = fresh.getElementById(part.id);
    // One that is as it was keeps its focus, and any click that has begun on it.
    if (other.innerHTML !== part.innerHTML) part.replaceChildren(...other.childNodes);
  }
  document.dispatchEvent(new CustomEvent("refreshed", { detail: fresh }));
};

desk.refreshInTurn = () => (desk.turn = desk.turn.then(desk.refresh).catch(() => {}));

desk.refreshEvery = (seconds) => setInterval(() => document.hidden || desk.refreshInTurn(), 1000 * seconds);

// One at a time, and in order. `made` gives the body when its turn has come. The answer is null if nothing was saved.
desk.post = (path, made, done = "Saved.") =>
  (desk.turn = desk.turn.then(async () => {
    try {
      const answer = await fetch(desk.root + path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(made()) });
      const body = await answer.json();
      // A patient who was only on the pages goes with their last slide.
      if (body.page === null) return location.assign(desk.root);
      await desk.refresh().catch(() => {});
      desk.tell(answer.ok ? done : `Not saved. ${body.message}`, !answer.ok);
      return answer.ok ? body : null;
    } catch {
      desk.tell("Not saved: the service does not answer. Try again when it runs.", true);
      return null;
    }
  }));

document.addEventListener("click", ({ target, detail: clicks }) => {
  const { post, body, ask } = target.dataset ?? {};
  // The second click of a double one may land on a button that has only just come.
  if (post && clicks < 2 && (!ask || confirm(ask))) desk.post(post, () => JSON.parse(body));
  if (target.id === "log-out") fetch(`${desk.root}logout`, { method: "POST" }).then(() => location.reload());
});
// Somebody else may have changed something meanwhile, or this person on another page.
addEventListener("focus", desk.refreshInTurn);
addEventListener("pageshow", (event) => event.persisted && desk.refreshInTurn());
