// @ts-check
// Keeps a page current. Every page also works without it.

const PAUSE_MS = 2000;
const MAX_WAIT_MS = 15000;

/**
 * Whether a person is at it, so that replacing it would lose their place or their words.
 * @param {Element} element
 * @returns {boolean}
 */
function isInUse(element) {
  const selection = getSelection();
  return (
    element.contains(document.activeElement) ||
    (selection?.isCollapsed === false && selection.containsNode(element, true)) ||
    [...element.querySelectorAll("input")].some(
      (input) => input.checked || (input.type === "text" && input.value !== ""),
    )
  );
}

/**
 * No card moves or leaves, or a click that was meant for one could land on the next.
 * @param {Element} list
 * @param {Element} fresh
 */
function updateCards(list, fresh) {
  const cards = new Map([...fresh.children].map((card) => [card.id, card]));
  for (const old of [...list.children]) {
    const card = cards.get(old.id);
    cards.delete(old.id);
    if (!card) {
      old.classList.add("settled");
      old.setAttribute("inert", "");
    } else if (!isInUse(old)) {
      const isSame = card.getAttribute("data-version") === old.getAttribute("data-version");
      if (isSame && !old.hasAttribute("inert")) {
        const times = card.querySelectorAll("time");
        old.querySelectorAll("time").forEach((time, at) => {
          time.textContent = times[at]?.textContent ?? time.textContent;
        });
      } else {
        old.replaceWith(card);
      }
    }
  }
  list.append(...cards.values());
}

/** @returns {Promise<void>} */
async function refresh() {
  const signal = AbortSignal.timeout(MAX_WAIT_MS);
  const response = await fetch(location.href, { headers: { "Continuum-Live": "1" }, signal });
  if (!response.ok) {
    throw new Error(`the answer was ${response.status}`);
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const old of document.querySelectorAll("[data-live], [data-keyed]")) {
    const fresh = page.getElementById(old.id);
    if (fresh && old.hasAttribute("data-keyed")) {
      updateCards(old, fresh);
    } else if (fresh && !isInUse(old) && !old.querySelector("a:hover, button:hover")) {
      old.replaceWith(fresh);
    }
  }
}

addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});

while (document.querySelector("main [data-live], main [data-keyed]")) {
  await new Promise((resolve) => setTimeout(resolve, document.hidden ? PAUSE_MS * 5 : PAUSE_MS));
  const isCurrent = await refresh().then(
    () => true,
    () => false,
  );
  document.getElementById("offline")?.toggleAttribute("hidden", isCurrent);
}
