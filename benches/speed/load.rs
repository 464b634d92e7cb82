//! The load: clients on one thread, which check every response. wrk and h2load cannot speak CONNECT.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::servers::{RECEIPT, Upstream};

const PATIENCE: Duration = Duration::from_secs(60);
/// How many keys the replays go round.
pub const SPREAD_RUNS: u64 = 1000;
pub const REPLAYED_KEYS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Read,
    SecureRead,
    /// With a new connection and a full handshake each time.
    FreshSecureRead,
    Charge,
    /// In each of [`SPREAD_RUNS`] runs in turn.
    SpreadCharge,
    /// Of the first [`REPLAYED_KEYS`] charges.
    Replay,
    ClaimThenSend,
}

#[derive(Clone, Copy)]
pub enum Amount {
    For(Duration),
    Requests(u64),
}

pub struct Measured {
    pub requests: u64,
    pub took: Duration,
    latencies: Vec<Duration>,
}

impl Measured {
    pub fn rate(&self) -> f64 {
        self.requests as f64 / self.took.as_secs_f64()
    }

    pub fn millis_at(&self, share: f64) -> f64 {
        self.latencies[((self.latencies.len() - 1) as f64 * share) as usize].as_secs_f64() * 1000.0
    }
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub struct Client {
    io: Box<dyn Io>,
    buffer: Vec<u8>,
}

struct Answer<'a> {
    is_replay: bool,
    closes: bool,
    body: &'a [u8],
}

impl Client {
    async fn connect(proxy: SocketAddr) -> Self {
        let socket = TcpStream::connect(proxy).await.unwrap();
        socket.set_nodelay(true).unwrap();
        // Or the ports would run out, waiting to close.
        socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
        Self { io: Box::new(socket), buffer: Vec::with_capacity(2048) }
    }

    async fn secure(proxy: SocketAddr, port: u16, tls: &TlsConnector) -> Self {
        let mut client = Self::connect(proxy).await;
        let connect =
            format!("CONNECT localhost:{port} HTTP/1.1\r\nHost: localhost:{port}\r\n\r\n");
        client.ask(connect.as_bytes()).await;
        let name = ServerName::try_from("localhost").unwrap();
        Self { io: Box::new(tls.connect(name, client.io).await.unwrap()), ..client }
    }

    /// Anything but a 200 ends the benchmark.
    async fn ask(&mut self, request: &[u8]) -> Answer<'_> {
        self.io.write_all(request).await.unwrap();
        self.buffer.clear();
        loop {
            assert!(self.io.read_buf(&mut self.buffer).await.unwrap() > 0, "the proxy hung up");
            let mut headers = [httparse::EMPTY_HEADER; 24];
            let mut response = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = response.parse(&self.buffer).unwrap() else {
                continue;
            };
            let value = |name: &str| {
                let header = response.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
                header.map(|it| str::from_utf8(it.value).unwrap())
            };
            let length = value("content-length").map_or(0, |it| it.parse().unwrap());
            if self.buffer.len() >= start + length {
                assert_eq!(response.code, Some(200), "{}", String::from_utf8_lossy(&self.buffer));
                let is_replay = value("idempotent-replayed").is_some();
                let closes = value("connection") == Some("close");
                return Answer { is_replay, closes, body: &self.buffer[start..] };
            }
        }
    }
}

