// On a patient's page: each value is saved when its field is left.
const patient = document.getElementById("entering").dataset.patient;

document.addEventListener("change", async ({ target: field }) => {
  const { column, slide = "" } = field.dataset;
  if (!column) return;
  const text = field.value;
  field.dataset.sending = text;
  const saved = await desk.post("entries", () => ({ patient, column, slide, text, shown: field.dataset.shown }));
  delete field.dataset.sending;
  if (field.value === text) delete field.dataset.typing;
  field.ariaInvalid = saved || field.value !== text || field.tagName === "SELECT" ? null : "true";
  field.title = field.ariaInvalid ? desk.told.textContent : "";
  const refused = document.querySelector("[aria-invalid=true]");
  if (saved && refused) desk.tell(refused.title, true);
});

document.addEventListener("input", ({ target }) => target.dataset.column && (target.dataset.typing = ""));
document.addEventListener("focusout", ({ target }) => delete target.dataset?.typing);

addEventListener("beforeunload", (event) => document.querySelector("#entering [data-typing], [data-sending]") && event.preventDefault());

// The fields stay in place, so that a person can type on while the figures follow.
document.addEventListener("refreshed", ({ detail: fresh }) => {
  for (const field of document.querySelectorAll("#entering [data-column]")) {
    const other = fresh.getElementById(field.id);
    const isBeingTyped = "typing" in field.dataset && field.value !== field.dataset.sending;
    if (isBeingTyped || other.dataset.shown === field.dataset.shown) continue;
    field.dataset.shown = other.dataset.shown;
    field.value = other.value;
    field.ariaInvalid = null;
  }
});

document.getElementById("add-slide").addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  const asked = { patient, column: "tissue", slide: form.slide.value, text: form.tissue.value };
  if (await desk.post("entries", () => asked)) form.slide.value = "";
});

// A print must have the figures as they are now, so it waits for them.
addEventListener("beforeprint", () => {
  const request = new XMLHttpRequest();
  request.open("GET", location.href, false);
  try {
    request.send();
  } catch {
    return;
  }
  if (request.status === 200) desk.adopt(request.responseText);
});

desk.refreshEvery(3);
