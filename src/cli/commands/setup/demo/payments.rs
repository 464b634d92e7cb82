//! The demo's payment API. It charges for every request that it gets.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::watch;

const MAX_BODY_BYTES: usize = 4096;

/// An HTTP server on loopback that counts charges, and can be made to delay its answers.
pub struct PaymentApi {
    pub address: SocketAddr,
    /// The order number of each charge so far. The first charge has the id `ch_1`.
    charges: Mutex<Vec<u64>>,
    /// The number of charges so far, which wakes those who wait for a charge.
    count: watch::Sender<usize>,
    /// While true, a charge is made but not yet answered.
    is_slow: watch::Sender<bool>,
}

impl PaymentApi {
    /// Starts serving on a free port, in the background.
    pub async fn start() -> std::io::Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let api = Arc::new(Self {
            address: listener.local_addr()?,
            charges: Mutex::default(),
            count: watch::Sender::new(0),
            is_slow: watch::Sender::new(false),
        });
        let served = api.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let api = served.clone();
                let service = service_fn(move |request| api.clone().charge(request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        Ok(api)
    }

    async fn charge(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let body = Limited::new(request.into_body(), MAX_BODY_BYTES)
            .collect()
            .await
            .map(|body| body.to_bytes())
            .unwrap_or_default();
        let order = serde_json::from_slice::<serde_json::Value>(&body)
            .ok()
            .and_then(|body| body["order"].as_u64());
        let number = {
            let mut charges = self.charges.lock().unwrap_or_else(PoisonError::into_inner);
            charges.push(order.unwrap_or_default());
            charges.len()
        };
        self.count.send_replace(number);
        drop(self.is_slow.subscribe().wait_for(|is_slow| !is_slow).await);
        Ok(Response::new(format!(r#"{{"id":"ch_{number}"}}"#).into()))
    }

    /// Returns the ids of the charges made for an order.
    pub fn charges(&self, order: u32) -> Vec<String> {
        let charges = self.charges.lock().unwrap_or_else(PoisonError::into_inner);
        charges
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
        drop(self.count.subscribe().wait_for(|_| !self.charges(order).is_empty()).await);
    }
}
