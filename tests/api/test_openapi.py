import subprocess
import sys

from tests.support.wire import use

SHOP = """
backend.base_url = "%s"
tools = [{ name = "pay", method = "POST", path = "/", requires_approval = true }]
delegation_backends = [{ name = "cheap", provider = "anthropic" }]
agents = [{ name = "shop_support", tools = ["pay"] }, { name = "greeter2" }]
"""
# The others expect every body that fits the schema to be accepted, or probe what the schema does not describe.
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"


def test_schemathesis_finds_no_server_error_and_no_mismatch(cluster, llm, loopback):
    llm.script(lambda turn: use("pay") if "pay" in turn.tools and not turn.results else "Done.")
    cluster.load(SHOP % loopback().url)
    cluster.worker()
    done = cluster.wait(cluster.start("greeter2"))
    trial = cluster.api.post("trials/", json={"agent": "greeter2", "backends": ["cheap"]}).json()
    cluster.start("shop_support")
    [approval] = cluster.approvals()
    # Real ids, so that the answers of these routes are checked and not only their 404s.
    known = {"/runs/": done["id"], "/approvals/": approval["id"], "/threads/": done["thread"], "/tools/": "pay"}
    known["/trials/[{]"] = trial["id"]
    config = "".join(
        f'[[operations]]\ninclude-path-regex = "^{path}."\nparameters = {{ "path.id" = "{pk}", "path.number" = 2'
        f', "path.name" = "{pk}" }}\n'
        for path, pk in known.items()
    )
    (cluster.folder / "schemathesis.toml").write_text(config)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{cluster.url}/api/v1/schema/", "--checks", CHECKS]
    command += ["--header", f"Authorization: {cluster.api.headers['Authorization']}", "--seed", "1"]
    command += ["--max-examples", "15", "--phases", "examples,fuzzing", "--generation-database", "none", "--no-color"]

    checked = subprocess.run(command, cwd=cluster.folder, capture_output=True, text=True)

    assert checked.returncode == 0, checked.stdout[-20_000:] + checked.stderr
    assert "Traceback" not in cluster.logs()
