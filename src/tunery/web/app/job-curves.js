// Keeps a job's curves current. Only what is new is fetched, and a long run is thinned as it grows.
import { thinned } from "../views/curves.js";
import { get } from "./api.js";

const MOST_POINTS = 1200;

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
      losses: losses.length > MOST_POINTS ? thinned(losses, MOST_POINTS / 2) : losses,
      scores: scores.length > MOST_POINTS ? scores.filter((_, place) => (scores.length - place) % 2) : scores,
      last_event: news.last_event,
    });
  };
}
