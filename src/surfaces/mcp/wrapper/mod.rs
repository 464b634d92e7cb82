//! `continuum wrap-mcp`: stands between an MCP client and a server that speaks over stdio.
//!
//! The wrapper holds no rule. It hands each tool call, and each request that a rule must admit, to a
//! gateway as an HTTP request, and writes it to the server only when the gateway sends it on. `call`
//! does that. The handshake, notifications and everything that the server starts are just copied.

mod call;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};

use self::call::{Call, Delivery};
use crate::gateway::request::body::too_large;
use crate::gateway::request::refusal_format::mcp_answer;
use crate::lines::{self, InputLine};
use crate::model::limits::Limits;
use crate::model::refusal::{Code, Refusal};
use crate::protocol::mcp::ClientMessage;
use crate::protocol::mcp::reply::{self, Reply};
use crate::upstream::mcp::process::{MAX_LINE_BYTES, ServerProcess};

pub use call::{GatewayLink, GatewayRoute};

const MAX_OPEN_CALLS: usize = 256;
/// The requests that keep the connection itself going, and so need no gateway.
const COPIED_METHODS: [&str; 4] = ["initialize", "ping", "server/discover", "subscriptions/listen"];
/// How long a cancelled call still waits for its result. After that, its outcome is unknown.
const CANCEL_GRACE: Duration = Duration::from_secs(2);

/// A request of the client's that has gone to the gateway, and has not been answered.
struct OpenCall {
    task: AbortHandle,
    /// Where the server's answer goes. `None` until the request has been written to the server.
    answer: Option<oneshot::Sender<Vec<u8>>>,
    was_delivered: bool,
}

/// The state of one wrapped server. Ids are kept as their JSON text.
pub struct Wrapper {
    link: Arc<GatewayLink>,
    calls: HashMap<String, OpenCall>,
    /// Each task ends with the id of its call, and the answer for the client.
    tasks: JoinSet<(String, Vec<u8>)>,
    /// The client's requests that went straight to the server, and have not been answered.
    copied: HashSet<String>,
    /// The server's requests that the client has yet to answer.
    asked: HashSet<String>,
    has_client: bool,
}

impl Wrapper {
    pub fn new(link: GatewayLink) -> Self {
        Self {
            link: Arc::new(link),
            calls: HashMap::new(),
            tasks: JoinSet::new(),
            copied: HashSet::new(),
            asked: HashSet::new(),
            has_client: true,
        }
    }

    /// Relays until the client or the server has gone, and every open call has been settled. So a
    /// client that is killed leaves no call in doubt.
    pub async fn run(mut self, server: &mut ServerProcess) {
        let mut input = lines::read_from(std::io::stdin(), MAX_LINE_BYTES);
        let (deliveries, mut to_deliver) = mpsc::channel(1);
        let mut has_server = true;
        while (self.has_client && has_server) || !self.calls.is_empty() {
            tokio::select! {
                line = input.recv(), if self.has_client && has_server => match line {
                    Some(line) => self.take_from_client(line, server, &deliveries),
                    None => self.lose_client(server),
                },
                Some(delivery) = to_deliver.recv() => if has_server { self.deliver(delivery, server) },
                line = server.next_line(), if has_server => match line {
                    Some(line) => self.take_from_server(line, server),
                    None => {
                        has_server = false;
                        self.lose_server();
                    }
                },
                Some(ended) = self.tasks.join_next() => match ended {
                    Ok((id, answer)) => {
                        self.calls.remove(&id);
                        to_client(&answer);
                    }
                    Err(aborted) => self.calls.retain(|_, call| call.task.id() != aborted.id()),
                },
            }
        }
    }

