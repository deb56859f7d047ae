// The form in which a customer writes a message and attaches files.

import { copyOf, fill } from "./dom.js";

const THUMBNAIL_PX = 96;
const COMPOSING = 229; // Safari ends a composition before the Enter that ended it arrives, with this key code.

export const isComposing = (event) => event.isComposing || event.keyCode === COMPOSING;

export class Composer {
  #files = new Map(); // Each file, and its item in the list.

  // `page` has announce(text) and sent().
  constructor(root, chat, { words, limits }, page) {
    const part = (id) => root.getElementById(id);
    Object.assign(this, { root, part, chat, words, limits, page, text: part("text") });
    part("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#send();
    });
    this.text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
      event.preventDefault();
      this.#send();
    });
    this.text.addEventListener("input", () => this.#edited());
    this.text.addEventListener("paste", (event) => {
      // A word processor copies a picture of the text along with the text.
      if (!event.clipboardData.files.length || event.clipboardData.types.includes("text/rtf")) return;
      event.preventDefault();
      this.#attach(event.clipboardData.files);
    });
    // Stop takes the place of Send, so the second click of a double click could land on it.
    part("stop").addEventListener("click", (event) => event.detail < 2 && chat.stop());
    part("attach").addEventListener("click", () => part("picker").click());
    part("picker").addEventListener("change", ({ target }) => {
      this.#attach(target.files);
      target.value = "";
    });
    this.#acceptDrops(part("current"));
  }

  render() {
    const { part, chat } = this;
    const isEmpty = !this.text.value.trim() && !this.#files.size;
    const isAsked = chat.exchanges.some((each) => each.reply.state === "asking");
    this.text.placeholder = isAsked ? this.words.answer_placeholder : this.words.placeholder;
    part("stop").hidden = !chat.isWorking;
    part("send").hidden = chat.isWorking && isEmpty;
    part("send").setAttribute("aria-disabled", isEmpty || Boolean(chat.pending));
    part("chosen").hidden = part("limits").hidden = !this.#files.size;
  }

  // Put back a message that was not sent, before whatever has been typed since.
  giveBack({ text, files }) {
    this.text.value = [text, this.text.value].filter(Boolean).join("\n");
    for (const file of files) this.#add(file);
    this.#edited();
  }

  clear() {
    this.text.value = "";
    this.#files.clear();
    this.part("chosen").replaceChildren();
    this.#edited();
  }

  #send() {
    const [text, files] = [this.text.value.trim(), [...this.#files.keys()]];
    if (this.chat.pending || !(text || files.length)) return;
    if ([...text].length > this.limits.characters) return this.chat.complain(this.words.too_long);
    this.text.focus();
    this.clear();
    this.chat.send(text, files);
    this.page.sent();
  }

  #edited() {
    this.text.style.height = "";
    if (this.text.value && this.text.scrollHeight) this.text.style.height = `${this.text.scrollHeight}px`;
    this.render();
  }

  #acceptDrops(area) {
    for (const type of ["dragover", "dragleave", "drop"]) {
      area.addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        event.stopPropagation();
        area.classList.toggle("dragging", type === "dragover");
        if (type === "drop") this.#attach(event.dataTransfer.files);
      });
    }
  }

  #attach(files) {
    const refused = [];
    for (const file of files) {
      if (file.size > this.limits.fileBytes || this.#files.size >= this.limits.files) {
        refused.push(fill(this.words.not_attached, file.name));
      } else {
        this.#add(file);
        this.page.announce(fill(this.words.attached, file.name));
      }
    }
    this.chat.complain(refused.length ? [...refused.slice(0, 3), this.words.file_limits].join(" ") : "");
  }

  #add(file) {
    const item = copyOf(this.root, "file");
    item.querySelector("bdi").textContent = file.name;
    const remove = item.querySelector("button");
    remove.setAttribute("aria-label", fill(this.words.remove, file.name));
    remove.addEventListener("click", () => {
      this.text.focus();
      this.#files.delete(file);
      item.remove();
      this.render();
    });
    this.#files.set(file, item);
    this.part("chosen").append(item);
    // An image that the browser cannot decode keeps its icon.
    if (file.type.startsWith("image/")) thumbnail(file).then((canvas) => item.querySelector("svg").replaceWith(canvas), () => {});
  }
}

// A canvas, because a strict policy forbids an image with a blob: URL.
async function thumbnail(file) {
  const bitmap = await createImageBitmap(file, { resizeWidth: THUMBNAIL_PX });
  const canvas = Object.assign(document.createElement("canvas"), { width: bitmap.width, height: bitmap.height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
  return canvas;
}
