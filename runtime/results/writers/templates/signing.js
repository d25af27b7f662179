// Signs what the page showed when the button was pressed, and nothing that has changed since.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.id !== "sign") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  if (document.querySelector("[aria-invalid=true]")) return desk.tell("Not signed. A value was not saved: correct it first.", true);
  const asked = { ...JSON.parse(form.dataset.body), name: form.signer?.value ?? "", accepts_unchecked: form.accepts?.checked ?? false };
  sessionStorage.signer = asked.name;
  form.ariaBusy = "true";
  await desk.post("signatures", () => asked, "Signed.");
  form.ariaBusy = null;
});
document.addEventListener("focusin", ({ target }) => target.name === "signer" && (target.value ||= sessionStorage.signer ?? ""));
document.addEventListener("click", ({ target, detail: clicks }) => target.id === "print" && clicks < 2 && print());

// A page says "Signed" only while the service confirms it. Before printing it must wait for the answer.
function checkSignature(mayWait) {
  const standing = document.getElementById("standing");
  const show = (isConfirmed) => document.body.classList.toggle("unconfirmed", !isConfirmed);
  if (!standing) return show(true);
  const request = new XMLHttpRequest();
  request.open("GET", `${desk.root}signatures?${standing.dataset.about}`, !mayWait);
  const answered = () => {
    const holds = request.status === 200 && JSON.parse(request.responseText).at === standing.dataset.at;
    if (standing.isConnected) show(holds);
    if (!holds && request.status) desk.refreshInTurn().then(() => standing.isConnected || show(true));
  };
  request.onloadend = answered;
  try {
    request.send();
  } catch {
    answered();
  }
}
setInterval(() => document.hidden || checkSignature(false), 2000);
addEventListener("beforeprint", () => checkSignature(true));
