// Show what `describe` says about the point under the pointer, which it gets in fractions of the element.
function onPoint(element, describe) {
  const tip = document.getElementById("tip");
  const show = (event) => {
    const box = element.getBoundingClientRect();
    const within = (offset, side) => Math.min(Math.max(offset / side, 0), 0.9999);
    tip.textContent = describe(within(event.clientX - box.left, box.width), within(event.clientY - box.top, box.height));
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${event.clientY - tip.offsetHeight - 10}px`;
  };
  element.addEventListener("pointermove", show);
  element.addEventListener("pointerdown", show);
  element.addEventListener("pointerleave", (event) => (tip.hidden = event.pointerType !== "touch"));
  addEventListener("scroll", () => (tip.hidden = true));
}

