// Keeps a conversation at its end until the reader scrolls up, loads earlier turns, and empties the box after a send.
import { getPage } from "./requests.js";

const root = document.documentElement;
const turns = document.getElementById("turns");
const NEAR_END_PX = 40;
let following = false;
let lastTop = scrollY;

function setFollowing(on) {
  following = on;
  root.classList.toggle("following", on);
  document.getElementById("to-end")?.toggleAttribute("hidden", on);
}

function goToEnd() {
  setFollowing(true);
  scrollTo(0, root.scrollHeight);
  lastTop = scrollY;
}

addEventListener("scroll", () => {
  const below = root.scrollHeight - scrollY - root.clientHeight;
  if (scrollY < lastTop && below > 2) setFollowing(false);
  else if (below < NEAR_END_PX) setFollowing(true);
  lastTop = scrollY;
});
new ResizeObserver(() => following && goToEnd()).observe(document.body);
addEventListener("resize", () => following && goToEnd());

async function loadEarlier(link) {
  if (link.ariaBusy) return;
  link.ariaBusy = "true";
  try {
    const earlier = (await getPage(link.href)).getElementById("turns");
    const anchor = link.parentElement.nextElementSibling;
    const top = anchor.getBoundingClientRect().top;
    if (document.activeElement === link) anchor.focus({ preventScroll: true });
    earlier.querySelector("[autofocus]")?.removeAttribute("autofocus");
    link.parentElement.replaceWith(...earlier.children);
    scrollBy(0, anchor.getBoundingClientRect().top - top);
    watchEarlier();
  } catch {
    link.ariaBusy = null; // The link still leads to those turns.
  }
}

const nearing = new IntersectionObserver(
  (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && loadEarlier(target)),
  { rootMargin: "600px" },
);

function watchEarlier() {
  nearing.disconnect();
  const link = turns.querySelector("#earlier a");
  if (link) nearing.observe(link);
}

document.addEventListener("click", ({ target }) => {
  if (target.id !== "to-end") return;
  goToEnd();
  target.form.elements.task.focus({ preventScroll: true });
});
document.addEventListener("sent", ({ target: form, detail: sent }) => {
  if (form.id !== "message") return;
  // Keep what was typed while the message was on its way.
  const { task } = form.elements;
  const said = sent.get("task").replaceAll("\r\n", "\n");
  const rest = task.value.startsWith(said) ? task.value.slice(said.length) : task.value;
  form.reset();
  task.value = rest;
  task.focus({ preventScroll: true });
  goToEnd();
});

if (document.getElementById(location.hash.slice(1))) setFollowing(false);
else {
  goToEnd();
  // On a phone, the keyboard would cover the answer. An open question wants its own box, and not a new message.
  const isReady = matchMedia("(pointer: fine)").matches && !turns.querySelector("[data-decision]");
  if (isReady) document.querySelector("#message textarea")?.focus({ preventScroll: true });
}
watchEarlier();
