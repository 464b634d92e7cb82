//! The demo's payment API. It charges for every request that it gets.

use std::net::SocketAddr;

use serde_json::json;
use tokio::sync::watch;

use super::server::serve;

/// An HTTP server on loopback that counts charges, and can be made to delay its answers.
pub struct PaymentApi {
    pub address: SocketAddr,
    /// The order number of each charge so far. The first charge has the id `ch_1`.
    charges: watch::Sender<Vec<u64>>,
    /// While true, a charge is made but not yet answered.
    is_slow: watch::Sender<bool>,
}

impl PaymentApi {
    /// Starts serving on a free port, in the background.
    pub async fn start() -> std::io::Result<Self> {
        let charges = watch::Sender::new(Vec::new());
        let (is_slow, slowness) = watch::channel(false);
        let charged = charges.clone();
        let address = serve(move |request| {
            let mut number = 0;
            charged.send_modify(|charges| {
                charges.push(request.body()["order"].as_u64().unwrap_or_default());
                number = charges.len();
            });
            let mut slowness = slowness.clone();
            async move {
                drop(slowness.wait_for(|is_slow| !is_slow).await);
                json!({"id": format!("ch_{number}")})
            }
        });
        Ok(Self { address: address.await?, charges, is_slow })
    }

    /// Returns the ids of the charges made for an order.
    pub fn charges(&self, order: u32) -> Vec<String> {
        self.charges
            .borrow()
            .iter()
            .zip(1..)
            .filter(|(charged, _)| **charged == u64::from(order))
            .map(|(_, number)| format!("ch_{number}"))
            .collect()
    }

    /// Holds back the answers to charges, or releases them.
    pub fn set_slow(&self, is_slow: bool) {
        self.is_slow.send_replace(is_slow);
    }

    /// Waits until the order has been charged at least once.
    pub async fn until_charged(&self, order: u32) {
        drop(self.charges.subscribe().wait_for(|charges| charges.contains(&order.into())).await);
    }
}
