//! MCP, the sidecar, hooks and OpenTelemetry, on the ledger that the gateway has.

mod forwarding;
mod hooks;
mod install;
mod mcp;
mod otlp;
mod own_actions;
mod port;
mod real;
mod sidecar;
mod wrapping;

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::*;

/// A server that takes a line and gives a line.
pub struct Piped {
    process: Process,
    output: BufReader<ChildStdout>,
}

impl Piped {
    pub fn start(command: &mut Command) -> Self {
        let mut process =
            Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        Self { output: BufReader::new(process.0.stdout.take().unwrap()), process }
    }

    /// The sidecar, on a ledger that has the run `r`.
    pub fn sidecar(world: &World) -> Self {
        world.run("start r --goal test");
        Self::start(&mut world.command("serve"))
    }

    pub fn tell(&mut self, line: impl AsRef<[u8]>) {
        self.process.0.stdin.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.output.read_line(&mut line).unwrap() > 0, "the server ended");
        line
    }

    pub fn ask(&mut self, line: impl AsRef<[u8]>) -> Value {
        self.tell(line);
        serde_json::from_str(&self.line()).unwrap()
    }

    /// The result of a call to the sidecar, or its error's message. The run is `r` unless one is named.
    pub fn attempt(&mut self, method: &str, mut params: Value) -> Result<Value, String> {
        params.as_object_mut().unwrap().entry("run_id").or_insert(json!("r"));
        let reply = self.ask(json!({"id": 1, "method": method, "params": params}).to_string());
        reply
            .get("result")
            .cloned()
            .ok_or_else(|| reply["error"]["message"].as_str().unwrap().into())
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.attempt(method, params).unwrap()
    }

    #[track_caller]
    pub fn refuses(&mut self, method: &str, params: Value, words: &str) {
        let message = self.attempt(method, params).unwrap_err();
        assert!(message.contains(words), "no {words:?} in: {message}");
    }

    /// Closes its input, and gives the rest of its output.
    pub fn finish(mut self) -> String {
        drop(self.process.0.stdin.take());
        let rest = std::io::read_to_string(&mut self.output).unwrap();
        assert!(self.process.0.wait().unwrap().success());
        rest
    }
}

#[track_caller]
pub fn has_keys(object: &Value, keys: &str) {
    for key in keys.split_whitespace() {
        assert!(object.get(key).is_some(), "no {key} in {object}");
    }
}

/// A call on a port.
pub fn post(server: &Gateway, path: &str, params: Value) -> Call {
    Call::post(&format!("http://{}{path}", server.address)).json(params.to_string())
}
