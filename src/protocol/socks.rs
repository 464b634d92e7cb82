//! Parses the messages of SOCKS5 (RFC 1928) and of its password step (RFC 1929). A client sends a
//! [`greeting`], then a [`login`] if it has a password, and then a [`request`].

use std::net::IpAddr;

use super::host::{Endpoint, Host};

pub const VERSION: u8 = 5;
pub const LOGIN_VERSION: u8 = 1;
/// The size of the longest message, which is a login with a name and a password of 255 bytes each.
pub const MAX_MESSAGE_BYTES: usize = 513;

const CONNECT: u8 = 1;
const ADDRESS_IPV4: u8 = 1;
const ADDRESS_NAME: u8 = 3;
const ADDRESS_IPV6: u8 = 4;

/// How a client authenticates, with the number that the protocol gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthMethod {
    Anonymous = 0,
    Password = 2,
    NoneAcceptable = 0xff,
}

/// The server's answer to a request, with the number that the protocol gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocksReply {
    Succeeded = 0,
    Failed = 1,
    NotAllowed = 2,
    HostUnreachable = 4,
    UnsupportedCommand = 7,
    UnsupportedAddress = 8,
}

impl SocksReply {
    /// Encodes the reply. Its bound address is left as zeros, so as not to reveal the gateway's
    /// network.
    pub fn bytes(self) -> [u8; 10] {
        [VERSION, self as u8, 0, ADDRESS_IPV4, 0, 0, 0, 0, 0, 0]
    }
}

/// Why bytes could not be parsed as a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SocksError {
    /// The message is not complete yet. The caller should read more bytes and parse again.
    #[error("it is cut short")]
    Partial,
    #[error("it has the wrong version")]
    Version,
    #[error("only CONNECT is carried, not BIND or UDP")]
    Command,
    #[error("its host or port is not valid")]
    Address,
}

impl SocksError {
    /// Returns the reply that tells the client of this error.
    pub fn reply(self) -> SocksReply {
        match self {
            Self::Partial | Self::Version => SocksReply::Failed,
            Self::Command => SocksReply::UnsupportedCommand,
            Self::Address => SocksReply::UnsupportedAddress,
        }
    }
}

/// A function that parses one message from the front of a slice, and advances the slice past it.
pub type Parser<T> = fn(&mut &[u8]) -> Result<T, SocksError>;

/// Parses the client's list of methods, and chooses one. A password is preferred, because the user
/// name that comes with it may name a run.
pub fn greeting(rest: &mut &[u8]) -> Result<AuthMethod, SocksError> {
    expect_version(rest, VERSION)?;
    let offered = take_with_length(rest)?;
    let mut known = [AuthMethod::Password, AuthMethod::Anonymous].into_iter();
    Ok(known
        .find(|method| offered.contains(&(*method as u8)))
        .unwrap_or(AuthMethod::NoneAcceptable))
}

/// Parses the user name and the password.
pub fn login(rest: &mut &[u8]) -> Result<[Vec<u8>; 2], SocksError> {
    expect_version(rest, LOGIN_VERSION)?;
    Ok([take_with_length(rest)?.into(), take_with_length(rest)?.into()])
}

/// Parses a CONNECT request, and returns where the client wants to connect.
pub fn request(rest: &mut &[u8]) -> Result<Endpoint, SocksError> {
    expect_version(rest, VERSION)?;
    let [command, _reserved, address_type] = take(rest)?;
    let address = |ip: IpAddr| Host::Ip(ip.to_canonical());
    let host = match address_type {
        ADDRESS_IPV4 => Some(address(take::<4>(rest)?.into())),
        ADDRESS_IPV6 => Some(address(take::<16>(rest)?.into())),
        // Some clients send an IPv6 address as a name, with no brackets.
        ADDRESS_NAME => str::from_utf8(take_with_length(rest)?)
            .ok()
            .and_then(|name| name.parse().ok().map(address).or_else(|| Host::parse(name))),
        _ => return Err(SocksError::Address),
    };
    let port = u16::from_be_bytes(take(rest)?);
    if command != CONNECT {
        return Err(SocksError::Command);
    }
    match host {
        Some(host) if port != 0 => Ok(Endpoint { host, port }),
        _ => Err(SocksError::Address),
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], SocksError> {
    let (taken, after) = rest.split_first_chunk().ok_or(SocksError::Partial)?;
    *rest = after;
    Ok(*taken)
}

fn expect_version(rest: &mut &[u8], version: u8) -> Result<(), SocksError> {
    if take(rest)? == [version] { Ok(()) } else { Err(SocksError::Version) }
}

/// Takes a length byte and then that many bytes.
fn take_with_length<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], SocksError> {
    let [length] = take(rest)?;
    rest.split_off(..usize::from(length)).ok_or(SocksError::Partial)
}
