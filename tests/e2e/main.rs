//! The real binary between real loopback peers. "At most once" is judged by counting at the upstream.
//!
//! Tests that need more than Rust, such as real clients, namespaces, Docker or PostgreSQL, are left to `.ci/run`.

#![cfg(unix)]

mod harness;

mod agent_api;
mod agents;
mod attest;
mod audit;
mod bad_input;
mod bodies;
mod bounds;
mod budgets;
mod ca;
mod clients;
mod commands;
mod compact;
mod concealed_keys;
mod config;
mod containers;
mod crashes;
mod doctor;
mod durable;
mod exec;
mod grpc;
mod http2;
mod import;
mod integrations;
mod isolation;
mod learning;
mod ledger;
mod limits;
mod listeners;
mod manual;
mod multiplexing;
mod namespaces;
mod openapi;
mod operations;
mod parent_proxy;
mod people;
mod plans;
mod postgres;
mod presets;
mod privacy;
mod probes;
mod protocols;
mod proxying;
mod pruning;
mod python_gateway;
mod races;
mod recovery;
mod released;
mod resends;
mod safety;
mod sdks;
mod secrets;
mod settlement;
mod shares;
mod shells;
mod socks;
mod stalled;
mod storage;
mod store_wait;
mod tenants;
mod tls;
mod tools;
mod transfer;
mod watch;
mod websockets;
