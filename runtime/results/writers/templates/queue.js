// Fills queue.html from the service. It dispatches `queue-changed` when a slide or the patients' table has come or gone.
(() => {
  const POLL_MS = 2000;
  const PATIENCE_MS = 15000;
  const number = count => count.toLocaleString("en");
  const files = count => `${number(count)} file${count === 1 ? "" : "s"}`;
  const named = ({count, names}) => names.join(", ") + (count > names.length ? ` and ${number(count - names.length)} more` : "");

  function scanLine(scan) {
    const doing = scan.state === "open" ? "Scanning" : "Finishing the scan";
    return {text: `${doing} ${scan.name}: ${number(scan.scored)} tiles scored, ${number(scan.waiting)} waiting`};
  }

  function fileLines(watch) {
    const lines = [];
    const file = watch.in_hand;
    if (file) {
      const state = file.is_paused ? ", paused for a scan" : file.share_done === 1 ? ", checking and saving" : "";
      lines.push({text: `Scoring ${file.name}: ${Math.floor(100 * file.share_done)}%${state}`, share: file.share_done});
    }
    if (watch.waiting.count) lines.push({text: `${files(watch.waiting.count)} waiting: ${named(watch.waiting)}`});
    if (watch.arriving.count) lines.push({text: `${files(watch.arriving.count)} still arriving: ${named(watch.arriving)}`});
    if (watch.to_compare) lines.push({text: `Checking ${files(watch.to_compare)} whose dates have changed against the results`});
    if (watch.is_starting) lines.push({text: "Looking through the watched folders"});
    return lines.length ? lines : [{text: "Watching for new slides. No file is waiting."}];
  }

  // A list that is as it was stays untouched, so that a screen reader does not repeat it and its text can be selected.
  function fill(id, lines) {
    const list = document.getElementById(id);
    const wanted = lines.map(line => line.text);
    if (JSON.stringify(wanted) === JSON.stringify([...list.children].map(item => item.textContent))) return;
    list.replaceChildren(...lines.map(line => {
      const item = document.createElement("li");
      item.textContent = line.text;
      if (line.share !== undefined) {
        const bar = item.appendChild(document.createElement("progress"));
        bar.value = line.share;
        bar.setAttribute("aria-label", "Share of the slide that is done");
      }
      return item;
    }));
  }

  async function ask() {
    try {
      const answer = await fetch("queue", {signal: AbortSignal.timeout(PATIENCE_MS)});
      const found = await answer.json();
      return answer.ok ? found : {trouble: `This page may be out of date. ${found.message}`};
    } catch {
      return {trouble: "The service does not answer, so this page may be out of date."};
    }
  }

  let revision;

  async function poll() {
    const queue = await ask();
    setTimeout(poll, POLL_MS);
    fill("queue-warnings", (queue.warnings ?? [queue.trouble]).map(text => ({text})));
    fill("queue-work", queue.trouble ? [] : [...queue.scans.map(scanLine), ...(queue.files ? fileLines(queue.files) : [])]);
    if (queue.trouble) return;
    const hasChanged = revision !== undefined && revision !== queue.revision;
    revision = queue.revision;
    if (hasChanged) document.dispatchEvent(new Event("queue-changed"));
  }

  poll();
})();
