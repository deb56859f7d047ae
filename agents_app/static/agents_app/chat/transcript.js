// Shows a conversation's exchanges, and tells a screen reader of each finished reply and status once.

import { copyOf, link, setMarkdown, setText } from "./dom.js";

const NEAR_THE_END_PX = 40;
const ROUNDING_PX = 2;
const THUMBS = { ".good": 1, ".bad": -1 };

export class Transcript {
  #rows = new Map();
  #isAtEnd = true;
  #top = 0;

  // `page` has announce(text) and replied().
  constructor(root, chat, words, page) {
    Object.assign(this, { root, chat, words, page });
    this.log = root.getElementById("log");
    this.headingLevel = root.querySelector("h1") ? 2 : 3;
    this.latest = root.getElementById("latest");
    this.log.addEventListener("scroll", () => {
      const { scrollHeight, scrollTop, clientHeight } = this.log;
      // Text that grows also moves the end away. Only scrolling up means that the reader has left it.
      const below = scrollHeight - scrollTop - clientHeight;
      this.#isAtEnd = scrollTop < this.#top ? below < ROUNDING_PX : this.#isAtEnd || below < NEAR_THE_END_PX;
      this.#top = scrollTop;
      this.latest.hidden = this.#isAtEnd;
    });
    this.latest.addEventListener("click", () => {
      this.log.focus();
      this.goToEnd();
    });
    const sizes = new ResizeObserver(() => this.#isAtEnd && this.goToEnd());
    for (const each of [this.log, this.log.firstElementChild]) sizes.observe(each);
    chat.lifetime.addEventListener("abort", () => sizes.disconnect());
  }

  goToEnd() {
    this.#isAtEnd = true;
    this.latest.hidden = true;
    this.log.scrollTop = this.log.scrollHeight;
    this.#top = this.log.scrollTop; // If the text has shrunk, the scroll event must not look like the reader's.
  }

  render() {
    const { pending, conversation } = this.chat;
    const exchanges = [...this.chat.exchanges];
    if (pending && pending.conversation === conversation) {
      const reply = { state: "pending", html: "", notice: "", sources: [] };
      exchanges.push({ ...pending, id: "pending", reply });
    }
    for (const [id, row] of this.#rows) {
      if (exchanges.some((each) => each.id === id)) continue;
      row.element.remove();
      this.#rows.delete(id);
    }
    const list = this.root.getElementById("exchanges");
    exchanges.forEach((exchange, index) => {
      const row = this.#rows.get(exchange.id) ?? this.#add(exchange);
      if (list.children[index] !== row.element) list.insertBefore(row.element, list.children[index] ?? null);
      this.#update(row, exchange, index === exchanges.length - 1);
    });
  }

  #add(exchange) {
    const element = copyOf(this.root, "exchange");
    const row = { element, part: (selector) => element.querySelector(selector) };
    row.part(".retry").addEventListener("click", () => this.chat.retry(row.exchange));
    for (const [selector, score] of Object.entries(THUMBS)) {
      row.part(selector).addEventListener("click", () => this.#rate(row, score));
    }
    row.part(".note").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#sendNote(row);
    });
    this.#rows.set(exchange.id, row);
    return row;
  }

  #update(row, exchange, isLast) {
    const { part, exchange: before } = row;
    const { state, html, notice, sources, files = [], error, score } = exchange.reply;
    const canRetry = isLast && (state === "stopped" || (state === "failed" && error !== "blocked"));
    part(".retry").hidden = !canRetry;
    if (exchange === before) return;
    row.exchange = exchange;
    row.element.dataset.state = state;

    setText(part(".said"), exchange.text);
    part(".said").hidden = !exchange.text;
    part(".unsent").hidden = !exchange.failures;
    part(".files").hidden = !exchange.files.length;
    if (!before || state === "pending") part(".files").replaceChildren(...exchange.files.map((file) => this.#file(file)));

    part(".reply").hidden = state === "pending";
    part(".answer").hidden = part(".speaker").hidden = !html;
    if (html !== before?.reply.html) setMarkdown(part(".answer"), html, this.headingLevel);
    part(".saved").hidden = !files.length;
    if (state !== before?.reply.state) part(".saved").replaceChildren(...files.map((file) => this.#file(file)));
    part(".sources").hidden = !sources.length;
    if (state !== before?.reply.state) part(".sources").replaceChildren(...sources.map(source));
    const line = notice || (state === "working" && !html ? this.words.working : "");
    setText(part(".line"), line);
    part(".notice").hidden = !line && state !== "working";
    part(".rating").hidden = state !== "answered";
    for (const [selector, value] of Object.entries(THUMBS)) part(selector).setAttribute("aria-pressed", score === value);

    // "Working on it" is news only when the work begins, and not between two status lines.
    const news = state === before?.reply.state ? notice : line;
    this.#announce(row, exchange.failures ? this.words.unsent : news);
  }

  #announce(row, line) {
    const { state } = row.exchange.reply;
    const isReply = state === "answered" || state === "asking";
    const text = isReply ? row.part(".answer").textContent.trim() : line;
    if (!text || text === row.announced) return;
    row.announced = text;
    if (!this.chat.isLoaded) return; // It was said before the conversation was opened.
    this.page.announce(text);
    if (isReply || state === "failed") this.page.replied();
  }

  #file(file) {
    const item = copyOf(this.root, "file");
    const anchor = item.querySelector("a");
    item.querySelector("button").remove();
    item.querySelector("bdi").textContent = file.name;
    if (!file.id) return item;
    anchor.href = this.chat.server.fileUrl(this.chat.conversation, file);
    if (file.media_type.startsWith("image/")) {
      const image = Object.assign(new Image(), { alt: file.name, src: `${anchor.href}?small` });
      image.addEventListener("load", () => anchor.replaceChildren(image));
    }
    return item;
  }

  async #rate(row, score) {
    if (!(await this.chat.rate(row.exchange, score, row.part(".note input").value))) return;
    row.score = score;
    row.part(".thanks").hidden = true;
    row.part(".note").hidden = false;
    row.part(".note").scrollIntoView({ block: "nearest" });
  }

  async #sendNote(row) {
    if (!(await this.chat.rate(row.exchange, row.score, row.part(".note input").value))) return;
    row.part(row.score === 1 ? ".good" : ".bad").focus();
    row.part(".note").hidden = true;
    row.part(".thanks").hidden = false;
    this.page.announce(this.words.thanks);
  }
}

function source({ number, title, url }) {
  const item = document.createElement("li");
  const label = url ? link(document.createElement("a"), url) : document.createElement("span");
  item.append(Object.assign(label, { textContent: `[${number}] ${title || url}`, dir: "auto" }));
  return item;
}
