// Drawing a page again under its reader, who keeps the focus, the selection and what is in view.

const LANDMARKS = ".stage, .card > header, .item, tbody tr, .card li, .fold";
const LANDMARKS_COMPARED = 5;
const COMPARED_CHARS = 200;

const textOf = (element) => element.textContent.slice(0, COMPARED_CHARS);

// Returns a function that finds the element, or else the one that was drawn in its place.
function track(root, element) {
  const key = element.closest("[data-key]")?.dataset.key;
  const [tag, text, isKeyed] = [element.localName, textOf(element), "key" in element.dataset];
  function peers() {
    const scope = key ? root.querySelector(`[data-key="${CSS.escape(key)}"]`) : root;
    if (!scope) return [];
    return isKeyed ? [scope] : [...scope.querySelectorAll(tag)];
  }
  const alike = (elements) => elements.filter((each) => textOf(each) === text);
  const before = peers();
  const [index, nth] = [before.indexOf(element), alike(before).indexOf(element)];
  return () => {
    if (element.isConnected) return element;
    const after = peers();
    return alike(after)[nth] ?? (after.length === before.length ? after[index] : undefined);
  };
}

function holdFocus(root) {
  const focused = document.activeElement;
  if (focused === root || !root.contains(focused)) return null;
  const find = track(root, focused);
  return () => (find() ?? root).focus({ preventScroll: true });
}

function holdSelection(root) {
  const selection = getSelection();
  const { anchorNode, anchorOffset, focusNode, focusOffset } = selection;
  if (selection.isCollapsed || !root.contains(anchorNode) || !root.contains(focusNode)) return null;
  const [findAnchor, findFocus] = [anchorNode, focusNode].map((node) => {
    const find = track(root, node.parentElement);
    const index = [...node.parentElement.childNodes].indexOf(node);
    return () => {
      const found = find()?.childNodes[index];
      return found?.isEqualNode(node) && found;
    };
  });
  return () => {
    const [anchor, focus] = [findAnchor(), findFocus()];
    if (anchor && focus) selection.setBaseAndExtent(anchor, anchorOffset, focus, focusOffset);
  };
}

function holdBoxes(root) {
  const boxes = [...root.querySelectorAll("pre, dd, .summary")].filter((box) => box.scrollTop);
  return boxes.map((box) => {
    const [find, top] = [track(root, box), box.scrollTop];
    return () => find()?.scrollTo({ top });
  });
}

// A row that is being read stays where it is. Otherwise what is at the top of the window does:
// the median of a few, since one row of a sorted list may move far.
function holdScroll(root) {
  if (!scrollY) return null;
  const topOf = (element) => element.getBoundingClientRect().top;
  const visible = [...root.querySelectorAll(LANDMARKS)].filter((element) => {
    const { top, bottom, height } = element.getBoundingClientRect();
    return height && bottom > 0 && top < innerHeight;
  });
  const read = visible.filter((element) => element.matches(".item:is([open], :focus-within)"));
  const few = visible[0]?.matches(".stage, header") ? 1 : LANDMARKS_COMPARED;
  const marks = (read.length ? read : visible)
    .slice(0, few)
    .map((element) => [track(root, element), topOf(element)]);
  const y = scrollY;
  return () => {
    scrollTo(0, y);
    const shifts = marks
      .flatMap(([find, top]) => (find() ? topOf(find()) - top : []))
      .sort((a, b) => a - b);
    scrollBy(0, shifts[shifts.length >> 1] ?? 0);
  };
}

// Call `draw`, which replaces elements of the view. With `scroll` false, the page is not scrolled
// to follow them.
export function redraw(draw, { scroll = true } = {}) {
  const root = document.getElementById("view");
  const held = [holdFocus(root), holdSelection(root), holdBoxes(root), scroll && holdScroll(root)];
  draw();
  for (const restore of held.flat()) if (restore) restore();
}
