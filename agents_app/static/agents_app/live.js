// Keeps a page current, and posts its forms in place. An event only says that something changed; the server renders what.
import * as drafts from "./drafts.js";
import { patch } from "./patch.js";

const main = document.getElementById("main");
const problem = document.getElementById("problem");
const SHORTEST_PAUSE_MS = 100;
let source = null;
let changed = false;
// Answers can overtake each other, and an older one must not undo a newer.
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
    patch(main, fresh);
    drafts.show();
    listen();
  }
  return { response, page, samePage };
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
    await load(main.dataset.url).catch(() => {});
    // A page that is slow to make is asked for less often.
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
  if (form.ariaBusy) return;
  const body = new FormData(form, event.submitter);
  form.ariaBusy = "true";
  try {
    const { response, page, samePage } = await load(form.action, { method: "POST", body });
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
  if (form && event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit(form.querySelector(".primary"));
});
problem.addEventListener("click", () => complain(""));
if (main.dataset.url) {
  listen();
  follow();
}
