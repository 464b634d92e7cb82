// @ts-check
// Keeps a dashboard page up to date by fetching it again every few seconds. Every page also works
// without this script.
//
// An element marked `data-live` is replaced by the element with the same id in the fresh page. An
// element marked `data-keyed` is a list of cards, which are updated one by one.

const PAUSE_MS = 2000;
const MAX_WAIT_MS = 15000;

/**
 * Returns whether the person has focused, selected or filled in anything inside an element.
 * Replacing the element would then lose their place or their input.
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
 * Updates a list of cards from its fresh copy. No card is moved or removed, because a click that was
 * meant for one card could then land on the next. A card that is gone from the fresh copy is disabled
 * where it stands, and new cards are added at the end.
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

/**
 * Fetches this page again, and updates its live parts. Rejects if the page cannot be fetched.
 * @returns {Promise<void>}
 */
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

// The "/" key moves to the search box.
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});

// A page with no live parts is never refreshed, and a hidden tab is refreshed less often.
while (document.querySelector("main [data-live], main [data-keyed]")) {
  await new Promise((resolve) => setTimeout(resolve, document.hidden ? PAUSE_MS * 5 : PAUSE_MS));
  const isCurrent = await refresh().then(
    () => true,
    () => false,
  );
  document.getElementById("offline")?.toggleAttribute("hidden", isCurrent);
}