/// What every client of one proxy shares.
#[derive(Clone)]
pub struct Load {
    proxy: SocketAddr,
    ports: (u16, u16),
    tls: TlsConnector,
    /// The next key that has not been charged.
    order: Arc<AtomicU64>,
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

impl Load {
    pub fn on(proxy: SocketAddr, upstream: &Upstream) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(upstream.path("ca.pem")).unwrap()).unwrap();
        let mut config = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        let ports = (upstream.plain, upstream.secure);
        Self { proxy, ports, tls: Arc::new(config).into(), order: Arc::default() }
    }

    pub fn charged(&self) -> u64 {
        self.order.load(Ordering::Relaxed)
    }

    /// Fails unless the upstream was hit once for each request, or never for replays.
    pub fn run(
        &self,
        upstream: &Upstream,
        work: Work,
        connections: usize,
        amount: Amount,
    ) -> Measured {
        let (hits, started) = (upstream.hits(), Arc::new(AtomicU64::new(0)));
        let mut measured = runtime().block_on(async {
            let mut clients = Vec::new();
            for _ in 0..connections {
                clients.push(self.open(work).await);
            }
            let began = Instant::now();
            let tasks: tokio::task::JoinSet<_> = (clients.into_iter())
                .map(|client| {
                    self.clone().keep_asking(client, work, amount, (began, started.clone()))
                })
                .collect();
            let latencies = tasks.join_all().await.concat();
            Measured { requests: latencies.len() as u64, took: began.elapsed(), latencies }
        });
        measured.latencies.sort_unstable();
        let expected = if work == Work::Replay { 0 } else { measured.requests };
        assert_eq!(upstream.hits() - hits, expected, "the upstream's count differs");
        measured
    }

    /// Opens tunnels, makes one request in each, and leaves them idle while `look` runs.
    pub fn with_idle_tunnels<T>(&self, count: usize, look: impl FnOnce() -> T) -> T {
        runtime().block_on(async {
            let (mut clients, mut request) = (Vec::new(), Vec::new());
            self.write_request(Work::SecureRead, 0, &mut request);
            for _ in 0..count {
                let mut client = self.open(Work::SecureRead).await.unwrap();
                assert_eq!(client.ask(&request).await.body, RECEIPT.as_bytes());
                clients.push(client);
            }
            look()
        })
    }

    async fn open(&self, work: Work) -> Option<Client> {
        match work {
            Work::FreshSecureRead => None,
            Work::SecureRead => Some(Client::secure(self.proxy, self.ports.1, &self.tls).await),
            _ => Some(Client::connect(self.proxy).await),
        }
    }

    async fn keep_asking(
        self,
        mut client: Option<Client>,
        work: Work,
        amount: Amount,
        (began, started): (Instant, Arc<AtomicU64>),
    ) -> Vec<Duration> {
        let (mut latencies, mut request) = (Vec::new(), Vec::new());
        loop {
            let (number, asked_at) = (started.fetch_add(1, Ordering::Relaxed), Instant::now());
            match amount {
                Amount::For(span) if asked_at - began < span => {}
                Amount::Requests(count) if number < count => {}
                _ => return latencies,
            }
            let order = match work {
                Work::Charge | Work::SpreadCharge | Work::ClaimThenSend => {
                    self.order.fetch_add(1, Ordering::Relaxed)
                }
                _ => number % REPLAYED_KEYS,
            };
            self.write_request(work, order, &mut request);
            let exchange = async {
                let mut open = match client.take() {
                    Some(open) => open,
                    None if work == Work::FreshSecureRead => self.open(Work::SecureRead).await?,
                    None => self.open(work).await?,
                };
                if work == Work::ClaimThenSend {
                    let claim = format!(r#"{{"action_type":"invoice","key":"invoice:{order}"}}"#);
                    let claim =
                        post("http://continuum.internal/v1/claim", "continuum.internal", &claim);
                    assert!(
                        open.ask(claim.as_bytes()).await.body.starts_with(br#"{"proceed":true"#)
                    );
                }
                let answer = open.ask(&request).await;
                assert_eq!(
                    (answer.body, answer.is_replay),
                    (RECEIPT.as_bytes(), work == Work::Replay)
                );
                (!answer.closes && work != Work::FreshSecureRead).then_some(open)
            };
            client = tokio::time::timeout(PATIENCE, exchange).await.unwrap();
            latencies.push(asked_at.elapsed());
        }
    }

    fn write_request(&self, work: Work, order: u64, request: &mut Vec<u8>) {
        let (plain, secure) = self.ports;
        let body = || {
            format!(
                r#"{{"order":{order},"amount":1999,"currency":"usd","customer":"cus_4QFJOjw2pOmAGJ"}}"#
            )
        };
        request.clear();
        match work {
            Work::Read => write!(
                request,
                "GET http://127.0.0.1:{plain}/v1/balance HTTP/1.1\r\nHost: 127.0.0.1:{plain}\r\n\r\n"
            ),
            Work::SecureRead | Work::FreshSecureRead => {
                write!(request, "GET /v1/balance HTTP/1.1\r\nHost: localhost:{secure}\r\n\r\n")
            }
            Work::Charge | Work::Replay => {
                let host = format!("127.0.0.1:{plain}");
                write!(request, "{}", post(&format!("http://{host}/v1/charges"), &host, &body()))
            }
            Work::SpreadCharge => {
                let host = format!("127.0.0.1:{plain}");
                let with_run = format!("{host}\r\nContinuum-Run: r{}", order % SPREAD_RUNS);
                write!(request, "{}", post(&format!("http://{host}/v1/charges"), &with_run, &body()))
            }
            // As the Python CONTINUUM takes it: in cleartext, to be sent on over TLS.
            Work::ClaimThenSend => write!(request, "{}", post("/v1/invoices", "pay.test", &body())),
        }
        .unwrap();
    }
}

fn post(target: &str, host: &str, body: &str) -> String {
    format!(
        "POST {target} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer sk_test_0123456789\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}
