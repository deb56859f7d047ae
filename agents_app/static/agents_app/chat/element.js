// <agent-chat>, which the template tag writes. It opens and closes the panel, and connects the parts.

import { Chat } from "./chat.js";
import { Composer, isComposing } from "./composer.js";
import { copyOf, setText } from "./dom.js";
import { Memory } from "./memory.js";
import { Server } from "./server.js";
import { Transcript } from "./transcript.js";

const PHONE = matchMedia("(max-width: 520px), (max-height: 480px)");
const ANNOUNCEMENTS_KEPT = 10;

class Widget {
  #hasStarted = false;
  #listed = null;
  #problem = null;

  constructor(root, config, lifetime) {
    const part = (id) => root.getElementById(id);
    Object.assign(this, { root, part, config, panel: part("panel"), launcher: part("launcher") });
    this.memory = new Memory(config.url);
    this.chat = new Chat(new Server(config, part("root").lang), this.memory, this, lifetime);
    this.transcript = new Transcript(root, this.chat, config.words, this);
    this.composer = new Composer(root, this.chat, config, this);

    part("new").addEventListener("click", () => this.#choose());
    part("show-earlier").addEventListener("click", () => this.#showEarlier(part("earlier").hidden));
    part("root").addEventListener("keydown", (event) => this.#onKey(event));
    // The page sees a key's target as <agent-chat> and not as a field, so its shortcuts would take what is typed.
    for (const type of ["keydown", "keypress", "keyup", "paste"]) {
      this.panel.addEventListener(type, (event) => event.key === "Escape" || event.stopPropagation());
    }
    document.addEventListener("visibilitychange", () => this.#hasStarted && this.chat.sync(), { signal: lifetime });
    this.composer.render();
    if (this.launcher) this.#setUpLauncher(lifetime);
    else this.#start();
  }

  changed() {
    const { part, chat } = this;
    const focused = this.root.activeElement;
    this.transcript.render();
    this.composer.render();
    this.#renderEarlier();
    this.#renderProblem();
    if (chat.isOffline && part("offline").hidden) this.announce(this.config.words.offline);
    part("offline").hidden = !chat.isOffline;
    // A button that has gone, such as Stop, would leave the keyboard at the top of the page.
    if (focused && !focused.getClientRects().length) this.#focus();
  }

  announce(text) {
    const region = this.part("announcements");
    region.append(Object.assign(document.createElement("p"), { textContent: text }));
    if (region.children.length > ANNOUNCEMENTS_KEPT) region.firstElementChild.remove();
  }

  replied() {
    if (this.launcher && !this.panel.open) this.#renderLauncher(true);
  }

  sent() {
    this.transcript.goToEnd();
  }

  giveBack(message) {
    this.composer.giveBack(message);
  }

  forget({ keepsTyped }) {
    if (!keepsTyped) this.composer.clear();
    this.part("announcements").replaceChildren();
  }

  #start() {
    this.#hasStarted = true;
    this.chat.sync();
  }

  #setUpLauncher(signal) {
    this.part("root").showPopover();
    this.launcher.addEventListener("click", () => (this.panel.open ? this.#close() : this.#open()));
    this.part("close").addEventListener("click", () => this.#close());
    this.panel.addEventListener("cancel", () => this.#close()); // A phone's back gesture.
    PHONE.addEventListener("change", () => this.panel.open && this.#show(), { signal });
    const { isOpen, owner } = this.memory.read();
    // On a phone the panel would cover each page that the customer goes to.
    const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
    if (isOpen && (isReload || !PHONE.matches)) this.#show();
    // Until someone opens the chat it makes no request, and so begins no session.
    if (this.panel.open || owner) this.#start();
  }

  #open() {
    this.#show();
    this.#focus();
    this.memory.update({ isOpen: true });
    this.#start();
  }

  // Full screen it is modal. Beside the page it is not, and showing it must not take the page's focus.
  #show() {
    const focused = this.root.activeElement;
    if (this.panel.open) this.panel.close();
    if (PHONE.matches) this.panel.showModal();
    else this.panel.open = true;
    focused?.focus();
    this.#renderLauncher(false);
  }

  #close() {
    this.panel.close();
    this.#renderLauncher(false);
    this.launcher.focus();
    this.memory.update({ isOpen: false });
  }

  #renderLauncher(isUnread) {
    const { words } = this.config;
    const closedLabel = isUnread ? words.open_unread : words.open;
    this.launcher.classList.toggle("unread", isUnread);
    this.launcher.setAttribute("aria-expanded", this.panel.open);
    this.launcher.setAttribute("aria-label", this.panel.open ? words.close : closedLabel);
  }

  #onKey(event) {
    if (event.key !== "Escape" || isComposing(event)) return;
    if (!this.part("earlier").hidden) this.#showEarlier(false);
    else if (this.panel.open) this.#close();
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  #focus() {
    this.part(this.part("earlier").hidden ? "text" : "earlier").focus({ preventScroll: true });
  }

  #choose(conversation) {
    this.#showEarlier(false);
    this.part("announcements").replaceChildren();
    this.chat.choose(conversation);
    this.transcript.goToEnd();
  }

  #showEarlier(isShown) {
    this.part("earlier").hidden = !isShown;
    this.part("current").hidden = isShown;
    this.part("show-earlier").setAttribute("aria-expanded", isShown);
    this.#focus();
    if (isShown) this.chat.sync();
  }

