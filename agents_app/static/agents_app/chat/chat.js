// The state of one customer's chat, kept in step with the server. It knows nothing of how it is shown.

import { Refusal } from "./server.js";
import { backOff, pause } from "./waiting.js";

const POLL_MS = { working: 600, waiting: 4000 };
const isToCome = (exchange) => exchange.reply.state in POLL_MS;
// Not `randomUUID`, which a page on plain HTTP lacks.
const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((each) => each.toString(36)).join("-");

export class Chat {
  conversations = [];
  conversation = null; // The server's id, or a name of ours until the first message arrives.
  exchanges = [];
  isLoaded = false; // Whether `exchanges` has been read since the conversation was chosen.
  pending = null; // The message that the server has not acknowledged.
  problem = null;
  isOffline = false;
  #owner = null;
  #isVisitor = false;
  #refusedId = null;
  #isDelivering = false;
  #isRetrying = false;
  #hasSkippedPoll = false;
  #news = { frame: "", at: 0 }; // The last frame that differed from the one before it.
  #following = new AbortController();

  // `page` has changed(), giveBack(message) and forget(options). `lifetime` aborts when the widget is removed.
  constructor(server, memory, page, lifetime) {
    Object.assign(this, { server, memory, page, lifetime });
    this.tabs = new BroadcastChannel(memory.key);
    this.tabs.onmessage = ({ data }) => data === this.conversation && this.#follow();
    lifetime.addEventListener("abort", () => {
      this.tabs.close();
      this.#following.abort();
    });
  }

  get isWorking() {
    return this.exchanges.some((each) => each.reply.state === "working");
  }

  // Catch up with the server. A hidden tab lets go of its stream instead, as a browser has six connections to a host.
  sync() {
    return this.#follow({ identifies: true });
  }

  choose(conversation = newId()) {
    this.#select(conversation);
    this.problem = null;
    this.#changed();
    this.#follow();
  }

  send(text, files) {
    // A refused message may have been stored after all, so it keeps its id. With other text it counts as new.
    const id = this.#refusedId ?? newId();
    this.pending = { id, text, files, conversation: this.conversation, failures: 0, isFresh: true };
    this.problem = this.#refusedId = null;
    this.#changed();
    this.#deliver();
  }

  stop() {
    return this.#act(() => this.#post(this.conversation, "stop"));
  }

