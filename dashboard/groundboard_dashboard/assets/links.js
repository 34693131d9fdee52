// Renders template HTML. A click on a same-page link is sent to the server instead of reloading the page.
const renderedHtml = new WeakMap();

export default function ({ data: html, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".gb-page");
  if (renderedHtml.get(root) !== html) {
    const focusedIndex = [...root.querySelectorAll("a")].indexOf(document.activeElement);
    root.innerHTML = html;
    renderedHtml.set(root, html);
    root.querySelectorAll("a")[focusedIndex]?.focus({ preventScroll: true });
  }
  root.onclick = (event) => {
    const link = event.target.closest('a[href^="?"]');
    if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    setTriggerValue("link", link.search);
    const detailPane = document.querySelector(".st-key-detail");
    const top = detailPane?.getBoundingClientRect().top;
    if (top < 0 || top > innerHeight * 0.75) detailPane.scrollIntoView();
  };
}
