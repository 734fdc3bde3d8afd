// The marks, in memory and in localStorage. Each mark has its own entry, keyed by its question and
// passage text, so tabs never overwrite each other's marks and a later report can save all of them.

const STORAGE_PREFIX = "pondera-mark-2:";
const VERSION_1_PREFIX = "pondera-mark-1:"; // followed by a digest; the value is a boolean
const REPORT_DIRECTORY = new URL(".", location).href;

// Question id -> passage text -> { relevant, source, directory }.
const marksByQuestion = new Map();
let hasStorageFailed = false;

function getQuestionId({ query, history }) {
  return JSON.stringify([query, (history ?? []).map(({ role, content }) => [role, content])]);
}

function getMarks(questionId) {
  if (!marksByQuestion.has(questionId)) marksByQuestion.set(questionId, new Map());
  return marksByQuestion.get(questionId);
}

// Returns true if the passage is relevant, false if it is not, and null if it is unmarked.
function getMark(questionId, { text }) {
  return getMarks(questionId).get(text.trim())?.relevant ?? null;
}

// Sets a mark, or deletes it if `relevant` is null.
function setMark(questionId, { text, source }, relevant) {
  const key = STORAGE_PREFIX + JSON.stringify([questionId, text.trim()]);
  const mark = { relevant, source, directory: REPORT_DIRECTORY };
  const value = relevant === null ? null : JSON.stringify(mark);
  applyEntry(key, value);
  withStorage(() => (value ? localStorage.setItem(key, value) : localStorage.removeItem(key)));
}

// Applies one storage entry to `marksByQuestion`.
function applyEntry(key, value) {
  if (!key?.startsWith(STORAGE_PREFIX)) return;
  const [questionId, text] = JSON.parse(key.slice(STORAGE_PREFIX.length));
  if (value) getMarks(questionId).set(text, JSON.parse(value));
  else getMarks(questionId).delete(text);
}

// Storage throws when it is disabled or full. The marks then last as long as the tab.
function withStorage(action) {
  try {
    action();
  } catch {
    hasStorageFailed = true;
  }
}

function readStoredMarks(questions) {
  withStorage(() => {
    for (const [key, value] of Object.entries(localStorage)) applyEntry(key, value);
    for (const question of questions) migrateVersion1Marks(question);
  });
}

function migrateVersion1Marks({ id, pool, digests }) {
  pool.forEach((passage, index) => {
    const key = VERSION_1_PREFIX + digests[index];
    const relevant = JSON.parse(localStorage.getItem(key));
    if (relevant === null) return;
    if (getMark(id, passage) === null) setMark(id, passage, relevant);
    if (!hasStorageFailed) localStorage.removeItem(key);
  });
}
