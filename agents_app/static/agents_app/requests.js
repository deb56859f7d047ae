// What the live pages' requests share: the warning that the page is stale, and a limit on how long one may hang.
const PATIENCE_MS = 8000;
const LONGEST_PATIENCE_MS = 64_000;
const UNREACHABLE = "The server cannot be reached, or your login has expired.";
const GONE = "What it shows has been deleted, or you may no longer see it.";
// The HTTP status, if there was one, of each kind of request that is failing.
const failing = new Map();

// Shows the warning while any kind of request is failing.
export function report(kind, works, status) {
  if (works) failing.delete(kind);
  else failing.set(kind, status);
  const stale = document.getElementById("stale");
  const warning = `This page is not being updated. ${[...failing.values()].includes(404) ? GONE : UNREACHABLE}`;
  if (failing.size && stale.textContent !== warning) stale.textContent = warning;
  stale.hidden = !failing.size;
}

// Aborts a request that has been silent for too long. It waits longer each time, so a slow server gets through too.
export class Watchdog {
  #patience = PATIENCE_MS;
  #timer;
  #request;

  start() {
    this.#request = new AbortController();
    this.#wait();
    return this.#request.signal;
  }

  heard() {
    this.#patience = PATIENCE_MS;
    this.#wait();
  }

  // Ends the request, if it is still open.
  stop() {
    clearTimeout(this.#timer);
    this.#request?.abort();
  }

  #wait() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      this.#patience = Math.min(this.#patience * 1.5, LONGEST_PATIENCE_MS);
      this.#request.abort(new DOMException("The server has not answered.", "TimeoutError"));
    }, this.#patience);
  }
}

export async function pageOf(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

export async function getPage(url, watchdog = new Watchdog()) {
  try {
    // Without no-store, the browser would queue this behind another tab's request for the same address.
    const response = await fetch(url, { signal: watchdog.start(), cache: "no-store" });
    const page = await pageOf(response);
    if (!response.ok) throw new Error(`HTTP ${response.status}`, { cause: response.status });
    watchdog.heard();
    return page;
  } finally {
    watchdog.stop();
  }
}

// A pause that `end` can cut short, even before it has begun.
export class Pause {
  #isEnded = false;
  #resolve;

  async for(milliseconds) {
    let timer;
    if (!this.#isEnded) await new Promise((resolve) => (timer = setTimeout((this.#resolve = resolve), milliseconds)));
    clearTimeout(timer);
    this.#isEnded = false;
  }

  end() {
    this.#isEnded = true;
    this.#resolve?.();
  }
}