  #renderEarlier() {
    const { conversations, conversation: current } = this.chat;
    const listed = JSON.stringify([conversations, current]);
    if (listed === this.#listed) return;
    this.#listed = listed;
    const format = new Intl.DateTimeFormat(this.part("root").lang || undefined, { dateStyle: "medium", timeStyle: "short" });
    const items = conversations.map(({ id, title, updated_at: time, is_open: isOpen }) => {
      const item = copyOf(this.root, "conversation");
      item.querySelector("bdi").textContent = title;
      Object.assign(item.querySelector("time"), { dateTime: time, textContent: format.format(new Date(time)) });
      item.querySelector(".unfinished").hidden = !isOpen;
      item.firstElementChild.setAttribute("aria-current", id === current);
      item.firstElementChild.addEventListener("click", () => this.#choose(id));
      return item;
    });
    this.part("conversations").replaceChildren(...items);
    this.part("none-earlier").hidden = items.length > 0;
  }

  #renderProblem() {
    const { problem } = this.chat;
    if (problem === this.#problem) return;
    this.#problem = problem;
    this.part("problem").hidden = !problem;
    if (!problem) return;
    const [message, login] = this.part("problem").children;
    setText(message, problem.message);
    this.announce(problem.message);
    const url = new URL(this.config.loginUrl, location.href);
    url.searchParams.set("next", location.pathname + location.search);
    Object.assign(login, { href: url, hidden: problem.status !== 401 || !this.config.loginUrl });
  }
}

class AgentChat extends HTMLElement {
  static observedAttributes = ["data-config"];
  #lifetime;

  async connectedCallback() {
    const { signal } = (this.#lifetime = new AbortController());
    const root = this.shadowRoot ?? this.attachShadow({ mode: "open" });
    // Change nothing outside the shadow tree, because a library that morphs the page would undo it.
    const content = document.importNode(this.querySelector("template").content, true);
    const sheets = [...content.querySelectorAll("link")];
    root.replaceChildren(...sheets);
    const loaded = (sheet) => new Promise((resolve) => sheet.addEventListener("load", resolve));
    await Promise.all(sheets.map(loaded));
    if (signal.aborted) return;
    root.append(content);
    new Widget(root, JSON.parse(this.dataset.config), signal);
  }

  disconnectedCallback() {
    this.#lifetime.abort();
  }

  // A morph has made this another chat, such as the next order's. Start again once it has changed the template too.
  attributeChangedCallback(name, before, now) {
    if (before === null || before === now) return;
    queueMicrotask(() => {
      if (!this.isConnected) return;
      this.disconnectedCallback();
      this.connectedCallback();
    });
  }
}

if (!customElements.get("agent-chat")) customElements.define("agent-chat", AgentChat);
