"""From a file to a prediction on a real server, by keyboard alone."""

import json
import subprocess
import sys
from pathlib import Path

from tests.live_server import LiveServer
from tests.runs import write_jsonl
from tests.services import eventually
from tests.toy_data import TEXT, records
from tunery.presets.models import default_models


def test_someone_gets_from_a_file_to_a_deployed_model_by_keyboard(new_tab, tiny_model, tmp_path):
    (recommended,) = default_models(TEXT, 0, is_english=True)
    stand_in = {recommended: {"repository": tiny_model("bert")}}
    (presets := tmp_path / "presets.json").write_text(json.dumps({"format_version": 1, "presets": stand_in}))
    file = write_jsonl(tmp_path / "things.jsonl", [*records(TEXT, 60), {"text": "the cat", "label": ""}])
    with LiveServer(tmp_path / "server", variables={"TUNERY_PRESETS": str(presets)}) as server:
        tab = new_tab(server.url)
        tab.context.grant_permissions(["clipboard-read", "clipboard-write"])

        def use(control):
            tab.reach(tab.control(control) if isinstance(control, str) else control)
            tab.keyboard.press("Enter")

        tab.page.goto(server.url)
        tab.reach(tab.field("API key"))
        tab.keyboard.insert_text(server.key)
        tab.keyboard.press("Enter")
        with tab.page.expect_file_chooser() as chooser:
            use("Choose a file")
        chooser.value.set_files(file)

        tab.sees("Text classification", "1 row with no label", "3 labels", "As the model will get them")
        tab.sees(Path(tiny_model("bert")).name, "Memory", "about ", "tunery jobs submit train things:1")
        tab.check("plan")
        use("Train the model")

        tab.sees("How good it is", "Before", "After", "What it confuses")
        tab.reach(tab.field("Text"))
        tab.keyboard.type("the old cat was here")
        use("Predict")
        tab.sees("Answered in", within=".answer")
        label = tab.page.locator(".answer .chip").evaluate("(chip) => chip.firstChild.data")
        tab.check("job-succeeded")

        use("Deploy")
        tab.sees("tunery deployments create things", within="dialog")
        use("Deploy")
        tab.sees("Serves things:1 on 1 of 1 replica")
        snippets = []
        for title in ("curl", "Python"):
            block = tab.page.locator(".code", has=tab.page.get_by_text(title, exact=True))
            use(block.locator("button"))
            snippets.append(block.locator("pre").text_content())
            eventually(lambda: tab.page.evaluate("navigator.clipboard.readText()") == snippets[-1])

        variables = server.user_variables | {"TUNERY_API_KEY": server.key, "no_proxy": "127.0.0.1"}
        for shell, snippet in zip(("sh", sys.executable), snippets, strict=True):
            code = snippet.replace("Your text", "the old cat was here")
            done = subprocess.run(
                [shell, "-c", code], env=variables, capture_output=True, text=True, check=True
            )
            assert label in done.stdout
        tab.sees("Answered\n2", within=".large-facts")
        tab.check("deployment")
        tab.context.close()
