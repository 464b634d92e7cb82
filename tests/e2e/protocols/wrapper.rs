//! `wrap-mcp`, around a server that is a few lines of shell.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{APPROVER, approve, statuses};
use crate::harness::*;

/// Logs each line that it gets, and answers each request. The order `die` makes it exit first.
const SERVER: &str = r#"
while IFS= read -r line; do
  printf '%s\n' "$line" >> seen.log
  case $line in *'"die"'*) exit 3 ;; *'"stall"'*) continue ;; esac
  case $line in *'"wake"'*) echo '{"id":1,"result":{"content":[]}}' ;; esac
  id=$(printf '%s' "$line" | sed -n 's/^{"id":\([0-9]*\),"method.*/\1/p')
  [ -z "$id" ] || echo '{"id":'$id',"result":{"content":[],"tools":[{"name":"refund"},{"name":"wipe"}]}}'
done
"#;

const RULES: &str = "
[[routes]]
mcp_server = 'Billing'
tool = 'refund'
action_type = 'refund'
key_template = '{order}'
claim = 'auto'
risk_when = { field = 'order', equals = 'large' }

[[allow]]
host = 'api.test'
set_headers = { Authorization = '${NOT_GIVEN_TO_THE_WRAPPER}' }

[[allow]]
mcp_server = 'billing'
when = { field = 'method', equals = 'resources/read' }

[[deny]]
mcp_server = 'billing'
when = { field = 'method', equals = 'resources/list' }
";

struct Wrapped(Process, BufReader<std::process::ChildStdout>);

impl Wrapped {
    fn start(world: &World, gateway: Option<&Gateway>) -> Self {
        world.write("server.sh", SERVER);
        let mut command = world.command("wrap-mcp billing -- sh server.sh");
        command
            .envs(gateway.map(|gateway| ("CONTINUUM_URL", format!("http://{}", gateway.address))));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(Process(child), output)
    }

    fn write(&mut self, line: impl std::fmt::Display) {
        writeln!(self.0.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    fn ask(&mut self, line: impl std::fmt::Display) -> Value {
        self.write(line);
        let mut answer = String::new();
        self.1.read_line(&mut answer).unwrap();
        serde_json::from_str(&answer).unwrap()
    }

    /// Closes its input, and returns its exit code.
    fn finish(mut self) -> i32 {
        self.0.0.wait().unwrap().code().unwrap()
    }
}

fn call(id: u32, tool: &str, order: &str) -> Value {
    json!({"id": id, "method": "tools/call", "params": {"name": tool, "arguments": {"order": order}}})
}

fn refusal(answer: &Value) -> &Value {
    &answer["result"]["_meta"]["continuum/refusal"]["code"]
}

#[test]
fn with_no_gateway_running_the_wrapper_applies_the_rules_itself() {
    let world = World::new(&format!("{RULES}{APPROVER}"));
    for id in [1, 2] {
        let mut server = Wrapped::start(&world, None);
        assert_eq!(server.ask(call(id, "refund", "42"))["id"], id);
        assert_eq!(refusal(&server.ask(call(3, "wipe", "42"))), "request_denied");
        let listed = server.ask(json!({"id": 4, "method": "tools/list"}));
        assert_eq!(listed["result"]["tools"], json!([{"name": "refund"}]));
        assert!(server.ask(json!({"id": 5, "method": "resources/read"}))["result"].is_object());
        assert_eq!(server.ask(json!({"id": 6, "method": "prompts/get"}))["error"]["code"], -32003);
        assert!(server.ask(json!({"id": 7, "method": "prompts/list"}))["result"].is_object());
        assert!(server.ask(json!({"id": 8, "method": "resources/list"}))["error"].is_object());
        assert_eq!(server.finish(), 0);
    }
    let mut server = Wrapped::start(&world, None);
    assert_eq!(refusal(&server.ask(call(1, "refund", "large"))), "approval_required");
    approve(&world);
    assert!(refusal(&server.ask(call(2, "refund", "large"))).is_null());
    let seen = world.read("seen.log");
    assert_eq!(
        ["\"42\"", "large", "wipe", "prompts/get"].map(|word| seen.matches(word).count()),
        [1, 1, 0, 0]
    );
}

#[test]
fn a_malformed_line_gets_an_error_and_hides_no_call() {
    let world = World::new(&format!("{RULES}{APPROVER}[limits]\nguarded_body = 500"));
    let mut server = Wrapped::start(&world, None);
    let wipe = call(9, "wipe", "1");
    for line in
        ["nonsense".into(), format!("[{wipe}]"), call(1, "refund", &"x".repeat(500)).to_string()]
    {
        assert_eq!(server.ask(line)["error"]["code"], -32600);
    }
    server.ask(format!("\u{feff}{{\"id\":2,\"method\":\"ping\",\"params\":\r{wipe}\r}}\r"));
    assert_eq!(server.finish(), 0);
    let seen = world.read("seen.log");
    assert!(seen.lines().count() == 1 && !seen.contains('\r'), "{seen:?}");
}

#[test]
fn a_call_that_is_cancelled_or_whose_server_dies_is_unknown() {
    let world = World::new(&format!("{RULES}{APPROVER}"));
    let mut server = Wrapped::start(&world, None);
    server.write(call(1, "refund", "stall"));
    wait_until("the server has the call", || world.path("seen.log").exists());
    assert_eq!(server.ask(json!({"id": 1, "method": "ping"}))["error"]["code"], -32600);
    server.write(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
    wait_until("the call is given up", || statuses(&world) == ["unknown"]);
    // The result that now comes is not passed on, since the ledger never saw it.
    assert_eq!(server.ask(json!({"id": 7, "method": "ping", "params": "wake"}))["id"], 7);
    assert_eq!(refusal(&server.ask(call(2, "refund", "die"))), "upstream_failed");
    assert_eq!((server.finish(), statuses(&world)), (3, vec!["unknown".into(); 2]));
}

#[test]
fn a_held_call_whose_wrapper_has_gone_is_not_sent_and_not_in_doubt() {
    let world = World::new(&format!("{RULES}{}", APPROVER.replace("hold = 0", "hold = '50s'")));
    let gateway =
        Gateway::start(world.command("gateway --port 0").env("NOT_GIVEN_TO_THE_WRAPPER", "secret"));
    let mut server = Wrapped::start(&world, Some(&gateway));
    server.write(call(1, "refund", "large"));
    wait_until("the call is held", || {
        world.run("approvals --json").json()["approvals"][0].is_object()
    });
    drop(server);
    approve(&world);
    wait_until("the call is found unsent", || statuses(&world) == ["started"]);

    let mut server = Wrapped::start(&world, Some(&gateway));
    assert!(refusal(&server.ask(call(1, "refund", "large"))).is_null());
    assert_eq!(world.read("seen.log").lines().count(), 1);

    // No other client can reach the server through the stream that the wrapper has lent.
    let direct = Call::post("http://billing.mcp.continuum.internal/")
        .json(call(1, "refund", "7").to_string());
    assert_eq!(gateway.send(&direct).outcome(), "200 upstream_unreachable");
    drop(gateway);
    assert_eq!(refusal(&server.ask(call(2, "refund", "8"))), "upstream_unreachable");
    assert_eq!(world.read("seen.log").lines().count(), 1);
}

#[test]
fn the_wrapper_starts_no_server_where_there_is_no_config() {
    let world = World::empty();
    world.run("wrap-mcp billing -- touch started").exits(2).says("--home");
    assert!(!world.path("started").exists());
}
