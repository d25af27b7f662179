// On the service's first page: gives a slide to a patient, and follows the queue.
byId("add-slide").addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  const asked = { patient: form.patient.value, column: "tissue", slide: form.slide.value, text: form.tissue.value };
  if (await desk.post("entries", () => asked)) form.slide.value = "";
});

const folded = new Map();
byId("patients").addEventListener("toggle", ({ target }) => folded.set(target.id, !target.open), true);

desk.refreshEvery(60);
document.addEventListener("queue-changed", desk.refreshInTurn);
document.addEventListener("refreshed", ({ detail: fresh }) => {
  for (const list of document.querySelectorAll("#patients details")) list.open = !(folded.get(list.id) ?? !list.open);
  const slides = fresh.getElementById("data").textContent;
  if (slides === byId("data").textContent) return findPatients();
  // A first slide, or one of another model, brings new columns.
  if (fresh.querySelectorAll("#slides th").length !== headers.length) return location.reload();
  byId("data").textContent = slides;
  all = null;
  show(start);
});
