//! SOCKS5, on the proxy's port. Once it has named its target it is a CONNECT like any other.

use std::io;
use std::sync::Arc;

use http::Method as HttpMethod;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::connect::{self, Admitted};
use super::listener::Client;
use crate::gateway::Gateway;
use crate::gateway::request::identify::Credentials;
use crate::gateway::telemetry::access_log::AccessRecord;
use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::protocol::host::Endpoint;
use crate::protocol::socks::{
    self, LOGIN_VERSION, MAX_MESSAGE_BYTES, Method, Parser, Reply, Unread, VERSION,
};
use crate::upstream::stream::{Stream, rewind};

struct Talk {
    io: Stream,
    unread: Vec<u8>,
}

/// A refusal, and the bytes that tell the client of it. SOCKS has no room for a reason.
type Refused = (Refusal, Vec<u8>);

pub async fn serve(gateway: Arc<Gateway>, client: Client, io: Stream) -> io::Result<()> {
    let mut talk = Talk { io, unread: Vec::with_capacity(MAX_MESSAGE_BYTES) };
    let mut record = AccessRecord::new(&gateway, &HttpMethod::CONNECT);
    let admitted = match talk.admit(&gateway, &client, &mut record).await {
        Ok(admitted) => admitted,
        Err((refusal, answer)) => {
            record.finish(refusal.http_status, Some(&refusal));
            return talk.io.write_all(&answer).await;
        }
    };
    record.finish(200, None);
    talk.io.write_all(&Reply::Succeeded.bytes()).await?;
    admitted.run(rewind(talk.unread, talk.io)).await
}

impl Talk {
    async fn admit(
        &mut self,
        gateway: &Arc<Gateway>,
        client: &Client,
        record: &mut AccessRecord<'_>,
    ) -> Result<Admitted, Refused> {
        let setup = gateway.setup();
        let limits = &setup.policy.limits;
        let asked = timeout(client.patience(limits), self.negotiate(&setup.policy, client)).await;
        let (login, target) = asked.unwrap_or_else(|_| Err(malformed(Unread::Partial)))?;
        connect::admit(gateway, &setup, client, login, target, record).await.map_err(|refusal| {
            let reply = match refusal.code {
                Code::UpstreamUnreachable => Reply::HostUnreachable,
                code if code.is_final() => Reply::NotAllowed,
                _ => Reply::Failed,
            };
            (refusal, reply.bytes().into())
        })
    }

    async fn negotiate(
        &mut self,
        policy: &Policy,
        client: &Client,
    ) -> Result<(Credentials, Endpoint), Refused> {
        let unacceptable = || vec![VERSION, Method::NoneAcceptable as u8];
        let mut login = Credentials::default();
        match self.read(socks::greeting).await? {
            Method::NoneAcceptable => {
                let reason = "the SOCKS client offers neither a password nor none";
                return Err((
                    Refusal::bad_request(reason, "Offer one of the two."),
                    unacceptable(),
                ));
            }
            Method::Anonymous => {
                policy
                    .authenticate(None, client.peer())
                    .map_err(|refusal| (refusal, unacceptable()))?;
                self.write([VERSION, Method::Anonymous as u8]).await?;
            }
            Method::Password => {
                self.write([VERSION, Method::Password as u8]).await?;
                let [user, password] = self.read(socks::login).await?;
                login = Credentials::new(&user, &password);
                let caller = policy.authenticate(login.token, client.peer());
                caller.map_err(|refusal| (refusal, vec![LOGIN_VERSION, 1]))?;
                self.write([LOGIN_VERSION, 0]).await?;
            }
        }
        Ok((login, self.read(socks::request).await?))
    }

    async fn read<T>(&mut self, parse: Parser<T>) -> Result<T, Refused> {
        loop {
            let mut rest = self.unread.as_slice();
            match parse(&mut rest) {
                Ok(message) => {
                    self.unread.drain(..self.unread.len() - rest.len());
                    return Ok(message);
                }
                Err(Unread::Partial)
                    if matches!(self.io.read_buf(&mut self.unread).await, Ok(1..)) => {}
                Err(why) => return Err(malformed(why)),
            }
        }
    }

    async fn write(&mut self, bytes: [u8; 2]) -> Result<(), Refused> {
        self.io.write_all(&bytes).await.map_err(|_| malformed(Unread::Partial))
    }
}

fn malformed(why: Unread) -> Refused {
    let reason = format!("the SOCKS request is refused: {why}");
    (Refusal::bad_request(reason, "Send a SOCKS5 CONNECT."), why.reply().bytes().into())
}
