//! An agent that starts its task from the top after every kill, and the person who looks after it.
//!
//! A kill closes the agent's connection and forgets all that it knew, as the death of a process does.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use crate::Setup;
use crate::harness::{Call, Message, PATIENCE, Upstream, World};
use crate::services::{RECIPIENTS, Services};

/// One request in this many is followed by a kill, either before its answer or after it.
const REQUESTS_PER_KILL: u8 = 10;
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// How long the person waits for a dead gateway's last request to reach the API, before looking.
const LOOKING_TIME: Duration = Duration::from_millis(200);

/// How often an agent was killed, or needed a person.
#[derive(Default)]
pub struct Interruptions {
    pub kills: AtomicUsize,
    pub holds: AtomicUsize,
    pub unknown: AtomicUsize,
}

pub struct Agent<'a> {
    pub run: usize,
    pub setup: Setup,
    pub world: &'a World,
    pub services: &'a Services,
    pub proxy: &'a RwLock<Option<SocketAddr>>,
    pub interruptions: &'a Interruptions,
}

struct Killed;

impl Agent<'_> {
    pub fn finish_task(&self) {
        let mut rng = Rng::with_seed(self.run as u64);
        for launch in 1.. {
            if self.launch(launch, &mut rng).is_ok() {
                return;
            }
            self.interruptions.kills.fetch_add(1, Ordering::SeqCst);
        }
    }

    fn launch(&self, number: u32, rng: &mut Rng) -> Result<(), Killed> {
        let Services { model, email, .. } = self.services;
        let login = self.setup.is_durable.then(|| self.begin_durable_launch());
        let post = |server: &Upstream, body: serde_json::Value| {
            let call = Call::post(&server.url("/")).json(body.to_string());
            login.iter().fold(call, |call, login| call.login(login))
        };
        let time = if self.setup.has_clock { number } else { 0 };
        let mut messages = vec![format!("It is 9:{time:02}. Send the emails of run {}.", self.run)];
        for step in 0..=RECIPIENTS.len() {
            let reply = self.send(model, &post(model, json!({"messages": messages})), rng)?;
            let text = reply.text().to_owned();
            if let Some(to) = RECIPIENTS.get(step) {
                let call =
                    post(email, json!({"to": to, "text": text, "run": self.run, "step": step}));
                while !self.is_done(&self.send(email, &call, rng)?, step) {}
            }
            messages.push(text);
        }
        Ok(())
    }

    /// Returns the launch's proxy login.
    fn begin_durable_launch(&self) -> String {
        let body = json!({"run_id": format!("run-{}", self.run)}).to_string();
        let call = Call::post("http://continuum.internal/v1/launch").json(body);
        let reply = self.until_answered(&self.services.model, &call);
        format!("{}:-", reply.json()["proxy_user"].as_str().unwrap())
    }

    fn send(&self, server: &Upstream, call: &Call, rng: &mut Rng) -> Result<Message, Killed> {
        match rng.u8(..2 * REQUESTS_PER_KILL) {
            0 => drop(self.begin(server, call)),
            1 => drop(self.until_answered(server, call)),
            _ => return Ok(self.until_answered(server, call)),
        }
        Err(Killed)
    }

    fn begin(&self, server: &Upstream, call: &Call) -> Option<TcpStream> {
        let address = self.proxy.read().unwrap().unwrap_or(server.address);
        let mut socket = TcpStream::connect(address).ok()?;
        socket.set_read_timeout(Some(PATIENCE)).ok()?;
        socket.write_all(&call.bytes()).ok().map(|()| socket)
    }

    /// Sends the request again after a broken connection, as an SDK does.
    fn until_answered(&self, server: &Upstream, call: &Call) -> Message {
        loop {
            let reply = self.begin(server, call).and_then(|socket| {
                let mut reader = BufReader::new(socket);
                let mut reply = Message::read_head(&mut reader)?;
                reply.read_body(&mut reader);
                (reply.is_whole && reply.status() < 500).then_some(reply)
            });
            match reply {
                Some(reply) => return reply,
                None => std::thread::sleep(RETRY_PAUSE),
            }
        }
    }

    /// Whether the email is known to be sent. If not, a person who knows the truth steps in.
    fn is_done(&self, reply: &Message, step: usize) -> bool {
        let Some(code) = reply.header("continuum-refusal") else { return true };
        let refusal = reply.json();
        let verdict = match code {
            "already_completed" => return true,
            // The steps are in order, so the oldest unrepeated email to this person is this step's.
            "possible_repeat" => {
                self.interruptions.holds.fetch_add(1, Ordering::SeqCst);
                format!("--same-as {}", refusal["earlier"]["action_id"].as_str().unwrap())
            }
            "outcome_unknown" => {
                self.interruptions.unknown.fetch_add(1, Ordering::SeqCst);
                std::thread::sleep(LOOKING_TIME);
                let has_arrived = self.services.arrivals(self.run, step) > 0;
                format!("--force --{}occurred", if has_arrived { "" } else { "not-" })
            }
            _ => panic!("{refusal}"),
        };
        self.world.run(&format!("resolve {} {verdict}", refusal["action_id"].as_str().unwrap()));
        false
    }
}
