// The verdict on paired scores. This mirrors evaluation/verdict.py, which documents each step and
// supplies `rules`. A test checks that both produce the same sentences.

const sum = (values) => values.reduce((total, value) => total + value, 0);
const formatNumber = (count) => count.toLocaleString("en-US");
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const fillTemplate = (template, values) => template.replace(/\{(\w+)\}/g, (_, key) => values[key]);
const roundHalfUp = (value, rules) => Math.floor(value + 0.5 + rules.epsilon);

// `pairs` has [subject score, rival score] for each question.
function computeVerdict(pairs, rules, wording) {
  const count = pairs.length;
  const differences = pairs.map(([a, b]) => (Math.abs(a - b) > rules.epsilon ? a - b : 0));
  const gain = sum(differences) / count;
  let outcome = gain > 0 ? "better" : "worse";
  let nextStep = "";
  if (computePValue(differences, rules) > rules.significanceLevel) {
    const squares = sum(differences.map((difference) => (difference - gain) ** 2));
    const priorSquares = rules.priorVariance * rules.priorCount;
    const deviation = Math.sqrt((squares + priorSquares) / (count + rules.priorCount));
    const upperBound = Math.abs(gain) + (rules.zSignificance * deviation) / Math.sqrt(count);
    if (upperBound < rules.equivalenceMargin) {
      outcome = "level";
    } else {
      const margin = Math.max(Math.abs(gain), rules.equivalenceMargin - Math.abs(gain));
      const requiredCount = (((rules.zSignificance + rules.zPower) * deviation) / margin) ** 2;
      const needed = roundUp(Math.max(requiredCount, rules.minGrowth * count, rules.minQuestions));
      const advice = fillTemplate(wording.advice, { more: formatNumber(needed - count) });
      outcome = "too few";
      nextStep = ` ${fillTemplate(rules.nextStep, { needed: formatNumber(needed), advice })}`;
    }
  }
  const computeMeanPercent = (column) =>
    roundHalfUp(100 * (sum(pairs.map((pair) => pair[column])) / count), rules);
  const grounds = fillTemplate(rules.grounds, {
    ...wording,
    ours: computeMeanPercent(0),
    theirs: computeMeanPercent(1),
    questions: formatCount(count, "question"),
    wins: differences.filter((difference) => difference > 0).length,
    losses: differences.filter((difference) => difference < 0).length,
  });
  const headline = fillTemplate(rules.headlines[outcome], wording);
  return { outcome, headline, grounds: grounds + nextStep };
}

function computePValue(differences, rules) {
  const largest = Math.max(...differences.map(Math.abs), rules.epsilon);
  const quantize = (difference) =>
    roundHalfUp((rules.quantizationSteps * Math.abs(difference)) / largest, rules);
  const sumWithSign = (sign) => sum(differences.filter((value) => sign * value > 0).map(quantize));
  const probabilities = new Float64Array(Math.min(sumWithSign(1), sumWithSign(-1)) + 1);
  probabilities[0] = 1;
  for (const magnitude of differences.map(quantize).filter(Boolean)) {
    for (let total = probabilities.length - 1; total >= 0; total--) {
      probabilities[total] = (probabilities[total] + (probabilities[total - magnitude] ?? 0)) / 2;
    }
  }
  return Math.min(2 * sum(probabilities), 1);
}

// Rounds up to two significant digits.
function roundUp(count) {
  const step = 10 ** Math.max(String(Math.floor(count)).length - 2, 0);
  return Math.ceil(count / step) * step;
}
