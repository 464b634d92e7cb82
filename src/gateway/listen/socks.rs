//! The SOCKS5 handshake, on the proxy's port. Once the client has named its target, the connection
//! is treated like any CONNECT.

use std::io;
use std::sync::Arc;

use http::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::gateway::request::access_log::AccessRecord;
use crate::gateway::request::client::ClientConnection;
use crate::gateway::request::connect::{self, AdmittedTunnel};
use crate::gateway::request::credentials::Credentials;
use crate::gateway::state::Gateway;
use crate::model::refusal::{Code, Refusal};
use crate::policy::Policy;
use crate::protocol::host::Endpoint;
use crate::protocol::socks::{
    self, AuthMethod, LOGIN_VERSION, MAX_MESSAGE_BYTES, Parser, SocksError, SocksReply, VERSION,
};
use crate::upstream::stream::{Stream, rewind};

const NO_ACCEPTABLE_METHOD: [u8; 2] = [VERSION, AuthMethod::NoneAcceptable as u8];
const LOGIN_SUCCEEDED: [u8; 2] = [LOGIN_VERSION, 0];
const LOGIN_FAILED: [u8; 2] = [LOGIN_VERSION, 1];

/// A connection during its SOCKS handshake.
struct Handshake {
    io: Stream,
    /// Bytes that have been read and not parsed yet.
    buffer: Vec<u8>,
}

/// A refused handshake. SOCKS has no field for a reason, so the reason goes only to the log.
struct SocksRefusal {
    refusal: Refusal,
    /// The bytes to send to the client.
    reply: Vec<u8>,
}

impl SocksRefusal {
    fn new(refusal: Refusal, reply: impl Into<Vec<u8>>) -> Self {
        Self { refusal, reply: reply.into() }
    }

    fn malformed(why: SocksError) -> Self {
        let reason = format!("the SOCKS request is refused: {why}");
        Self::new(Refusal::bad_request(reason, "Send a SOCKS5 CONNECT."), why.reply().bytes())
    }
}

/// Performs the handshake, and logs its result. Returns the tunnel and the client's end of it, or
/// `None` if the client was refused.
pub async fn accept(
    gateway: &Arc<Gateway>,
    client: &ClientConnection,
    io: Stream,
) -> io::Result<Option<(AdmittedTunnel, Stream)>> {
    let mut handshake = Handshake { io, buffer: Vec::with_capacity(MAX_MESSAGE_BYTES) };
    let mut record = AccessRecord::new(gateway, &Method::CONNECT);
    match handshake.admit(gateway, client, &mut record).await {
        Ok(admitted) => {
            record.finish(200, None);
            handshake.io.write_all(&SocksReply::Succeeded.bytes()).await?;
            Ok(Some((admitted, rewind(handshake.buffer, handshake.io))))
        }
        Err(SocksRefusal { refusal, reply }) => {
            record.finish(refusal.http_status, Some(&refusal));
            handshake.io.write_all(&reply).await?;
            Ok(None)
        }
    }
}

impl Handshake {
    /// Reads the client's credentials and target, and asks the policy for a tunnel.
    async fn admit(
        &mut self,
        gateway: &Arc<Gateway>,
        client: &ClientConnection,
        record: &mut AccessRecord<'_>,
    ) -> Result<AdmittedTunnel, SocksRefusal> {
        let setup = gateway.setup();
        let time_limit = client.header_timeout(&setup.policy.limits);
        let (credentials, target) = timeout(time_limit, self.negotiate(&setup.policy, client))
            .await
            .map_err(|_| SocksRefusal::malformed(SocksError::Partial))??;
        let admitted = connect::admit(gateway, &setup, client, credentials, target, record).await;
        admitted.map_err(|refusal| {
            let reply = match refusal.code {
                Code::UpstreamUnreachable => SocksReply::HostUnreachable,
                code if code.is_final() => SocksReply::NotAllowed,
                _ => SocksReply::Failed,
            };
            SocksRefusal::new(refusal, reply.bytes())
        })
    }

    /// Agrees on an authentication method, checks the credentials, and reads the target.
    async fn negotiate(
        &mut self,
        policy: &Policy,
        client: &ClientConnection,
    ) -> Result<(Credentials, Endpoint), SocksRefusal> {
        let credentials = match self.read(socks::greeting).await? {
            AuthMethod::NoneAcceptable => {
                let reason = "the SOCKS client offers neither a password nor none";
                let refusal = Refusal::bad_request(reason, "Offer one of the two.");
                return Err(SocksRefusal::new(refusal, NO_ACCEPTABLE_METHOD));
            }
            AuthMethod::Anonymous => {
                policy
                    .authenticate(None, client.peer())
                    .map_err(|refusal| SocksRefusal::new(refusal, NO_ACCEPTABLE_METHOD))?;
                self.write([VERSION, AuthMethod::Anonymous as u8]).await?;
                Credentials::default()
            }
            AuthMethod::Password => {
                self.write([VERSION, AuthMethod::Password as u8]).await?;
                let [user, password] = self.read(socks::login).await?;
                let credentials = Credentials::new(&user, &password);
                policy
                    .authenticate(credentials.token, client.peer())
                    .map_err(|refusal| SocksRefusal::new(refusal, LOGIN_FAILED))?;
                self.write(LOGIN_SUCCEEDED).await?;
                credentials
            }
        };
        let target = self.read(socks::request).await?;
        Ok((credentials, target))
    }

    /// Reads until `parse` finds one whole message, and removes that message from the buffer.
    async fn read<T>(&mut self, parse: Parser<T>) -> Result<T, SocksRefusal> {
        loop {
            let mut rest = self.buffer.as_slice();
            match parse(&mut rest) {
                Ok(message) => {
                    self.buffer.drain(..self.buffer.len() - rest.len());
                    return Ok(message);
                }
                Err(SocksError::Partial) => {
                    let has_read_more = matches!(self.io.read_buf(&mut self.buffer).await, Ok(1..));
                    if !has_read_more {
                        return Err(SocksRefusal::malformed(SocksError::Partial));
                    }
                }
                Err(why) => return Err(SocksRefusal::malformed(why)),
            }
        }
    }

    async fn write(&mut self, bytes: [u8; 2]) -> Result<(), SocksRefusal> {
        self.io.write_all(&bytes).await.map_err(|_| SocksRefusal::malformed(SocksError::Partial))
    }
}
