//! The official MCP client and server, with the gateway or the wrapper between them.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::{APPROVER, CLIENTS, approve};
use crate::harness::*;

const NEWEST: &str = "2026-07-28";

struct Billing {
    world: World,
    /// The server's URL, or `stdio`.
    target: String,
    _server: Option<Process>,
}

impl Billing {
    fn over(transport: &str) -> Self {
        let world = World::empty();
        world.write("effects.log", "");
        let script = format!("{CLIENTS}/tool_server.py");
        let server = (transport != "stdio").then(|| world.python_server(&script, transport));
        let (place, target) = match &server {
            Some((_, address)) => (
                format!("host = 'http://{address}'\npath = '/mcp'"),
                format!("http://{address}/mcp"),
            ),
            None => ("mcp_server = 'billing'".into(), "stdio".into()),
        };
        world.configure(&format!(
            "[[routes]]\n{place}\ntool = ['refund', 'cancel']\naction_type = 'billing'\n{AUTO}\n\
             key_template = '{{@operation}}:{{order}}'\nexternal_id = '{{structuredContent.id}}'\n\
             risk_when = {{ field = 'amount', above = 100 }}\n\
             [[allow]]\n{place}\ntool = 'look*'\nrecord = 'read'\n{APPROVER}"
        ));
        Self { world, target, _server: server.map(|(process, _)| process) }
    }

    fn client_words(&self, versions: &str, calls: &[&str]) -> Vec<String> {
        let script = format!("{CLIENTS}/tool_client.py");
        let start = ["python3", &script, &self.target, versions];
        start.iter().chain(calls).map(ToString::to_string).collect()
    }

    /// The client, pointed at a standing gateway.
    fn client(&self, gateway: &Gateway, versions: &str, calls: &[&str]) -> Command {
        let words = self.client_words(versions, calls);
        let url = format!("http://{}", gateway.address);
        let mut command = self.world.program(&words[0]);
        command.args(&words[1..]).env("HTTP_PROXY", &url).env("CONTINUUM_URL", &url);
        command
    }

    fn call(&self, gateway: &Gateway, versions: &str, calls: &[&str]) -> Vec<Value> {
        results(Ran::of(&mut self.client(gateway, versions, calls)))
    }

    fn count(&self, effect: &str) -> usize {
        self.world.read("effects.log").lines().filter(|line| *line == effect).count()
    }

