//! The address guard, which decides which of a host's resolved addresses may be dialled. Without
//! it, an allowed name could resolve to a private service or to the gateway itself.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

use crate::protocol::host::{Endpoint, Host};

/// The kinds of IP address, from the least to the most restricted. A rule that may reach one class
/// may also reach those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AddressClass {
    Public,
    Loopback,
    /// Private and link-local addresses, and other ranges that the internet does not route.
    Private,
    /// Unspecified, multicast and broadcast addresses, which no server can have.
    Unusable,
}

fn classify(ip: IpAddr) -> AddressClass {
    match ip.to_canonical() {
        IpAddr::V4(ip) => classify_v4(ip),
        IpAddr::V6(ip) => match (embedded_v4(ip), ip.segments()) {
            (Some(embedded), _) if classify_v4(embedded) == AddressClass::Public => {
                AddressClass::Public
            }
            (Some(_), _) => AddressClass::Private,
            _ if ip.is_loopback() => AddressClass::Loopback,
            _ if ip.is_unspecified() || ip.is_multicast() => AddressClass::Unusable,
            // These are Teredo and other protocol assignments, and the range for documentation.
            (_, [0x2001, 0..=0x1ff | 0xdb8, ..]) => AddressClass::Private,
            (_, [0x2000..=0x3ffe, ..]) => AddressClass::Public,
            _ => AddressClass::Private,
        },
    }
}

fn classify_v4(ip: Ipv4Addr) -> AddressClass {
    match ip.octets() {
        [127, ..] => AddressClass::Loopback,
        [0 | 224..=239, ..] | [255, 255, 255, 255] => AddressClass::Unusable,
        // These are carrier-grade NAT, protocol assignments, benchmarking and the reserved range.
        [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [240..=255, ..] => {
            AddressClass::Private
        }
        _ if ip.is_private() || ip.is_link_local() || ip.is_documentation() => {
            AddressClass::Private
        }
        _ => AddressClass::Public,
    }
}

/// Returns the IPv4 address that a NAT64 or 6to4 address delivers to.
fn embedded_v4(ip: Ipv6Addr) -> Option<Ipv4Addr> {
    match ip.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
        }
        _ => None,
    }
}

/// Why an address may not be dialled. Each message describes the address, for use within a
/// sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForbiddenAddress {
    #[error("a loopback, private or link-local address")]
    NotPublic,
    #[error("an address that no server can have")]
    Unusable,
    #[error("an address that a deny rule names")]
    Denied,
    #[error("the gateway's own port")]
    OwnPort,
    #[error("an address beyond loopback, where the rule's headers would go in cleartext")]
    NotLoopback,
}

/// The addresses that the gateway itself listens on, for agents and for its operator.
#[derive(Clone, Debug)]
pub struct OwnPorts {
    pub listeners: Vec<SocketAddr>,
    /// Tells whether an IP address belongs to this machine. A listener on `0.0.0.0` has all of
    /// those.
    pub is_local: fn(IpAddr) -> bool,
}

impl OwnPorts {
    /// Whether an endpoint is one of the gateway's own, as far as that shows with no DNS lookup.
    /// Only IP addresses and `localhost` can be recognised.
    pub fn has_endpoint(&self, Endpoint { host, port }: &Endpoint) -> bool {
        match host {
            Host::Ip(ip) => self.has((*ip, *port).into()),
            name => name.is_loopback() && self.has((Ipv4Addr::LOCALHOST, *port).into()),
        }
    }

    /// Whether dialling `address` would reach one of the gateway's listeners.
    pub fn has(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        self.listeners.iter().filter(|listener| listener.port() == address.port()).any(|listener| {
            listener.ip().to_canonical() == ip
                || (listener.ip().is_unspecified() && (ip.is_loopback() || (self.is_local)(ip)))
        })
    }
}

/// The addresses that one request may be sent to.
#[derive(Clone, Debug)]
pub struct AddressGuard {
    /// The most restricted class that the request may reach.
    pub reach: AddressClass,
    /// The networks named by the deny rules that apply to the request.
    pub denied: Vec<IpNet>,
    /// Set when the rule adds secret headers to a cleartext request, which must then stay on this
    /// machine.
    pub is_loopback_only: bool,
}

