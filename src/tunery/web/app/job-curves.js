// Keeps a job's curves current. Only what is new is fetched, and a long run is thinned as it grows.
import { get } from "./api.js";

const MOST_POINTS = 1200;

function joined(one, other) {
  const steps = one.steps + other.steps;
  const loss = (one.loss * one.steps + other.loss * other.steps) / steps;
  return { step: other.step, steps, loss, low: Math.min(one.low, other.low), high: Math.max(one.high, other.high) };
}

function thinned(losses) {
  const width = (2 * losses.at(-1).step) / MOST_POINTS;
  const kept = [];
  for (const point of losses) {
    const isInSameBand = kept.length && Math.floor(kept.at(-1).step / width) === Math.floor(point.step / width);
    kept.push(isInSameBand ? joined(kept.pop(), point) : point);
  }
  return kept;
}

/** After a fault a job goes back to a checkpoint, and its new steps replace those that were lost. */
const extended = (old, news) => [...old.filter(({ step }) => !news.length || step < news[0].step), ...news];

/** Gives a function from the job as it is now to its curves. */
export function curveReader() {
  const curves = { losses: [], scores: [], last_event: 0 };
  return async (job) => {
    if (job.events <= curves.last_event) return curves;
    const news = await get(["jobs", job.id, "curves"], { after: curves.last_event });
    const [losses, scores] = [extended(curves.losses, news.losses), extended(curves.scores, news.scores)];
    return Object.assign(curves, {
      losses: losses.length > MOST_POINTS ? thinned(losses) : losses,
      scores: scores.length > MOST_POINTS ? scores.filter((_, place) => (scores.length - place) % 2) : scores,
      last_event: news.last_event,
    });
  };
}
