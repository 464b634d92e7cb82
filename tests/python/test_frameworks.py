"""Each adapter, with its real framework and a model that rewords every call."""

import sys

import pytest
from conftest import HERE

FRAMEWORKS = ["langchain", "langgraph", "openai_agents", "pydantic_ai", "autogen", "crewai"]
# These two need older SDKs than the others do.
OTHER_PYTHON = HERE.parents[1] / "target/venv-older-sdks/bin/python"
QUIET = {
    "OPENAI_API_KEY": "dummy",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "ANONYMIZED_TELEMETRY": "false",
}
ADA, BOB, CHANNEL = "ada@example.com", "bob@example.com", "#billing"


@pytest.fixture(params=FRAMEWORKS)
def launch(request, project):
    model = f"http://127.0.0.1:{project.serve(sys.executable, HERE.parent / 'agents/serve.py')}"
    python = OTHER_PYTHON if request.param in ("autogen", "crewai") else sys.executable

    def launch(**variables):
        script = HERE / "framework_agents.py"
        home = str(project.directory)
        ran = project.program(python, script, request.param, model, HOME=home, **QUIET, **variables)
        return ran.stdout + ran.stderr

    return launch


def test_a_tool_that_was_killed_does_not_run_again(project, launch):
    said = launch(KILL_AT=CHANNEL)
    assert project.effects() == [ADA, BOB, CHANNEL], said
    assert "may have been performed" in launch()
    project.resolve_all("--occurred")
    said = launch()
    assert f"Sent to {ADA}; Sent to {BOB}; This was already done" in said
    assert project.effects() == [ADA, BOB, CHANNEL]


def test_an_error_does_not_free_the_key(project, launch):
    launch(FAIL_AT=ADA)
    assert project.statuses() == ["unknown"]
    assert "may have been performed" in launch()
    assert project.effects() == [ADA]
