// Keeps a run's page current. An event only says that something changed; the server renders what.
const live = document.getElementById("live");
// Some changes have no event, such as the last worker going away.
const IDLE_REFRESH_MS = 5000;

// Changes only what differs, so that open sections, focus and half-typed notes survive.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.tagName === "FORM") return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = child.id ? [...old.children].find((each) => each.id === child.id) : next;
    if (match && match.nodeName === child.nodeName && match.id === child.id) {
      while (next && next !== match) {
        const passed = next;
        next = next.nextSibling;
        passed.remove();
      }
      patch(match, child);
      next = match.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next) {
    const passed = next;
    next = next.nextSibling;
    passed.remove();
  }
}

async function refresh() {
  const response = await fetch(live.dataset.url);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) return;
  document.title = page.title;
  patch(live, fresh);
}

async function follow() {
  const source = new EventSource(live.dataset.events);
  let changed = false;
  let refreshed = Date.now();
  source.onmessage = () => (changed = true);
  while (live.dataset.events) {
    await new Promise((resolve) => setTimeout(resolve, 100));
    if (!changed && Date.now() - refreshed < IDLE_REFRESH_MS) continue;
    changed = false;
    refreshed = Date.now();
    // If the server is restarting, the next idle refresh catches up.
    await refresh().catch(() => {});
  }
  source.close();
}

if (live.dataset.events) follow();
