"""The generic adapter, LangGraph's nodes and checkpointer, `replayguard` and the runners."""

import asyncio
import operator
import shutil
import sqlite3
import subprocess
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, interrupt

from continuum_gateway import NoRun, UnknownSideEffect, adapters, replayguard
from continuum_gateway.replayguard import GuardKind


def test_the_generic_adapter_awaits_and_keeps_state(continuum):
    Path("report.md").write_text("\ufeff## One\r\ntext\r\n## Two\r\n")
    adapter = adapters.GenericAgentAdapter(continuum, auto_file="report.md", auto_total=5)
    run = adapter.start_run("Write it", run_id="job", metadata={"team": "billing"})
    seen = []

    async def send():
        seen.append([action["status"] for action in run.actions()])
        return "sent"

    for _ in range(2):
        assert asyncio.run(adapter.intercept_action("job", "send", send, {"to": "a"})) == "sent"
    assert seen == [["started"]]
    adapter.capture_state("job", {"goal": "Write it well"}, environment={"data": "v1"})
    state = adapter.restore_state("job")
    assert (state["goal"]["description"], state["progress"]["completed"]) == ("Write it well", 2)
    assert not adapter.resume("job", current_environment={"data": "v2"})


@pytest.mark.parametrize("kind", [adapters.LangChainAgentAdapter, adapters.LangGraphAgentAdapter])
def test_a_tool_needs_a_run_and_its_positional_arguments_count(continuum, kind, caplog):
    calls = []
    pay = kind(continuum).wrap_tool("pay")(lambda order, **_: calls.append(order) or ("ok", order))
    assert "has no key" in caplog.text
    with pytest.raises(NoRun):
        pay(1)
    results = [pay(order, continuum_run_id="job") for order in (1, 2, 1)]
    assert (results, calls) == ([("ok", 1), ("ok", 2), ("ok", 1)], [1, 2])


def test_an_openai_tool_with_no_run_does_not_go_unguarded(continuum):
    from agents.tool_context import ToolContext

    @adapters.OpenAIAgentAdapter(continuum).wrap_function_tool("pay", key="{order}")
    def pay(ctx, order: int) -> str:
        return "it ran"

    context = ToolContext(None, tool_name="pay", tool_call_id="1", tool_arguments="")
    assert "names no run" in asyncio.run(pay.on_invoke_tool(context, '{"order": 1}'))


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    continuum_run_id: str
    completed_count: int


def chain(*nodes):
    builder = StateGraph(State).add_sequence([(f"n{i}", node) for i, node in enumerate(nodes)])
    return builder.add_edge(START, "n0")


@pytest.mark.parametrize("make_saver", [lambda: None, InMemorySaver])
def test_the_checkpointer_keeps_subgraphs_apart_and_logs_each_digest(continuum, make_saver):
    saver = adapters.make_continuum_checkpointer(continuum, make_saver())
    inner = chain(lambda _: {"log": [AIMessage("inner")]}).compile()
    checkpoint = adapters.LangGraphAgentAdapter(continuum).checkpoint_node
    graph = chain(inner, checkpoint, lambda _: {"log": ["outer"]}).compile(checkpointer=saver)
    config = {"configurable": {"thread_id": "t:1"}}
    start = {"continuum_run_id": "job", "completed_count": 4}
    assert asyncio.run(graph.ainvoke(start, config))["log"] == [AIMessage("inner"), "outer"]
    assert graph.get_state(config).values["log"][-1] == "outer"
    stored = list(saver.list(None))
    assert len({each.config["configurable"]["checkpoint_ns"] for each in stored}) == 2
    assert all(saver.verify(each.config) for each in stored)
    assert len(continuum.run("lg-t-1").call("history")["checkpoints"]) == len(stored)
    assert continuum.run("job").state()["progress"]["completed"] == 4


