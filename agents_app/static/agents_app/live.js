// Keeps the page up to date. When something has changed it fetches the page again, and patches the difference in.
// #main says how: data-url is the page, data-refresh a cheaper form of it, data-updates its feed, data-every a period.
import * as drafts from "./drafts.js";
import * as feed from "./feed.js";
import { patch } from "./patch.js";
import { postInPlace, renewTokens } from "./posting.js";
import { getPage, Pause, report, Watchdog } from "./requests.js";
import { localise } from "./times.js";
import { keepIfGone } from "./typed.js";

const main = document.getElementById("main");
const SHORTEST_PAUSE_MS = 100;
const RETRY_MS = 2000;
const SETTLING_MS = 1000;
const watchdog = new Watchdog();
const pause = new Pause();
let changed = false;

function isThisPage(page) {
  const path = (element) => element?.dataset.url?.split("?")[0];
  return path(main) !== undefined && path(page.getElementById("main")) === path(main);
}

function show(page) {
  localise(page);
  document.title = page.title;
  patch(document.getElementById("nav"), page.getElementById("nav"));
  const forms = main.querySelectorAll("[data-in-place]");
  steadily(() => {
    patch(main, page.getElementById("main"));
    drafts.show();
  });
  forms.forEach(keepIfGone);
  renewTokens(page);
  document.dispatchEvent(new Event("updated"));
}

// Guard against a click landing on another approval's button that has just moved under the pointer.
function steadily(change) {
  const places = () => [...main.querySelectorAll("[data-decision] button")].map((each) => [each, each.getBoundingClientRect().top]);
  const before = new Map(places());
  change();
  for (const [button, top] of places()) {
    if (Math.abs(top - before.get(button)) < 8) continue;
    button.ariaDisabled = "true";
    clearTimeout(button.settling);
    button.settling = setTimeout(() => (button.ariaDisabled = null), SETTLING_MS);
  }
}

async function refresh() {
  const page = await getPage(main.dataset.refresh ?? main.dataset.url, watchdog).catch((error) => error);
  const works = page instanceof Document && isThisPage(page);
  if (works) show(page);
  report("page", works, page.cause);
  return works;
}

function refreshSoon() {
  changed = true;
  pause.end();
}

// Only this loop changes the page, one response at a time, so an older response never replaces a newer one.
async function keepCurrent() {
  for (;;) {
    // Some changes have no event, such as the last worker going away.
    await pause.for(Number(main.dataset.every ?? 60_000));
    if (!changed && (document.hidden || !main.dataset.every)) continue;
    changed = false;
    const began = Date.now();
    const works = await refresh();
    if (!works && !document.hidden) refreshSoon();
    // Refresh less often if the page is slow to render.
    const rest = works ? Math.min(Math.max(SHORTEST_PAUSE_MS, Date.now() - began), RETRY_MS) : RETRY_MS;
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
}

postInPlace({
  isThisPage,
  ended() {
    refreshSoon();
    if (main.dataset.updates) feed.attend();
  },
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || !event.target.matches("[name=task], [data-answer]")) return;
  const button = event.target.form.querySelector("button.primary");
  button.ariaDisabled = null; // Only a pointer can land on the wrong button.
  event.target.form.requestSubmit(button);
});
// Prefill the inputs box with a JSON template for the chosen agent.
document.getElementById("id_agent")?.addEventListener("change", ({ target }) => {
  const outlines = JSON.parse(target.dataset.outlines);
  const { inputs } = target.form.elements;
  if (inputs.value && !Object.values(outlines).includes(inputs.value)) return;
  inputs.value = outlines[target.value] ?? "";
  inputs.closest("details").open ||= Boolean(inputs.value);
});
if (main.dataset.url) {
  keepCurrent();
  feed.follow({
    address: () => main.dataset.updates,
    receive(frame) {
      drafts.receive(frame.drafts);
      if (frame.changed) refreshSoon();
    },
    restart() {
      drafts.forget();
      refreshSoon();
    },
  });
  // Much may have happened while the reader was elsewhere, such as a new login.
  document.addEventListener("visibilitychange", () => document.hidden || refreshSoon());
  for (const name of ["focus", "online"]) addEventListener(name, refreshSoon);
}
