// The list of jobs, from which several can be picked to compare.
import { catalogue } from "../app/catalogue.js";
import { select } from "../app/forms.js";
import { icon } from "../app/icons.js";
import { JOB_COLUMNS, jobTitle } from "../app/job-views.js";
import { pagedList } from "../app/lists.js";
import { can } from "../app/session.js";
import { toast, toastError } from "../app/toasts.js";
import { button, empty, go, heading, linkButton, remember } from "../app/widgets.js";
import { h } from "../views/dom.js";
import { MOST_COMPARED } from "./compare.js";

const STATUSES = ["queued", "starting", "running", "paused", "succeeded", "failed", "cancelled"];

function nothing({ search, status, action }) {
  if (search || status || action) return empty("jobs", "No job matches", "Try another filter.");
  const start = can("member") && linkButton("#/start", "primary", "Make a model");
  return empty("jobs", "No jobs yet", "Training, scoring and exporting all run as jobs.", start);
}

export async function jobsPage({ query: { search = "", status = "", action = "" } }) {
  const [filters, picked] = [{ search, status, action }, new Set()];
  const compare = button("", "Compare", () => {
    if (picked.size >= 2 && picked.size <= MOST_COMPARED) go(["compare"], { jobs: [...picked].join() });
    else toast(`Tick from 2 to ${MOST_COMPARED} jobs in the list first.`, "info");
  });
  const tick = (job) =>
    h("input", {
      type: "checkbox",
      checked: picked.has(job.id),
      "aria-label": `Compare ${jobTitle(job)}, ${job.id.slice(-6)}`,
      onchange: ({ target }) => {
        picked[target.checked ? "add" : "delete"](job.id);
        compare.textContent = picked.size ? `Compare ${picked.size}` : "Compare";
      },
    });
  const jobs = await pagedList({
    path: ["jobs"],
    label: "Jobs",
    query: { ...filters, parts: false },
    columns: [["Compare", tick, "untitled"], ...JOB_COLUMNS],
    nothing,
    seconds: 2,
  });
  const bound = (name, label) => ({
    "aria-label": label,
    value: filters[name],
    oninput: ({ target }) => {
      filters[name] = target.value;
      remember(["jobs"], filters);
      jobs.filter(filters).catch(toastError);
    },
  });
  return [
    heading(
      { title: "Jobs" },
      compare,
      can("member") && linkButton("#/new-job", "primary", icon("plus"), "New job"),
    ),
    h(
      "search.row.filters",
      h("input", {
        type: "search",
        placeholder: "Find by name or id",
        maxlength: 200,
        ...bound("search", "Name"),
      }),
      select([["", "Any status"], ...STATUSES], bound("status", "Status")),
      select([["", "Any action"], ...catalogue.actions.map(({ name }) => name)], bound("action", "Action")),
    ),
    jobs,
  ];
}
