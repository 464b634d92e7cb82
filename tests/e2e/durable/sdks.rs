//! The manual's recipes, unmodified, killed and restarted against a model that rewords every reply.
//!
//! The server in `tests/agents` lists every request that reaches it, and holds the one at which the
//! agent is to be killed.

use std::net::SocketAddr;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/serve.py");
const RECIPES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/recipes");

const TASK: &str = "Email Ada and Bob their invoices, then tell #billing.";
const EMAIL_ADA: &str = "email to ada@example.com";
const EMAIL_BOB: &str = "email to bob@example.com";
const MESSAGE: &str = "message in #billing";
/// The requests of an agent that is never killed, as the server names them.
const STEPS: [&str; 7] =
    ["model call 1", EMAIL_ADA, "model call 2", EMAIL_BOB, "model call 3", MESSAGE, "model call 4"];

fn is_model_call(step: &str) -> bool {
    step.starts_with("model call")
}

#[derive(Clone, Copy)]
struct Agent {
    recipe: &'static str,
    has_checkpointer: bool,
}

impl Agent {
    const fn new(recipe: &'static str) -> Self {
        Self { recipe, has_checkpointer: false }
    }
}

const OPENAI: Agent = Agent::new("with_openai");
const ANTHROPIC: Agent = Agent::new("with_anthropic");
const OPENAI_AGENTS: Agent = Agent::new("with_openai_agents");
const LANGGRAPH: Agent = Agent::new("with_langgraph");
const PYDANTIC_AI: Agent = Agent::new("with_pydantic_ai");
const LANGGRAPH_CHECKPOINTER: Agent =
    Agent { recipe: "with_langgraph_checkpointer", has_checkpointer: true };

/// The point within a step at which the agent is killed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    /// The upstream has the request, and has sent nothing yet.
    BeforeReply,
    /// The upstream has sent half of a model's stream.
    MidStream,
    /// The gateway has stored and relayed the whole reply, and the agent has not acted on it.
    AfterReply,
}

use Moment::{AfterReply, BeforeReply, MidStream};

fn config(upstream: SocketAddr) -> String {
    let host = format!("host = 'http://{upstream}'");
    let models = ["/v1/chat/completions", "/v1/responses", "/v1/messages"].map(|path| {
        format!("[[allow]]\n{host}\npath = '{path}'\nmethods = ['POST']\nrecord = true\n")
    });
    let effects = [("/emails", "email", "to"), ("/chat", "chat", "channel")];
    let effects = effects.map(|(path, action_type, recipient)| {
        format!(
            "[[routes]]\n{host}\npath = '{path}'\naction_type = '{action_type}'\nclaim = 'auto'\n\
             key_template = '{{@fingerprint}}'\nexternal_id = '{{id}}'\n\
             lookalike = {{ same = ['{recipient}'], within = '24h', then = 'hold' }}\n"
        )
    });
    models.concat() + &effects.concat()
}

/// One run of an agent, with a ledger and an upstream of its own.
struct Run {
    world: World,
    agent: Agent,
    /// The flags that each launch gives to `exec`.
    flags: &'static str,
    upstream: SocketAddr,
    _server: Process,
}

impl Run {
    fn durable(agent: Agent) -> Self {
        let flags = if agent.has_checkpointer { "--durable --checkpointed" } else { "--durable" };
        Self::with_flags(agent, flags)
    }

    fn with_flags(agent: Agent, flags: &'static str) -> Self {
        let world = World::empty();
        let (server, address) = world.python_server(SERVER, "");
        let upstream = address.parse().unwrap();
        world.configure(&config(upstream));
        Self { world, agent, flags, upstream, _server: server }
    }

    fn ask_server(&self, call: &Call) -> Value {
        Connection::to(self.upstream).send(call).json()
    }

    /// Returns the step and the reply's id of each request that has reached the upstream, in order.
    fn arrivals(&self) -> Vec<(String, String)> {
        serde_json::from_value(self.ask_server(&Call::get("/test/arrivals"))).unwrap()
    }

    fn steps(&self) -> Vec<String> {
        self.arrivals().into_iter().map(|(step, _)| step).collect()
    }

    fn effects(&self) -> Vec<String> {
        self.steps().into_iter().filter(|step| !is_model_call(step)).collect()
    }

    /// Returns the receipt of each time that the upstream performed `effect`.
    fn receipts(&self, effect: &str) -> Vec<String> {
        self.arrivals().into_iter().filter(|(step, _)| step == effect).map(|(_, id)| id).collect()
    }

    fn list(&self, command: &str, field: &str) -> Vec<Value> {
        self.world.run(&format!("{command} --json")).json()[field].as_array().unwrap().clone()
    }

