// Keeps the page up to date, and posts its forms without a reload. On each event it fetches the page again.
import * as drafts from "./drafts.js";
import { patch } from "./patch.js";

const main = document.getElementById("main");
const problem = document.getElementById("problem");
const SHORTEST_PAUSE_MS = 100;
const SETTLING_MS = 1000;
let source = null;
let changed = false;
// Responses can arrive out of order, so ignore one that is older than what is shown.
let asked = 0;
let shown = 0;

async function load(url, options) {
  const turn = ++asked;
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("main");
  const samePage = fresh?.dataset.url?.split("?")[0] === main.dataset.url?.split("?")[0];
  if (response.ok && samePage && turn > shown && fresh.dataset.url === main.dataset.url) {
    shown = turn;
    document.title = page.title;
    patch(document.getElementById("nav"), page.getElementById("nav"));
    steadily(() => patch(main, fresh));
    drafts.show();
    listen();
  }
  return { response, page, samePage };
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

function listen() {
  if (source && (!main.dataset.events || source.readyState === EventSource.CLOSED)) {
    source.close();
    source = null;
  }
  if (source || !main.dataset.events) return;
  source = new EventSource(main.dataset.events);
  source.onmessage = () => (changed = true);
  source.addEventListener("text", (event) => drafts.receive(JSON.parse(event.data)));
}

async function follow() {
  let refreshed = Date.now();
  let pause = SHORTEST_PAUSE_MS;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    pause = SHORTEST_PAUSE_MS;
    // Some changes have no event, such as the last worker going away.
    const due = main.dataset.every && Date.now() - refreshed >= Number(main.dataset.every);
    if (document.hidden || !(changed || due)) continue;
    changed = false;
    refreshed = Date.now();
    // If the server is restarting, a later refresh catches up.
    const current = await load(main.dataset.url).then(({ samePage }) => samePage, () => false);
    document.getElementById("stale").hidden = current;
    // Refresh less often if the page is slow to render.
    pause = Math.max(SHORTEST_PAUSE_MS, Date.now() - refreshed);
  }
}

function complain(message) {
  const banner = Object.assign(document.createElement("p"), { className: "banner error", textContent: message });
  problem.replaceChildren(...(message ? [banner] : []));
}

async function submit(event) {
  const form = event.target;
  if (!("inPlace" in form.dataset)) return;
  event.preventDefault();
  if (form.ariaBusy || event.submitter?.ariaDisabled) return;
  const body = new FormData(form, event.submitter);
  form.ariaBusy = "true";
  try {
    const { response, page, samePage } = await load(form.action, { method: "POST", body });
    if (response.redirected && new URL(response.url).searchParams.has("next")) {
      return complain("Your login has expired, so this was not done. Copy what you typed, and reload the page.");
    }
    if (response.ok && !samePage) return location.assign(response.url);
    const said = page.getElementById("problem")?.textContent.trim();
    complain(response.ok ? "" : said || `The server refused this with HTTP ${response.status}.`);
    changed = true;
  } catch {
    complain("The server could not be reached, so this may not have been done. What you typed is still here.");
  } finally {
    form.ariaBusy = null;
  }
}

document.addEventListener("submit", submit);
document.addEventListener("keydown", (event) => {
  const form = event.target.form;
  if (event.target.name === "task" && event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
// Prefill the inputs box with a JSON template for the chosen agent.
document.getElementById("id_agent")?.addEventListener("change", ({ target }) => {
  const outlines = JSON.parse(target.dataset.outlines);
  const { inputs } = target.form.elements;
  if (inputs.value && !Object.values(outlines).includes(inputs.value)) return;
  inputs.value = outlines[target.value] ?? "";
  inputs.closest("details").open ||= Boolean(inputs.value);
});
problem.addEventListener("click", () => complain(""));
if (main.dataset.url) {
  listen();
  follow();
}
