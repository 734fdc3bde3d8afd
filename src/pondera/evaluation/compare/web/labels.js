// Export and import of marks as JSON Lines, in the format that evaluation/data/jsonl.py reads.

// Returns [question id, marks] for each question with marks to save: those of this report, and
// those of earlier reports in the same directory. A browser shares its storage among all local
// files, so marks from other directories may belong to an unrelated corpus.
function getMarksToSave() {
  const filterMarks = (id, marks) =>
    [...marks].filter(([, mark]) => questionsById.has(id) || mark.directory === REPORT_DIRECTORY);
  return [...marksByQuestion]
    .map(([id, marks]) => [id, filterMarks(id, marks)])
    .filter(([, marks]) => marks.length);
}

function createLabelsFile() {
  const lines = getMarksToSave().map(([id, marks]) => `${JSON.stringify(toRecord(id, marks))}\n`);
  return new Blob(lines, { type: "application/x-ndjson" });
}

function toRecord(questionId, marks) {
  const [query, messages] = JSON.parse(questionId);
  const question = questionsById.get(questionId);
  const passages = [...(question?.pool ?? [])];
  const relevant = [];
  const irrelevant = [];
  for (const [text, mark] of marks) {
    let index = passages.findIndex((passage) => passage.text.trim() === text);
    if (index < 0) index = passages.push({ text, source: mark.source }) - 1;
    (mark.relevant ? relevant : irrelevant).push(index);
  }
  const isScored = question && isFullyMarked(question);
  return {
    format_version: data.formatVersion,
    query,
    history: messages.map(([role, content]) => ({ role, content })),
    answers: question?.answers ?? [],
    relevant: relevant.map(String),
    irrelevant: irrelevant.map(String),
    ...(isScored ? toScoredFields(question, relevant) : { partial: true }),
    passages: passages.map((passage, index) => ({ id: String(index), ...passage })),
  };
}

// Returns the fields from which `pondera evaluate` reproduces the page's verdict.
function toScoredFields(question, relevantIndices) {
  const evidence = groupEvidence(question);
  const notReturned = relevantIndices.filter((index) => !evidence.flat().includes(index));
  const groups = [...evidence, ...notReturned.map((index) => [index])];
  const toContext = ({ poolIndices, tokens }) => ({ passages: poolIndices.map(String), tokens });
  return {
    aspects: groups.map((group) => group.map(String)),
    contexts: {
      pondera: toContext(question.contexts.pondera),
      reranker: toContext(question.contexts.reranker),
    },
  };
}

// Adds the marks of a saved file, and returns a summary. An existing mark is never replaced. The
// whole file is parsed first, so an invalid one changes nothing.
function loadLabels(text) {
  const records = text
    .split("\n")
    .flatMap((line, index) => (line.trim() ? [parseRecord(line, index + 1)] : []));
  if (!records.length) throw new Error("the file is empty");
  const counts = { applied: 0, existing: 0, conflicting: 0, absent: 0 };
  // A later line for the same question replaces an earlier one, as in `pondera evaluate`.
  for (const [questionId, marks] of new Map(records)) {
    for (const { passage, relevant } of marks) counts[loadMark(questionId, passage, relevant)]++;
  }
  const total = formatCount(sum(Object.values(counts)), "mark");
  return [
    `Applied ${formatNumber(counts.applied)} of ${total}.`,
    counts.existing && `Already here: ${counts.existing}.`,
    counts.conflicting && `Marked differently here, and left unchanged: ${counts.conflicting}.`,
    counts.absent &&
      `For passages that this report does not show, kept for saving: ${counts.absent}.`,
  ].filter(Boolean).join(" ");
}

// Returns the key of `counts` in `loadLabels` that the mark belongs to.
function loadMark(questionId, passage, relevant) {
  const existing = getMark(questionId, passage);
  // Setting an existing mark again assigns it to this report's directory.
  setMark(questionId, passage, existing ?? relevant);
  if (existing !== null && existing !== relevant) return "conflicting";
  const returned = questionsById.get(questionId)?.returned ?? [];
  if (!returned.some(({ text }) => text.trim() === passage.text.trim())) return "absent";
  return existing === null ? "applied" : "existing";
}

// Returns [question id, marks] for one line of any format version.
function parseRecord(line, lineNumber) {
  let record;
  try {
    record = JSON.parse(line);
    if (typeof record.query === "string" && !(record.format_version > data.formatVersion)) {
      return [getQuestionId(record), parseMarks(record)];
    }
  } catch {
    // Reported below.
  }
  const isNewer = record?.format_version > data.formatVersion;
  const problem = isNewer ? "is from a later release of pondera" : "is not one that a report saved";
  throw new Error(`line ${lineNumber} ${problem}`);
}

// Throws a TypeError if the record is malformed.
function parseMarks({ passages, relevant, irrelevant, contexts }) {
  const passagesById = new Map(passages.map((passage) => [passage.id, passage]));
  // In version 2 every passage of `contexts` was marked. Version 1 has only the relevant ones.
  const others = irrelevant ?? Object.values(contexts ?? {}).flatMap((context) => context.passages);
  return [...new Set([...relevant, ...others])].map((id) => {
    const { text, source } = passagesById.get(id);
    return { passage: { text: text.trim(), source }, relevant: relevant.includes(id) };
  });
}
