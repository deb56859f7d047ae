// Shows a reply's text as it streams in. An element with data-step shows all of that reply, and any other its answer.
const replies = new Map();

export function receive(updates) {
  for (const { run, draft, step, role, text, outcome } of updates) {
    const parts = replies.get(run) ?? [];
    const last = parts.at(-1);
    if (outcome === "withdrawn") replies.delete(run);
    else if (outcome === "note" && last) last.role = "note";
    else if (outcome) continue;
    else if (last?.draft === draft) last.text += text;
    else replies.set(run, [...parts.filter((each) => each.step === step), { draft, step, role, text }]);
  }
  if (updates.length) show();
}

export function forget() {
  replies.clear();
}

export function show() {
  for (const element of document.querySelectorAll("[data-draft]")) {
    const { draft: run, step } = element.dataset;
    const isShown = (part) => (step ? part.step === Number(step) : part.role === "answer");
    const text = (replies.get(run) ?? []).filter(isShown).map((part) => part.text).join("\n\n");
    const shown = element.firstChild;
    // Appending keeps a selection in the text so far.
    if (shown && text.startsWith(shown.data)) shown.appendData(text.slice(shown.length));
    else element.textContent = text;
  }
}
