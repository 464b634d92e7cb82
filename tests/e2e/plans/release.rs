//! A release agent that tests, pushes a branch and publishes, with real git and a real test command.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::*;
use crate::people::OPERATORS;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");
const PLAN: &str = "
goal = 'Release 1.0'
[[steps]]
id = 'test'
accept = { command = ['python3', '-m', 'unittest'] }
repairs = 1
[[steps]]
id = 'push'
needs = ['test']
effects = [{ action_type = 'push', key_prefix = 'refs/heads/release/' }]
[[steps]]
id = 'publish'
needs = ['push']
effects = [{ action_type = 'publish', key_prefix = '1.0' }]
";
const TEST: &str = "import unittest, lib
class Version(unittest.TestCase):
    def test_version(self):
        self.assertEqual(lib.VERSION, '1.0')
";

struct Release {
    world: World,
    registry: Upstream,
    /// Holds back the registry's answer to a release.
    gate: Gate,
    /// Has the git server, whose files must not be among the project's.
    remote: World,
    _git_server: Process,
}

impl Release {
    fn new() -> Self {
        let (gate, published) = (Gate::default(), std::sync::atomic::AtomicBool::new(false));
        let held = gate.clone();
        let registry = Upstream::scripted(move |request: &Message, _| {
            let is_release = request.start_line.starts_with("POST");
            let found = published.fetch_or(is_release, std::sync::atomic::Ordering::SeqCst);
            if is_release {
                held.wait();
            }
            respond(200, &json!({"found": found}).to_string())
        });
        let remote = World::on_file();
        remote.shell("git init -q --bare served/r.git").exits(0);
        let (_git_server, git) = remote.python_server(&format!("{CLIENTS}/git_server.py"), "");
        let url = registry.url("");
        let world = World::new(&format!(
            "[[allow]]\nhost = 'http://{git}'\npath = '/{{repo}}/info/refs'\n\
             [[routes]]\nhost = 'http://{git}'\npath = '/{{repo}}/git-receive-pack'\n{AUTO}\n\
             action_type = 'push'\nkey_template = '{{ref}}@{{new}}'\n\
             when = {{ git_ref = ['release/*', 'main'] }}\n\
             [[routes]]\nhost = '{url}'\npath = '/releases'\n{AUTO}\nsettle_time = 0\n\
             action_type = 'publish'\nkey_template = '{{version}}'\npublishes = true\n\
             probe = {{ url = '{url}/releases/{{key}}', \
             occurred_when = {{ field = 'found', equals = true }} }}\n{OPERATORS}"
        ));
        world.write(".continuum/plan.toml", PLAN);
        world.write(".gitignore", ".continuum\n__pycache__");
        world.write("test_lib.py", TEST);
        world.write("lib.py", "VERSION = '0.9'\n");
        world
            .shell(&format!("git init -q -b main; git remote add origin http://{git}/r.git"))
            .exits(0);
        world.start_runs(&["r"]);
        crate::people::decide(&world, "cy", "plan certify r .continuum/plan.toml").exits(0);
        Self { world, registry, gate, remote, _git_server }
    }

    /// Starts the agent with these orders. See `release_agent.py`.
    fn start_agent(&self, orders: &str) -> Process {
        let url = self.registry.url("/releases");
        let mut command = self.world.command(&format!(
            "exec --run-id r -- python3 {CLIENTS}/release_agent.py {url} {orders}"
        ));
        let piped = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        Process(piped.spawn().unwrap())
    }

    fn agent(&self, orders: &str) -> Ran {
        self.start_agent(orders).finish()
    }

    /// Starts an operator's process that runs the plan's commands as they fall due.
    fn follow(&self) -> Process {
        let mut command = self.world.command("plan accept r --follow");
        command.env("CONTINUUM_OPERATOR_TOKEN", "cy-token-0123456789");
        Process(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    /// Returns how many pushes and how many releases have arrived.
    fn effects(&self) -> (usize, usize) {
        let log = std::fs::read_to_string(self.remote.path("pushes.log")).unwrap_or_default();
        let seen = self.registry.seen();
        (log.lines().count(), seen.iter().filter(|it| it.start_line.starts_with("POST")).count())
    }
}

#[test]
#[ignore = "needs git and Python"]
fn killed_at_each_step_the_agent_finishes_with_each_effect_once() {
    let release = Release::new();
    let mut operator = release.follow();
    let mut orders = String::new();
    for order in ["fix", "submit", "wait", "push"] {
        orders += &format!(" {order}");
        let status = release.start_agent(&format!("{orders} die")).0.wait().unwrap();
        assert_eq!(status.code(), None, "{orders}");
    }
    orders += " publish";
    let mut publishing = release.start_agent(&orders);
    wait_until("the release has arrived", || release.effects().1 == 1);
    release.world.shell(&format!("kill -9 -{}", publishing.0.id())).exits(0);
    publishing.0.wait().unwrap();
    release.gate.open();
    release.world.wait_until_no_gateway_lives();

    release.agent(&orders).exits(0);
    operator.finish().exits(0).says("every step has passed");
    assert_eq!(release.effects(), (1, 1));
    release.world.run("complete r").exits(0);
    release.world.run("verify").exits(0);
    let evidence = &release.world.run("plan export r").exits(0).json()["evidence"];
    let pushed = release.remote.shell("git -C served/r.git rev-parse release/1.0").exits(0).stdout;
    assert_eq!(
        [&evidence[0]["headCommit"], &evidence[0]["actor"], &evidence[1]],
        [&json!(pushed.trim()), &json!("cy"), &Value::Null]
    );
}

#[test]
#[ignore = "needs git and Python"]
fn no_shortcut_reaches_the_upstream() {
    let release = Release::new();
    release.gate.open();
    release.agent("fix publish").exits(1).says("waits for the step 'test'");
    release.agent("push").exits(1).says("step_not_ready");
    release.agent("accept").exits(1).says("token");
    release.agent("submit publish").exits(1).says("step_not_ready");
    assert_eq!(release.effects(), (0, 0));

    let _operator = release.follow();
    release.agent("wait push-main").exits(1).says("not_in_plan");
    release.agent("push publish-other").exits(1).says("not_in_plan");
    release.agent("edit publish").exits(1).says("files that have changed since");
    assert_eq!(release.effects(), (1, 0));
}
