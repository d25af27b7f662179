// Signs what the page showed when the button was pressed, and nothing that has changed since.
document.addEventListener("focusin", ({ target }) => target.name === "signer" && (target.value ||= sessionStorage.signer ?? ""));
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.id !== "sign") return;
  event.preventDefault();
  if (document.querySelector("[aria-invalid=true]")) return desk.tell("Not signed. A value was not saved: correct it first.", true);
  const asked = { ...JSON.parse(form.dataset.body), name: form.signer?.value ?? "", accepts_unchecked: form.accepts?.checked ?? false };
  sessionStorage.signer = asked.name;
  desk.post("signatures", () => asked, "Signed.");
});
document.addEventListener("click", ({ target }) => target.id === "print" && print());
