"""Each page in Chromium. They are in one file so that they can share a browser."""

import json
import shlex
import zipfile
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.console import seeding
from tests.console.browser import MARKUP
from tests.runs import QUICK
from tests.service.bench import Tenant
from tests.services import eventually
from tests.serving.running import Served
from tests.toy_data import ANSWERS, CHAT, TEXT, TOKENS, records
from tests.vision import shapes
from tunery.cli import app
from tunery.data.images.pictures import bytes_of
from tunery.specs.registry import TASKS
from tunery.specs.task_facts import TaskFacts

SMALL_IMAGES = QUICK | {"image.width": 32, "image.height": 32, "train.max_steps": 1}
LISTS = ("jobs", "datasets", "models", "deployments", "workflows")
PAINT = "(canvas) => canvas.getContext('2d').getImageData(0, 0, 1, 1).data[3]"
SECRET = "s3cr3t-never-shown"


def marked_up(rows):
    """A label and a text that would run, if they were taken for HTML."""
    labels = {"fruit": MARKUP}
    return [
        {"text": f"{one['text']} {MARKUP}", "label": labels.get(one["label"], one["label"])} for one in rows
    ]


def steps(first, last):
    return [
        {"kind": "step", "step": step, "total_steps": 40, "loss": 2 / step, "eta_seconds": 600, "epoch": 0.5}
        for step in range(first, last + 1)
    ]


def points_drawn(tab):
    return len(tab.page.locator("polyline").first.get_attribute("points").split())


