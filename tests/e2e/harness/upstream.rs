//! A loopback server that records each request and answers as its script says.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::wire::{Message, Stream};
use super::{PATIENCE, wait_until};

/// Gets the request and its number, from 1, and gives the bytes to answer with. The connection is
/// closed after them unless they are a response with `Content-Length` that [`respond`] made.
pub trait Script: Fn(&Message, usize) -> Vec<u8> + Send + Sync + 'static {}
impl<F: Fn(&Message, usize) -> Vec<u8> + Send + Sync + 'static> Script for F {}

const LOOPBACK: &str = "127.0.0.1:0";
const KEEP_ALIVE: &str = "Keep-Alive: timeout=60";

pub fn respond(status: u16, body: &str) -> Vec<u8> {
    respond_with(status, &[], body.as_bytes())
}

pub fn respond_with(status: u16, headers: &[&str], body: &[u8]) -> Vec<u8> {
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    [
        format!(
            "HTTP/1.1 {status} Scripted\r\n{KEEP_ALIVE}\r\n{headers}Content-Length: {}\r\n\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat()
}

/// A chunked body with one trailer, and the header that announces it.
pub fn with_trailer(body: &str, trailer: &str) -> ([String; 2], String) {
    let name = trailer.split(':').next().unwrap();
    let headers = ["Transfer-Encoding: chunked".into(), format!("Trailer: {name}")];
    let chunk =
        if body.is_empty() { String::new() } else { format!("{:x}\r\n{body}\r\n", body.len()) };
    (headers, format!("{chunk}0\r\n{trailer}\r\n\r\n"))
}

pub fn respond_with_trailer(headers: &[&str], body: &str, trailer: &str) -> Vec<u8> {
    let (framing, body) = with_trailer(body, trailer);
    let headers: String = headers
        .iter()
        .copied()
        .chain(framing.iter().map(String::as_str))
        .map(|it| format!("{it}\r\n"))
        .collect();
    format!("HTTP/1.1 200 OK\r\n{KEEP_ALIVE}\r\n{headers}\r\n{body}").into()
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub struct Upstream {
    pub address: SocketAddr,
    is_tls: bool,
    seen: Arc<Mutex<Vec<Message>>>,
    connections: Arc<AtomicUsize>,
}

impl Upstream {
    /// Answers request N with `{"id":"ch_N"}`.
    pub fn start() -> Self {
        Self::scripted(Self::receipt)
    }

    pub fn receipt(_: &Message, number: usize) -> Vec<u8> {
        respond(200, &format!(r#"{{"id":"ch_{number}"}}"#))
    }

    /// Holds every answer until the gate opens.
    pub fn gated(script: impl Script) -> (Self, Gate) {
        let gate = Gate::default();
        let held = gate.clone();
        let script = move |request: &Message, number| {
            held.wait();
            script(request, number)
        };
        (Self::scripted(script), gate)
    }

    pub fn scripted(script: impl Script) -> Self {
        Self::serve(LOOPBACK, None, false, script)
    }

    pub fn tls(ca: &TestCa, names: &[&str]) -> Self {
        Self::scripted_tls(ca, names, Self::receipt)
    }

    pub fn scripted_tls(ca: &TestCa, names: &[&str], script: impl Script) -> Self {
        Self::serve(LOOPBACK, Some(ca.server_config(names, &[])), false, script)
    }

    /// It takes only clients whose certificate `ca` has signed.
    pub fn mutual_tls(ca: &TestCa, name: &str) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.pem().as_bytes()).unwrap()).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
        let config = ca.server_config_with(&[name], &[], verifier.build().unwrap());
        Self::serve(LOOPBACK, Some(config), false, Self::receipt)
    }

    /// It speaks nothing else: over TLS if it has a CA and a name, else in cleartext.
    pub fn http2(tls: Option<(&TestCa, &str)>, script: impl Script) -> Self {
        Self::serve(
            LOOPBACK,
            tls.map(|(ca, name)| ca.server_config(&[name], &["h2"])),
            true,
            script,
        )
    }

    pub fn on_ipv6(ca: &TestCa) -> Self {
        Self::serve("[::1]:0", Some(ca.server_config(&["::1"], &[])), false, Self::receipt)
    }

    fn serve(
        at: &str,
        tls: Option<Arc<rustls::ServerConfig>>,
        is_http2: bool,
        script: impl Script,
    ) -> Self {
        let listener = TcpListener::bind(at).unwrap();
        let upstream = Self {
            address: listener.local_addr().unwrap(),
            is_tls: tls.is_some(),
            seen: Arc::default(),
            connections: Arc::default(),
        };
        let (script, seen, connections) =
            (Arc::new(script), upstream.seen.clone(), upstream.connections.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                connections.fetch_add(1, Ordering::SeqCst);
                if is_http2 {
                    super::http2::converse(socket, tls.clone(), script.clone(), seen.clone());
                    continue;
                }
                let stream: Box<dyn Stream> = match &tls {
                    Some(config) => Box::new(rustls::StreamOwned::new(
                        rustls::ServerConnection::new(config.clone()).unwrap(),
                        socket,
                    )),
                    None => Box::new(socket),
                };
                let (script, seen) = (script.clone(), seen.clone());
                std::thread::spawn(move || converse(BufReader::new(stream), &*script, &seen));
            }
        });
        upstream
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.is_tls { "https" } else { "http" }, self.address)
    }

    pub fn seen(&self) -> Vec<Message> {
        self.seen.lock().unwrap().clone()
    }

    pub fn hits(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    pub fn wait_for(&self, hits: usize) {
        wait_until("the upstream has the request", || self.hits() >= hits);
    }
}

