//! A model that rewords every reply, and an email API that counts what arrives.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use crate::harness::{Message, Upstream, respond, respond_with};

/// The emails of every run. The second to the same person is meant.
pub const RECIPIENTS: [&str; 5] = ["ada", "bob", "ada", "cy", "dee"];
/// Both services take this long, so that kills land while they are at work.
const SERVICE_TIME: Duration = Duration::from_millis(3);

pub struct Services {
    pub model: Upstream,
    pub email: Upstream,
    /// How often each run's email for each step has arrived.
    arrivals: Arc<Mutex<HashMap<(usize, usize), usize>>>,
}

impl Services {
    pub fn start() -> Self {
        let arrivals = Arc::new(Mutex::new(HashMap::new()));
        let counted = arrivals.clone();
        let email = Upstream::scripted(move |request: &Message, number| {
            if !request.is_whole {
                return Vec::new();
            }
            let email = request.json();
            let intent = serde_json::from_value(json!([email["run"], email["step"]])).unwrap();
            *counted.lock().unwrap().entry(intent).or_default() += 1;
            std::thread::sleep(SERVICE_TIME);
            respond(200, &json!({"id": number}).to_string())
        });
        Self { model: Upstream::scripted(reword), email, arrivals }
    }

    /// The rules see only the words of an email, and not the step that it carries for the count.
    pub fn config(&self) -> String {
        format!(
            "approvals = {{ hold = 0 }}\n\
             [[allow]]\nhost = '{}'\nmethods = 'POST'\nrecord = true\n\
             [[routes]]\nhost = '{}'\naction_type = 'email'\nkey_template = '{{@fingerprint}}'\n\
             claim = 'auto'\nmax_attempts = 20\nlookalike = {{ same = ['to'] }}\n",
            self.model.url(""),
            self.email.url("")
        )
    }

    pub fn arrivals(&self, run: usize, step: usize) -> usize {
        self.arrivals.lock().unwrap().get(&(run, step)).copied().unwrap_or(0)
    }

    pub fn model_calls(&self) -> usize {
        self.model.hits()
    }
}

fn reword(_: &Message, number: usize) -> Vec<u8> {
    std::thread::sleep(SERVICE_TIME);
    let event = json!({"choices": [{"delta": {"content": format!("wording {number}")}}]});
    let stream = format!("data: {event}\n\ndata: [DONE]\n\n");
    respond_with(200, &["Content-Type: text/event-stream"], stream.as_bytes())
}
