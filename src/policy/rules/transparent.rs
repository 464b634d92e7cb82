//! DNS for a command that runs in network isolation and connects directly, ignoring the proxy
//! settings.
//!
//! Each name that the command looks up gets a stand-in address of its own. When the command
//! connects to that address, the gateway knows which name it meant, whatever protocol follows.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use indexmap::IndexSet;
use ipnet::{IpNet, Ipv4Net};
use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::policy::Policy;
use crate::protocol::host::Host;

/// The network that stand-in addresses come from. It is reserved for benchmarks (RFC 2544), so no
/// real host is in it.
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "isolation needs Linux"))]
pub const STAND_INS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
/// The address of the network namespace itself. Names beyond [`MAX_NAMES`] all resolve to it, and
/// are then told apart by SNI or `Host`.
pub const SHARED_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const FIRST_ADDRESS: u32 = SHARED_ADDRESS.to_bits() + 1;
const MAX_NAMES: usize = 32_768;
const TTL_SECONDS: u32 = 300;

/// The names that have been looked up. A name's position in the set determines its stand-in
/// address.
#[derive(Default)]
pub struct StandInNames(IndexSet<Host>);

impl StandInNames {
    /// Returns a name's stand-in address, and assigns one if the name is new.
    fn address_of(&mut self, name: Host) -> Ipv4Addr {
        let has_room = self.0.len() < MAX_NAMES;
        let index =
            self.0.get_index_of(&name).or_else(|| has_room.then(|| self.0.insert_full(name).0));
        index.map_or(SHARED_ADDRESS, |index| Ipv4Addr::from_bits(FIRST_ADDRESS + index as u32))
    }

    /// Returns the name that `address` stands for, or the address itself if it stands for none.
    pub fn host_at(&self, address: IpAddr) -> Host {
        let index = match address.to_canonical() {
            IpAddr::V4(address) => address.to_bits().checked_sub(FIRST_ADDRESS),
            IpAddr::V6(_) => None,
        };
        let name = index.and_then(|index| self.0.get_index(index as usize));
        name.cloned().unwrap_or(Host::Ip(address.to_canonical()))
    }

    /// Returns the reply to a DNS query, or `None` if the packet is not a query with one question.
    ///
    /// Even a name that no rule mentions resolves, so that the request to it is refused with a
    /// reason and logged. Only A records are given.
    pub fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query =
            Packet::parse(query).ok().filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
        let [question] = query.questions.as_slice() else { return None };
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        match Host::parse(&question.qname.to_string()) {
            Some(name @ Host::Name(_)) if question.qtype == QTYPE::TYPE(TYPE::A) => {
                let address = RData::A(A::from(self.address_of(name)));
                let name = question.qname.clone();
                reply.answers.push(ResourceRecord::new(name, CLASS::IN, TTL_SECONDS, address));
            }
            Some(Host::Name(_)) => {}
            _ => *reply.rcode_mut() = RCODE::NameError,
        }
        reply.questions.push(question.clone());
        reply.build_bytes_vec_compressed().ok()
    }
}

impl Policy {
    /// Returns the ports on which to accept direct connections: 80, 443, and those that routes and
    /// allows send to.
    pub fn transparent_ports(&self) -> BTreeSet<u16> {
        self.egress_rules().map(|rule| rule.site.outbound().1).chain([80, 443]).collect()
    }

    /// Returns the IP addresses and networks that routes and allows name. A command dials those
    /// with no lookup, so they must lead to the gateway too.
    pub fn transparent_networks(&self) -> BTreeSet<IpNet> {
        self.egress_rules().filter_map(|rule| rule.site.pattern.addresses()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use simple_dns::{Name, Question};

    use super::*;

    fn query(name: &str, kind: TYPE) -> Vec<u8> {
        let mut query = Packet::new_query(7);
        let name = Name::new_unchecked(name);
        query.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
        query.build_bytes_vec().unwrap()
    }

    fn look_up(names: &mut StandInNames, name: &str, kind: TYPE) -> (RCODE, Option<IpAddr>) {
        let reply = names.answer(&query(name, kind)).unwrap();
        let reply = Packet::parse(&reply).unwrap();
        let address = reply.answers.iter().find_map(|answer| match &answer.rdata {
            RData::A(a) => Some(Ipv4Addr::from_bits(a.address).into()),
            _ => None,
        });
        (reply.rcode(), address)
    }

    #[test]
    fn each_name_keeps_an_address_of_its_own_until_there_are_too_many() {
        let mut names = StandInNames::default();
        let [a, again, b] = ["a.test", "A.Test", "b.test"]
            .map(|name| look_up(&mut names, name, TYPE::A).1.unwrap());
        assert_eq!((a, names.host_at(b)), (again, Host::Name("b.test".into())));
        assert_eq!(look_up(&mut names, "a.test", TYPE::AAAA), (RCODE::NoError, None));
        assert_eq!(look_up(&mut names, "no name.test", TYPE::A), (RCODE::NameError, None));

        let last = (0..MAX_NAMES).map(|number| names.address_of(Host::Name(format!("n{number}"))));
        let last = last.inspect(|address| assert!(STAND_INS.contains(address))).last().unwrap();
        assert_eq!(names.host_at(last.into()), Host::Ip(SHARED_ADDRESS.into()));
        assert_eq!(look_up(&mut names, "a.test", TYPE::A).1, Some(a));
    }

    proptest! {
        #![proptest_config(crate::testing::seeds::seeded())]

        #[test]
        fn a_damaged_query_gets_a_small_answer_or_none(
            edits in prop::collection::vec((0..30usize, any::<u8>()), 0..6),
            length in 0..40usize,
        ) {
            let mut bytes = query("api.pay.test", TYPE::A);
            for (index, byte) in edits {
                bytes[index] = byte;
            }
            bytes.truncate(length);
            prop_assert!(StandInNames::default().answer(&bytes).is_none_or(|reply| reply.len() <= 512));
        }
    }
}
