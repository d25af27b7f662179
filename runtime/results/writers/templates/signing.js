// Signs what the page showed when the button was pressed, and nothing that has changed since.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.id !== "sign") return;
  event.preventDefault();
  const asked = { ...JSON.parse(form.dataset.body), name: form.signer?.value ?? "", accepts_unchecked: form.accepts?.checked ?? false };
  desk.post("signatures", () => asked, "Signed.");
});
document.addEventListener("click", ({ target }) => target.id === "print" && print());
