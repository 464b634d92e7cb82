//! TLS to an upstream: the handshake, why it failed, and how the connection ends.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::pki_types::ServerName;
use rustls::{AlertDescription, CertificateError, ClientConfig, ProtocolVersion};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::client::TlsStream;

use super::stream::Stream;
use super::wire::WireControl;
use crate::protocol::host::Host;

/// A failed handshake.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct TlsFailure {
    pub cause: TlsCause,
    pub detail: String,
}

/// The kinds of failure that call for different advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsCause {
    UnknownIssuer,
    WrongName,
    Dates,
    /// The server's certificate has a form that cannot be checked, such as X.509 v1.
    UnreadableCertificate,
    /// The server wants a client's certificate, or refused the one that it was shown.
    ClientCertificate,
    /// The server has no version or cipher in common with the gateway.
    NothingInCommon,
    NotTls,
    Other,
}

impl TlsFailure {
    pub fn other(detail: impl ToString) -> Self {
        Self { cause: TlsCause::Other, detail: detail.to_string() }
    }

    /// `has_agreed` says whether the server had accepted a version and a cipher.
    fn of(error: &io::Error, has_agreed: bool) -> Self {
        use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
        let cause = match rustls_error(error) {
            Some(rustls::Error::InvalidCertificate(error)) => certificate_cause(error),
            Some(rustls::Error::InvalidMessage(_)) => TlsCause::NotTls,
            Some(error) if refuses_client(error) => TlsCause::ClientCertificate,
            // TLS 1.2 has no alert of its own for a missing certificate.
            Some(rustls::Error::AlertReceived(HandshakeFailure)) if has_agreed => {
                TlsCause::ClientCertificate
            }
            Some(
                rustls::Error::PeerIncompatible(_)
                | rustls::Error::AlertReceived(
                    HandshakeFailure | InsufficientSecurity | ProtocolVersion,
                ),
            ) => TlsCause::NothingInCommon,
            _ => TlsCause::Other,
        };
        Self { cause, detail: error.to_string() }
    }
}

fn rustls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn certificate_cause(error: &CertificateError) -> TlsCause {
    use CertificateError as Error;
    match error {
        Error::UnknownIssuer | Error::BadSignature => TlsCause::UnknownIssuer,
        // rustls has no variant for a self-signed certificate that calls itself a CA.
        Error::Other(other) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
            TlsCause::UnknownIssuer
        }
        Error::NotValidForName | Error::NotValidForNameContext { .. } => TlsCause::WrongName,
        Error::Expired
        | Error::ExpiredContext { .. }
        | Error::NotValidYet
        | Error::NotValidYetContext { .. } => TlsCause::Dates,
        _ => TlsCause::UnreadableCertificate,
    }
}

fn refuses_client(error: &rustls::Error) -> bool {
    matches!(
        error,
        rustls::Error::AlertReceived(
            AlertDescription::CertificateRequired
                | AlertDescription::BadCertificate
                | AlertDescription::UnsupportedCertificate
                | AlertDescription::CertificateRevoked
                | AlertDescription::CertificateExpired
                | AlertDescription::CertificateUnknown
                | AlertDescription::UnknownCA
        )
    )
}

/// Performs a TLS handshake on `io`, which runs over the wire that `control` belongs to. Returns the
/// encrypted stream, and whether the server chose HTTP/2.
pub async fn start(
    settings: &Arc<ClientConfig>,
    io: Stream,
    control: &WireControl,
    host: &Host,
    offers_http2: bool,
) -> Result<(Stream, bool), TlsFailure> {
    let name = ServerName::try_from(host.without_brackets()).map_err(TlsFailure::other)?;
    let protocols = offers_http2.then_some("h2").into_iter().chain(["http/1.1"]);
    let connector = tokio_rustls::TlsConnector::from(settings.clone());
    let connector = connector.with_alpn(protocols.map(Into::into).collect());
    let writes_before = control.write_count();
    let tls = connector.connect(name, io).await.map_err(|error| {
        // A client writes a second time only when the server has accepted its first message.
        TlsFailure::of(&error, control.write_count() > writes_before + 1)
    })?;
    let (_, session) = tls.get_ref();
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    let is_tls13 = session.protocol_version() == Some(ProtocolVersion::TLSv1_3);
    Ok((Box::new(Encrypted { tls, unconfirmed: is_tls13.then(|| control.clone()) }), is_http2))
}

struct Encrypted {
    tls: TlsStream<Stream>,
    /// In TLS 1.3 a client finishes its handshake before the server has judged its certificate.
    /// Until the server sends data, this is where to report that the handshake failed after all.
    unconfirmed: Option<WireControl>,
}

impl AsyncRead for Encrypted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = ready!(Pin::new(&mut self.tls).poll_read(cx, buf));
        let unconfirmed = self.unconfirmed.take();
        let Err(error) = &read else { return Poll::Ready(read) };
        // Many servers close without TLS's closing message. HTTP still notices a body that is cut
        // short, unless the body states no length, and then every client takes it for whole.
        if error.kind() == io::ErrorKind::UnexpectedEof {
            return Poll::Ready(Ok(()));
        }
        if let Some(control) =
            unconfirmed.filter(|_| rustls_error(error).is_some_and(refuses_client))
        {
            control.report_failed_handshake(TlsFailure::of(error, true));
        }
        Poll::Ready(read)
    }
}

impl AsyncWrite for Encrypted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tls).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tls).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.tls.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tls).poll_shutdown(cx)
    }
}