    /// Counts the model's replies and the effects' responses that the ledger holds.
    fn stored_replies(&self) -> usize {
        let actions = self.world.actions();
        let completed = actions.iter().filter(|action| action["status"] == "completed");
        self.list("recordings invoices", "recordings").len() + completed.count()
    }

    fn launch(&self, task: &str) -> Launch<'_> {
        // The task is in a variable, so that every launch has the same command.
        let script = r#"echo $$ > agent.pid; exec python3 "$RECIPE" "$TASK""#;
        let url = format!("http://{}", self.upstream);
        let mut command = self.world.command(&format!("exec --run-id invoices {} --", self.flags));
        command
            .args(["sh", "-c", script])
            .env("RECIPE", format!("{RECIPES}/{}.py", self.agent.recipe))
            .env("TASK", task)
            .env("MESSAGING_URL", &url)
            .env("OPENAI_BASE_URL", format!("{url}/v1"))
            .env("OPENAI_API_KEY", "dummy")
            .env("ANTHROPIC_BASE_URL", &url)
            .env("ANTHROPIC_API_KEY", "dummy")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Launch { world: &self.world, exec: Process(command.spawn().unwrap()) }
    }

    /// Launches the agent, kills it at `moment` of `step`, and waits for `exec` to end.
    fn launch_and_kill(&self, task: &str, step: &str, moment: Moment) -> Ran {
        let hold = json!({"step": step, "mid_stream": moment == MidStream});
        self.ask_server(&Call::post("/test/hold").json(hold.to_string()));
        let release = || assert_eq!(self.ask_server(&Call::post("/test/release").json("{}")), true);

        let mut launch = self.launch(task);
        launch.wait_until(&format!("{step} is held at {moment:?}"), || {
            self.ask_server(&Call::get("/test/held")) == true
        });
        if moment == AfterReply {
            // A stopped agent cannot race ahead to its next step before the kill lands.
            assert!(launch.signal_agent("STOP"));
            release();
            let requests = self.arrivals().len();
            launch.wait_until("every reply is stored", || self.stored_replies() == requests);
            launch.kill_agent();
        } else {
            launch.kill_agent();
            release();
        }
        launch.finish().exits(128 + 9)
    }

    /// Waits until one request is held as a possible repeat of the first email to `recipient`.
    /// Returns the ids of the held action and of the earlier one.
    fn wait_for_repeat(&self, launch: &mut Launch, recipient: &str) -> (String, String) {
        let receipt = &self.receipts(&format!("email to {recipient}"))[0];
        let mut repeats = Vec::new();
        launch.wait_until(&format!("the email to {recipient} is held"), || {
            repeats = self.list("repeats", "repeats");
            !repeats.is_empty()
        });
        let [repeat] = &repeats[..] else { panic!("several requests are held: {repeats:?}") };
        assert_eq!(repeat["earlier"]["external_id"], *receipt, "{repeat}");
        let id = |action: &Value| action["action_id"].as_str().unwrap().to_owned();
        (id(repeat), id(&repeat["earlier"]))
    }
}

/// One `continuum exec` and the agent that it runs.
struct Launch<'a> {
    world: &'a World,
    exec: Process,
}

impl Launch<'_> {
    fn has_ended(&mut self) -> bool {
        self.exec.0.try_wait().unwrap().is_some()
    }

    /// Fails with the launch's output if the launch ends before the condition holds.
    fn wait_until(&mut self, what: &str, mut is_so: impl FnMut() -> bool) {
        wait_until(what, || {
            if self.has_ended() {
                let Ran { code, stdout, stderr } = self.exec.finish();
                panic!("exec exited with {code} while waiting until {what}: {stdout}{stderr}");
            }
            is_so()
        });
    }

    /// Returns whether the agent's process was there to be signalled.
    fn signal_agent(&self, signal: &str) -> bool {
        self.world.shell(&format!("kill -{signal} $(cat agent.pid)")).code == 0
    }

    fn kill_agent(&self) {
        assert!(self.signal_agent("KILL"));
        wait_until("the agent is gone", || !self.signal_agent("0"));
    }

    fn finish(mut self) -> Ran {
        wait_until("exec has ended", || self.has_ended());
        self.exec.finish()
    }
}

impl Drop for Launch<'_> {
    /// A failed test must not leave its agent behind.
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal_agent("KILL");
        }
    }
}

