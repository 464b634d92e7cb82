//! Finds the home, loads the settings, and assembles a gateway from them.

pub mod assembly;
pub mod descriptors;
pub mod home;
pub mod loading;
pub mod logging;
pub mod settings;
pub mod signals;
pub mod sockets;
pub mod unused_ledgers;
pub mod watching;