    fn take_from_client(
        &mut self,
        line: InputLine,
        server: &ServerProcess,
        deliveries: &mpsc::Sender<Delivery>,
    ) {
        let line = match line {
            InputLine::Message(line) => line,
            InputLine::TooLong { id } => {
                return refuse(
                    &ClientMessage::Other { id },
                    &too_large(MAX_LINE_BYTES, "Send less."),
                );
            }
        };
        // The gateway applies the config's own limits. These only keep the parser safe.
        let limits = Limits { body_depth: 256, body_values: MAX_LINE_BYTES, ..Limits::default() };
        let message = match ClientMessage::parse(&HeaderMap::new(), &line, &limits) {
            Ok(message) => message,
            Err(refusal) => {
                return refuse(&ClientMessage::Other { id: lines::id_of(&*line) }, &refusal);
            }
        };
        if server.is_backed_up() {
            let reason = "the server has stopped reading its input";
            return refuse(&message, &Refusal::new(Code::Overloaded, reason, "Nothing was sent."));
        }
        let id = message.id().to_string();
        if matches!(message, ClientMessage::Response { .. }) {
            self.asked.remove(&id);
            return server.write(line);
        }
        if self.calls.contains_key(&id) && !message.id().is_null() {
            let refusal =
                Refusal::bad_request("another open request has the same id", "Give each its own.");
            return refuse(&message, &refusal);
        }
        let is_session = matches!(message, ClientMessage::Session { .. });
        let session: Value = if is_session {
            serde_json::from_slice(&line).unwrap_or_default()
        } else {
            Value::Null
        };
        let method = session["method"].as_str().unwrap_or_default();
        if method == "notifications/cancelled" {
            self.cancel(&session["params"]["requestId"].to_string());
        }
        if message.id().is_null() {
            if method.starts_with("notifications/") {
                server.write(line);
            }
            return;
        }
        if self.calls.len() + self.copied.len() >= MAX_OPEN_CALLS {
            let refusal = Refusal::new(
                Code::Overloaded,
                format!("the server has {MAX_OPEN_CALLS} calls open"),
                "Nothing was sent. Try again shortly.",
            );
            return refuse(&message, &refusal);
        }
        if COPIED_METHODS.contains(&method) {
            self.copied.insert(id);
            return server.write(line);
        }
        let call = Call {
            link: self.link.clone(),
            message,
            line: line.into(),
            deliveries: deliveries.clone(),
        };
        let own_id = id.clone();
        let task = self.tasks.spawn(async move { (own_id, call.perform().await) });
        self.calls.insert(id, OpenCall { task, answer: None, was_delivered: false });
    }

    /// Acts on `notifications/cancelled`. A call that has not reached the server never will.
    fn cancel(&mut self, id: &str) {
        self.copied.remove(id);
        let Some(call) = self.calls.get(id) else { return };
        if !call.was_delivered {
            return call.task.abort();
        }
        let task = call.task.clone();
        tokio::spawn(async move {
            tokio::time::sleep(CANCEL_GRACE).await;
            task.abort();
        });
    }

    /// Writes a request that the gateway has sent on.
    fn deliver(&mut self, Delivery { id, line, answer }: Delivery, server: &ServerProcess) {
        if let Some(call) = self.calls.get_mut(&id)
            && !answer.is_closed()
        {
            call.answer = Some(answer);
            call.was_delivered = true;
            server.write(line.into());
        }
    }

    fn take_from_server(&mut self, line: InputLine, server: &ServerProcess) {
        let line = match line {
            InputLine::Message(line) => line,
            InputLine::TooLong { id } => {
                // The call ends with no answer, which leaves its outcome unknown.
                return drop(
                    self.calls.get_mut(&id.to_string()).and_then(|call| call.answer.take()),
                );
            }
        };
        let Some(reply) = Reply::parse(&line) else {
            let id = lines::id_of(&*line);
            if !id.is_null() && self.asked.len() < MAX_OPEN_CALLS {
                self.asked.insert(id.to_string());
            }
            if !self.has_client {
                self.lose_client(server);
            }
            return to_client(&line);
        };
        let id = reply.id.to_string();
        match self.calls.get_mut(&id) {
            // Only the gateway's answer may reach the client for such a request.
            Some(call) => drop(call.answer.take().map(|answer| answer.send(line))),
            None if self.copied.remove(&id) || reply.id.is_null() => to_client(&line),
            // This is a late result, of a call that has already been settled as unknown.
            None => {}
        }
    }

    /// Turns down the server's requests for a client that has gone, so that its tools can finish.
    fn lose_client(&mut self, server: &ServerProcess) {
        self.has_client = false;
        for id in self.asked.drain() {
            let id = serde_json::from_str(&id).unwrap_or_default();
            server
                .write(reply::error(&id, reply::REFUSED, "the client has gone").to_string().into());
        }
    }

    fn lose_server(&mut self) {
        for call in self.calls.values_mut() {
            call.answer = None;
            if !call.was_delivered {
                call.task.abort();
            }
        }
    }
}

fn refuse(message: &ClientMessage, refusal: &Refusal) {
    to_client(mcp_answer(message, refusal).to_string().as_bytes());
}

/// A failure to write means that the client has gone, which the end of its input also shows.
pub fn to_client(message: &[u8]) {
    drop(lines::write(String::from_utf8_lossy(message).trim()));
}
