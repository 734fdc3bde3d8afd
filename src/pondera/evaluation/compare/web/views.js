// The results view and the marking view. User text reaches the page only through `textContent`.

const VIEWS = ["results", "marking"];
const MAX_PINNED_FRACTION = 0.25; // of the viewport height; a taller question scrolls with the page

const getElement = (id) => document.getElementById(id);

function appendElement(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Marking

// Appends the form of `question`, and returns its elements and a function that renders its marks.
function createForm(question) {
  const section = appendElement(getElement("forms"), "section");
  const appendText = (parent, tag, className, textContent) =>
    appendElement(parent, tag, { className, textContent, dir: "auto" });
  const heading = Object.assign(appendText(section, "h2", "", question.query), { tabIndex: -1 });
  for (const { role, content } of question.history) {
    appendText(section, "p", "history", `Earlier, ${role}: ${content}`);
  }
  for (const answer of question.answers) appendText(section, "p", "muted", `Expected: ${answer}`);
  const appendCheckbox = (onChange) => {
    const label = appendElement(section, "label", { className: "passage" });
    const checkbox = appendElement(label, "input", { type: "checkbox", autocomplete: "off" });
    checkbox.onchange = () => {
      onChange(checkbox.checked);
      renderMarks();
    };
    return { label, checkbox, badge: appendElement(label, "b") };
  };
  const rows = question.returned.map((passage) => {
    const row = appendCheckbox((isChecked) => toggleRelevance(question, passage, isChecked));
    appendText(row.label, "bdi", "muted", ` ${passage.source}`);
    appendText(row.label, "span", "text", passage.text);
    return { ...row, passage };
  });
  const noneRow = appendCheckbox((isChecked) => {
    const passages = hasNewPassages(question) ? getUnmarked(question) : question.returned;
    setMarks(question, passages, isChecked ? false : null);
  });
  const render = () => {
    const hasNew = hasNewPassages(question);
    for (const { checkbox, badge, passage } of rows) {
      const mark = getMark(question.id, passage);
      checkbox.checked = mark === true;
      badge.textContent = hasNew && mark === null ? " New" : "";
    }
    noneRow.checkbox.checked = isFullyMarked(question) && !getRelevant(question).length;
    noneRow.badge.textContent = hasNew ? " None of the new ones" : " None of these";
  };
  return { question, section, heading, render };
}

// Scrolls to the next unmarked question, wrapping around at the end.
function goToUnmarked() {
  const unmarked = forms.filter(({ question }) => !isFullyMarked(question));
  const isBelow = ({ section }) => section.getBoundingClientRect().top > getBarHeight() + 1;
  const { section, heading } = unmarked.find(isBelow) ?? unmarked[0];
  heading.focus({ preventScroll: true });
  scrollBy(0, section.getBoundingClientRect().top - getBarHeight());
}

// Results

function renderMarks() {
  for (const { render } of forms) render();
  const markedCount = questions.filter(isFullyMarked).length;
  const partialCount = questions.filter(hasNewPassages).length;
  const savedIds = getMarksToSave().map(([id]) => id);
  const absentCount = savedIds.filter((id) => !questionsById.has(id)).length;
  const pairs = questions.map(computeScores).filter(Boolean);
  const verdict = pairs.length ? computeVerdict(pairs, data.rules, data.wording) : null;
  getElement("status").textContent = [
    `${markedCount} of ${formatCount(questions.length, "question")} marked`,
    partialCount && `${partialCount} with new passages`,
    absentCount && `${absentCount} more from other reports`,
    verdict && `verdict so far: ${verdict.outcome}`,
    hasStorageFailed && "this browser cannot store marks, so save before you close the page",
  ].filter(Boolean).join(", ");
  getElement("save").disabled = !savedIds.length;
  getElement("next").disabled = markedCount === questions.length;
  renderVerdict(verdict, markedCount - pairs.length);
  renderResultList();
}

// The page has one verdict: that of the marks, or else that of the run.
function renderVerdict(verdict, unanswerableCount) {
  const { outcome, headline, grounds } = verdict ?? runVerdict;
  getElement("verdict").dataset.outcome = outcome;
  getElement("verdict-source").hidden = !verdict;
  getElement("headline").textContent = headline;
  getElement("grounds").textContent = grounds;
  getElement("excluded").textContent = unanswerableCount
    ? `Left out, since no passage helps: ${formatCount(unanswerableCount, "question")}.`
    : "";
}

// Tags each marked question, and sorts the list by the gap between the two systems.
function renderResultList() {
  const toPercent = (score) => roundHalfUp(100 * score, data.rules);
  const gaps = new Map(results.map((result) => [result, 0]));
  for (const question of questions) {
    const result = results[question.resultIndex];
    const scores = computeScores(question);
    const [pondera, reranker] = (scores ?? [0, 0]).map(toPercent);
    const tag = result.querySelector(".marked");
    if (scores) tag.textContent = `marked passages: pondera ${pondera}%, reranker ${reranker}%`;
    else tag.textContent = isFullyMarked(question) ? "marked: no passage helps" : "";
    tag.dataset.lead = Math.sign(pondera - reranker);
    gaps.set(result, Math.abs(pondera - reranker));
  }
  const list = getElement("questions");
  const sorted = results.toSorted((a, b) => gaps.get(b) - gaps.get(a));
  if (sorted.some((result, index) => result !== list.children[index])) list.append(...sorted);
}

// Saving and loading

function downloadLabels() {
  const href = URL.createObjectURL(createLabelsFile());
  Object.assign(document.createElement("a"), { href, download: "pondera-labels.jsonl" }).click();
}

async function loadSelectedFile() {
  const [file] = getElement("file").files;
  if (!file) return;
  try {
    getElement("loaded").textContent = loadLabels(await file.text());
  } catch (error) {
    getElement("loaded").textContent = `Nothing was loaded from ${file.name}: ${error.message}.`;
  }
  getElement("file").value = "";
  renderMarks();
}

// The current view and scroll position, which `history.state` keeps across a reload

const getBarHeight = () => getElement("bar").offsetHeight;
const getCurrentView = () => VIEWS.find((view) => !getElement(view).hidden);
const getViewFromUrl = () => VIEWS.find((view) => location.hash === `#${view}-view`) ?? "results";

function saveViewState() {
  const openIndices = results.flatMap((result, index) => (result.open ? [index] : []));
  const scrollOffsets = { ...history.state?.scrollOffsets, [getCurrentView()]: scrollY };
  history.replaceState({ scrollOffsets, openIndices }, "", `#${getCurrentView()}-view`);
}

function showView(view) {
  for (const name of VIEWS) {
    getElement(name).hidden = name !== view;
    getElement(`show-${name}`).setAttribute("aria-pressed", name === view);
  }
  getElement("next").hidden = view !== "marking";
  updateStickyLayout();
  scrollTo(0, history.state?.scrollOffsets?.[view] ?? 0);
}

// Pins the questions that are short enough, and sets the offsets that keep a focused element clear
// of the top bar and the pinned question.
function updateStickyLayout() {
  const maxHeight = MAX_PINNED_FRACTION * innerHeight;
  const heights = forms.map(({ heading }) => heading.offsetHeight);
  forms.forEach(({ heading }, index) => {
    heading.classList.toggle("pinned", heights[index] <= maxHeight);
  });
  const pinnedHeight = Math.max(0, ...heights.filter((height) => height <= maxHeight));
  document.documentElement.style.setProperty("--bar-height", `${getBarHeight()}px`);
  document.documentElement.style.setProperty("--pinned-height", `${pinnedHeight}px`);
}

const results = [...getElement("questions").children];
const forms = questions.map(createForm);
const runVerdict = {
  outcome: getElement("verdict").dataset.outcome,
  headline: getElement("headline").textContent,
  grounds: getElement("grounds").textContent,
};

for (const view of VIEWS) {
  getElement(`show-${view}`).onclick = () => {
    saveViewState();
    showView(view);
    saveViewState();
  };
}
getElement("next").onclick = goToUnmarked;
getElement("save").onclick = downloadLabels;
getElement("load").onclick = () => getElement("file").click();
getElement("file").onchange = loadSelectedFile;
addEventListener("storage", ({ key, newValue }) => {
  applyEntry(key, newValue);
  renderMarks();
});
addEventListener("hashchange", () => showView(getViewFromUrl()));
addEventListener("beforeunload", saveViewState);
addEventListener("scrollend", saveViewState);
addEventListener("resize", updateStickyLayout);
new ResizeObserver(updateStickyLayout).observe(getElement("bar"));

history.scrollRestoration = "manual";
const { openIndices } = history.state ?? {};
if (openIndices) results.forEach((result, index) => (result.open = openIndices.includes(index)));
readStoredMarks(questions);
renderMarks();
showView(getViewFromUrl());