    /// Starts a refund, and returns its client once the server has made the effect and is stalling.
    fn stall(&self, gateway: &Gateway, version: &str, order: &str) -> Process {
        self.world.write(&format!("hold-{order}"), "");
        let mut client = self.client(gateway, version, &[&refund(order, 5)]);
        let client = Process(client.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_until("the server has refunded", || self.count(&format!("refund {order}")) == 1);
        client
    }

    fn release(&self, order: &str) {
        std::fs::remove_file(self.world.path(&format!("hold-{order}"))).unwrap();
    }

    fn wait_for_status(&self, order: &str, status: &str) {
        let key = format!("refund:{order}");
        wait_until(&format!("{key} is {status}"), || self.world.action(&key)["status"] == status);
    }
}

fn results(ran: Ran) -> Vec<Value> {
    ran.exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn refund(order: &str, amount: u32) -> String {
    format!(r#"refund={{"order": "{order}", "amount": {amount}}}"#)
}

#[track_caller]
fn assert_refused(result: &Value, words: &str) {
    assert!(result["error"].as_str().is_some_and(|text| text.contains(words)), "{result}");
}

fn every_version_is_guarded(transport: &str) {
    let billing = Billing::over(transport);
    let gateway = billing.world.gateway("");
    let (once, shared) = (refund("VERSION", 5), refund("shared", 5));
    let calls = ["list", &once, &once, &shared, "wipe", r#"lookup={"order": "VERSION"}"#];
    let results = billing.call(&gateway, "all", &calls);
    assert!(results.len() >= 5 * calls.len());
    for version in results.chunks(calls.len()) {
        assert_eq!(version[0]["text"], "refund cancel lookup");
        assert_eq!(version[1]["progress"], u8::from(transport != "json"), "{version:?}");
        assert_eq!(version[2]["text"], version[1]["text"]);
        assert_eq!(version[3]["text"], r#"{"id":"re_2"}"#);
        assert_refused(&version[4], "no rule admits this call of the tool `wipe`");
        assert_eq!(version[5]["text"], "1");
    }
    assert_eq!((billing.count("refund shared"), billing.count("wipe")), (1, 0));
    assert_eq!(billing.world.action("refund:shared")["external_id"], "re_2");

    // A server that answers in plain JSON has no way to ask, before the newest revision.
    let versions = if transport == "json" { NEWEST.into() } else { format!("2025-11-25,{NEWEST}") };
    let cancel = r#"cancel={"order": "VERSION"}"#;
    for result in billing.call(&gateway, &versions, &[cancel, cancel]) {
        assert_eq!(result["text"], "cancelled", "{result}");
    }
    assert!(
        versions.split(',').all(|version| billing.count(&format!("cancel {version} broken")) == 1)
    );

    let large = refund("large", 500);
    assert_refused(&billing.call(&gateway, NEWEST, &[&large])[0], "needs the approval of lead");
    assert_eq!(billing.count("refund large"), 0);
    assert!(approve(&billing.world).contains("500"));
    billing.call(&gateway, "2025-06-18", &[&large, &large]);
    assert_eq!(billing.count("refund large"), 1);
}

fn each_effect_is_made_once_across_kills(transport: &str) {
    let billing = Billing::over(transport);
    let world = &billing.world;
    for version in ["2025-11-25", NEWEST] {
        let order = |victim: &str| format!("{victim}-{version}");
        let gateway = world.gateway("");
        drop(billing.stall(&gateway, version, &order("client")));
        billing.release(&order("client"));
        billing.wait_for_status(&order("client"), "completed");

        let mut doubted = vec![order("gateway")];
        if transport == "stdio" {
            doubted.push(order("wrapper"));
            let _client = billing.stall(&gateway, version, &order("wrapper"));
            world.shell("kill -9 $(cat wrapper.pid)").exits(0);
            billing.wait_for_status(&order("wrapper"), "unknown");
            billing.release(&order("wrapper"));
        }
        let _client = billing.stall(&gateway, version, &order("gateway"));
        world.kill(gateway);
        billing.release(&order("gateway"));

        let gateway = world.gateway("");
        let orders: Vec<_> = [order("client")].into_iter().chain(doubted).collect();
        let calls: Vec<_> = orders.iter().map(|order| refund(order, 5)).collect();
        let results =
            billing.call(&gateway, version, &Vec::from_iter(calls.iter().map(|call| &**call)));
        assert!(results[0]["text"].as_str().unwrap().contains("re_"), "{results:?}");
        results[1..].iter().for_each(|result| assert_refused(result, "outcome_unknown"));
        assert!(orders.iter().all(|order| billing.count(&format!("refund {order}")) == 1));
    }
}

macro_rules! over_each_transport {
    ($($transport:ident),+) => {$(
        mod $transport {
            #[test]
            #[ignore = "needs Python with mcp"]
            fn every_version_is_guarded() {
                super::every_version_is_guarded(stringify!($transport));
            }

            #[test]
            #[ignore = "needs Python with mcp"]
            fn each_effect_is_made_once_across_kills() {
                super::each_effect_is_made_once_across_kills(stringify!($transport));
            }
        }
    )+};
}
over_each_transport!(json, sse, stdio);

#[test]
#[ignore = "needs Python with mcp"]
fn a_stream_that_the_server_closes_is_resumed_and_settled() {
    let billing = Billing::over("resumable");
    let gateway = billing.world.gateway("");
    let results = billing.call(&gateway, "2025-11-25", &[&refund("1", 5), &refund("1", 5)]);
    assert!(results.iter().all(|result| result["text"] == r#"{"id":"re_1"}"#), "{results:?}");
    assert_eq!(billing.count("refund 1"), 1);
}

#[test]
#[ignore = "needs Python with mcp"]
fn a_durable_restart_reads_what_it_read_before_and_a_reworded_call_is_held() {
    for transport in ["sse", "stdio"] {
        let billing = Billing::over(transport);
        let launch = |calls: &[&str]| {
            let mut command = billing.world.command("exec --run-id job --durable -- sh -c");
            command.args([r#""$@"; exit 1"#, "sh"]).args(billing.client_words(NEWEST, calls));
            let ran = Ran::of(&mut command).exits(1);
            results(Ran { code: 0, ..ran })
        };
        let lookup = r#"lookup={"order": "42"}"#;
        assert_eq!(launch(&[lookup, &refund("42", 5)])[0]["text"], "0");
        let again = launch(&[lookup, &refund("order-42", 5)]);
        assert_eq!(again[0]["text"], "0", "{transport}");
        assert_refused(&again[1], "possible_repeat");
        assert_eq!(billing.world.read("effects.log"), "refund 42\n");
    }
}

#[test]
#[ignore = "needs Python with mcp"]
fn suggested_rules_load_and_guard_the_server_that_they_were_drafted_from() {
    for transport in ["json", "sse", "stdio"] {
        let billing = Billing::over(transport);
        let world = &billing.world;
        let suggest = match transport {
            "stdio" => {
                format!("suggest --mcp-server billing -- python3 {CLIENTS}/tool_server.py stdio")
            }
            _ => format!("suggest --mcp {}", billing.target),
        };
        world.run(&suggest).exits(0).says("lists 5 tools; 2 had no rule");
        world.configure("");
        let drafted =
            world.run(&suggest).exits(0).says("make the key from it: {order} {amount}").stdout;
        assert_eq!(
            (drafted.matches("[[routes]]").count(), drafted.matches("[[allow]]\n").count()),
            (4, 1)
        );
        world.configure(&drafted);
        billing.call(
            &world.gateway(""),
            NEWEST,
            &[&refund("1", 5), &refund("1", 5), &refund("2", 5)],
        );
        assert_eq!(world.read("effects.log"), "refund 1\nrefund 2\n");
    }
}

#[test]
#[ignore = "needs Python with mcp"]
fn a_tool_is_capped_and_is_undone_by_another_tool() {
    for transport in ["json", "sse", "stdio"] {
        let billing = Billing::over(transport);
        let world = &billing.world;
        let mut undo = "undo.tool = 'recall'\nundo.external_id = '{structuredContent.id}'\n\
                        undo.arguments = { id = '{structuredContent.id}', amount = '{@request.amount}' }\n"
            .to_owned();
        if transport == "stdio" {
            undo += &format!("undo.command = ['python3', '{CLIENTS}/tool_server.py', 'stdio']\n");
        }
        let config =
            world.read(".continuum/gateway.toml").replace("[[allow]]", &(undo + "[[allow]]"));
        world.configure(&format!(
            "{config}[[caps]]\nname = 'a'\naction_types = '*'\nsum = 'amount'\nmax = 12"
        ));
        world.start_runs(&["job"]);
        let calls = [refund("1", 5), refund("2", 6), refund("3", 7)];
        let results =
            billing.call(&world.gateway(""), NEWEST, &calls.each_ref().map(String::as_str));
        assert_refused(&results[2], "1 of 12 is left");
        for _ in 0..2 {
            world.run("undo job --yes").exits(0).says("2 undone");
        }
        assert_eq!(world.read("effects.log"), "refund 1\nrefund 2\nrecall re_2 6\nrecall re_1 5\n");
        world.run("report job").says("rc_4");
    }
}
