// Renders a row with its claims. A click on a claim is sent to the server, and its quote is scrolled into view.
const renderedHtml = new WeakMap();

export default function ({ data: html, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".gb-page");
  const queryAll = (selector) => [...root.querySelectorAll(selector)];
  if (renderedHtml.get(root) !== html) {
    const offsets = queryAll(".gb-text, .gb-chunks").map((pane) => pane.scrollTop);
    const symbols = queryAll(".gb-claim-sign");
    const focusedIndex = symbols.indexOf(document.activeElement);
    root.innerHTML = html;
    renderedHtml.set(root, html);
    const claim = root.querySelector(".gb-claim[aria-current]");
    const quote = root.querySelector(".gb-quote[aria-current]");
    if (claim) queryAll(".gb-text, .gb-chunks").forEach((pane, index) => (pane.scrollTop = offsets[index] ?? 0));
    queryAll(".gb-claim-sign")[focusedIndex]?.focus({ preventScroll: true });
    // A long conversation can push the answers out of the viewport.
    const targets = claim ? [claim, quote] : [root.querySelector(".gb-evidence")];
    requestAnimationFrame(() => targets.forEach((target) => target?.scrollIntoView({ block: "nearest" })));
  }
  root.onclick = (event) => {
    const link = event.target.closest('a[href^="?"]');
    if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    setTriggerValue("link", link.search);
  };
}
