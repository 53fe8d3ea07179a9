// Signs in, and then shows the page that the address names.
import { get, leavePage, onRefusedKey } from "./app/api.js";
import { useCatalogue } from "./app/catalogue.js";
import { showFrame, showPage } from "./app/frame.js";
import { can, session, signOut } from "./app/session.js";
import { adminPage } from "./pages/admin.js";
import { comparePage } from "./pages/compare.js";
import { datasetPage, datasetsPage } from "./pages/datasets.js";
import { deploymentPage, deploymentsPage } from "./pages/deployments.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { modelPage, modelsPage } from "./pages/models.js";
import { newJobPage } from "./pages/new-job.js";
import { planPage } from "./pages/plan.js";
import { reviewPage } from "./pages/review.js";
import { signIn } from "./pages/sign-in.js";
import { startPage } from "./pages/start.js";
import { workflowPage, workflowsPage } from "./pages/workflows.js";

// By the first part of the address: the page without an id, the page with one, and the role that they need.
const PAGES = {
  start: [startPage, planPage, "member"],
  jobs: [jobsPage, jobPage],
  "new-job": [newJobPage, null, "member"],
  compare: [comparePage],
  workflows: [workflowsPage, workflowPage],
  datasets: [datasetsPage, datasetPage],
  review: [null, reviewPage, "member"],
  models: [modelsPage, modelPage],
  deployments: [deploymentsPage, deploymentPage],
  admin: [adminPage, adminPage],
};

function route() {
  const [path, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [first, id, tab] = path.split("/");
  const section = first || (can("member") ? "start" : "jobs");
  const [all, one, role = "viewer"] = Object.hasOwn(PAGES, section) ? PAGES[section] : [];
  leavePage();
  showPage(section, () => {
    const page = id ? one : all;
    if (!page) throw new Error("There is no such page. Choose one from the menu.");
    if (!can(role)) throw new Error(`This page is for a ${role}, and you are a ${session.me.role}.`);
    const query = Object.fromEntries(new URLSearchParams(search));
    return page({ id: id && decodeURIComponent(id), tab, query });
  });
}

await signIn();
onRefusedKey(signOut);
useCatalogue(await get(["catalogue"]));
showFrame();
addEventListener("hashchange", route);
route();
