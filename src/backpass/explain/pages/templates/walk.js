// Every step is already in the page. This only chooses which one is in view.
const steps = [...document.querySelectorAll(".step")];
const marks = [...document.querySelectorAll("#steps button")];
const [back, play, next] = ["back", "play", "next"].map((id) => document.getElementById(id));
const last = steps.length - 1;
let current = 0;
let timer = null;

function show(step) {
  current = Math.max(0, Math.min(last, step));
  steps.forEach((each, at) => (each.hidden = at !== current));
  marks.forEach((mark, at) => mark.classList.toggle("done", at <= current));
  const drawing = steps[current].querySelector(".scrolls");
  const unit = drawing.querySelector("circle.active");
  if (unit) drawing.scrollLeft += unit.getBoundingClientRect().right + 60 - drawing.clientWidth;
  back.disabled = current === 0;
  next.disabled = current === last;
  if (current === last) pause();
}

function pause() {
  clearInterval(timer);
  timer = null;
  play.textContent = "Play";
}

function go(step) {
  pause();
  show(step);
}

function playOrPause() {
  if (timer !== null) return pause();
  show(current === last ? 0 : current + 1);
  if (current === last) return;
  timer = setInterval(() => show(current + 1), 3500);
  play.textContent = "Pause";
}

function showChain(event) {
  const key = event.target.closest("[data-chain]")?.dataset.chain;
  if (key === undefined) return;
  const chain = document.getElementById(`chain-${key}`).content.cloneNode(true);
  steps[current].querySelector(".chain").replaceChildren(chain);
  for (const edge of steps[current].querySelectorAll(".edge")) {
    edge.classList.toggle("chosen", edge.dataset.chain === key);
  }
}

const keys = {
  ArrowLeft: () => go(current - 1),
  ArrowRight: () => go(current + 1),
  PageUp: () => go(current - 1),
  PageDown: () => go(current + 1),
  Home: () => go(0),
  End: () => go(last),
  " ": playOrPause,
};
addEventListener("keydown", (event) => {
  if (!(event.key in keys) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  keys[event.key]();
});
back.onclick = keys.ArrowLeft;
next.onclick = keys.ArrowRight;
play.onclick = playOrPause;
marks.forEach((mark, at) => (mark.onclick = () => go(at)));
addEventListener("pointerover", showChain);
addEventListener("focusin", showChain);
show(0);
