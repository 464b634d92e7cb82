//! Launches, recordings and possible repeats.

mod exec;
mod recording;
mod repeats;
mod sdks;
mod standing;
mod storage;
mod streams;

use std::io::Write;
use std::net::SocketAddr;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

const JSON: &str = "Content-Type: application/json";

/// A model that never gives the same reply twice, and an API that counts what reaches it.
pub struct Lab {
    pub world: World,
    pub model: Upstream,
    pub api: Upstream,
}

fn rewording(_: &Message, number: usize) -> Vec<u8> {
    let reply = json!({"text": format!("wording {number}"), "usage": {"total_tokens": 10}});
    respond_with(200, &[JSON], reply.to_string().as_bytes())
}

fn model_rule(host: &str, settings: &str) -> String {
    format!("[[allow]]\nhost = '{host}'\nmethods = ['POST']\nrecord = true\n{settings}\n")
}

impl Lab {
    pub fn new(email_settings: &str) -> Self {
        Self::with(Upstream::scripted(rewording), Upstream::start(), "", email_settings)
    }

    fn with(model: Upstream, api: Upstream, model_settings: &str, email_settings: &str) -> Self {
        let lab = Self { world: World::empty(), model, api };
        lab.configure(model_settings, email_settings);
        lab
    }

    /// The API has reads, a write that sets a state, and emails that are keyed by their words.
    fn configure(&self, model_settings: &str, email_settings: &str) {
        let host = format!("host = '{}'", self.api.url(""));
        let route = format!("[[routes]]\n{host}\n{AUTO}\nexternal_id = '{{id}}'");
        self.world.configure(&format!(
            "approvals = {{ hold = 0 }}\n{}\
             [[allow]]\n{host}\npath = '/inbox'\nrecord = 'read'\n\
             {route}\npath = '/state'\naction_type = 'state'\nkey_template = 'state'\non_duplicate = 'send'\n\
             {route}\npath = '/emails'\naction_type = 'email'\nkey_template = '{{@fingerprint}}'\n{email_settings}\n",
            model_rule(&self.model.url(""), model_settings)
        ));
    }

    /// Makes a held request wait for its verdict.
    fn hold_for_long(&self) {
        let config = self.world.read(".continuum/gateway.toml");
        self.world.configure(&config.replace("hold = 0", "hold = '50s'"));
    }

    fn ask(&self, prompt: &str) -> Call {
        let body = json!({"messages": [{"role": "user", "content": prompt}]});
        Call::post(&self.model.url("/chat")).json(body.to_string())
    }

    pub fn email(&self, to: &str, text: &str) -> Call {
        Call::post(&self.api.url("/emails")).json(json!({"to": to, "text": text}).to_string())
    }

    fn read(&self) -> Call {
        Call::get(&self.api.url("/inbox"))
    }

    fn set(&self, state: &str) -> Call {
        Call::post(&self.api.url("/state")).json(json!({"state": state}).to_string())
    }

    /// Starts `exec` in the run `r`, with the test itself as the agent.
    pub fn launch(&self, flags: &str) -> Launch {
        Launch::start(&self.world, flags)
    }

    /// Runs a launch that makes these calls and crashes. Returns the outcome of each.
    pub fn crashes_after(&self, flags: &str, calls: &[&Call]) -> Vec<String> {
        let launch = self.launch(flags);
        let outcomes = calls.iter().map(|call| launch.send(call).outcome()).collect();
        launch.exit(1);
        outcomes
    }
}

fn listed(world: &World, command: &str) -> Vec<Value> {
    let name = command.split(' ').next().unwrap();
    world.run(&format!("{command} --json")).exits(0).json()[name].as_array().unwrap().clone()
}

fn wait_for_recordings(world: &World, count: usize) {
    wait_until("the replies are recorded", || listed(world, "recordings r").len() == count);
}

/// Returns the ids of the one held request and of the action that it may repeat.
pub fn held(world: &World) -> (String, String) {
    wait_until("a request is held", || !listed(world, "repeats").is_empty());
    let [repeat] = &listed(world, "repeats")[..] else { panic!("several requests are held") };
    let id = |action: &Value| action["action_id"].as_str().unwrap().to_owned();
    (id(repeat), id(&repeat["earlier"]))
}

/// An `exec` whose command prints its gateway's address, and exits with the code that it is sent.
pub struct Launch {
    process: Process,
    address: SocketAddr,
}

impl Launch {
    pub fn start(world: &World, flags: &str) -> Self {
        let script = "trap 'exit 0' QUIT; echo $http_proxy; read code; exit $code";
        let mut command = crate::exec::exec(world, &format!("--run-id r {flags}"), script);
        let (mut process, proxy) = crate::exec::started(command.stdin(Stdio::piped()));
        let address = proxy.trim_start_matches("http://").parse();
        Self { address: address.unwrap_or_else(|_| panic!("{}", process.finish().stderr)), process }
    }

    fn begin(&self, call: &Call) -> Connection {
        let mut connection = Connection::to(self.address);
        connection.write(call.bytes());
        connection
    }

    pub fn send(&self, call: &Call) -> Message {
        self.begin(call).read()
    }

    /// Returns the words that the model answers with.
    fn text(&self, call: &Call) -> String {
        self.send(call).json()["text"].as_str().unwrap().into()
    }

    fn begin_exit(&mut self, code: i32) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{code}").unwrap();
    }

    pub fn exit(mut self, code: i32) -> Ran {
        self.begin_exit(code);
        self.process.finish().exits(code)
    }
}
