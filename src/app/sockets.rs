//! Opens the sockets that servers listen on.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tokio::net::{TcpListener, TcpSocket};

use super::errors::ListenError;
use crate::gateway::listen::listener::{Listener, Listeners};

const ACCEPT_BACKLOG: u32 = 4096;

/// Where a gateway is asked to listen.
pub struct ListenOptions {
    pub proxy: SocketAddr,
    pub admin: Option<SocketAddr>,
    /// A Unix socket that serves the proxy too.
    pub unix_socket: Option<PathBuf>,
}

/// A gateway's open sockets. The addresses have the real port, where port 0 was asked for.
pub struct BoundSockets {
    pub listeners: Listeners,
    pub address: SocketAddr,
    pub admin: Option<SocketAddr>,
    pub socket_file: Option<SocketFile>,
}

/// The path of a Unix socket, which is removed when this value is dropped.
pub struct SocketFile(pub PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        // A new gateway may have taken over the path while this one drained, so only a socket that
        // nothing listens on is removed. If removing fails, the next gateway to start removes it.
        if is_stale_socket(&self.0) {
            let _ = std::fs::remove_file(&self.0);
        }
    }
}

/// Opens all of a gateway's sockets.
pub fn bind(options: ListenOptions) -> Result<BoundSockets, ListenError> {
    let proxy = listen_tcp(options.proxy, "--port")?;
    let address = proxy.local_addr()?;
    let admin = options.admin.map(|address| listen_tcp(address, "--admin")).transpose()?;
    let mut agents = vec![Listener::Tcp(proxy)];
    if let Some(path) = &options.unix_socket {
        let failed = |source| ListenError::Unix { path: path.clone(), source };
        agents.push(listen_unix(path).map_err(failed)?);
    }
    Ok(BoundSockets {
        address,
        admin: admin.as_ref().map(TcpListener::local_addr).transpose()?,
        listeners: Listeners { agents, admin, dns: None },
        socket_file: options.unix_socket.map(SocketFile),
    })
}

/// Listens on a TCP address. If that fails, the error advises choosing another with `flag`.
pub fn listen_tcp(address: SocketAddr, flag: &'static str) -> Result<TcpListener, ListenError> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(ACCEPT_BACKLOG)
    };
    bind().map_err(|source| ListenError::Tcp { address, flag, source })
}

#[cfg(unix)]
fn listen_unix(path: &Path) -> std::io::Result<Listener> {
    if is_stale_socket(path) {
        std::fs::remove_file(path)?;
    }
    let socket = tokio::net::UnixSocket::new_stream()?;
    socket.bind(path)?;
    // The mode is set before the socket listens, so that no other user can connect in between.
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    socket.listen(ACCEPT_BACKLOG).map(Listener::Unix)
}

#[cfg(not(unix))]
fn listen_unix(_: &Path) -> std::io::Result<Listener> {
    Err(std::io::Error::other("this system has no Unix sockets"))
}

/// Returns whether `path` is a Unix socket that nothing listens on.
#[cfg(unix)]
fn is_stale_socket(path: &Path) -> bool {
    use std::os::unix::fs::FileTypeExt;
    path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}

#[cfg(not(unix))]
fn is_stale_socket(_: &Path) -> bool {
    false
}
