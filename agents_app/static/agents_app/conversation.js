// Keeps a conversation at its end until the reader scrolls up, loads earlier turns, and empties the box after a send.
import { getPage } from "./requests.js";

const root = document.documentElement;
const turns = document.getElementById("turns");
const NEAR_END_PX = 40;
const messageBox = () => document.querySelector("#message textarea");
let offered = null;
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
document.addEventListener("sent", ({ target: form }) => {
  if (form.id === "message") {
    form.reset();
    goToEnd();
  }
  if (form.matches("#message, :has([data-answer])")) messageBox()?.focus({ preventScroll: true });
});

// Moves the caret to a new question's own box. An answer that is sent as a message would wait behind the question.
function offerAnswerBox() {
  const [box, answer] = [messageBox(), turns.querySelector("[data-answer]")];
  if (!box || !answer || answer === offered || box.form.ariaBusy) return;
  offered = answer;
  const isElsewhere = document.activeElement.form && document.activeElement.form !== box.form;
  if (!box.value && !isElsewhere) answer.focus({ preventScroll: true });
}
document.addEventListener("updated", offerAnswerBox);

if (document.getElementById(location.hash.slice(1))) setFollowing(false);
else {
  goToEnd();
  // On a phone, the keyboard would cover the answer.
  if (matchMedia("(pointer: fine)").matches) {
    if (!turns.querySelector("[data-decision]")) messageBox()?.focus({ preventScroll: true });
    offerAnswerBox();
  } else offered = turns.querySelector("[data-answer]");
}
watchEarlier();
