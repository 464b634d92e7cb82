//! The name server of an isolated command. It gives each name a made-up address, from which
//! `transparent` later learns the host that a connection is meant for.

use std::sync::Arc;

use tokio::net::UdpSocket;
use tokio::time::sleep;

use super::listener::ACCEPT_PAUSE;
use crate::gateway::state::Gateway;

const MAX_QUERY_BYTES: usize = 1500;

/// Answers DNS queries forever. No query is forwarded, so DNS cannot carry data out.
pub async fn answer_queries(gateway: Arc<Gateway>, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY_BYTES];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut query).await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let answer = gateway.dns_names().answer(&query[..length]);
        if let Some(answer) = answer {
            // If the answer is lost, the client asks again.
            drop(socket.send_to(&answer, client).await);
        }
    }
}
