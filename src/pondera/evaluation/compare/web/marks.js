// The report's questions, and the scores that their marks give each system.

const data = JSON.parse(document.getElementById("data").textContent);
const questions = data.questions.map((question) => {
  const pool = question.pool.map((row) => data.passages[row]);
  const returned = question.returned.map((item) => ({ ...item, ...pool[item.poolIndex] }));
  return { ...question, id: getQuestionId(question), pool, returned };
});
const questionsById = new Map(questions.map((question) => [question.id, question]));

const filterByMark = ({ id, returned }, mark) =>
  returned.filter((item) => getMark(id, item) === mark);
const getRelevant = (question) => filterByMark(question, true);
const getUnmarked = (question) => filterByMark(question, null);
const isFullyMarked = (question) => getUnmarked(question).length === 0;

// True if the question was marked in an earlier report, and this report has further passages.
const hasNewPassages = (question) =>
  !isFullyMarked(question) && getUnmarked(question).length < question.returned.length;

function setMarks(question, passages, relevant) {
  for (const passage of passages) setMark(question.id, passage, relevant);
}

// Ticking a passage also marks the question's unmarked passages as irrelevant.
function toggleRelevance(question, passage, relevant) {
  setMark(question.id, passage, relevant);
  setMarks(question, getUnmarked(question), false);
  if (!getRelevant(question).length) setMarks(question, question.returned, null);
}

// Returns, for each piece of evidence, the pool indices of the relevant texts that contain it.
function groupEvidence(question) {
  const groups = Map.groupBy(getRelevant(question), ({ evidenceIndex }) => evidenceIndex);
  return [...groups.values()].map((group) => group.map(({ poolIndex }) => poolIndex));
}

// Returns the fraction of the evidence that pondera and the reranker each returned, or null if the
// question is not fully marked or has no relevant passage.
function computeScores(question) {
  const evidence = groupEvidence(question);
  if (!isFullyMarked(question) || !evidence.length) return null;
  const computeCoverage = ({ poolIndices }) =>
    evidence.filter((group) => group.some((index) => poolIndices.includes(index))).length /
    evidence.length;
  return [question.contexts.pondera, question.contexts.reranker].map(computeCoverage);
}