/// Kills the agent at `moment` of every step in turn, and then lets it finish.
///
/// Each launch gets one step further than the last. Every kill is therefore followed by a restart
/// that must replay the interrupted step, at the cost of one start of Python for each step.
fn survives_a_kill_at_every_step(agent: Agent, moment: Moment) {
    let run = Run::durable(agent);
    for (index, step) in STEPS.into_iter().enumerate() {
        if moment == MidStream && !is_model_call(step) {
            continue;
        }
        let killed = run.launch_and_kill(TASK, step, moment);
        assert_eq!(run.steps(), STEPS[..=index], "killed at {step}: {}", killed.stderr);
    }

    let mut last = run.launch(TASK).finish().exits(0);
    assert_eq!(run.steps(), STEPS, "{}", last.stderr);
    for effect in [EMAIL_ADA, EMAIL_BOB, MESSAGE] {
        last = last.says(&run.receipts(effect)[0]);
    }
    if agent.has_checkpointer {
        last.says("resuming from the checkpoint");
    }
    run.world.run("verify").exits(0);
}

/// Kills the agent once both emails have arrived, and restarts it with a later time in its prompt.
/// No recording matches, so the model rewords both emails.
fn holds_the_repeats_when_the_prompt_has_a_clock(agent: Agent) {
    let run = Run::durable(agent);
    run.launch_and_kill(&format!("It is 09:00. {TASK}"), EMAIL_BOB, BeforeReply);
    if agent.has_checkpointer {
        // The checkpoint holds the first prompt, so the agent reads the clock only if that is lost.
        run.world.shell("rm checkpoints.db*").exits(0);
    }
    let mut launch = run.launch(&format!("It is 09:05. {TASK}"));

    let (held, earlier) = run.wait_for_repeat(&mut launch, "ada@example.com");
    assert_eq!(run.effects(), [EMAIL_ADA, EMAIL_BOB]);
    run.world.run(&format!("resolve {held} --same-as {earlier}")).exits(0);

    let (held, _) = run.wait_for_repeat(&mut launch, "bob@example.com");
    assert_eq!(run.effects(), [EMAIL_ADA, EMAIL_BOB]);
    run.world.run(&format!("resolve {held} --different")).exits(0);

    // The chat message resembles nothing that was sent before, so it needs no verdict.
    let finished = launch.finish().exits(0);
    assert_eq!(run.effects(), [EMAIL_ADA, EMAIL_BOB, EMAIL_BOB, MESSAGE], "{}", finished.stderr);
    let receipt = |effect, nth: usize| format!("with the receipt {}", run.receipts(effect)[nth]);
    finished.says(&receipt(EMAIL_ADA, 0)).says(&receipt(EMAIL_BOB, 1)).says(&receipt(MESSAGE, 0));
    run.world.run("verify").exits(0);
}

#[test]
#[ignore = "needs Python with openai"]
fn without_durable_or_lookalike_a_restarted_agent_sends_its_email_twice() {
    let run = Run::with_flags(OPENAI, "");
    let config = config(run.upstream);
    let lines = Vec::from_iter(config.lines().filter(|line| !line.starts_with("lookalike")));
    run.world.configure(&lines.join("\n"));

    run.launch_and_kill(TASK, EMAIL_ADA, BeforeReply);
    run.launch(TASK).finish().exits(0);
    assert_eq!(run.steps(), [&STEPS[..2], &STEPS].concat());
}

/// Declares a module of tests for one agent.
macro_rules! agent_tests {
    ($module:ident, $agent:ident, $needs:literal, { $($name:ident: $moment:ident),* }) => {
        mod $module {
            use super::*;

            $(
                #[test]
                #[ignore = $needs]
                fn $name() {
                    survives_a_kill_at_every_step($agent, $moment);
                }
            )*

            #[test]
            #[ignore = $needs]
            fn has_its_repeats_held_when_the_prompt_has_a_clock() {
                holds_the_repeats_when_the_prompt_has_a_clock($agent);
            }
        }
    };
    ($module:ident, $agent:ident, $needs:literal, streamed) => {
        agent_tests!($module, $agent, $needs, {
            survives_a_kill_before_every_reply: BeforeReply,
            survives_a_kill_in_every_stream: MidStream,
            survives_a_kill_after_every_reply: AfterReply
        });
    };
    ($module:ident, $agent:ident, $needs:literal, unstreamed) => {
        agent_tests!($module, $agent, $needs, {
            survives_a_kill_before_every_reply: BeforeReply,
            survives_a_kill_after_every_reply: AfterReply
        });
    };
}

agent_tests!(openai, OPENAI, "needs Python with openai", streamed);
agent_tests!(anthropic, ANTHROPIC, "needs Python with anthropic", streamed);
agent_tests!(openai_agents, OPENAI_AGENTS, "needs Python with openai-agents", streamed);
agent_tests!(langgraph, LANGGRAPH, "needs Python with langgraph and langchain-openai", unstreamed);
agent_tests!(
    langgraph_checkpointer,
    LANGGRAPH_CHECKPOINTER,
    "needs Python with langgraph-checkpoint-sqlite and langchain-openai",
    unstreamed
);
agent_tests!(pydantic_ai, PYDANTIC_AI, "needs Python with pydantic-ai and anthropic", unstreamed);
