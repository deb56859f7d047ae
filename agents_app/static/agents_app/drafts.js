// Shows a reply's text as it streams in. Pieces are stored by index, so a duplicate is shown once.
const drafts = new Map();

export function receive(pieces) {
  for (const { run, step, attempt, index, text } of pieces) {
    if (drafts.get(run)?.attempt !== attempt) drafts.set(run, { attempt, step, pieces: [] });
    drafts.get(run).pieces[index] = text;
  }
  show();
}

export function show() {
  for (const element of document.querySelectorAll("[data-draft]")) {
    const draft = drafts.get(element.dataset.draft);
    if (draft?.step !== Number(element.dataset.step)) continue;
    const gap = draft.pieces.findIndex((piece) => piece === undefined);
    element.textContent = (gap < 0 ? draft.pieces : draft.pieces.slice(0, gap)).join("");
  }
}
