// Posts a form without a reload, and says in plain words what became of it.
// The server acts once for each CSRF token. So a form keeps its token until it is known to have acted, and no longer.
import { pageOf } from "./requests.js";
import { keepIfGone, typedIn } from "./typed.js";

const TOKEN = "[name=csrfmiddlewaretoken]";
const WARNING_MS = 8000;
const PATIENCE_MS = 20_000;
const SLOWEST_UPLOAD_BYTES_PER_MS = 20;
const KEPT = "What you typed is still here.";
const IN_DOUBT = `so this may not have been done. ${KEPT} It is safe to send it again unchanged: it will not be done twice.`;
const CHANGED = "You have changed this, so it now counts as new. Your earlier try may have been done, so check before you send it.";
const problem = document.getElementById("problem");
// The forms whose last post may or may not have acted.
const inDoubt = new WeakSet();
// When each form was changed while in doubt. It is posted too, so that the same words typed anew are not a repeat.
const changedAt = new WeakMap();

function tell(message, tone = "error") {
  const banner = Object.assign(document.createElement("p"), { className: `banner ${tone}`, textContent: message });
  problem.replaceChildren(...(message ? [banner] : []));
}

// Takes the token of a fresh page, which also makes the forms work again after a new login.
export function renewTokens(page) {
  const token = page.querySelector(TOKEN)?.value;
  for (const input of token ? document.querySelectorAll(TOKEN) : []) {
    if (!input.form.ariaBusy && !inDoubt.has(input.form)) input.value = token;
  }
}

function warningsOn(page) {
  return [...page.querySelectorAll("#problem :is(.error, .warning)")].map((each) => each.textContent).join(" ");
}

// Returns why the post did nothing, or may have done nothing. It returns "" if the post has acted.
function refusal(form, response, page) {
  const said = warningsOn(page);
  const fresh = page.getElementById("main")?.dataset.freshToken;
  if (response.redirected && new URL(response.url).searchParams.has("next")) {
    return `Your login has expired, so this was not done. ${KEPT} Log in again in another tab, and then send it again.`;
  }
  if (fresh) {
    for (const input of document.querySelectorAll(TOKEN)) input.value = fresh;
    const advice = inDoubt.delete(form) ? "Your earlier try may have been done, so check before you send it again." : "Send it again.";
    return `Nothing was done, because you have logged in again since this page was opened. ${KEPT} ${advice}`;
  }
  // A redirect means that the form has acted, unless it leads back with a warning or the next page fails.
  if (response.ok && response.redirected && !said) return "";
  if (response.redirected || response.ok || response.status >= 500 || response.status === 408) {
    inDoubt.add(form);
    const cause = response.ok ? "The server's answer was not understood," : `The server is not answering properly (HTTP ${response.status}),`;
    return (response.ok && said) || `${cause} ${IN_DOUBT}`;
  }
  if (said) return said;
  if (response.status === 413) return `This is too large for the server, so nothing was done. Send fewer or smaller files. ${KEPT}`;
  if (response.status === 429) return `The server is busy, so nothing was done. ${KEPT} Wait a little, and send it again.`;
  return `The server refused this (HTTP ${response.status}), so nothing was done. Copy what you typed, and reload the page.`;
}

async function post(form, body) {
  const bytes = [...body.values()].reduce((sum, value) => sum + (value.size ?? value.length), 0);
  const uploading = Math.round(bytes / SLOWEST_UPLOAD_BYTES_PER_MS);
  const warning = setTimeout(() => tell("This is taking longer than usual. It is still being sent.", "warning"), WARNING_MS);
  try {
    // An input named "action" would hide the form's own property.
    const url = form.getAttribute("action") ?? location.href;
    const response = await fetch(url, { method: "POST", body, signal: AbortSignal.timeout(PATIENCE_MS + uploading) });
    const page = await pageOf(response);
    return { url: response.url, page, refused: refusal(form, response, page) };
  } catch {
    inDoubt.add(form);
    // A server that refuses a large body often just hangs up.
    const hint = bytes > 1_000_000 ? " If it fails again, the files may be too large for the server." : "";
    return { refused: `The server could not be reached, ${IN_DOUBT}${hint}` };
  } finally {
    clearTimeout(warning);
  }
}

// Lets nothing be entered while the form is on its way, so that it holds just what was sent.
function setBusy(form, isBusy) {
  form.ariaBusy = isBusy ? "true" : null;
  for (const field of form.querySelectorAll("input, select, textarea")) {
    // A disabled field would lose the focus, but only text can be read-only.
    field[field.matches("select, [type=file], [type=checkbox]") ? "disabled" : "readOnly"] = isBusy;
  }
}

function noteChange({ target: { form } }) {
  if (inDoubt.delete(form)) {
    changedAt.set(form, Date.now());
    tell(CHANGED, "warning");
  }
  if (form && problem.textContent === CHANGED && changedAt.has(form) && !typedIn(form).length) tell("");
}

// `listener` has `isThisPage(page)`, and `ended()`, which is called after a post unless it leads to another page.
export function postInPlace(listener) {
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!("inPlace" in form.dataset)) return;
    event.preventDefault();
    if (form.ariaBusy || event.submitter?.ariaDisabled) return;
    const body = new FormData(form, event.submitter);
    if (changedAt.has(form)) body.set("changed_at", changedAt.get(form));
    setBusy(form, true);
    const { url, page, refused } = await post(form, body);
    if (refused) tell(refused);
    else tell(page.querySelector("#problem .info")?.textContent, "info");
    if (!refused) inDoubt.delete(form);
    // The form stays busy until the next page has come.
    if (!refused && !listener.isThisPage(page)) return location.assign(url);
    setBusy(form, false);
    if (refused) keepIfGone(form);
    else {
      renewTokens(page);
      form.dispatchEvent(new Event("sent", { bubbles: true }));
    }
    listener.ended();
  });
  // The second click of a double click can come after the first has been answered.
  document.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("[data-in-place] button")) event.preventDefault();
  });
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) for (const form of document.querySelectorAll("[data-in-place]")) setBusy(form, false);
  });
  document.addEventListener("input", noteChange);
  problem.addEventListener("click", () => tell(""));
}
