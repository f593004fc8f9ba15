// A point of the map shows its text, and a change lights up its points.
const map = document.querySelector("svg");
const caption = document.querySelector("#picked");
const buttons = [...document.querySelectorAll(".changes button")];
const points = [...map.querySelectorAll("circle")];
const HINT = "Point at the map, or use the arrow keys on it, to read a text.";
let reachable = points;
let picked;

function pick(point) {
  picked?.classList.remove("picked");
  picked = point;
  picked?.classList.add("picked");
  caption.textContent = picked?.textContent ?? HINT;
}

function light(chosen) {
  const members = points.filter((point) => point.dataset.changes.split(" ").includes(chosen?.value));
  for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
  for (const point of points) point.classList.toggle("member", members.includes(point));
  map.classList.toggle("lit", Boolean(chosen));
  reachable = chosen ? members : points;
  pick(members[0]);
}

function pickNearest(event) {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
  const distances = reachable.map((point) => Math.hypot(point.cx.baseVal.value - x, point.cy.baseVal.value - y));
  pick(reachable[distances.indexOf(Math.min(...distances))]);
}

for (const button of buttons) {
  button.hidden = false;
  button.addEventListener("click", () => {
    const wasLit = button.getAttribute("aria-pressed") === "true";
    light(wasLit ? undefined : button);
    if (wasLit) return;
    map.parentNode.scrollIntoView({ block: "nearest" });
    map.focus({ preventScroll: true });
  });
}
map.addEventListener("pointermove", pickNearest);
map.addEventListener("pointerdown", pickNearest);
map.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    document.querySelector("[aria-pressed=true]")?.focus();
    light(undefined);
  }
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  pick(reachable.at((reachable.indexOf(picked) + step) % reachable.length));
});
pick(undefined);