fn converse(
    mut stream: BufReader<Box<dyn Stream>>,
    script: &impl Script,
    seen: &Mutex<Vec<Message>>,
) {
    while let Some(mut request) = Message::read_head(&mut stream) {
        request.read_body(&mut stream);
        let number = {
            let mut seen = seen.lock().unwrap();
            seen.push(request.clone());
            seen.len()
        };
        let answer = script(&request, number);
        let stays_open =
            answer.windows(KEEP_ALIVE.len()).take(256).any(|part| part == KEEP_ALIVE.as_bytes());
        if stream.get_mut().write_all(&answer).and_then(|()| stream.get_mut().flush()).is_err()
            || !stays_open
        {
            return;
        }
    }
}

#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub fn wait(&self) {
        drop(
            self.0
                .1
                .wait_timeout_while(self.0.0.lock().unwrap(), 2 * PATIENCE, |is_open| !*is_open),
        );
    }
}

/// The CA of the upstreams in a test.
pub struct TestCa(Issuer<'static, KeyPair>, String);

impl TestCa {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test upstream CA");
        let key = KeyPair::generate().unwrap();
        let pem = params.self_signed(&key).unwrap().pem();
        Self(Issuer::new(params, key), pem)
    }

    /// The gateway's own.
    pub fn of(world: &super::World) -> Self {
        let (pem, key) = (world.read(".continuum/ca.pem"), world.read(".continuum/ca.key"));
        Self(Issuer::from_ca_cert_pem(&pem, KeyPair::from_pem(&key).unwrap()).unwrap(), pem)
    }

    pub fn pem(&self) -> String {
        self.1.clone()
    }

    fn issue(&self, names: &[&str]) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params =
            CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())
                .unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    /// A certificate and its key, for a server in another process.
    pub fn server_pem(&self, names: &[&str]) -> String {
        let (certificate, key) = self.issue(names);
        certificate.pem() + &key.serialize_pem()
    }

    fn server_config(&self, names: &[&str], protocols: &[&str]) -> Arc<rustls::ServerConfig> {
        self.server_config_with(names, protocols, WebPkiClientVerifier::no_client_auth())
    }

    fn server_config_with(
        &self,
        names: &[&str],
        protocols: &[&str],
        clients: Arc<dyn ClientCertVerifier>,
    ) -> Arc<rustls::ServerConfig> {
        let (certificate, key) = self.issue(names);
        let (chain, key) =
            (vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()));
        let builder = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config =
            builder.with_client_cert_verifier(clients).with_single_cert(chain, key.into()).unwrap();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        Arc::new(config)
    }
}

/// A server that is not HTTP: it runs `talk` on each connection.
pub fn raw_server(talk: impl Fn(TcpStream) + Send + Sync + 'static) -> SocketAddr {
    let (listener, talk) = (TcpListener::bind(LOOPBACK).unwrap(), Arc::new(talk));
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let talk = talk.clone();
            std::thread::spawn(move || talk(socket));
        }
    });
    address
}

/// Sends back what it gets, and ends its side when the other does.
pub fn echo(socket: TcpStream) {
    drop(std::io::copy(&mut &socket, &mut &socket));
}
