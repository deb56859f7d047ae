// Follows a page's updates. A browser has only six connections to a host, so one tab streams and the others poll.
// The tab that was used last takes the stream, and says so on a BroadcastChannel, which plain HTTP has too.
import { Pause, report, Watchdog } from "./requests.js";

const QUICKEST_POLL_MS = 300;
const SLOWEST_POLL_MS = 2000;
const HIDDEN_POLL_MS = 15_000;
const tabs = new BroadcastChannel("agents_app.stream");
const watchdog = new Watchdog();
const pause = new Pause();
let claim = null;
let isStreaming = false;
let cursor = null;
let newsAt = Date.now();

function giveUpStream() {
  claim = null;
  if (isStreaming) watchdog.stop();
}

// Takes the stream, and asks for updates now.
export function attend() {
  if (document.hidden) return giveUpStream();
  // The fraction settles a tie between two tabs.
  claim = Date.now() + Math.random();
  tabs.postMessage(claim);
  newsAt = Date.now();
  pause.end();
}

tabs.onmessage = ({ data }) => {
  if (claim === null) return;
  if (data > claim) giveUpStream();
  else tabs.postMessage(claim); // The other tab may have opened too late to hear this one's claim.
};

async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    watchdog.heard();
    const whole = (rest + chunk.value).split("\n\n");
    rest = whole.pop();
    yield* whole.map((frame) => JSON.parse(frame.slice("data: ".length)));
  }
}

// Reads one response, and returns its last frame.
async function read(address, listener) {
  const url = new URL(address, location.href);
  if (cursor) url.searchParams.set("cursor", cursor);
  isStreaming = claim !== null;
  if (isStreaming) url.searchParams.set("stream", "1");
  const response = await fetch(url, { signal: watchdog.start(), cache: "no-store" });
  if (response.status === 400) {
    // The server no longer knows the cursor, so start again from that of a fresh page.
    cursor = null;
    listener.restart();
  }
  if (!response.ok || !response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
    throw new Error("No feed", { cause: response.status });
  }
  let last;
  for await (last of frames(response)) {
    cursor = last.cursor;
    if (last.changed || last.drafts.length) newsAt = Date.now();
    report("feed", true);
    listener.receive(last);
  }
  if (!last) throw new Error("No frame");
  return last;
}

function pauseAfter({ more, idle }) {
  if (more) return 0;
  if (document.hidden) return HIDDEN_POLL_MS;
  // The longer nothing has happened, the less a late answer matters.
  return idle ? SLOWEST_POLL_MS : Math.min(Math.max((Date.now() - newsAt) / 10, QUICKEST_POLL_MS), SLOWEST_POLL_MS);
}

// `listener` has `address()`, which is empty while the page has nothing to follow, `receive(frame)` and `restart()`.
export async function follow(listener) {
  const attendIfLive = () => listener.address() && attend();
  attendIfLive();
  document.addEventListener("visibilitychange", attendIfLive);
  for (const name of ["focus", "online", "pageshow"]) addEventListener(name, attendIfLive);
  addEventListener("pagehide", giveUpStream);
  for (;;) {
    let last = { idle: true };
    try {
      if (listener.address()) last = await read(listener.address(), listener);
      else report("feed", true);
    } catch (error) {
      if (error.name === "AbortError") last = {};
      else report("feed", false, error.cause);
      // A proxy that holds streams back lets polls through. The tab streams again when it is next used.
      if (error.name === "TimeoutError") claim = null;
    } finally {
      watchdog.stop();
      isStreaming = false;
    }
    await pause.for(pauseAfter(last));
  }
}