def test_signing_in_leaves_another_site_nothing_to_use(stage, new_tab, site):
    tab = new_tab(stage.url)
    tab.excuse("401", site.url)
    policy = tab.page.goto(stage.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    tab.field("API key").fill("tun_wrong")
    tab.press("Sign in")
    tab.sees("This API key is not known")
    tab.check("sign-in")
    member = stage.owner.member("ci", "member")
    tab.field("API key").fill(member.key)
    tab.field("Stay signed in on this device").check()
    tab.press("Sign in")
    tab.sees("Drop your examples here")
    assert tab.context.cookies() == []
    tab.excuse("TrustedHTML")
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<b>'")

    form = f'<form method=post action="{stage.url}/api/v1/keys"><button>Go</button></form>'
    site.pages["/"] = 200, {"Content-Type": "text/html"}, f"<link rel=icon href=data:,>{form}".encode()
    tab.page.goto(site.url)
    with tab.page.expect_response("**/api/v1/keys") as forged:
        tab.page.get_by_role("button").click()
    assert forged.value.status == 401

    tab.page.goto(stage.url)
    tab.sees("member of acme")
    stage.owner.call("DELETE", f"/keys/{member.get('/keys')['data'][0]['id']}")
    tab.page.get_by_role("link", name="Jobs").press("Enter")
    expect(tab.field("API key")).to_be_visible()
    assert tab.page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_empty_pages_say_what_belongs_there_and_bad_data_is_explained(stage, tab):
    for name in LISTS:
        tab.open(name)
        tab.sees(f"No {name} yet")
        tab.check(f"{name}-empty")
    tab.excuse("404", "422")
    tab.open("jobs/job_0")
    tab.sees("There is no job 'job_0'")
    tab.check("missing")

    def drop(name, content):
        files = tab.page.evaluate_handle(
            "([name, text]) => { const data = new DataTransfer(); data.items.add(new File([text], name)); "
            "return data }",
            [name, content],
        )
        tab.page.locator(".drop").dispatch_event("drop", {"dataTransfer": files})
        eventually(lambda: stage.sql("SELECT id FROM outbox") or tab.page.wait_for_timeout(1))
        stage.do_chores()

    tab.open("start")
    tab.sees(*(name.replace("-", " ").capitalize() for name in TASKS))
    drop("<b id=injected>.jsonl", '{"text": "a", "label": "b"}\n{"text": ')
    tab.sees("That could not be used", "<b id=injected>.jsonl")
    tab.check("start-failed", "dark")

    drop("odd.csv", "a,b,c\n" + "".join(f"{n},{n * 7},{n * 3}\n" for n in range(30)))
    tab.field("“b” holds").select_option("text")
    tab.field("“c” holds").select_option("label")
    assert "--set data.columns.text=b --set data.columns.label=c" in tab.command()
    tab.press("Plan")
    stage.worker().end("refused", error=f"No good: {MARKUP}")
    tab.sees("It cannot be trained like this", MARKUP)
    tab.check("plan-failed", "light")


def test_a_job_is_watched_and_steered_and_the_view_outlives_the_server(stage, tab):
    stage.backend.resize(jobs=0)
    job = stage.owner.submit(name=MARKUP)
    stage.schedule()
    tab.open(f"jobs/{job}")
    tab.sees(MARKUP, "Why it waits", "Number 1 in the queue", stage.owner.job(job)["waiting_for"])
    tab.check("job-queued")

    stage.backend.resize(jobs=1)
    worker = stage.worker()
    scored = {"kind": "evaluation", "step": 10, "metrics": {"accuracy": 0.75, "macro_f1": 0.7, "loss": 0.4}}
    worker.tell(
        {"kind": "stage", "message": "Training"}, *steps(1, 10), scored, {"kind": "log", "message": MARKUP}
    )
    tab.sees("10 of 40", "10 min", "Accuracy 75.0%", "Held out")
    tab.page.locator(".plot").first.press("ArrowLeft")
    tab.sees("Step: 10", "0.2", within=".tip")
    tab.check("job-running")

    tab.excuse("ERR_CONNECTION", "ERR_EMPTY_RESPONSE")
    stage.close()
    tab.sees("The server is not answering")
    worker.tell(*steps(11, 20))
    stage.start()
    tab.sees("20 of 40")
    eventually(lambda: points_drawn(tab) == 20)
    expect(tab.page.get_by_text("The server is not answering")).to_have_count(0)

    tab.press("Pause")
    tab.sees("pausing")
    worker.end("stopped")
    tab.press("Resume")
    tab.sees("queued")
    tab.press("Cancel")
    tab.sees("It was cancelled")
    tab.press("Retry")
    stage.worker().end("failed", error=f"It broke: {MARKUP}")
    tab.sees(f"It broke: {MARKUP}")
    tab.check("job-failed", "dark")
    tab.press("Log", "link")
    tab.sees(MARKUP, "step 20/40", within=".log")
    tab.check("job-log")
    tab.press(f"Delete {MARKUP}")
    tab.submit("Delete")
    tab.sees("No jobs yet")


def test_long_lists_and_runs_are_never_fetched_or_drawn_whole(stage, tab):
    job = stage.owner.submit()
    worker, sizes = stage.worker(), []
    worker.tell()
    with stage.state.database.writing_alone() as tx:
        seeding.copy_job(tx, job, 10_000)
        seeding.add_steps(tx, job, 100_000)
    tab.page.on("response", lambda answer: sizes.append(int(answer.headers.get("content-length", 0))))
    tab.open("jobs")
    rows = tab.page.locator("tbody tr")
    expect(rows).to_have_count(25)
    tab.check("jobs")
    tab.press("Older")
    tab.sees("Page 2", "run 9976")
    tab.field("Name").fill("RUN 77")
    tab.field("Status").select_option("failed")
    expect(rows).to_have_count(11)
    tab.open(f"jobs/{job}")
    assert 100 < points_drawn(tab) <= 150
    expect(
        tab.page.locator(".plot text.end").filter(has_text="10").first
    ).to_be_visible()  # The spike is kept.
    worker.tell({"kind": "step", "step": 102_000, "loss": 0.125})
    expect(tab.page.locator(".plot").first).to_have_accessible_name("Loss by step. Training ends at 0.125.")
    tab.open(f"jobs/{job}/log")
    tab.sees("step 102000", within=".log")
    assert len(tab.page.locator(".log").text_content().splitlines()) == 2000
    assert max(sizes) < 100_000


def test_a_form_follows_the_schema_and_its_command_makes_the_same_job(stage, tab, monkeypatch):
    stage.dataset("things", records(TEXT))
    tab.open("new-job?action=train&dataset=things:1")
    assert tab.page.locator("[data-key^='qa.']").count() == 0
    tab.field("Task").select_option(ANSWERS)
    expect(tab.page.locator("[data-key='qa.stride']")).to_have_count(1)
    typed = {
        "train.epochs": ("2.5", 2.5),
        "train.best_metric": ("10", "10"),
        "train.checkpoint_every": ("epoch", "epoch"),
        "train.loss.class_weights": ('{"it\'s": 2}', {"it's": 2}),
        "lora.targets": ("query, value", ["query", "value"]),
    }
    for key, (text, _) in typed.items():
        tab.field("Find a setting").fill(key)
        tab.page.locator(f"[data-key='{key}']").fill(text)
    tab.field("Find a setting").fill("fast_path")
    tab.page.locator("[data-key='train.fast_path']").select_option("false")
    tab.field("Name").fill("it's $HOME")
    tab.check("new-job")
    words = shlex.split(tab.command())
    tab.press("Start the job")
    tab.sees("Why it waits")

    for name, value in {"TUNERY_URL": stage.url, "TUNERY_API_KEY": stage.owner.key}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("sys.argv", words)
    with pytest.raises(SystemExit, match="0"):
        app.main()
    second, first = (
        {key: job[key] for key in ("name", "spec", "inputs")} for job in stage.owner.get("/jobs")["data"]
    )
    assert first == second
    assert first["spec"]["lora"] == {"targets": ["query", "value"]} and first["name"] == "it's $HOME"
    assert first["spec"]["train"]["loss"] == {"class_weights": {"it's": 2}}


def test_results_explain_themselves_here_and_in_a_file(stage, tab, new_tab, tiny_model, tmp_path):
    data, model = stage.dataset("things", marked_up(records(TEXT, 90))), {"model": tiny_model("bert")}
    for rate in (3e-3, 1e-5):
        spec = QUICK | {"train.learning_rate": rate, "train.fit_head_first": False}
        stage.owner.submit(dataset=data, name="things", spec=spec)
        job = stage.work(model)
    tab.open(f"jobs/{job}")
    result = stage.owner.get(f"/jobs/{job}/result")
    shown = [f"{100 * result[when]['accuracy']:.1f}%" for when in ("metrics", "metrics_before")]
    expected = (*shown, "What it confuses", "Its worst mistakes", MARKUP)
    tab.sees(*expected)
    tab.check("job-results", "dark")
    with tab.page.expect_download() as download:
        tab.press("Download")
    with zipfile.ZipFile(download.value.path()) as archive:
        archive.extract("report.html", tmp_path)
    alone = new_tab((tmp_path / "report.html").as_uri())
    alone.page.goto(alone.url)
    alone.sees(*expected)
    alone.check("report", "light")

    tab.press("Settings", "link")
    tab.sees("What was chosen", "train.learning_rate")
    tab.check("job-settings")
    tab.press("Files", "link")
    with tab.page.expect_download() as download:
        tab.press("Download report.html")
    assert download.value.path().read_bytes() == (tmp_path / "report.html").read_bytes()
    tab.check("job-files")

    tab.open("jobs")
    for box in tab.page.get_by_role("checkbox").all():
        box.press("Space")
    tab.press("Compare 2")
    tab.sees("Where their settings differ", "train.learning_rate", "0.003", "0.00001")
    expect(tab.page.locator("polyline")).to_have_count(2)
    expect(tab.main).not_to_contain_text("train.batch_size")
    tab.check("compare")

    tab.open(f"jobs/{job}")
    tab.page.get_by_role("link", name="Predict for a file").press("Enter")
    tab.press("Start the job")
    table = stage.owner.send("GET", f"/jobs/{stage.work()}/files/predictions.csv").text
    tab.sees("Its first predictions")
    assert len(table.splitlines()) == 91

    tab.open(f"jobs/{job}")
    tab.page.get_by_role("link", name="Export it").press("Enter")
    tab.sees("It goes on from things")
    tab.press("Start the job")
    export = stage.work({"format": "onnx"})
    tab.sees("Score against latency", "onnx, fp32", " ms")
    tab.check("job-export")
    tab.press("Save as model")
    tab.field("Name").fill("router")
    tab.submit("Save")
    tab.sees("Train\n\nOn things:1\n", "Export", "router:1", within=".lineage")
    tab.check("model")
    assert stage.owner.get("/models/router")["lineage"]["job"] == export
    tab.open("models")
    tab.check("models")


@pytest.mark.usefixtures("undrawn")
def test_each_kind_of_answer_is_drawn_in_a_report_and_in_the_playground(
    stage, tab, tiny_model, base, tmp_path
):
    (photo := tmp_path / "photo.png").write_bytes(bytes_of(shapes.records(shapes.CLASSES, 1)[0]["image"]))
    kinds = {
        TOKENS: (tiny_model("bert"), "mark", {"Text": f"the cat {MARKUP}"}),
        ANSWERS: (tiny_model("bert"), "mark", {"Question": "which", "Context": f"😀 the cat {MARKUP}"}),
        shapes.BOXES: (str(base("detr")), ".box", {}),
        shapes.MASKS: (str(base("dinov2")), "canvas", {}),
        CHAT: (tiny_model("llama"), None, {}),
    }
    with ExitStack() as stack:
        for task, (model, drawn, texts) in kinds.items():
            rows = shapes.records(task, 15) if task in shapes.TASKS else records(task)
            spec = SMALL_IMAGES if task in shapes.TASKS else QUICK
            stage.owner.submit(dataset=stage.dataset(task, rows), name=task, spec=spec)
            tab.open(f"jobs/{(job := stage.work({'model': model}))}")
            if task == CHAT:
                tab.field("Message").fill(f"the cat {MARKUP}")
            elif not texts:
                tab.field("Image").set_input_files(photo)
            for label, text in texts.items():
                tab.field(label).fill(text)
            tab.press("Send" if task == CHAT else "Predict")
            (replica,) = eventually(lambda: stage.supervise() or tab.page.wait_for_timeout(1))
            launch = stage.replicas.running[replica]
            served = Served(
                f"{launch.name}={stage.folder_of(job)}",
                key=launch.key,
                max_length=96 if task == CHAT else None,
            )
            stage.report(replica, url=stack.enter_context(served).url)
            if task == CHAT:
                expect(tab.page.locator(".talk[aria-busy=false] .message")).to_have_count(2)
                tab.sees(MARKUP, within=".talk")
            else:
                tab.sees("Answered in", within=".answer")
                expect(tab.page.locator(f".samples {drawn}").first).to_be_visible()
                expect(tab.page.locator(".answer :is(.marked, .picture)")).to_be_visible()
            if task == shapes.MASKS:
                eventually(lambda: tab.page.locator(".answer canvas").evaluate(PAINT))
            tab.check(f"job-{task}")

    stage.owner.submit("evaluate", parent=job, spec={"compare.replies": 2, "generate.max_new_tokens": 4})
    tab.open(f"jobs/{stage.work()}")
    tab.sees("Replies, side by side", "Base model", "Tuned model", "Expected")
    tab.check("job-replies")


def test_a_task_that_the_console_has_never_heard_of_can_be_asked(stage, tab, site, monkeypatch):
    own = TaskFacts("tasting", ("relish",), inputs=("dish", "wine"))
    monkeypatch.setitem(TASKS.built_in, own.name, own)
    stage.owner.submit()
    stage.worker().succeed({"model.safetensors": b"weights", "config.json": b"{}"}, {"task": own.name})
    stage.owner.post("/deployments", {"name": "palate", "model": stage.owner.get("/jobs")["data"][0]["id"]})
    counts = dict.fromkeys(("success", "fail"), {"count": 7, "ns": 7_000_000})  # noqa: RUF024
    answers = {
        "/models/palate/predict": {"predictions": [{"verdict": MARKUP, "notes": [1, 2]}]},
        "/v2/models/palate/stats": {"model_stats": [{"name": "palate", "inference_stats": counts}]},
    }
    site.pages |= {path: (200, {}, json.dumps(answer).encode()) for path, answer in answers.items()}
    stage.report(*stage.supervise(), url=site.url)
    tab.open("deployments/palate")
    tab.field("Dish").fill("soup")
    tab.field("Wine").fill("red")
    tab.press("Predict")
    tab.sees("Verdict", MARKUP, "[1,2]", within=".answer")
    tab.sees('{"dish": "Your text", "wine": "Your text"}', "Answered\n7")
    assert [json.loads(call.body) for call in site.calls if call.body] == [
        {"inputs": [{"dish": "soup", "wine": "red"}]}
    ]


def test_a_search_has_a_leaderboard_and_a_workflow_a_graph(stage, tab, tiny_model):
    job = stage.owner.submit("automl", name="search")
    worker = stage.worker()
    for number, score in ((1, 0.5), (2, 0.75)):
        trial = {
            "number": number,
            "status": "succeeded",
            "settings": {"seed": 1},
            "metrics": {"accuracy": score},
        }
        search = {"trial": trial, "metric": "accuracy", "best": number, "seconds": 1}
        worker.tell({"kind": "trial", "done": number, "total": 4, "search": search})
    tab.open(f"jobs/{job}")
    tab.sees("Trial 2", "best", "75.0%", within="tbody tr")
    tab.check("job-searching")
    worker.end("refused", error="Try again.")
    tab.press("Retry")
    stage.work({"model": tiny_model("bert"), "automl.trials": 2, "device": "cpu", "train.max_steps": 2})
    tab.sees("How good it is", "Best trial", "Leaderboard", "Trial 2")

    data = [{"dataset": {"name": "data"}}]
    after = [{"task": "train"}]
    tasks = [
        {"name": "train", "action": "train", "inputs": data},
        *({"name": name, "action": name, "inputs": after} for name in ("evaluate", "export")),
    ]
    stage.owner.post("/workflows", {"workflow": {"name": "nightly", "tasks": tasks}})
    tab.open("workflows")
    tab.check("workflows")
    tab.press("nightly", "link")
    expect(tab.page.locator(".graph path")).to_have_count(2)
    stage.worker().end("failed", error=MARKUP)
    tab.sees("failed", "skipped", within=".graph")
    tab.check("workflow", "light")
    tab.press("Retry")
    tab.sees("queued", within=".graph")


def test_a_review_by_keyboard_saves_a_new_version(stage, tab, tiny_model):
    rows = marked_up(records(TEXT, 30))
    tab.open(f"datasets/{stage.dataset('things', rows)}")
    tab.sees("3 labels", "As the model will get them", MARKUP)
    tab.check("dataset", "dark")
    tab.press("Review labels")
    tab.submit("Find them")
    job = stage.work({"model": tiny_model("bert"), "review.below": 1, "device": "cpu"})
    tab.sees("Row 1 of")
    tab.check("review", "light")
    doubtful = stage.owner.get(f"/jobs/{job}/files/data.jsonl.to-review.console")["rows"]
    for key in ("k", "s", "2", "x", "u", "ArrowRight", "e"):
        tab.keyboard.press(key)
    tab.keyboard.type("mineral\n")
    tab.page.reload()
    tab.sees("4 decided")
    tab.keyboard.press("Control+Enter")
    tab.sees("These labels are new: mineral")
    tab.press("Save")
    stage.work()
    tab.sees("things-annotated", "Version 2", "mineral")

    content = stage.owner.send("GET", "/datasets/things-annotated:2/files/data.jsonl").text
    saved = {
        one["text"]: one["label"] for one in map(json.loads, content.splitlines()) if "label_source" in one
    }
    labels = {
        0: doubtful[0]["label"]["cell"],
        1: doubtful[1]["suggestion"]["cell"],
        2: "animal",
        4: "mineral",
    }
    assert saved == {doubtful[place]["input"]["text"]: label for place, label in labels.items()}
    tab.open("datasets")
    expect(tab.page.locator("tbody tr")).to_have_count(3)
    tab.check("datasets")


@pytest.mark.usefixtures("undrawn")
def test_boxes_are_reviewed_too(stage, tab, base):
    rows = shapes.records(shapes.BOXES, 6)
    stage.owner.submit(dataset=stage.dataset("boxes", rows), spec=SMALL_IMAGES | {"eval.holdout": 0})
    trained = stage.work({"model": str(base("detr"))})
    spec = {"review.format": "console", "review.below": 1, "detect.min_score": 0.05, "relabel": "all"}
    stage.owner.submit("annotate", parent=trained, spec=spec)
    tab.open(f"jobs/{stage.work()}")
    tab.check("job-annotated")
    tab.press("Review them", "link")
    expect(tab.page.locator(".review .box").first).to_be_visible()
    tab.check("review-boxes")
    for key in ("k", "x", "Control+Enter"):
        tab.keyboard.press(key)
    tab.press("Save")
    result = stage.owner.get(f"/jobs/{stage.work()}/result")
    assert (result["reviewed"], result["changed"]) == (2, 1)
    tab.sees("Model-labelled")


def test_a_deployment_is_changed_and_rolled_back_and_says_why_it_failed(stage, tab):
    for _ in range(2):
        stage.owner.post("/models", {"name": "router", "job": stage.owner.finished_job()})
    tab.open("deployments")
    tab.press("Deploy")
    tab.field("Name").fill("router")
    tab.field("Model").fill("router:1")
    tab.check("deploying", "dark")
    tab.submit("Deploy")
    tab.sees("Loading the model")
    stage.report(*stage.supervise(), fault="It crashed.", lines=[MARKUP])
    tab.sees("It has failed", "It crashed.")
    tab.check("deployment-failed")
    tab.press("Log", "link")
    tab.sees(MARKUP, within=".log")
    tab.press("Revisions", "link")
    tab.sees("current")
    tab.press("Update or scale")
    tab.field("Model").fill("router:2")
    tab.field("Replicas").fill("2")
    assert tab.command() == "tunery deployments update router router:2 --replicas 2"
    tab.submit("Update")
    tab.sees("Serves router:2 on 0 of 2 replicas")
    tab.check("deployment-revisions")
    tab.press("Go back to it: 1")
    tab.sees("Serves router:1")
    tab.open("deployments")
    tab.check("deployments")


def test_an_admin_manages_the_organisation(stage, tab, site):
    stage.owner.submit()
    tab.open("admin")
    tab.sees("Unfinished jobs\n\n1\nof 10,000")
    tab.check("admin-usage")
    tab.press("Change")
    tab.field("Days to keep ended jobs and unused datasets").fill("30")
    tab.submit("Save")
    tab.sees("30 days")

    tab.open("admin/members")
    tab.press("Add a member")
    tab.field("Name").fill("<b>ci")
    tab.submit("Add")
    tab.press("Change role of <b>ci")
    tab.field("Role").select_option("viewer")
    tab.submit("Save")
    tab.sees("<b>ci\tViewer")
    tab.check("admin-members")

    tab.open("admin/keys")
    tab.press("Create a key")
    tab.field("Member").select_option("<b>ci")
    tab.submit("Create")
    key = tab.page.locator(".code:has-text('Secret') pre").text_content()
    assert Tenant(stage, key).get("/me") == {"org": "acme", "member": "<b>ci", "role": "viewer"}
    tab.submit("Done")
    tab.sees("<b>ci")
    tab.page.get_by_role("button", name="Revoke").first.press("Enter")
    tab.submit("Revoke")
    tab.sees("revoked")
    tab.check("admin-keys")

    tab.open("admin/credentials")
    tab.press("Add a credential")
    tab.field("Kind").select_option("huggingface")
    tab.field("Name").fill("hub")
    tab.field("Token").fill(SECRET)
    assert tab.command() == "tunery credentials add hub --kind huggingface --set token=env:TOKEN"
    tab.check("admin-credential")
    tab.submit("Store it")
    tab.sees("huggingface")
    assert SECRET not in tab.page.content()

    tab.open("admin/webhooks")
    tab.press("Add a webhook")
    tab.field("Address").fill(site.url)
    tab.submit("Add")
    tab.submit("Done")
    tab.sees(site.url)
    tab.open("admin/audit")
    tab.check("admin-audit")
    tab.field("What, such as job.create").fill("job.create")
    expect(tab.page.locator("tbody tr")).to_have_count(1)


def test_a_viewer_sees_no_control_that_they_cannot_use(stage, new_tab):
    owner = stage.owner
    done = owner.finished_job()
    model = owner.post("/models", {"name": "router", "job": done})["id"]
    owner.post("/deployments", {"name": "router", "model": model})
    owner.call("PATCH", "/deployments/router", {"device": "cpu"})
    tasks = [{"name": "look", "action": "inspect", "inputs": [{"dataset": {"name": "data"}}]}]
    workflow = owner.post("/workflows", {"workflow": {"name": "nightly", "tasks": tasks}})["id"]
    cancelled = owner.post(f"/jobs/{owner.submit()}/cancel")["id"]
    tab = new_tab(stage.url, owner.member("reader", "viewer").key)
    pages = [*LISTS, "admin", "admin/members", "admin/keys", f"workflows/{workflow}", f"models/{model}"]
    pages += [f"jobs/{one}" for one in (done, cancelled, owner.submit())]
    pages += [f"datasets/{owner.dataset}", "deployments/router", "deployments/router/revisions", "start", ""]
    controls, sections = set(), set()
    for path in pages:
        tab.open(path)
        controls.update(tab.main.locator(":is(button, .button, .choices a):visible").all_inner_texts())
        sections.update(tab.page.locator("nav a").all_inner_texts())
    assert controls == {"Compare", "Download", "Copy"}
    assert sections.isdisjoint({"New model", "Credentials", "Webhooks", "Audit log"})