def test_a_changed_checkpoint_does_not_verify(continuum):
    saver = adapters.make_continuum_checkpointer(continuum)
    config = {"configurable": {"thread_id": "t"}}
    chain(lambda _: {"log": ["pay 10"]}).compile(checkpointer=saver).invoke({}, config)
    assert saver.verify(config)
    with sqlite3.connect("langgraph-checkpoints.sqlite") as database:
        change = "cast(replace(checkpoint, 'pay 10', 'pay 99') as blob)"
        database.execute(f"update checkpoints set checkpoint = {change}")
    assert saver.get(config)["channel_values"]["log"] == ["pay 99"]
    assert not saver.verify(config)


def test_a_graph_that_resumes_does_not_repeat_the_node_that_was_killed(project):
    script = """
        from typing import TypedDict
        from langgraph.graph import START, StateGraph
        from continuum_gateway import adapters, replayguard

        class State(TypedDict):
            order: int

        storage = Continuum()
        def reserve(state): act("reserve")
        @replayguard.langgraph_protected_node(storage, "job", key_fields=["order"])
        def charge(state): act("charge")
        def ship(state): act("ship")

        builder = StateGraph(State).add_sequence([reserve, charge, ship]).add_edge(START, "reserve")
        graph = builder.compile(checkpointer=adapters.make_continuum_checkpointer(storage))
        config = {"configurable": {"thread_id": "t"}}
        graph.invoke(None if graph.get_state(config).next else {"order": 1}, config, durability="sync")
    """
    project.script(script, KILL_AT="charge")
    assert "UnknownSideEffect" in project.script(script).stderr
    project.resolve_all("--occurred")
    assert project.script(script).returncode == 0
    assert project.effects() == ["reserve", "charge", "ship"]


def test_a_protected_node_gives_its_messages_back_whole(continuum):
    calls = []

    @replayguard.langgraph_protected_node(continuum, "job")
    def notify(state):
        calls.append(state["order"])
        return {"log": [AIMessage("sent")]}

    assert [notify({"order": order}) for order in (1, 1, 2)] == [{"log": [AIMessage("sent")]}] * 3
    assert calls == [1, 2]
    action = next(continuum.run("job").actions())
    assert (action["action_type"], action["key"][:-16]) == ("node.notify", "node:notify:")


def test_a_protected_call_that_was_killed_is_blocked(project, continuum):
    script = """
        from continuum_gateway import replayguard
        storage = Continuum()
        for key in "ab":
            try:
                call = replayguard.protected_call
                print(call(storage, "job", action_type="pay", key=key, fn=act, args=[key])[0].value)
            except replayguard.ReplayBlocked as error:
                print(error.decision.kind.value)
    """
    project.script(script, KILL_AT="b")
    assert project.script(script).stdout.split() == ["skip_duplicate", "block_uncertain"]
    assert project.effects() == ["a", "b"]
    actions = {action["action_id"]: action for action in continuum.run("job").actions()}
    known = {"action_type": "pay", "run_id": "job", "actions_by_key": actions}
    kinds = [replayguard.evaluate(rendered_key=key, **known).kind for key in "abc"]
    assert kinds == [GuardKind.SKIP_DUPLICATE, GuardKind.BLOCK_UNCERTAIN, GuardKind.DENY_UNCLAIMED]


@pytest.mark.parametrize(
    "call",
    [
        'FilesystemSandboxAdapter(storage, ".").run_shell("job", "echo x >>effects.txt; echo hi")',
        (
            'PythonInProcAdapter(storage, ".").run_python("job", '
            "\"print('x', file=open('effects.txt', 'a')); print('hi')\")"
        ),
    ],
)
def test_a_command_that_is_meant_twice_runs_twice_and_a_restart_skips_both(project, call):
    script = f"""
        from continuum_gateway.adapters import *
        storage = Continuum()
        for _ in range(int(os.environ["TIMES"])):
            print({call}.output)
    """
    for times, total in [(2, 2), (2, 2), (3, 3)]:
        assert project.script(script, TIMES=str(times)).stdout.split() == ["hi"] * times
        assert len(project.effects()) == total


