//! The commands that write and check a config.

pub mod ca;
pub mod check;
pub mod demo;
pub mod doctor;
pub mod env;
pub mod explain;
pub mod generate;
pub mod init;
pub mod presets;
pub mod suggest;
