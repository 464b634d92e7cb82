//! The benchmark's model and payment API. They count what reaches them, which is all that is measured.

use std::collections::HashMap;
use std::net::SocketAddr;

use http::{HeaderValue, Request};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::cli::commands::setup::demo::server::serve;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Model,
    Payments,
}

/// What has reached the services for one invoice.
#[derive(Clone, Copy, Default)]
pub struct InvoiceCounts {
    pub model_calls: usize,
    pub payments: usize,
    /// Whether the model was asked, or a payment made, after the invoice had been paid.
    pub is_redone: bool,
}

#[derive(Default)]
struct Seen {
    invoices: Vec<InvoiceCounts>,
    requests: usize,
    receipts: HashMap<HeaderValue, Value>,
    is_stalled: bool,
}

pub struct Services {
    pub address: SocketAddr,
    seen: watch::Sender<Seen>,
}

impl Services {
    /// The first request about the invoice `stalls_at` to that service is acted on, and never answered.
    pub async fn start(total: usize, stalls_at: (Service, usize)) -> std::io::Result<Self> {
        let seen = watch::Sender::new(Seen {
            invoices: vec![InvoiceCounts::default(); total],
            ..Seen::default()
        });
        let shared = seen.clone();
        let address = serve(move |request| {
            let mut answer = None;
            shared.send_modify(|seen| answer = seen.take(&request, stalls_at));
            async move {
                match answer {
                    Some(answer) => answer,
                    None => std::future::pending().await,
                }
            }
        });
        Ok(Self { address: address.await?, seen })
    }

    /// Returns the rules that a user would write for these services.
    pub fn config(&self) -> String {
        let host = format!("host = \"http://{}\"", self.address);
        format!(
            "[revalidate]\n\
             [[allow]]\n{host}\npath = \"/model\"\nmethods = [\"POST\"]\nrecord = true\n\
             [[routes]]\n{host}\npath = \"/payments\"\naction_type = \"payment\"\nclaim = \"auto\"\n\
             key_template = \"{{invoice}}\"\nmatch_fields = [\"amount\"]\nidempotency_header = \"Idempotency-Key\"\n"
        )
    }

    pub async fn until_stalled(&self) {
        drop(self.seen.subscribe().wait_for(|seen| seen.is_stalled).await);
    }

    pub fn counts(&self) -> Vec<InvoiceCounts> {
        self.seen.borrow().invoices.clone()
    }
}

impl Seen {
    /// Acts on a request, and returns its answer unless it is the one to stall.
    fn take(&mut self, request: &Request<Value>, stalls_at: (Service, usize)) -> Option<Value> {
        let key = request.headers().get("idempotency-key");
        if let Some(receipt) = key.and_then(|key| self.receipts.get(key)) {
            return Some(receipt.clone());
        }
        let service =
            if request.uri().path() == "/model" { Service::Model } else { Service::Payments };
        let invoice = usize::try_from(request.body()["invoice"].as_u64()?).ok()?;
        let counts = self.invoices.get_mut(invoice)?;
        counts.is_redone |= counts.payments > 0;
        self.requests += 1;
        let answer = match service {
            Service::Model => {
                counts.model_calls += 1;
                json!({"text": format!("Invoice {invoice}, in wording {}", self.requests)})
            }
            Service::Payments => {
                counts.payments += 1;
                let receipt = json!({"id": format!("pay_{}", self.requests)});
                self.receipts.extend(key.map(|key| (key.clone(), receipt.clone())));
                receipt
            }
        };
        let stalls =
            (service, invoice) == stalls_at && !std::mem::replace(&mut self.is_stalled, true);
        (!stalls).then_some(answer)
    }
}
