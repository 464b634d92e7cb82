//! The demo's model and its email API. Like a real model, this one decides the same thing each time
//! that it is asked, and never says it in the same words.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::server::serve;

/// The task is one email to each of these.
pub const RECIPIENTS: [&str; 2] = ["ada@example.com", "bob@example.com"];
const WORDINGS: [&str; 5] = [
    "Your invoice is attached.",
    "Here is December's invoice.",
    "Please find your invoice enclosed.",
    "The invoice for December is ready.",
    "Attached: this month's invoice.",
];

/// The two servers, and how many requests each has had.
pub struct MailServices {
    pub model: SocketAddr,
    pub email: SocketAddr,
    model_calls: Arc<AtomicUsize>,
    emails: Arc<AtomicUsize>,
}

impl MailServices {
    pub async fn start() -> std::io::Result<Self> {
        let model_calls = Arc::new(AtomicUsize::new(0));
        let calls = model_calls.clone();
        let model = serve(move |request| {
            std::future::ready(decide(request.body(), calls.fetch_add(1, Ordering::SeqCst)))
        });
        let emails = Arc::new(AtomicUsize::new(0));
        let sent = emails.clone();
        let email = serve(move |_| {
            let number = sent.fetch_add(1, Ordering::SeqCst) + 1;
            std::future::ready(json!({"id": format!("email_{number}")}))
        });
        Ok(Self { model: model.await?, email: email.await?, model_calls, emails })
    }

    /// Returns rules for both. Two emails have one key only if they agree in every word.
    pub fn config(&self) -> String {
        format!(
            "[[allow]]\nhost = \"http://{}\"\nmethods = [\"POST\"]\nrecord = true\n\
             [[routes]]\nhost = \"http://{}\"\naction_type = \"email\"\n\
             key_template = \"{{@fingerprint}}\"\nclaim = \"auto\"\n",
            self.model, self.email
        )
    }

    pub fn model_calls(&self) -> usize {
        self.model_calls.load(Ordering::SeqCst)
    }

    pub fn emails(&self) -> usize {
        self.emails.load(Ordering::SeqCst)
    }
}

/// Asks for the next email that the request has no receipt for. A token is taken as four bytes.
fn decide(request: &Value, earlier_calls: usize) -> Value {
    let done = request["receipts"].as_array().map_or(0, Vec::len);
    let text = WORDINGS[earlier_calls % WORDINGS.len()];
    let email = json!(RECIPIENTS.get(done).map(|to| json!({"to": to, "text": text})));
    let tokens = (request.to_string().len() + email.to_string().len()) / 4;
    json!({"send_email": email, "usage": {"total_tokens": tokens}})
}
