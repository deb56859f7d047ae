// Calls the chat's routes. A `Refusal` is the server's answer. Any other error means that the outcome is unknown.

const ANSWER_MS = 30_000; // A stream has a heartbeat, so one that is silent for this long is dead.
const UPLOAD_MS = 600_000;

let lastListing = Promise.resolve(); // Of any widget in the page.

export class Refusal extends Error {
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }
}

export class Server {
  token = "";
  #listing = null;

  constructor(config, language) {
    Object.assign(this, { base: `${config.url}conversations/`, words: config.words, csrfHeader: config.csrfHeader, language });
  }

  // Callers share a request, and widgets take turns, because two at once would each begin a session for a new visitor.
  list() {
    if (!this.#listing) {
      this.#listing = lastListing.then(() => this.#list()).finally(() => (this.#listing = null));
      lastListing = this.#listing.catch(() => {});
    }
    return this.#listing;
  }

  async #list() {
    const listed = await (await this.#fetch("", { signal: AbortSignal.timeout(ANSWER_MS) })).json();
    this.token = listed.csrf_token;
    return listed;
  }

  async post(conversation, action, fields = {}, files = []) {
    const headers = { [this.csrfHeader]: this.token };
    let body = JSON.stringify(fields);
    if (files.length) {
      body = new FormData();
      for (const [name, value] of Object.entries(fields)) body.append(name, value);
      for (const file of files) body.append("files", file);
    } else {
      headers["Content-Type"] = "application/json";
    }
    const signal = AbortSignal.timeout(files.length ? UPLOAD_MS : ANSWER_MS);
    return (await this.#fetch(`${conversation}/${action}/`, { method: "POST", headers, body, signal })).json();
  }

  fileUrl(conversation, file) {
    return `${this.base}${conversation}/files/${file.id}/`;
  }

  async download(conversation, file) {
    const response = await this.#fetch(`${conversation}/files/${file.id}/`, {});
    return new File([await response.blob()], file.name, { type: file.media_type });
  }

  // Pass each frame of the conversation to `receive`, from the run `from` on. Under WSGI there is only one.
  async read(conversation, from, signal, receive) {
    const silence = new AbortController();
    let timer;
    const expectMore = () => {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), ANSWER_MS);
    };
    try {
      expectMore();
      const path = `${conversation}/?stream=1${from ? `&from=${from}` : ""}`;
      const response = await this.#fetch(path, { signal: AbortSignal.any([signal, silence.signal]) });
      const isPoll = !response.headers.get("Content-Type")?.startsWith("text/event-stream");
      if (isPoll) return receive(await response.json(), { isPoll });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let part = await reader.read(); !part.done; part = await reader.read()) {
        expectMore();
        const frames = (rest + part.value).split("\n\n");
        rest = frames.pop();
        for (const frame of frames) if (frame.startsWith("data:")) receive(JSON.parse(frame.slice(5)));
      }
    } finally {
      clearTimeout(timer);
    }
  }

  async #fetch(path, options) {
    const headers = { "Accept-Language": this.language, ...options.headers };
    const response = await fetch(this.base + path, { ...options, headers, redirect: "manual", cache: "no-store" });
    if (response.ok) return response;
    // The chat's routes never redirect, so this is a login proxy.
    if (response.type === "opaqueredirect") throw new Refusal(401, "not_authenticated", this.words.logged_out);
    const { status } = response;
    const error = (await response.json().catch(() => null))?.error;
    if (typeof error?.code === "string" && error.message) throw new Refusal(status, error.code, error.message);
    // Some proxies answer 404 while a deploy leaves them without a server. Before any answer, it means a wrong URL.
    if (status >= 500 || status === 408 || (status === 404 && this.token)) throw new Error(`A proxy answered ${status}.`);
    throw new Refusal(status, "", status === 413 ? this.words.too_large : this.words.failed);
  }
}
