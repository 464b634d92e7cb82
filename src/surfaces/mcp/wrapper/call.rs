//! Takes one request of a stdio client through a gateway.
//!
//! The wrapper is both ends of the exchange. On one HTTP/2 connection it lends the gateway a stream,
//! as `upstream::lent` describes, and then posts the request. If the gateway sends the request on,
//! it arrives on that stream, and the server's answer goes back the same way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::gateway::request::refusal_format::mcp_answer;
use crate::model::ids::RunId;
use crate::model::refusal::{Code, Refusal};
use crate::protocol::host::Host;
use crate::protocol::mcp::ClientMessage;
use crate::protocol::mcp::reply::Reply;
use crate::surfaces::api::client::{GatewayUrl, parse_refusal};
use crate::upstream::mcp::process::MAX_LINE_BYTES;
use crate::upstream::stream::Stream;
use crate::upstream::tasks::Http2Tasks;

const MAX_CONNECT_TIME: Duration = Duration::from_secs(10);
const PIPE_BYTES: usize = 64 * 1024;

type LinkError = Box<dyn std::error::Error + Send + Sync>;

/// How the wrapper reaches its gateway.
pub enum GatewayRoute {
    /// The gateway that the client itself runs behind.
    Running(GatewayUrl),
    /// A gateway in this process, which accepts the connections that are sent here.
    Own(mpsc::Sender<DuplexStream>),
}

/// A gateway, and what it is told of every request.
pub struct GatewayLink {
    pub route: GatewayRoute,
    /// The host that stands for the server.
    pub server: Host,
    pub run: Option<RunId>,
}

impl GatewayLink {
    async fn connect(&self) -> Result<Stream, LinkError> {
        match &self.route {
            GatewayRoute::Running(url) => {
                let socket = TcpStream::connect(&url.address).await?;
                socket.set_nodelay(true)?;
                Ok(Box::new(socket))
            }
            GatewayRoute::Own(connections) => {
                let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
                connections.send(theirs).await?;
                Ok(Box::new(ours))
            }
        }
    }

    fn post(&self, line: Bytes) -> http::Result<Request<Full<Bytes>>> {
        let mut request = Request::post(format!("http://{}/", self.server))
            .header(header::CONTENT_TYPE, "application/json");
        if let GatewayRoute::Running(GatewayUrl { authorization: Some(credentials), .. }) =
            &self.route
        {
            request = request.header(header::PROXY_AUTHORIZATION, credentials);
        }
        if let Some(run) = &self.run {
            request = request.header("continuum-run", run.as_str());
        }
        request.body(Full::new(line))
    }
}

/// A request that is to be written to the server, with the place for its answer.
pub struct Delivery {
    pub id: String,
    pub line: Bytes,
    pub answer: oneshot::Sender<Vec<u8>>,
}

/// One request of the client's.
pub struct Call {
    pub link: Arc<GatewayLink>,
    pub message: ClientMessage,
    pub line: Bytes,
    pub deliveries: mpsc::Sender<Delivery>,
}

impl Call {
    /// Returns the message that answers the client.
    pub async fn perform(self) -> Vec<u8> {
        let was_delivered = AtomicBool::new(false);
        let refusal = match self.exchange(&was_delivered).await {
            Ok(answer) => return answer,
            Err(error) if was_delivered.load(Ordering::Relaxed) => Refusal::new(
                Code::UpstreamFailed,
                format!("the server has the request, but its outcome was not recorded: {error}"),
                "`continuum actions --status unknown` lists it if it was an effect.",
            ),
            Err(error) => Refusal::new(
                Code::UpstreamUnreachable,
                format!("the gateway did not answer: {error}"),
                "Nothing was sent. Check that it runs, with `continuum ping`.",
            ),
        };
        mcp_answer(&self.message, &refusal).to_string().into()
    }

    async fn exchange(&self, was_delivered: &AtomicBool) -> Result<Vec<u8>, LinkError> {
        let tasks = Http2Tasks::default();
        let open = async {
            let io = TokioIo::new(self.link.connect().await?);
            let (mut sender, connection) = http2::handshake(tasks.spawner(), io).await?;
            hyper::rt::Executor::execute(&tasks.spawner(), async { drop(connection.await) });
            let lend =
                Request::builder().method(Method::CONNECT).uri(format!("{}:80", self.link.server));
            let response = sender.send_request(lend.body(Full::default())?).await?;
            if !response.status().is_success() {
                return Err(format!("it answered {} to the wrapper", response.status()).into());
            }
            Ok::<_, LinkError>((sender, hyper::upgrade::on(response).await?))
        };
        let (mut sender, lent) = timeout(MAX_CONNECT_TIME, open).await??;

        let serve = async {
            let service = service_fn(|request| self.deliver(request, was_delivered));
            drop(http1::Builder::new().serve_connection(lent, service).await);
            std::future::pending().await
        };
        let ask = async {
            let response = sender.send_request(self.link.post(self.line.clone())?).await?;
            let body =
                Limited::new(response.into_body(), MAX_LINE_BYTES).collect().await?.to_bytes();
            Ok(self.addressed(&body))
        };
        tokio::select! {
            answer = ask => answer,
            never = serve => never,
        }
    }

    /// Answers the gateway's request as the server does.
    async fn deliver(
        &self,
        request: Request<Incoming>,
        was_delivered: &AtomicBool,
    ) -> Result<Response<Full<Bytes>>, LinkError> {
        let line = request.into_body().collect().await?.to_bytes();
        let (answer, answered) = oneshot::channel();
        was_delivered.store(true, Ordering::Relaxed);
        self.deliveries.send(Delivery { id: self.message.id().to_string(), line, answer }).await?;
        let response = Response::builder().header(header::CONTENT_TYPE, "application/json");
        Ok(response.body(Full::from(answered.await?))?)
    }

    /// Makes sure that the gateway's answer has the request's id, without which the client would
    /// wait for ever. A request that is refused before its body is read is answered without one.
    fn addressed(&self, answer: &[u8]) -> Vec<u8> {
        let id = self.message.id();
        match Reply::parse(answer) {
            Some(mut reply) => {
                reply.id = id.clone();
                reply.to_json().into()
            }
            None => {
                let refusal = parse_refusal(&String::from_utf8_lossy(answer));
                let unreadable = || {
                    Refusal::new(Code::UpstreamFailed, "the gateway's answer cannot be read", "")
                };
                mcp_answer(&self.message, &refusal.unwrap_or_else(unreadable)).to_string().into()
            }
        }
    }
}