impl AddressGuard {
    /// Checks that one resolved address may be dialled.
    pub fn check(&self, address: SocketAddr, own: &OwnPorts) -> Result<(), ForbiddenAddress> {
        let ip = address.ip().to_canonical();
        let embedded = match ip {
            IpAddr::V6(ip) => embedded_v4(ip).map(IpAddr::V4),
            IpAddr::V4(_) => None,
        };
        let is_denied = |ip: IpAddr| self.denied.iter().any(|range| range.contains(&ip));
        let class = classify(ip);
        if class == AddressClass::Unusable {
            return Err(ForbiddenAddress::Unusable);
        }
        if own.has(address) {
            return Err(ForbiddenAddress::OwnPort);
        }
        if is_denied(ip) || embedded.is_some_and(is_denied) {
            return Err(ForbiddenAddress::Denied);
        }
        if class > self.reach {
            return Err(ForbiddenAddress::NotPublic);
        }
        if self.is_loopback_only && class != AddressClass::Loopback {
            return Err(ForbiddenAddress::NotLoopback);
        }
        Ok(())
    }

    /// Keeps the resolver's answers that may be dialled. If none may, returns why the first may
    /// not.
    pub fn choose(
        &self,
        answers: &[SocketAddr],
        own: &OwnPorts,
    ) -> Result<Vec<SocketAddr>, ForbiddenAddress> {
        let chosen: Vec<_> =
            answers.iter().copied().filter(|address| self.check(*address, own).is_ok()).collect();
        if chosen.is_empty()
            && let Some(first) = answers.first()
        {
            self.check(*first, own)?;
        }
        Ok(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_fall_in_their_classes() {
        let table = [
            (AddressClass::Public, "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::808:808"),
            (AddressClass::Loopback, "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1"),
            (
                AddressClass::Private,
                "10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 192.0.0.192",
            ),
            (
                AddressClass::Private,
                "fe80::1 fd00:ec2::254 ::ffff:10.0.0.1 64:ff9b::a9fe:a9fe 2002:7f00:1::1 ::7f00:1",
            ),
            (AddressClass::Unusable, "0.0.0.0 0.1.2.3 224.0.0.1 255.255.255.255 :: ff02::1"),
        ];
        for (class, addresses) in table {
            for address in addresses.split(' ') {
                assert_eq!(classify(address.parse().unwrap()), class, "{address}");
            }
        }
    }

    #[test]
    fn only_checked_answers_are_chosen() {
        let at = |text: &str| text.parse::<SocketAddr>().unwrap();
        let listener = &OwnPorts {
            listeners: vec![at("127.0.0.1:8765"), at("0.0.0.0:9090")],
            is_local: |ip| ip == IpAddr::from([10, 0, 0, 9]),
        };
        let public =
            AddressGuard { reach: AddressClass::Public, denied: vec![], is_loopback_only: false };
        assert_eq!(
            public.choose(&[at("10.0.0.1:443"), at("8.8.8.8:443")], listener),
            Ok(vec![at("8.8.8.8:443")])
        );
        assert_eq!(
            public.choose(&[at("169.254.169.254:80")], listener),
            Err(ForbiddenAddress::NotPublic)
        );

        let private = AddressGuard {
            reach: AddressClass::Private,
            denied: vec!["10.0.0.5/32".parse().unwrap()],
            ..public
        };
        assert_eq!(private.check(at("10.0.0.4:443"), listener), Ok(()));
        assert_eq!(private.check(at("10.0.0.5:443"), listener), Err(ForbiddenAddress::Denied));
        assert_eq!(
            private.check(at("[64:ff9b::a00:5]:443"), listener),
            Err(ForbiddenAddress::Denied)
        );
        assert_eq!(
            private.check(at("[::ffff:127.0.0.1]:8765"), listener),
            Err(ForbiddenAddress::OwnPort)
        );
        assert_eq!(private.check(at("0.0.0.0:8765"), listener), Err(ForbiddenAddress::Unusable));
        for own in ["10.0.0.9:9090", "127.0.0.7:9090", "[::1]:9090"] {
            assert_eq!(private.check(at(own), listener), Err(ForbiddenAddress::OwnPort), "{own}");
        }
        assert_eq!(private.check(at("10.0.0.4:9090"), listener), Ok(()));

        let loopback_only = AddressGuard { is_loopback_only: true, ..private };
        assert_eq!(
            loopback_only.check(at("8.8.8.8:80"), listener),
            Err(ForbiddenAddress::NotLoopback)
        );
        assert_eq!(loopback_only.check(at("127.0.0.1:80"), listener), Ok(()));
    }
}
