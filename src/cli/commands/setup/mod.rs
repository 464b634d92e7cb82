//! The commands that set up a home, and that check the set-up, and that show the gateway at work.

pub mod benchmark;
pub mod ca;
pub mod check;
pub mod demo;
pub mod doctor;
pub mod env;
pub mod generate;
pub mod init;
mod openapi;
pub mod suggest;
mod suggest_tools;