def test_a_runner_that_is_killed_or_times_out_does_not_run_its_command_again(project, continuum):
    command = "echo x >> effects.txt; kill -9 $PPID"
    project.script(f"""
        from continuum_gateway.adapters import FilesystemSandboxAdapter
        FilesystemSandboxAdapter(Continuum(), ".").run_shell("job", "{command}")
    """)
    shell = adapters.FilesystemSandboxAdapter(continuum, ".")
    for _ in range(2):
        with pytest.raises(UnknownSideEffect):
            shell.run_shell("job", command)
    assert project.effects() == ["x"]
    assert shell.run_shell("job", "echo no >&2; exit 3").error == "exit code 3: no\n"
    shell.timeout = 0.01
    for expected in (subprocess.TimeoutExpired, UnknownSideEffect):
        with pytest.raises(expected):
            shell.run_shell("job", "exec sleep 60")
    with pytest.raises(OSError, match="missing"):
        adapters.FilesystemSandboxAdapter(continuum, "missing").run_shell("job", "true")
    assert project.statuses()[-1] == "failed"


def test_a_restart_starts_no_second_container(project):
    script = """
        from continuum_gateway.adapters import ContainerAdapter
        adapter = ContainerAdapter(Continuum(), "continuum-test-debian")
        print(adapter.run_in_container("job", "cat /proc/sys/kernel/random/uuid").output)
    """
    first, second = (project.script(script).stdout.strip() for _ in range(2))
    assert (len(first), second) == (36, first)


def test_a_restart_does_not_open_a_page_again(project, upstream):
    upstream.start()
    script = f"""
        from continuum_gateway.adapters import BrowserAdapter
        adapter = BrowserAdapter(Continuum(), executable_path="{shutil.which("chromium")}")
        print(adapter.navigate("job", "http://{upstream.address}/confirm").output)
    """
    assert all("ch_1" in project.script(script).stdout for _ in range(2))
    assert upstream.seen.count("/confirm") == 1


def test_the_guides_examples_run_and_pay_once(project):
    guide = (Path(__file__).parents[2] / "docs/guides/use-from-python.md").read_text()
    examples = [block.split("```")[0] for block in guide.split("```python\n")[1:]]
    ran = [project.script(example) for example in examples * 2]
    assert [each.returncode for each in ran] == [0] * 6, [each.stderr for each in ran]
    assert "".join(each.stdout for each in ran).count("paying for") == 1


def test_a_tools_own_arguments_make_its_key_and_cannot_choose_its_run(continuum):
    calls = []

    @adapters.LangGraphAgentAdapter(continuum).wrap_tool("deploy")
    def deploy(runtime, options, graph: Annotated[dict, InjectedState]):
        calls.append(runtime)

    for number, runtime in enumerate(["py", "node", "py"]):
        deploy(runtime, {"continuum_run_id": "other"}, {"continuum_run_id": "job", "id": number})
    assert (calls, len(list(continuum.run("job").actions()))) == (["py", "node"], 2)


def test_nodes_from_one_function_each_run_and_one_may_ask_a_person_first(continuum):
    paid = []

    def payer(payee):
        @replayguard.langgraph_protected_node(continuum, "job", not_performed=GraphInterrupt)
        def pay(state):
            interrupt("May I?")
            paid.append(payee)

        return pay

    graph = chain(payer("seller"), payer("courier")).compile(checkpointer=InMemorySaver())
    for step in ({"log": []}, Command(resume=True), Command(resume=True)):
        graph.invoke(step, {"configurable": {"thread_id": "t"}})
    assert paid == ["seller", "courier"]


def test_a_runner_tells_directories_apart_and_takes_a_key(project):
    script = """
        from continuum_gateway.adapters import FilesystemSandboxAdapter
        os.makedirs(os.environ["PLACE"], exist_ok=True)
        shell = FilesystemSandboxAdapter(Continuum(), os.environ["PLACE"])
        shell.run_shell("job", "basename $PWD >> ../effects.txt", key=os.environ.get("STEP"))
    """
    for place, more in [
        ("a", {}),
        ("b", {}),
        ("a", {}),
        ("a", {"STEP": "2"}),
        ("a", {"STEP": "2"}),
    ]:
        project.script(script, PLACE=place, **more)
    assert project.effects() == ["a", "b", "a"]
