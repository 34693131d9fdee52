// Focus and scrolling, for which Streamlit has no API. The shortcuts themselves belong to its buttons.
if (!window.groundboardFocus) {
  window.groundboardFocus = true;
  const FIELD_SELECTORS = { n: 'input[aria-label="Note"]', "/": 'input[aria-label="Search"]' };
  const getDetailPane = () => document.querySelector(".st-key-detail");
  const isField = (element) => element.matches("input, textarea");
  // A shortcut does nothing while a field has the focus.
  const blurField = () => isField(document.activeElement) && document.activeElement.blur();
  let isComposing = false;

  // On keyup, after the field has committed its value.
  addEventListener("keyup", ({ key }) => {
    if (!isComposing && (key === "Escape" || (key === "Enter" && getDetailPane()))) blurField();
  }, { capture: true });

  addEventListener("keydown", (event) => {
    const key = event.key?.toLowerCase();
    isComposing = event.isComposing;
    if (isField(event.target) || key?.length !== 1 || event.metaKey || event.ctrlKey || event.altKey) return;
    const field = FIELD_SELECTORS[key] && document.querySelector(FIELD_SELECTORS[key]);
    if (field) {
      event.preventDefault();
      return field.focus();
    }
    // A row that is still fading in is unread, so a repeated key press must not label it.
    const row = document.querySelector(".gb-for-labeling");
    if (row && (event.repeat || row.getAnimations().length) && !"jk".includes(key)) event.stopPropagation();
  }, { capture: true });

  addEventListener("pointerup", (event) => {
    if (event.target.closest("[role=option]") && getDetailPane()) setTimeout(blurField);
  }, { capture: true });

  // The second click of a double click would label the next row.
  addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest(".st-key-labels")) event.stopPropagation();
  }, { capture: true });

  let lastRow;
  addEventListener("animationstart", ({ target }) => {
    const row = target.dataset?.row;
    if (row === undefined || row === lastRow) return;
    lastRow = row;
    if (getDetailPane()?.getBoundingClientRect().top < 0) getDetailPane().scrollIntoView();
  });
}