  // Resume a failed turn. A stopped one has ended for good, so send its message again.
  async retry(exchange) {
    if (this.#isRetrying) return; // A second click would send the message twice.
    this.#isRetrying = true;
    const { conversation } = this;
    await this.#act(async () => {
      if (exchange.reply.state === "failed") return this.#post(conversation, "retry");
      const { text, files } = this.exchanges.find((each) => each.run === exchange.run);
      const copies = await Promise.all(files.map((file) => this.server.download(conversation, file)));
      if (!this.pending && conversation === this.conversation) this.send(text, copies);
    });
    this.#isRetrying = false;
  }

  rate(exchange, score, note = "") {
    return this.#act(() => this.#post(this.conversation, "feedback", { run: exchange.run, score, note }));
  }

  complain(message) {
    this.problem = message ? { message } : null;
    this.#changed();
  }

  // Return whether the action worked.
  async #act(action) {
    this.problem = null;
    try {
      await action();
      return true;
    } catch (error) {
      this.#report(error);
      return false;
    } finally {
      this.#changed();
      this.#follow();
    }
  }

  async #post(conversation, action, fields, files) {
    const owner = this.#owner;
    let answer;
    try {
      answer = await this.server.post(conversation, action, fields, files);
    } catch (error) {
      if (!["csrf_failed", "not_found", "session_changed"].includes(error.code)) throw error;
      await this.#identify();
      if (this.#owner !== owner) throw new Refusal(409, "session_changed", this.server.words.session_ended);
      if (error.code !== "csrf_failed") throw error;
      answer = await this.server.post(conversation, action, fields, files);
    }
    if (!this.lifetime.aborted) this.tabs.postMessage(answer.id ?? conversation);
    return answer;
  }

  // Send the pending message until the server answers. It runs a message once, however often it is sent.
  async #deliver() {
    if (this.#isDelivering) return;
    this.#isDelivering = true;
    while (this.pending && !this.lifetime.aborted) {
      const message = this.pending;
      try {
        if (!this.#owner) await this.#identify();
        if (this.pending !== message) continue;
        const fields = { id: message.id, text: message.text, owner: this.#owner };
        const answer = await this.#post(message.conversation, "messages", fields, message.files);
        if (this.pending === message) this.pending = null;
        if (this.conversation === message.conversation) {
          this.conversation = answer.id;
          // A stream may have brought a later state than this answer's.
          this.#merge(answer.exchanges.filter(({ id }) => !this.exchanges.some((each) => each.id === id)));
        }
        this.#follow();
      } catch (error) {
        if (this.lifetime.aborted) break; // The next widget finds the message in the tab's memory.
        if (error instanceof Refusal) {
          this.#report(error);
          if (error.status === 401) break; // It is sent if the same customer logs in again.
          this.#takeBack(message, error);
        } else {
          Object.assign(message, { failures: message.failures + 1, isFresh: false });
          this.#changed();
          await pause(backOff(message.failures), this.lifetime);
        }
      }
    }
    this.#isDelivering = false;
    this.#changed();
  }

  #takeBack(message, refusal) {
    const isStillTheirs = this.pending === message;
    if (isStillTheirs) this.pending = null;
    // After a change of session, only whoever has just pressed Send gets their words back.
    if (isStillTheirs || (message.isFresh && refusal.code === "session_changed")) {
      this.#refusedId = message.id;
      this.page.giveBack(message);
    }
  }

  // Ask who the customer is. Nothing of another's is kept, shown or sent.
  async #identify() {
    const listed = await this.server.list();
    this.conversations = listed.conversations;
    if (this.problem?.status === 401) this.problem = null;
    if (listed.owner === this.#owner) return;
    const latest = (listed.conversations.find((each) => each.is_open) ?? listed.conversations[0])?.id;
    const kept = this.memory.read();
    if (this.#owner) {
      if (this.exchanges.length) this.problem = { message: this.server.words.session_ended };
      // A visitor has most likely logged in, and still wants to send what they wrote.
      this.page.forget({ keepsTyped: this.#isVisitor });
      if (this.#isVisitor && this.pending?.failures) this.page.giveBack(this.pending);
      this.pending = null;
      this.#select(latest ?? newId());
    } else if (this.pending) {
      this.#select((this.pending.conversation ??= newId())); // It was written before any conversation was shown.
    } else if (kept.owner === listed.owner) {
      this.#restore(kept.pending);
      this.#select(this.conversation ?? kept.conversation ?? latest ?? newId());
    } else {
      this.#select(this.conversation ?? latest ?? newId());
    }
    this.#owner = listed.owner;
    this.#isVisitor = listed.is_visitor;
  }

  #restore(message) {
    if (!message) return;
    // Storage cannot hold files, so such a message cannot be sent again. #settle finds out whether it arrived.
    if (message.hasFiles) this.#settle(message);
    else this.pending = { ...message, files: [], failures: 0 };
  }

  async #settle(message) {
    const done = new AbortController();
    let hasArrived = false;
    const look = (frame) => {
      hasArrived = frame.exchanges.some((each) => each.message_id === message.id);
      if (hasArrived && this.conversation === message.conversation) this.choose(frame.id);
      done.abort();
    };
    await this.server.read(message.conversation, null, done.signal, look).catch(() => {});
    if (hasArrived) return;
    this.#refusedId = message.id;
    this.page.giveBack({ text: message.text, files: [] });
    this.complain(this.server.words.attach_again);
  }

  #select(conversation) {
    Object.assign(this, { conversation, exchanges: [], isLoaded: !conversation.startsWith("chat.") });
  }

  // Read the conversation, and go on reading while a reply is to come. A later call replaces this one.
  async #follow({ identifies = false } = {}) {
    this.#following.abort();
    if (document.hidden || this.lifetime.aborted) return;
    const { signal } = (this.#following = new AbortController());
    let from = null;
    for (let failures = 0; !signal.aborted; ) {
      try {
        if (identifies || failures || !this.#owner) {
          await this.#identify();
          identifies = false;
          if (this.pending) this.#deliver();
          this.#changed();
        }
        if (signal.aborted) return;
        if (this.conversation.startsWith("chat.")) await this.#read(from, signal);
        this.isOffline = false;
        failures = 0;
        this.#changed();
        const first = this.exchanges.find((each) => isToCome(each) || each.reply.state === "asking");
        if (!this.exchanges.some(isToCome)) return;
        from = first.run;
        await pause(this.#pollInterval(), signal);
      } catch (error) {
        if (signal.aborted) return;
        from = null;
        if (error.status === 404 && !failures++) continue; // Ask whether the session has changed.
        if (error instanceof Refusal && error.status < 500 && error.status !== 429) {
          if (error.status === 404) this.#select(newId());
          this.isOffline = false;
          this.#report(error);
          return this.#changed();
        }
        this.isOffline = ++failures > 1;
        this.#changed();
        await pause(backOff(failures), signal);
      }
    }
  }

  // Slow down while nothing changes, or every customer in a long queue would add to the load that caused it.
  #pollInterval() {
    if (!this.isWorking) return POLL_MS.waiting;
    return Math.min(Math.max((performance.now() - this.#news.at) / 10, POLL_MS.working), POLL_MS.waiting);
  }

  #read(from, signal) {
    const { conversation } = this;
    let isWhole = !from;
    return this.server.read(conversation, from, signal, (frame, { isPoll = false } = {}) => {
      if (signal.aborted || conversation !== this.conversation) return;
      // A poll can fall between the end of a draft and its stored answer. If the next has neither, it was withdrawn.
      this.#hasSkippedPoll = isPoll && !this.#hasSkippedPoll && frame.exchanges.some((each) => this.#blanksDraft(each));
      if (this.#hasSkippedPoll) return;
      const text = JSON.stringify(frame);
      if (text !== this.#news.frame) this.#news = { frame: text, at: performance.now() };
      if (isWhole) this.exchanges = [];
      isWhole = this.isOffline = false;
      this.#merge(frame.exchanges);
      this.#changed();
      this.isLoaded = true;
    });
  }

  #blanksDraft({ id, reply }) {
    const shown = this.exchanges.find((each) => each.id === id)?.reply;
    return reply.state === "working" && !reply.text && shown?.state === "working" && shown.text !== "";
  }

  #merge(exchanges) {
    for (const exchange of exchanges) {
      const known = this.exchanges.findIndex((each) => each.id === exchange.id);
      // The answer to a question belongs to its turn, which need not be the last.
      const afterItsTurn = this.exchanges.findLastIndex((each) => each.run === exchange.run) + 1;
      if (known >= 0) this.exchanges[known] = exchange;
      else this.exchanges.splice(afterItsTurn || this.exchanges.length, 0, exchange);
      if (exchange.message_id === this.pending?.id && exchange.text === this.pending.text) this.pending = null;
    }
  }

  #report(error) {
    this.problem = error instanceof Refusal ? error : { message: this.server.words.failed };
    if (error.status !== 401) return;
    Object.assign(this, { conversations: [], exchanges: [], isLoaded: false });
    if (this.pending) this.pending.isFresh = false;
  }

  #changed() {
    if (this.lifetime.aborted) return;
    if (this.#owner) {
      const { id, text, conversation, files } = this.pending ?? {};
      const pending = id ? { id, text, conversation, hasFiles: files.length > 0 } : null;
      this.memory.update({ owner: this.#owner, conversation: this.conversation, pending });
    }
    this.page.changed();
  }
}
